"""Store what a target gave, and tell whether the stored form can be scored in its place.

A rescore, or a resume that finishes a trial's scoring, must give the score that a live run would.
JSON cannot hold all that a scorer may look at, so the work is split in two:

1. `store_output` has both the live and the stored values. It notes how they differ, in the
   trial's `altered`, `retyped` and `original`. It does so whatever the eval's scorers are, because
   a rescore may bring others.
2. `why_not_scorable` sets those notes against what today's scorers, `score()` and `decide()` can
   read. If they can read nothing that differs, `restore_output` gives them the stored trial.

State in globals, files or services is out of sight of both.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec.json import encode
from msgspec.structs import replace

from pytest_evals.agents.run import AgentRun
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.plan import Plan
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.json_text import json_or_text
from pytest_evals.scoring.values import StoredReadings, as_data, readings_of
from pytest_evals.store.records import Original, Step, Trial
from pytest_evals.values.copies import copy_data
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

_NO_DIFFERENCE = Original()
_OUR_ATTRIBUTES = frozenset({*dir(EvalMethods), *EvalMethods.__annotations__})
_LOSSES = frozenset({"cut", "masked"})
_RETURN_JSON = "or have the target return plain JSON values"
_RETURN_THE_STATE = "or have predict() return all that is scored"


def store_output(
    record: Trial,
    run: AgentRun,
    returned: object,
    secrets: Secrets,
    *,
    is_agent_run: bool,
    instance: EvalMethods | None = None,
) -> None:
    """Put a run's output, trace and tokens in the record, and note what storing them loses.

    `returned` is what an overridden `score()` gets, whether or not the eval has one. Without
    `is_agent_run`, the run is only a holder for the output, and has no trace. `instance` is the
    Eval whose overridden `predict()` was called.
    """
    secrets.refresh_if_stale()
    snapshot = Snapshot(secrets)
    record.output = snapshot.value(run.output)
    changes = snapshot.changes
    notes: dict[str, Any] = {}
    if is_agent_run:
        trace = Snapshot(secrets)
        record.trace, record.tools_used = trace.steps(run.steps), trace.whole(run.tools_used)
        record.agent_run, record.bare_answer = True, returned is run.output
        record.usage = run.usage
        if run.messages is not None:
            texts = Snapshot(secrets)
            record.messages = [
                {"role": message["role"], "content": texts.text(message["content"])}
                for message in run.messages
            ]
            record.ended = run.ended
            if run.replies is not None:
                notes["typed_replies"] = True
            if texts.changes:
                notes["altered_messages"] = True
        if trace.changes or _is_users_subclass(run):
            # An unknown object in the trace is no loss to the scorers that read only the answer.
            if trace.changes & _LOSSES:
                retrievals = [step for step in run.steps if step["type"] == "retrieval"]
                others = [step for step in run.steps if step["type"] != "retrieval"]
                notes["altered_retrievals"] = bool(_losses(retrievals, secrets))
                changes |= _losses([*others, {"tools": run.tools_used}], secrets)
            notes["typed_trace"] = True
            notes["typed_arguments"] = not _have_same_arguments(run.steps, record.trace)
    if changes:
        record.retyped = "retyped" in changes
        record.altered = tuple(sorted(changes - {"retyped"}))
        if not record.altered:
            notes["output_class"] = type(run.output).__qualname__
            notes["readings"] = _readings_to_store(run.output, record.output, secrets)
    if returned is not run.output and returned is not run:
        notes["result_class"] = type(returned).__qualname__
    if instance is not None and not _OUR_ATTRIBUTES.issuperset(vars(instance)):
        notes["attributes"] = tuple(sorted(vars(instance).keys() - _OUR_ATTRIBUTES))
    if notes:
        record.original = Original(**notes)


def _losses(steps: list[Step], secrets: Secrets) -> set[str]:
    snapshot = Snapshot(secrets)
    snapshot.steps(steps)
    return snapshot.changes & _LOSSES


def _is_users_subclass(run: AgentRun) -> bool:
    return type(run) is not AgentRun and not type(run).__module__.startswith("pytest_evals.")


def _have_same_arguments(live: list[Step], stored: list[Step]) -> bool:
    try:
        return _is_same_data(
            [step.get("arguments") for step in live if step["type"] == "tool"],
            [step.get("arguments") for step in stored if step["type"] == "tool"],
        )
    except Exception:  # Scorers cannot read the live arguments, or a user's conversion failed.
        return False


def _is_same_data(first: object, second: object) -> bool:
    """Unlike ==, this tells 1 from 1.0 and minds the order of keys, as a judge's prompt does."""
    return encode(as_data(first)) == encode(as_data(second))


def _readings_to_store(output: object, stored: object, secrets: Secrets) -> list[Any] | None:
    """The value of `Original.readings` for an output that is not plain JSON."""
    if isinstance(output, Decimal):
        return None  # exact_match reads its trailing zeros, which no reading keeps.
    try:
        data, *json_texts = map(as_data, readings_of(output))
        parsed = json_or_text(data)
        others = [text for text in json_texts if not _is_same_data(json_or_text(text), parsed)]
        is_same = not others and _is_same_data(data, stored)
    except Exception:  # Scorers cannot read the live output, or a user's conversion failed.
        return None
    # Scorers ask whether the output itself is text or None, so what they get must answer alike.
    if isinstance(output, str):
        return [] if is_same else None
    if is_same and not isinstance(stored, str | None):
        return []
    snapshot = Snapshot(secrets)
    readings: list[Any] = snapshot.value([data, *dict.fromkeys(others)])
    return None if snapshot.changes else readings


def copy_output(record: Trial, stored: Trial, secrets: Secrets) -> None:
    """Put a stored trial's output in a new record, masking any secret that is known only now."""
    run = AgentRun.exactly(stored.output, stored.tools_used, stored.trace, stored.usage)
    run.messages, run.ended = stored.messages, stored.ended
    store_output(record, run, run, secrets, is_agent_run=stored.agent_run)
    record.altered = tuple(sorted({*record.altered, *stored.altered}))
    record.retyped, record.bare_answer = stored.retyped, stored.bare_answer
    now, record.original = record.original, stored.original
    if now and (now.altered_retrievals or now.altered_messages):
        before = stored.original or _NO_DIFFERENCE
        record.original = replace(
            before,
            altered_retrievals=before.altered_retrievals or now.altered_retrievals,
            altered_messages=before.altered_messages or now.altered_messages,
        )
    if stored.original and stored.original.readings:
        snapshot = Snapshot(secrets)
        snapshot.value(stored.original.readings)
        if snapshot.changes:
            record.original = replace(record.original or stored.original, readings=None)


def restore_output(stored: Trial) -> tuple[Any, AgentRun]:
    """What `score()` gets, and the run that scorers get. Ask `why_not_scorable` first."""
    output = _output_for_scorers(stored)
    tools, steps = copy_data(stored.tools_used), copy_data(stored.trace)
    run = AgentRun.exactly(output, tools, steps, stored.usage)
    run.messages, run.ended = copy_data(stored.messages), stored.ended
    if stored.agent_run and not stored.bare_answer:
        return run, run
    return output, run


def _output_for_scorers(stored: Trial) -> object:
    if stored.original and stored.original.readings:
        return StoredReadings(stored.original.readings)
    return copy_data(stored.output)


def why_not_scorable(
    stored: Trial, plan: Plan, scorers_left: Sequence[BoundScorer], has_case_fixtures: bool
) -> str | None:
    """Why this trial might score otherwise than it would live, with the fix; None if it cannot.

    `scorers_left` are those that are still to be called, which is all of them if `score()` is
    overridden. `has_case_fixtures` says that the eval uses a function-scoped fixture.
    """
    if stored.latency is None or stored.errored_in not in (None, "scorer"):
        return "The target gave no output to score. Run the target for this case."
    if stored.altered:
        return (
            f"The stored output was {' and '.join(stored.altered)}, so it cannot be scored "
            "again. Run the target for this case."
        )
    if reason := _why_environment_is_needed(plan, scorers_left):
        return reason
    if reason := _why_state_is_missing(stored, plan, has_case_fixtures):
        return reason
    if plan.own_score and (reason := _why_score_differs(stored)):
        return reason
    if stored.retyped or stored.original:
        for scorer in scorers_left:
            if reason := _why_scorer_differs(stored, scorer):
                return reason
    return None


def _why_environment_is_needed(plan: Plan, scorers_left: Sequence[BoundScorer]) -> str | None:
    if plan.environment is None:
        return None
    if plan.own_score:
        return _refusal("score() can read self.env", "or use Meta.scorers, which can take `env`")
    for scorer in scorers_left:
        if scorer.env_code is not None:
            return (
                f"Scorer {scorer.name!r} reads the environment, which a stored run does not keep. "
                "Its stored score holds only while its name, its file and the case are unchanged. "
                "Run the target for this case. To rescore in future, give it a file of its own."
            )
    return None


def _why_state_is_missing(stored: Trial, plan: Plan, has_case_fixtures: bool) -> str | None:
    """The Eval's methods can reach what the target left behind, which a new instance lacks."""
    if not (plan.own_score or plan.own_decide):
        return None
    method = "score()" if plan.own_score else "decide()"
    for attribute in (stored.original or _NO_DIFFERENCE).attributes:
        if attribute != "env" or plan.environment is None:
            return _refusal(f"{method} can read self.{attribute}", _RETURN_THE_STATE)
    if plan.own_predict and (name := _shared_container(plan.cls)):
        fix = f"{_RETURN_THE_STATE} and move {name} out of the class"
        return _refusal(f"{method} can read what predict() put in self.{name}", fix)
    if plan.score_fixtures and plan.predict_fixtures:
        cause = f"score() can read what predict() did to the fixture {plan.score_fixtures[0]!r}"
        return _refusal(cause, f"{_RETURN_THE_STATE} and take no fixture in score()")
    if has_case_fixtures:
        cause = f"{method} can read what the target did to a function-scoped fixture"
        fix = "or give the fixture a wider scope (Meta.autouse = False leaves out autouse ones)"
        return _refusal(cause, fix)
    return None


def _shared_container(cls: type[EvalMethods]) -> str | None:
    """The name of a list, dict or set on the class, which every instance can change."""
    for base in cls.__mro__:
        for name, value in vars(base).items():
            is_users = not name.startswith("__") and name != "pytestmark"
            if is_users and isinstance(value, list | dict | set):
                return name
    return None


def _why_score_differs(stored: Trial) -> str | None:
    original = stored.original or _NO_DIFFERENCE
    if original.result_class:
        cause = f"score() gets the {original.result_class} that the target returned"
        return _refusal(cause, "or use Meta.scorers, which get the answer that was read from it")
    if stored.retyped:
        return _refusal(f"score() gets {_typed_output(original)}", _RETURN_JSON)
    if (original.typed_trace or original.altered_messages) and not stored.bare_answer:
        return _refusal("score() gets a run that holds Python objects or secrets", _RETURN_JSON)
    return None


def _why_scorer_differs(stored: Trial, scorer: BoundScorer) -> str | None:
    original = stored.original or _NO_DIFFERENCE
    if part := _altered_part(original, scorer.reads):
        return (
            f"Scorer {scorer.name!r} reads {part}, which were stored masked or cut, so the score "
            "could differ. Run the target for this case."
        )
    if stored.retyped and not _reads_output_alike(stored, original, scorer):
        cause = f"reads {_typed_output(original)}"
    elif original.typed_trace and Reads.RUN_OBJECT in scorer.reads:
        cause = "reads a run that holds Python objects"
    elif original.typed_replies and Reads.REPLIES in scorer.reads:
        return _refusal(f"Scorer {scorer.name!r} reads structured replies", "or reply in text")
    elif original.typed_arguments and Reads.TOOL_ARGUMENTS in scorer.reads:
        cause = "reads tool arguments that hold Python objects"
    else:
        return None
    return _refusal(f"Scorer {scorer.name!r} {cause}", _RETURN_JSON)


def _altered_part(original: Original, reads: Reads) -> str | None:
    if original.altered_retrievals and reads & (Reads.RETRIEVALS | Reads.RUN_OBJECT):
        return "the retrieved documents"
    if original.altered_messages and reads & (Reads.MESSAGES | Reads.RUN_OBJECT):
        return "the conversation's messages"
    return None


def _reads_output_alike(stored: Trial, original: Original, scorer: BoundScorer) -> bool:
    """Whether the scorer reads the same from the stored form of an output that was not JSON."""
    if Reads.OUTPUT_OBJECT in scorer.reads:
        return False
    if Reads.OUTPUT_DATA not in scorer.reads:
        return True
    if original.output_class is None or original.readings is None:
        return False
    if scorer.can_rescore is None:
        return True
    try:
        return scorer.can_rescore(original.output_class, _output_for_scorers(stored))
    except Exception:  # It may run a user's validators.
        return False


def _typed_output(original: Original) -> str:
    if original.output_class is None:
        return "an output that was not plain JSON"
    return f"the Python types of the output (a {original.output_class})"


def _refusal(cause: str, fix: str) -> str:
    return (
        f"{cause}, and a stored run does not keep that, so the score could differ. "
        f"Run the target for this case, {fix}."
    )
