"""A dataset for each eval, all gathered, with one semaphore around the target that they share."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import suite_work as work
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

slots = asyncio.Semaphore(work.CONCURRENCY)


@dataclass
class Starts(Evaluator):
    def evaluate(self, ctx):
        return work.starts(ctx.output, ctx.expected_output)


@dataclass
class Judge(Evaluator):
    name: str

    async def evaluate(self, ctx):
        return {self.name: await work.JUDGES[self.name](ctx.output, ctx.expected_output)}


async def target(question):
    async with slots:
        return await work.AGENTS["v0"](question)


async def evaluate(name, rows):
    cases = [
        Case(name=str(row["id"]), inputs=row["input"], expected_output=row["answer"])
        for row in rows
    ]
    evaluators = [Judge(judge) for judge in work.JUDGES] or [Starts()]
    dataset = Dataset(name=name, cases=cases, evaluators=evaluators)
    # The semaphore does not cover evaluators, but this limit does.
    report = await dataset.evaluate(target, max_concurrency=work.CONCURRENCY, progress=False)
    Path(f"{name}.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    assert [len(case.assertions) for case in report.cases] == [len(evaluators)] * len(rows)
    assert report.averages().assertions >= 0.6


async def main():
    evals = enumerate(work.SUITE["evals"])
    await asyncio.gather(*(evaluate(f"bench{n}", work.rows(cases)) for n, cases in evals))


asyncio.run(main())
