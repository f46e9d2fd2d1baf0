"""The one form in which retrieved documents are kept."""

import re
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from numbers import Integral, Real
from os import PathLike
from typing import Any
from unicodedata import normalize

from pytest_evals.errors import EvalsError
from pytest_evals.store.records import Step
from pytest_evals.values.fields import is_record

_TEXT_FIELDS = ("text", "page_content", "content")
# Chinese and Japanese set no spaces, so their punctuation counts as one.
_WORD_BREAK = r"[\s\u3001\u3002\uff01\uff0c\uff1f]"
_HOW_TO_GIVE = 'Give a list, best first, of ids, texts or {"id": ..., "text": ...}.'


def read_documents(documents: object) -> list[dict[str, Any]]:
    """New dicts in the same order, each with an "id", a "text" or both, which are strings.

    Reading them again changes nothing. What is no list of documents raises EvalsError.
    """
    return [_read_document(document) for document in _in_rank_order(documents)]


def rankings_in(steps: Iterable[Step]) -> list[Any]:
    """The documents of each retrieval. In a turn that called `record_retrieval`, only those."""
    found = [step for step in steps if step.get("type") == "retrieval" and "documents" in step]
    turns_recorded = [step.get("turn") for step in found if step.get("recorded")]
    return [
        step["documents"]
        for step in found
        if step.get("recorded") or step.get("turn") not in turns_recorded
    ]


def id_text(value: Any) -> str | None:
    """An id in the form in which ids are compared, or None if the value cannot be one.

    A table does not keep 7 apart from "7", and pandas makes it 7.0, so these are one id.
    """
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return normalize("NFC", str.__str__(value))
    if isinstance(value, bool):
        return None
    if isinstance(value, Integral | Real):
        number: Any = value
        if number != number:
            return None
        return str(int(number)) if number % 1 == 0 else str(number)
    if isinstance(value, PathLike) or type(value).__name__ in ("UUID", "ObjectId"):
        return id_text(str(value))
    return None


def _in_rank_order(documents: object) -> Iterable[object]:
    kind = type(documents).__name__
    if isinstance(documents, Set) and not hasattr(documents, "__reversed__"):
        raise EvalsError(f"The retrieved documents are a {kind}, with no order. {_HOW_TO_GIVE}")
    if hasattr(type(documents), "columns"):
        raise EvalsError(f"The retrieved documents are a {kind}. {_HOW_TO_GIVE}")
    is_one = isinstance(documents, str | bytes | Mapping) or is_record(documents)
    return documents if isinstance(documents, Iterable) and not is_one else [documents]


def _read_document(document: object) -> dict[str, Any]:
    if (bare := id_text(document)) is not None:
        # Judging an answer against a list of ids would fail it for nothing, so one word is no text.
        is_text = isinstance(document, str) and re.search(_WORD_BREAK, bare.strip())
        return {"id": bare, "text": bare} if is_text else {"id": bare}
    if type(document) is tuple and len(document) == 2 and hasattr(document[0], "page_content"):
        document = document[0]  # LangChain's searches "with score" pair each one with a number.
    read = {"id": document_id(document), "text": _text_of(document)}
    if read := {name: value for name, value in read.items() if value is not None}:
        return read
    raise EvalsError(
        f"A retrieved document of type {type(document).__name__} has neither an id nor a text. "
        f"{_HOW_TO_GIVE}"
    )


def document_id(document: object) -> str | None:
    given = _field(document, "id")
    if _field(document, "page_content") is not None or given is None:
        # LangChain's vector stores make up a random `id` for a document that came without one,
        # so an id in the metadata is the one that a reference can name.
        own = _field(_field(document, "metadata"), "id")
        given = given if own is None else own
    if given is not None and id_text(given) is None:
        raise EvalsError(
            f"A retrieved document's id must be text or a number, not {type(given).__name__}."
        )
    return id_text(given)


def _text_of(document: object) -> str | None:
    texts = (_field(document, name) for name in _TEXT_FIELDS)
    return next((str.__str__(text) for text in texts if isinstance(text, str)), None)


def _field(value: Any, name: str) -> object:
    if isinstance(value, Mapping) or type(value).__module__ == "sqlite3":
        return dict(value).get(name)
    return getattr(value, name, None)
