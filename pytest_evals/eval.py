"""The class that users subclass."""

from typing import Any

from pytest_evals.declare.methods import EvalMethods
from pytest_evals.evaluation import Evaluation
from pytest_evals.report import Report


class Eval(EvalMethods):
    """A dataset, a target and scorers, declared in an inner class `Meta`.

    Override `cases`, `predict`, `score` or `decide` where the options are not enough. Each trial
    gets a fresh instance. `predict` and `score` may be async, and under pytest their further
    parameters are fixtures.
    """

    @classmethod
    def evaluate(cls, **options: Any) -> Report:
        """Run without pytest, store the run and return its report.

        Keywords override `Meta` options. `name`, `tags`, `notes`, `eval_dir`, `resume`,
        `resume_from`, `force_resume`, `rescore`, `baseline`, `fail_on_regression`, `shard` and
        `overlap` act as pytest's flags do, and `progress=False` keeps stderr quiet.
        """
        return Evaluation(cls, options).run()

    @classmethod
    async def aevaluate(cls, **options: Any) -> Report:
        """Like `evaluate`, with async targets and scorers on the caller's event loop."""
        return await Evaluation(cls, options).run_async()
