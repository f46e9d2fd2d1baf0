"""When a step began, how long it took, and inside which other step it ran."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from time import perf_counter

from pytest_evals.store.records import Step

_current: ContextVar["Timer | None"] = ContextVar("evals_timer", default=None)
# One count serves the process, since the turns of a conversation are recorded apart.
_numbers = count(1)


class Timer:
    """Writes the "start", "duration", "span" and "parent" of one step.

    A tool's or a retriever's code runs `inside` its timer. A timer that is made there is its
    child, whichever frameworks the two belong to. A step is given a "span" once it has a child.
    A timer that was never started has no step, and its children are its parent's.
    """

    def __init__(self) -> None:
        #: The step that is being timed, from `start` on.
        self.step: Step | None = None
        # Of two timers around the same code, the one that was made later is the inner one.
        self._number = next(_numbers)
        self._origin = 0.0
        self._parent = _current.get()

    def consider_parent(self, named: "Timer | None") -> None:
        """Take the parent that a framework names, unless the context has given a nearer one."""
        if named is None or named._number >= self._number:
            return
        if self._parent is None or named._number > self._parent._number:
            self._parent = named

    def start(self, step: Step, origin: float) -> None:
        """Begin to time a step. `origin` is the reading of `perf_counter` that counts as 0."""
        self.step, self._origin = step, origin
        step["start"] = seconds(perf_counter() - origin)
        step.update(self.place())

    def place(self) -> Step:
        """The "parent" of a step that starts now, if it has one. That step is given a "span"."""
        if (parent := next(self.enclosing_steps(), None)) is None:
            return {}
        return {"parent": parent.setdefault("span", f"step-{next(_numbers)}")}

    def stop(self) -> None:
        """Note the end of the step, unless that is known already."""
        if self.step is not None:
            end = seconds(perf_counter() - self._origin)
            self.step.setdefault("duration", seconds(end - self.step["start"]))

    def enclosing_steps(self) -> Iterator[Step]:
        """The steps around this one, nearest first. A task may outlive the step that made it."""
        timer = self._parent
        while timer is not None:
            if timer.step is not None and "duration" not in timer.step:
                yield timer.step
            timer = timer._parent


def current_timer() -> Timer | None:
    return _current.get()


@contextmanager
def inside(timer: Timer) -> Iterator[None]:
    """Run a step's own code. The step ends with the block, even if that raises or is cancelled."""
    outer = _current.get()
    _current.set(timer)
    try:
        yield
    finally:
        timer.stop()
        # An abandoned coroutine is closed in whichever context collects it.
        if _current.get() is timer:
            _current.set(outer)


def seconds(interval: float) -> float:
    """An interval as a step holds it, to the microsecond."""
    return round(interval, 6)


def without_lost_parents(steps: list[Step], observed: list[Step]) -> list[Step]:
    """The steps, none of which names as its parent an observed step that is not among them."""
    lost = _spans(observed) - _spans(steps)
    return [
        {key: value for key, value in step.items() if key != "parent"}
        if isinstance(step.get("parent"), str) and step["parent"] in lost
        else step
        for step in steps
    ]


def _spans(steps: list[Step]) -> set[str]:
    # A user's own step may hold anything under this key.
    return {step["span"] for step in steps if isinstance(step.get("span"), str)}
