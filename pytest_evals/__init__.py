"""Evals for LLM agents and models, as pytest items.

pytest imports this package in every run, so each name is loaded on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_evals.agents.metrics import record_metric as record_metric
    from pytest_evals.agents.recording import record_step as record_step
    from pytest_evals.agents.retrieval import record_retrieval as record_retrieval
    from pytest_evals.agents.run import AgentRun as AgentRun
    from pytest_evals.agents.users import scripted_user as scripted_user
    from pytest_evals.agents.users import simulated_user as simulated_user
    from pytest_evals.analysis.threshold import MetricThreshold as MetricThreshold
    from pytest_evals.datasets.case import Case as Case
    from pytest_evals.datasets.dataset import Dataset as Dataset
    from pytest_evals.errors import DeclarationError as DeclarationError
    from pytest_evals.errors import EvalsError as EvalsError
    from pytest_evals.eval import Eval as Eval
    from pytest_evals.report import Report as Report
    from pytest_evals.scorers import *  # noqa: F403
    from pytest_evals.store.records import CaseResult as CaseResult
    from pytest_evals.store.records import Run as Run
    from pytest_evals.store.records import Usage as Usage
else:
    _NAMES = {
        "agents.metrics": "record_metric",
        "agents.users": "scripted_user simulated_user",
        "agents.recording": "record_step",
        "agents.retrieval": "record_retrieval",
        "agents.run": "AgentRun",
        "datasets.case": "Case",
        "datasets.dataset": "Dataset",
        "eval": "Eval",
        "errors": "DeclarationError EvalsError",
        "store.records": "CaseResult Run Usage",
        "report": "Report",
        "analysis.threshold": "MetricThreshold",
        "scorers": """
            Score answer_relevance average_precision best_of contains contains_all contains_word
            correctness edit_similarity every_reply exact_match extract faithfulness iexact_match
            json_equals json_schema json_subset length_between llm_judge max_steps ndcg_at
            not_contains numeric_close precision_at recall_at reciprocal_rank regex_match select
            semantic_similarity token_f1 tools_match unordered used_tool wants_run
        """,
    }
    _MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Not cached here: pytester unloads the modules that an in-process run imported.
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__():
        return __all__
