"""Which evals may have trials in flight together, as far as their declarations tell."""

from pytest_evals.declare.plan import Plan


def may_overlap(first: Plan, second: Plan, *, across_targets: bool) -> bool:
    """A target may set global state, such as its model, so by default it overlaps only itself."""
    for plan in (first, second):
        if plan.options.exclusive or plan.concurrency == 1:
            return False
    # A call that blocks the loop, within its own eval's time limit, would use up a shorter one.
    if first.options.timeout != second.options.timeout:
        return False
    # A span from a thread that knows no case makes the counts of every case in flight unknown.
    if first.options.opentelemetry != second.options.opentelemetry:
        return False
    return across_targets or first.has_same_target(second)
