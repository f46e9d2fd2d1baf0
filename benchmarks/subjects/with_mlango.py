import mlango
import work

mlango.notebook()

from mlango.core import fields  # noqa: E402
from mlango.data import Dataset, JSONLSource  # noqa: E402
from mlango.evals import Eval  # noqa: E402


class Rows(Dataset):
    id = fields.IntegerField()
    input = fields.TextField()
    answer = fields.TextField()

    class Meta:
        source = JSONLSource("cases.jsonl")


class Bench(Eval):
    class Meta:
        dataset = Rows
        target = work.TARGET
        expected_field = "answer"
        case_id_field = "id"
        scorers = work.SCORERS
        threshold = 1.0


assert round(Bench.evaluate().pass_rate, 2) == 0.7
