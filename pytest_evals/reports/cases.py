"""What there is to say about one case. pytest asks for it at each failure, so it must be quick."""

from pytest_evals.analysis.threshold import reaches
from pytest_evals.reports import figures
from pytest_evals.reports.text import as_block, one_line
from pytest_evals.store.error_summary import error_summary
from pytest_evals.store.records import CaseResult, Declaration, Trial

_LONGEST_VALUE = 500
_LONGEST_TRACEBACK = 8000
_OWN_DECISION = "decide() failed the case"


def case_message(case: CaseResult, declaration: Declaration) -> str:
    """Why a case did not pass, as plain text whose first line can stand alone."""
    lines = [headline(case, declaration)]
    for label, value in texts(case, declaration).items():
        lines.append(f"{label}: {one_line(value, _LONGEST_VALUE)}")
    if case.scores:
        lines.append(f"scores: {scores_line(case, declaration)}")
    lines += [f"  {line}" for line in reason_lines(case, _LONGEST_VALUE)]
    if case.messages or case.trace or case.relevant is not None:
        lines += _trace_lines(case, declaration)
    if case.error:
        lines += ["", as_block(case.error.rstrip(), _LONGEST_TRACEBACK)]
    return "\n".join(lines)


def _trace_lines(case: CaseResult, declaration: Declaration) -> list[str]:
    # Every run imports this module as it starts, and few ever word a failure's trace.
    from pytest_evals.reports.terminal_traces import MESSAGE, trace_fields

    lines = []
    for label, text in trace_fields(case, declaration, MESSAGE):
        if label == "...":
            lines.append(f"... {text}")
        elif label == "ended":
            lines.append(f"ended {text}")
        else:
            lines += [f"{label}:", *(f"  | {line}" for line in text.split("\n"))]
    return lines


def scores_line(case: Trial, declaration: Declaration) -> str:
    """Every score, as in `f1=0.8, links=1`."""
    return ", ".join(
        f"{one_line(name)}={score_text(value, declaration.threshold_of(name))}"
        for name, value in case.scores.items()
    )


def score_text(value: float, threshold: float | None) -> str:
    """A score, which is never rounded onto its threshold."""
    return figures.number(value, () if threshold is None else (threshold,))


def reason_lines(case: Trial, longest: int) -> list[str]:
    return [one_line(f"{name}: {reason}", longest) for name, reason in case.reasons.items()]


def headline(case: Trial, declaration: Declaration) -> str:
    """How the case or trial came by its status, in one line."""
    if case.status == "errored":
        # "user error" would read as blaming the reader.
        source = "Meta.user" if case.errored_in == "user" else case.errored_in
        stage = f"{source} error" if source else "error"
        return f"{stage}: {one_line(error_summary(case.error or ''))}"
    if case.status in ("skipped", "undecided"):
        return one_line(case.note or case.status)
    if isinstance(case, CaseResult) and case.trials:
        passes = sum(trial.status == "passed" for trial in case.trials)
        return f"{passes} of {len(case.trials)} trials passed, {declaration.min_passes} needed"
    return "" if case.status == "passed" else _shortfall(case.scores, declaration)


def _shortfall(scores: dict[str, float], declaration: Declaration) -> str:
    threshold = declaration.threshold
    if isinstance(threshold, dict):
        misses = [
            f"{one_line(name)} is {score_text(scores[name], bar)}, "
            f"below its threshold {figures.threshold(bar)}"
            for name, bar in threshold.items()
            if name in scores and not reaches(scores[name], bar)
        ]
        return "; ".join(misses) or _OWN_DECISION
    mean = sum(scores.values()) / len(scores) if scores else threshold
    low = [name for name in declaration.required if not reaches(scores.get(name, 1), threshold)]
    if not reaches(mean, threshold):
        subject = "mean score" if len(scores) > 1 else "the score"
        value = mean
    elif low:
        subject = f"required score {one_line(low[0])}"
        value = scores[low[0]]
    else:
        return _OWN_DECISION
    shown = score_text(value, threshold)
    return f"{subject} is {shown}, below the threshold {figures.threshold(threshold)}"


def has_output(case: Trial) -> bool:
    """A target that answered None gave an output; one that raised or never ran did not."""
    is_scored = bool(case.scores) and case.errored_in != "target"
    return case.output is not None or case.latency is not None or is_scored


def texts(case: CaseResult, declaration: Declaration) -> dict[str, object]:
    """The input, the output and the reference, as far as the case has them."""
    found = {"input": case.input}
    if has_output(case):
        found["output"] = case.output
    if case.expected is not None or declaration.expected_field is not None:
        found["expected"] = case.expected
    return found
