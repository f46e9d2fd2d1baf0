"""Join the steps that were read from spans with those that a run has, counting each once."""

from pytest_evals.agents import merging
from pytest_evals.agents.run import AgentRun, Conversation
from pytest_evals.agents.spans.documents import Retrieval, add_to_recorded, merge_documents
from pytest_evals.store.records import Step

_PLACING = ("start", "duration", "span", "parent")


def merge_steps(spans: list[Step], known: list[Step], *, has_unseen_turns: bool) -> list[Step]:
    """Both traces in order. The run says what a shared step holds, and its span when it ran.

    A span may lack a reply's text or have it in another form. So unless there are turns that no
    span shows, those that are left over on both sides are the same ones.
    """
    rules: list[merging.Rule] = [merging.same_step, _same_work]
    if not has_unseen_turns:
        rules.append(lambda span, _: span["type"] == "model")
    matched = merging.match_steps(spans, known, rules)
    renamed = {
        known[at]["span"]: spans[index]["span"]
        for index, at in matched.items()
        if isinstance(known[at].get("span"), str) and "span" in spans[index]
    }
    known = [
        step | {"parent": renamed[step["parent"]]} if str(step.get("parent")) in renamed else step
        for step in known
    ]
    return merging.interleaved(spans, known, matched, _joined)


def without_history(spans: list[Step], run: Conversation) -> AgentRun:
    """The turns of a list of messages that come before those of the spans were only given."""
    rules = (merging.same_step, lambda span, _: span["type"] == "model" and "content" not in span)
    return merging.without_history(spans, run, rules)


def _same_work(span: Step, known: Step) -> bool:
    """A tool's span may have the arguments in another form than the model wrote them."""
    if span["type"] == "retrieval":
        return _retrieval(span).may_be(_retrieval(known))
    return bool(span["type"] == "tool")


def _joined(span: Step, known: Step) -> Step:
    joined = span | known | {key: span[key] for key in _PLACING if key in span}
    if merging.is_answered(known):
        for key in {"result", "error"} - known.keys():
            joined.pop(key, None)
    merge = add_to_recorded if known.get("recorded") else merge_documents
    if documents := merge(_retrieval(known).documents, _retrieval(span).documents):
        joined["documents"] = documents
    return joined


def _retrieval(step: Step) -> Retrieval:
    # A user's own step may hold anything under this key.
    found = step.get("documents")
    is_ours = isinstance(found, list) and all(isinstance(one, dict) for one in found)
    return Retrieval(step.get("query"), found if is_ours else None)
