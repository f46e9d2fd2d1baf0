"""Set two accounts of a retrieval against each other. A span may have only ids, or only texts."""

from typing import Any, NamedTuple, TypeAlias

Documents: TypeAlias = list[dict[str, Any]]


class Retrieval(NamedTuple):
    query: object
    documents: Documents | None

    def may_be(self, other: "Retrieval") -> bool:
        is_same_query = self.query is not None and self.query == other.query
        if self.documents is None or other.documents is None:
            return is_same_query or self.query is None or other.query is None
        if len(self.documents) != len(other.documents):
            return False
        is_same_list = all(map(_may_be_same, self.documents, other.documents))
        # A store's own ids differ from those in the metadata, and then only the query can tell.
        lacks_texts = not (_has_texts(self.documents) and _has_texts(other.documents))
        return is_same_list or (is_same_query and lacks_texts)


def merge_documents(preferred: Documents | None, other: Documents | None) -> Documents | None:
    if preferred is None or other is None:
        return other if preferred is None else preferred
    if len(preferred) != len(other):
        return preferred
    if all(map(_may_be_same, preferred, other)):
        return [theirs | own for own, theirs in zip(preferred, other, strict=True)]
    return other if _has_texts(other) and not _has_texts(preferred) else preferred


def add_to_recorded(recorded: Documents | None, seen: Documents | None) -> Documents | None:
    """The user's list may be reranked, so a document gains only what one of its id or text has."""
    known = {(key, one[key]): one for one in seen or () for key in ("id", "text") if key in one}

    def completed(own: dict[str, Any]) -> dict[str, Any]:
        return next((known[pair] | own for pair in own.items() if pair in known), own)

    return recorded and list(map(completed, recorded))


def _may_be_same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    shared = one.keys() & other.keys() & {"id", "text"}
    return not shared or any(str(one[key]) == str(other[key]) for key in shared)


def _has_texts(documents: Documents) -> bool:
    return all("text" in one for one in documents)
