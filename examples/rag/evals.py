from rag import BASE_URL, ask, chat

from pytest_evals import (
    Eval,
    contains_word,
    faithfulness,
    ndcg_at,
    precision_at,
    recall_at,
    select,
)


class Answers(Eval):
    """Does the search find the right passages, and does the answer state the fact?"""

    class Meta:
        dataset = "questions.jsonl"
        target = ask
        input_field = "question"
        case_id_field = "id"
        scorers = {
            "recall": select(recall_at(3), expected="sources"),
            "ndcg": select(ndcg_at(3), expected="sources"),
            "cited": select(precision_at(1), output="cited", expected="sources"),
            "fact": select(contains_word, output="answer", expected="fact"),
        }
        threshold = {"recall": 0.5, "fact": 1}


class Faithful(Answers):
    """Does the answer keep to what was retrieved? Runs only when there is a model to ask."""

    class Meta:
        abstract = not BASE_URL
        scorers = {"faithful": select(faithfulness(chat), output="answer")}
        threshold = 0.5
        concurrency = 4
