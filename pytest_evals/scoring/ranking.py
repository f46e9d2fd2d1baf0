"""Scorers of a ranking of documents, each as trec_eval defines it."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from pytest_evals.agents.documents import read_documents
from pytest_evals.agents.recording import record_relevant
from pytest_evals.agents.run import AgentRun
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.builtin import Scorer, factory, is_count, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.references import listed_in
from pytest_evals.scoring.relevance import relevant_grades
from pytest_evals.scoring.retrieved import retrieved_documents
from pytest_evals.scoring.score import Score, ScorerError, shown

# Takes the grade at each rank, which is 0 for a document that is not relevant, and the grades of
# all the relevant documents, of which there is at least one.
_Measure: TypeAlias = Callable[[list[float], list[float]], float]
_MOST_LISTED = 5


@factory("5")
def recall_at(k: int) -> Scorer:
    """The share of the relevant documents that are among the first `k`.

    Like every ranking scorer, it reads the ids that were retrieved, or else an output that is a
    list of ids; with neither, it is an error. An id that repeats counts once, at its first place.
    The reference is a list of ids, or `{id: grade}`, where a grade above 0 is relevant.
    """
    return _at("recall_at", k, lambda gains, grades: len(_ranks(gains)) / len(grades))


@factory("5")
def precision_at(k: int) -> Scorer:
    """The relevant documents among the first `k`, over `k`, even if fewer were retrieved."""
    return _at("precision_at", k, lambda gains, _: len(_ranks(gains)) / k)


@factory("10")
def ndcg_at(k: int) -> Scorer:
    """The discounted gain of the first `k`, over the best possible. A gain is the grade itself."""

    def measure(gains: list[float], grades: list[float]) -> float:
        best = _discounted(sorted(grades, reverse=True)[:k])
        return min(_discounted(gains) / best, 1.0)  # Rounding may take it just past 1.

    return _at("ndcg_at", k, measure)


def _discounted(gains: list[float]) -> float:
    return math.fsum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _ranks(gains: list[float]) -> list[int]:
    """Where the relevant documents stand, from 1."""
    return [rank for rank, gain in enumerate(gains, 1) if gain]


def _at(name: str, k: int, measure: _Measure) -> Scorer:
    require_option(is_count(k) and k > 0, name, "k", k, "a whole number above 0")
    return _scorer(describe(name, int(k)), measure, int(k))


def _of_whole_ranking(measure: _Measure) -> Scorer:
    scorer = _scorer(measure.__name__, measure, None)
    vars(scorer).update(__name__=measure.__name__, __doc__=measure.__doc__)
    return scorer


def _scorer(description: str, measure: _Measure, k: int | None) -> Scorer:
    def call(context: TrialContext) -> float:
        grades = relevant_grades(context.expected)
        record_relevant(grades)
        ranking = _ranking(context)
        if ranking is None:
            return Score(0, "that part of the output is not a list of ids")
        if not grades:
            return Score(0, "no document has a grade above 0")
        top = ranking[:k]
        value = measure([grades.get(key, 0.0) for key in top], list(grades.values()))
        return 1.0 if value == 1 else Score(value, _reason(top, grades))

    def can_rescore(output_class: str, output: object) -> bool:
        # A set is no ranking, but it is stored as a list.
        return output_class not in ("set", "frozenset")

    reads = Reads.OUTPUT_DATA | Reads.RETRIEVALS
    bound = BoundScorer(
        call, description, quick=True, needs_expected=True, reads=reads, can_rescore=can_rescore
    )
    return Scorer(lambda: bound)


@_of_whole_ranking
def reciprocal_rank(gains: list[float], grades: list[float]) -> float:
    """1 over the rank of the first relevant document, or 0 if there is none. Its mean is MRR."""
    return 1 / min(_ranks(gains), default=math.inf)


@_of_whole_ranking
def average_precision(gains: list[float], grades: list[float]) -> float:
    """The mean precision at each relevant document, with 0 for one not found. Its mean is MAP."""
    return math.fsum(found / rank for found, rank in enumerate(_ranks(gains), 1)) / len(grades)


def _ranking(context: TrialContext) -> list[str] | None:
    """The ids, best first and each once. None if a part was picked out, and is no list."""
    # Whoever picks a part of the output, such as its citations, means that part to be scored.
    documents = None if context.is_part else retrieved_documents(_ranked_run(context))
    if documents is None:
        listed = listed_in(context.run.output)
        if listed is None and context.is_part:
            return None
        if listed is None:
            raise ScorerError(
                "No retrieval was recorded, and the output is not a list of ids. Call "
                "record_retrieval(documents) where the target searches, with [] if it finds "
                "nothing, or have it return the ids, best first."
            )
        documents = read_documents(listed)
    for rank, document in enumerate(documents, 1):
        if "id" not in document:
            raise ScorerError(
                f"Retrieved document {rank} has no id to look for in the reference. Record each as "
                '{"id": ..., "text": ...}, or give a LangChain document an "id" in its metadata.'
            )
    return list(dict.fromkeys(document["id"] for document in documents))


def _ranked_run(context: TrialContext) -> AgentRun:
    """One reply of a conversation rests on the latest turn that searched, and not on the first."""
    run = context.run
    if context.turn is None:
        return run
    turns = [step.get("turn") for step in run.steps if step["type"] == "retrieval"]
    latest = run.with_output(run.output)
    latest.steps = [step for step in run.steps if step.get("turn") in turns[-1:]]
    return latest


def _reason(top: list[str], grades: dict[str, float]) -> str:
    if not top:
        return "nothing was retrieved"
    ranks = [str(rank) for rank, key in enumerate(top, 1) if key in grades]
    missed = [shown(key) for key in sorted(grades.keys() - top)]
    if not ranks:
        return f"wanted {_listed(missed)}; got {_listed(map(shown, top))}"
    found = f"found {len(ranks)} of {len(grades)} relevant, at rank {_listed(ranks)}"
    return f"{found}; missed {_listed(missed)}" if missed else found


def _listed(texts: Iterable[str]) -> str:
    items = list(texts)
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
