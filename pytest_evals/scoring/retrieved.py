"""The documents that a run retrieved, as scorers read them."""

import re
from typing import Any

from pytest_evals.agents.documents import rankings_in, read_documents
from pytest_evals.agents.run import AgentRun
from pytest_evals.scoring.score import ScorerError
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot


def retrieved_documents(run: AgentRun) -> list[dict[str, Any]] | None:
    """As `run.retrieved`, and the same for a live run as for its stored form.

    `record_retrieval` keeps only text. A step that the user wrote may hold anything, so it is read
    as it is stored.
    """
    if not (rankings := rankings_in(run.steps)):
        return None
    return [one for documents in rankings for one in read_documents(_as_stored(documents))]


def _as_stored(documents: object) -> object:
    if type(documents) is list and all(map(_is_plain, documents)):
        return documents
    stored = Snapshot(Secrets()).whole(documents)
    for document in stored if isinstance(stored, list) else [stored]:
        # An object that cannot be stored leaves only the name of its class.
        if isinstance(document, str) and re.fullmatch(r"<\w+>", document):
            raise ScorerError(
                f"A retrieval step holds an object, {document}, that cannot be stored. "
                "Record the documents with record_retrieval(documents)."
            )
    return stored


def _is_plain(document: object) -> bool:
    return type(document) is dict and all(type(part) is str for part in document.values())
