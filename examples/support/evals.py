from agent import BASE_URL, Assistant, chat

from pytest_evals import Dataset, Eval, contains_all, correctness, token_f1, used_tool


class Tickets(Dataset):
    class Meta:
        source = "tickets.jsonl"


class Grounded(Eval):
    """Are replies taken from the manual?"""

    class Meta:
        dataset = Tickets
        target = Assistant
        input_field = "question"
        expected_field = "answer"
        case_id_field = "id"
        scorers = {"f1": token_f1, "links": contains_all("manual/"), "looked": used_tool("find")}
        threshold = 0.5
        required = ["f1"]
        group_by = "topic"


class Judged(Grounded):
    """Does a model find the replies correct? Runs only when there is a model to ask."""

    class Meta:
        abstract = not BASE_URL
        scorers = {"correct": correctness(chat)}
        required = []
        concurrency = 4
