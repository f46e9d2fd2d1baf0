"""Count a retrieval once when it was both observed and recorded by the user."""

from pytest_evals.store.records import Step


def is_same_retrieval(one: Step, other: Step) -> bool:
    """Whether both found the same documents in the same order, going by their ids or texts."""
    first, second = one.get("documents"), other.get("documents")
    if not isinstance(first, list) or not isinstance(second, list) or len(first) != len(second):
        return False
    return all(_names(a) & _names(b) for a, b in zip(first, second, strict=True))


def joined_retrieval(one: Step, other: Step) -> Step:
    """One step with all that both know. Where they differ, the one that was timed gives way."""
    joined = one | other
    if is_same_retrieval(one, other):
        observed, given = (one, other) if "start" in one else (other, one)
        joined["documents"] = list(map(_joined, observed["documents"], given["documents"]))
    return joined


def _names(document: object) -> set[str]:
    """A bare string is kept as an id even if it is a text, so the two are compared as one."""
    if not isinstance(document, dict):
        return set()
    return {name for key in ("id", "text") if isinstance(name := document.get(key), str) and name}


def _joined(observed: dict[str, str], given: dict[str, str]) -> dict[str, str]:
    # A bare text stands in for an id only where there is no real one.
    if given.get("id") == observed.get("text"):
        return given | observed
    return observed | given
