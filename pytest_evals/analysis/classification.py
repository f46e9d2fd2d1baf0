"""Figures that read each output as a label: accuracy, macro F1, Cohen's kappa and confusion."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

import msgspec

from pytest_evals.store.records import CaseResult, Trial

NO_ANSWER = "(no answer)"
OTHER = "(other)"
MAX_LABELS = 50
_MAX_LABEL_LENGTH = 80
_LOSSY = frozenset({"masked", "cut", "converted"})

# How often each (expected, predicted) pair of labels occurred. None stands for no answer.
Pairs: TypeAlias = Counter[tuple[str, str | None]]


def label_pairs(cases: Iterable[CaseResult]) -> Pairs:
    """Count every trial. One without an answer is a wrong prediction, never left out."""
    pairs: Pairs = Counter(
        (_label(case.expected), _label(trial.output) if _answered(trial) else None)
        for case in cases
        for trial in case.all_trials
    )
    return _with_bits_as_booleans(pairs)


def may_agree_falsely(cases: Iterable[CaseResult]) -> bool:
    """Whether an output equals its reference as they are stored, though it was not stored whole.

    Two texts that differ may be masked alike, and two objects may both be stored as `<Label>`.
    """
    return any(
        not _LOSSY.isdisjoint(trial.altered) and _label(trial.output) == _label(case.expected)
        for case in cases
        for trial in case.all_trials
    )


def _answered(trial: Trial) -> bool:
    if trial.status == "errored":
        failed_teardown = trial.errored_in == "environment" and trial.latency is not None
        return trial.errored_in == "scorer" or failed_teardown
    return trial.status != "undecided" or trial.output is not None


def _label(value: object) -> str:
    """One spelling for a label, whether it came from a CSV cell, JSON or a model."""
    text = value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
    text = unicodedata.normalize("NFC", text.strip())
    if text.lower() in ("true", "false"):
        return text.lower()
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return text


def _with_bits_as_booleans(pairs: Pairs) -> Pairs:
    """Where references are only yes or no, 1 is true and 0 is false, as in scikit-learn."""
    booleans = {"0": "false", "1": "true", "false": "false", "true": "true"}
    # Only the references decide: one stray answer must not make all the others wrong.
    is_binary = all(expected in booleans for expected, _ in pairs)
    if not is_binary or not any("true" in pair or "false" in pair for pair in pairs):
        return pairs
    merged: Pairs = Counter()
    for (expected, predicted), count in pairs.items():
        merged[booleans[expected], predicted and booleans.get(predicted, predicted)] += count
    return merged


def _margins(pairs: Pairs) -> tuple[Counter[str], Counter[str]]:
    """How often each label was expected, and how often it was predicted."""
    expected: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    for (reference, answer), count in pairs.items():
        expected[reference] += count
        if answer is not None:
            predicted[answer] += count
    return expected, predicted


def _agreed(pairs: Pairs) -> int:
    return sum(count for (expected, predicted), count in pairs.items() if expected == predicted)


def accuracy(pairs: Pairs) -> float:
    return _agreed(pairs) / pairs.total()


def macro_f1(pairs: Pairs) -> float:
    """The mean F1 of every label that was expected or predicted."""
    expected, predicted = _margins(pairs)
    uses = expected + predicted
    return math.fsum(2 * pairs[label, label] / count for label, count in uses.items()) / len(uses)


def cohen_kappa(pairs: Pairs) -> float | None:
    """Agreement beyond chance. Undefined where both sides only ever give the same one label."""
    expected, predicted = _margins(pairs)
    total = pairs.total()
    by_chance = sum(count * predicted[label] for label, count in expected.items())
    if by_chance == total**2:
        return None
    return (_agreed(pairs) * total - by_chance) / (total**2 - by_chance)


def confusion(pairs: Pairs) -> dict[str, object]:
    """Rows are expected labels and columns predicted ones. The rarest labels may be merged."""
    expected, predicted = _margins(pairs)
    used = expected | predicted
    ranked = sorted(used, key=lambda label: (-expected[label], -predicted[label], label))
    labels = sorted(ranked[:MAX_LABELS], key=_numbers_first)
    place: dict[str | None, int] = {label: index for index, label in enumerate(labels)}
    other = len(labels)
    if len(ranked) > MAX_LABELS:
        labels.append(OTHER)
    if predicted.total() < pairs.total():
        place[None] = len(labels)
        labels.append(NO_ANSWER)
    matrix = [[0] * len(labels) for _ in labels]
    for (reference, answer), count in pairs.items():
        matrix[place.get(reference, other)][place.get(answer, other)] += count
    return {"labels": [label[:_MAX_LABEL_LENGTH] for label in labels], "matrix": matrix}


def _numbers_first(label: str) -> tuple[float, str]:
    number = float(label) if label.removeprefix("-").isdecimal() else math.inf
    return number, label
