import inspect

import work
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver


@solver
def answer():
    async def solve(state, generate):
        output = work.TARGET(state.input_text)
        text = await output if inspect.isawaitable(output) else output
        state.output = ModelOutput.from_content("none", text)
        return state

    return solve


@scorer(metrics={name: [mean()] for name in work.SCORERS})
def scorers():
    async def score(state, target):
        output = state.output.completion
        return Score(value={name: one(output, target.text) for name, one in work.SCORERS.items()})

    return score


samples = [
    Sample(id=row["id"] + 1, input=row["input"], target=row["answer"]) for row in work.rows()
]
task = Task(dataset=samples, solver=answer(), scorer=scorers())
(log,) = eval(task, model=None, display="none", max_samples=max(work.CONCURRENCY, 10))
assert round(log.results.scores[0].metrics["mean"].value, 2) == 0.7
