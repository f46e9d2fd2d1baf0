"""How a judge is shown what the target said."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.transcript import transcript
from pytest_evals.scoring.binary import judge_text
from pytest_evals.scoring.context import TrialContext


def answer_sections(context: TrialContext) -> dict[str, str]:
    """The last sections of a judge's prompt, by their headings."""
    run = context.run
    answer = {"answer": judge_text(run.output)}
    if not is_conversation(run):
        return answer
    return {"conversation": judge_text(transcript(run.messages or ()))} | answer


def is_conversation(run: AgentRun) -> bool:
    """A returned list with one question in it is a single turn, which the input shows already."""
    questions = sum(message["role"] == "user" for message in run.messages or ())
    return run.ended is not None or questions > 1
