"""The built-in scorers.

A scorer is `(output, expected) -> float in [0, 1] | bool`, sync or async. Each of these can also
be called directly, with an answer or with anything that a target may return.
"""

from pytest_evals.scoring.builtin import wants_run
from pytest_evals.scoring.containing import contains, contains_all, contains_word, not_contains
from pytest_evals.scoring.every_reply import every_reply
from pytest_evals.scoring.judges import answer_relevance, correctness, faithfulness, llm_judge
from pytest_evals.scoring.numeric import numeric_close
from pytest_evals.scoring.ranking import (
    average_precision,
    ndcg_at,
    precision_at,
    recall_at,
    reciprocal_rank,
)
from pytest_evals.scoring.score import Score
from pytest_evals.scoring.selecting import select
from pytest_evals.scoring.similarity import edit_similarity, semantic_similarity, token_f1
from pytest_evals.scoring.structure import json_equals, json_schema, json_subset, unordered
from pytest_evals.scoring.text import (
    exact_match,
    iexact_match,
    length_between,
    regex_match,
)
from pytest_evals.scoring.tools import max_steps, tools_match, used_tool
from pytest_evals.scoring.wrappers import best_of, extract

__all__ = [
    "Score",
    "answer_relevance",
    "average_precision",
    "best_of",
    "contains",
    "contains_all",
    "contains_word",
    "correctness",
    "edit_similarity",
    "every_reply",
    "exact_match",
    "extract",
    "faithfulness",
    "iexact_match",
    "json_equals",
    "json_schema",
    "json_subset",
    "length_between",
    "llm_judge",
    "max_steps",
    "ndcg_at",
    "not_contains",
    "numeric_close",
    "precision_at",
    "recall_at",
    "reciprocal_rank",
    "regex_match",
    "select",
    "semantic_similarity",
    "token_f1",
    "tools_match",
    "unordered",
    "used_tool",
    "wants_run",
]
