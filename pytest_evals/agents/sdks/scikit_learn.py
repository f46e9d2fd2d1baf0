"""Fitted scikit-learn estimators and pipelines, which take a table where we have one row."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any

from pytest_evals.agents.shapes import field, has
from pytest_evals.agents.target import Target, cannot_run, labelled
from pytest_evals.errors import EvalsError


def target(estimator: Any) -> Target | None:
    if not has(estimator, "fit", "predict", "get_params"):
        return None
    if isinstance(estimator, type):
        raise cannot_run(
            f"The class {estimator.__name__} is not fitted, so pass a fitted instance",
            "fitted.predict([question])[0]",
        )
    first_order: dict[str, list[object]] = {}

    def call(row: Any) -> object:
        if has(row, "to_dict"):
            row = row.to_dict()
        if (names := field(estimator, "feature_names_in_")) is not None:
            return _predict_frame(estimator, _frame(row, list(names)))
        if isinstance(row, Mapping) and not _takes_mappings(estimator):
            _check_order(list(row), first_order.setdefault("keys", list(row)))
            table = [list(row.values())]
        else:
            table = [[row]] if isinstance(row, Number) else [row]
        return _predict(estimator, table)

    parts = [type(step).__name__ for step in _steps(estimator)]
    return Target(call, False, labelled(type(estimator).__name__, *parts))


def _predict(estimator: Any, table: object) -> object:
    prediction = estimator.predict(table)[0]
    return prediction.tolist() if hasattr(prediction, "tolist") else prediction


def _predict_frame(estimator: Any, frame: Any) -> object:
    try:
        return _predict(estimator, frame)
    except TypeError:
        # With its only value missing, a column of text passes for one of numbers.
        if not (empty := list(frame.columns[frame.isna().all()])):
            raise
        return _predict(estimator, frame.astype(dict.fromkeys(empty, object)))


def _steps(estimator: Any) -> list[object]:
    return [step for _, step in estimator.steps] if has(estimator, "named_steps") else []


def _takes_mappings(estimator: Any) -> bool:
    """Whether a vectorizer, or a transformer of the user's, comes first."""
    if has(estimator, "best_estimator_"):
        return _takes_mappings(estimator.best_estimator_)
    if steps := _steps(estimator):
        return _takes_mappings(steps[0])
    return not hasattr(estimator, "n_features_in_")


def _frame(row: Any, names: list[str]) -> object:
    import pandas

    if isinstance(row, Mapping):
        if missing := [name for name in names if name not in row]:
            raise EvalsError(f"The input lacks features that the model was fitted on: {missing}.")
        row = [row[name] for name in names]
    cells = [row] if isinstance(row, str | Number) else list(row)
    # In a frame of one row, None would stay an object, which imputers do not take for missing.
    return pandas.DataFrame([[math.nan if cell is None else cell for cell in cells]], columns=names)


def _check_order(keys: list[object], first: list[object]) -> None:
    if keys != first:
        raise EvalsError(
            f"The model was fitted without feature names, so their order counts, and cases differ: "
            f"{keys} and {first}. Give each input as a list, or fit on a DataFrame."
        )
