"""Put a prompt to a judge, count its tokens, and turn its reply into a Score."""

import json
from collections.abc import Awaitable

from pytest_evals.agents.failures import cause_of, transient_failure
from pytest_evals.agents.recording import Recording, record_judgement, record_verdict
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.streams import stream_reader
from pytest_evals.agents.targets import Target
from pytest_evals.scoring.awaiting import Calls
from pytest_evals.scoring.builtin import as_run
from pytest_evals.scoring.replies import Scale, read_reason, read_score
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import as_data, text_of
from pytest_evals.values.secrets import shortened


def ask_judge(judge: Target, prompt: str, scale: Scale, description: str) -> Calls:
    # Each call has a recording of its own, so that judges that run side by side keep their tokens
    # apart. Only the finished figures go to the case's recording.
    recording = Recording()
    returned = yield from _called_in(recording, judge, prompt)
    if reader := stream_reader(returned):
        returned = yield from _called_in(recording, reader, returned)
    run = recording.merged(as_run(returned), returned)
    # A call that was turned away has no tokens, which would make those of its retry unknown.
    is_counted = transient_failure(run.error) is None and record_judgement(run.usage)
    if run.error is not None and not run.was_cut_off:
        raise ScorerError(f"The judge reported an error: {run.error}") from cause_of(run.error)
    answer = as_data(run.output)
    # A reply that was cut off may have been about to take its score back.
    value = None if run.was_cut_off else read_score(answer, scale)
    if run.was_cut_off:
        reason = f"unreadable reply. {run.error}"
    elif value is None:
        wanted = f"one score from {scale[0]} to {scale[1]}"
        reason = f"unreadable reply, not {wanted}: {shown(_as_stored(run.output))}"
    else:
        reason = shortened(read_reason(answer), 1000)
    raw = returned if type(returned) is str else _with_reasoning(run)
    score = Score(value or 0, reason, reply=raw, unreadable=value is None, usage=run.usage)
    score.is_counted, score.judge = is_counted, description
    record_verdict(score)
    return score


def _called_in(recording: Recording, target: Target, given: object) -> Calls:
    with recording:
        returned = target.call(given)
    if isinstance(returned, Awaitable):
        returned = yield _awaited_in(recording, returned)
    return returned


async def _awaited_in(recording: Recording, returned: object) -> object:
    with recording:
        while isinstance(returned, Awaitable):
            returned = await returned
    return returned


def _with_reasoning(run: AgentRun) -> str:
    """The reply to store. A judge has no trace, so this is the only record of its reasoning."""
    answer = _as_stored(run.output)
    for step in run.steps[-1:]:
        content = step.get("content")
        if step["type"] == "reasoning":
            return f"<think>{content}</think>\n{answer}"
        if step["type"] == "model" and isinstance(content, str) and content.endswith(answer):
            return content
    return answer


def _as_stored(answer: object) -> str:
    if type(answer) is str:
        return answer
    data = as_data(answer)
    return json.dumps(data, ensure_ascii=False) if isinstance(data, dict | list) else text_of(data)
