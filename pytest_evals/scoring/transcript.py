"""How a judge is shown what the target said."""

from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.values import as_text


def answer_sections(context: TrialContext) -> dict[str, str]:
    """The last sections of a judge's prompt, by their headings."""
    return {"answer": as_text(context.run.output)}
