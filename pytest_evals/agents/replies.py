"""Tell whether an answer rests on a reply that did not finish, where the answer cannot show it."""

from typing import NamedTuple

from pytest_evals.agents.reasoning import without_reasoning
from pytest_evals.agents.run import AgentRun, ContainerRun, Conversation, CutOff
from pytest_evals.agents.steps import last_reply

_HOW_TO_GO_ON = (
    "The answer may be built on this reply. Raise the limit or, if the reply is meant to stop "
    "early, return AgentRun(answer, accept_cut_off=True)."
)


class Reply(NamedTuple):
    """One model call that a case recorded or was seen to make."""

    # The forms in which its text may be passed on.
    texts: frozenset[str]
    error: str | None


def reply_of(*texts: object, error: str | None) -> Reply:
    """The reply that has these texts, with their reasoning or without."""
    given = [text for text in texts if isinstance(text, str)]
    read = [without_reasoning(AgentRun(text)) for text in given]
    forms = frozenset(text.strip() for text in (*given, *(run.output for run in read)))
    return Reply(forms, error or next((run.error for run in read if run.error), None))


def error_behind(run: AgentRun, replies: list[Reply]) -> str | None:
    """If the answer is one reply, that reply must be whole. If not, all of them must be."""
    if run.accept_cut_off or not any(reply.error for reply in replies):
        return None
    if run.is_response:
        return None  # It has shown how it ended.
    text = run.output
    if isinstance(run, Conversation) or (run.framework and not isinstance(run, ContainerRun)):
        text = last_reply(run.steps)
    for reply in reversed(replies):
        if isinstance(text, str) and text.strip() in reply.texts:
            return reply.error
    error = next(reply.error for reply in reversed(replies) if reply.error)
    if isinstance(error, CutOff):
        return CutOff(f"{error}\n{_HOW_TO_GO_ON}", error.code)
    return error
