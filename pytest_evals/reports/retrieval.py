"""What a trial retrieved, set against what its scorers took for relevant."""

from collections.abc import Mapping
from typing import NamedTuple

from pytest_evals.agents.documents import document_id, id_text, rankings_in
from pytest_evals.errors import EvalsError
from pytest_evals.reports import figures
from pytest_evals.store.records import Step, Trial


class Document(NamedTuple):
    # From 1.
    rank: int
    id: str | None
    # None if the document has none, or if it is the same as the id.
    text: object
    # "relevant", with the grade if there are grades; "repeat" for an id that came before; or "".
    mark: str

    @property
    def is_relevant(self) -> bool:
        return self.mark.startswith("relevant")


class Ranking(NamedTuple):
    """The result of one retrieval."""

    documents: list[Document]
    summary: str

    def excerpt(self, most: int) -> list[Document]:
        """The first `most` documents, and up to as many relevant ones from further down."""
        later = [document for document in self.documents[most:] if document.is_relevant]
        return self.documents[:most] + later[:most]


class Missed(NamedTuple):
    """The relevant documents that no ranking shows, the highest grade first."""

    ids: list[str]
    summary: str
    # False if the stored trial does not tell which ids were retrieved, so that any may have been.
    is_known: bool


class Retrievals:
    """One trial's rankings: those in its trace, or else its output if that is a list of ids.

    Attributes:
        of_output: The output as a ranking, if that is what the scorers ranked.
    """

    def __init__(self, trial: Trial) -> None:
        self._grades = {name: grade for name, grade in (trial.relevant or {}).items() if grade > 0}
        self._is_judged = trial.relevant is not None
        self._is_graded = any(grade != 1 for grade in self._grades.values())
        self._results = rankings_in(trial.trace)
        self.of_output: Ranking | None = None
        if self._is_judged and not self._results and (ids := _listed_in(trial.output)) is not None:
            self._results = [ids]
            self.of_output = self._ranking(ids)

    def of_step(self, step: Step) -> Ranking | None:
        documents = step.get("documents")
        if _is_retrieval(step) and isinstance(documents, list):
            return self._ranking(documents)
        return None

    def ids(self) -> list[str | None] | None:
        """Every id in order, with None for a document that has none. None if this is unknown."""
        # A list that was too large to store has become text.
        if not self._results or not all(isinstance(each, list) for each in self._results):
            return None
        return [_id_of(document) for documents in self._results for document in documents]

    def missed(self) -> Missed | None:
        if not self._grades:
            return None
        ids = self.ids()
        found = set(ids or ())
        names = [name for name in self._grades if name not in found]
        if not names:
            return None
        names.sort(key=self._grades.__getitem__, reverse=True)
        total = figures.counted(len(self._grades), "relevant document")
        is_known = ids is not None and None not in found
        summary = f"{len(names):,} of {total} not retrieved"
        if not is_known:
            summary = f"{len(names):,} of {total} may or may not have been retrieved"
        if self._is_graded:
            names = [f"{name} ({self._grade(name)})" for name in names]
        return Missed(names, summary, is_known)

    def _grade(self, name: str) -> str:
        return f"grade {figures.number(self._grades[name])}"

    def _ranking(self, given: list[object]) -> Ranking:
        documents = []
        seen: set[str] = set()
        for rank, document in enumerate(given, 1):
            name, mark = _id_of(document), ""
            if name in seen:
                mark = "repeat"
            elif name is not None:
                seen.add(name)
                if name in self._grades:
                    mark = f"relevant, {self._grade(name)}" if self._is_graded else "relevant"
            documents.append(Document(rank, name, _text_of(document, name), mark))
        summary = figures.counted(len(documents), "document")
        if self._is_judged and seen:
            summary += f", {len(seen & self._grades.keys()):,} relevant"
        return Ranking(documents, summary)


def _is_retrieval(step: Step) -> bool:
    return step.get("type") == "retrieval"


def _listed_in(output: object) -> list[object] | None:
    """The output as a list of ids, which a model may have written out as text."""
    if isinstance(output, str):
        # Most reports need nothing from the scorers, which are slow to import.
        from pytest_evals.scoring.references import listed_in

        output = listed_in(output)
    if isinstance(output, list) and all(_id_of(each) is not None for each in output):
        return output
    return None


def _id_of(document: object) -> str | None:
    """The id as scorers compare it: 7, 7.0 and "7" are one, however an accent is encoded."""
    try:
        return document_id(document) if isinstance(document, dict) else id_text(document)
    except EvalsError:  # A user's own step may hold anything.
        return None


def _text_of(document: object, name: str | None) -> object:
    """A user's own step may hold documents in any form, and none of it is to be hidden."""
    if not isinstance(document, Mapping):
        return document if name is None else None
    rest = {key: value for key, value in document.items() if key != "id" or name is None}
    text = rest["text"] if rest.keys() == {"text"} else rest
    return None if text in (name, {}, "") else text
