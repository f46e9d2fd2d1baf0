from dataclasses import dataclass
from pathlib import Path

import work
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter


@dataclass
class Scorers(Evaluator):
    def evaluate(self, ctx):
        return {
            name: score(ctx.output, ctx.expected_output) for name, score in work.SCORERS.items()
        }


cases = [
    Case(name=str(row["id"]), inputs=row["input"], expected_output=row["answer"])
    for row in work.rows()
]
dataset = Dataset(name="bench", cases=cases, evaluators=[Scorers()])
report = dataset.evaluate_sync(work.TARGET, max_concurrency=work.CONCURRENCY, progress=False)
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
assert round(sum(case.assertions["starts"].value for case in report.cases) / len(cases), 2) == 0.7
