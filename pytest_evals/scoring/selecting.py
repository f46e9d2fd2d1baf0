"""`select`: score one part of the output, against any field of the case."""

from collections.abc import Callable
from copy import copy
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_evals.datasets.case import Case
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.awaiting import Calls, drive
from pytest_evals.scoring.binding import bind_unnamed
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.builtin import Scorer, factory, is_missing, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.json_text import FieldText, json_or_text
from pytest_evals.scoring.score import Score, ScorerError
from pytest_evals.scoring.values import StoredReadings, one_level, readings_of
from pytest_evals.values.credentials import is_credential_field
from pytest_evals.values.fields import MISSING, record_fields, walk


@factory('exact_match, output="total", expected="invoice.total"')
def select(
    scorer: Callable[..., Any], output: str | None = None, expected: str | None = None
) -> Scorer:
    """Scores the part of the output at the dotted path `output`, against the field `expected`.

    What is left out stays as it is: the whole output, or the eval's reference. The output may be
    data or JSON text. If it lacks the path, it scores 0 without calling the scorer. With
    `expected`, the eval needs no `expected_field`; pass `case=` in a direct call.
    """
    for option, path in (("output", output), ("expected", expected)):
        valid = path is None or (isinstance(path, str) and path != "")
        require_option(valid, "select", option, path, 'a name or a path, such as "items.0.price"')
    if output is None and expected is None:
        raise DeclarationError(
            'select has nothing to select. Give it output="...", expected="..." or both.'
        )

    def bind() -> BoundScorer:
        inner = bind_unnamed(scorer)
        selection = _Selection(inner, output, expected)
        paths = describe("", output=output, expected=expected)
        bound = inner._replace(
            call=lambda context: drive(selection.score(context), inner.is_async),
            description=f"select({inner.description}, {paths[1:]}",
        )
        if expected is not None:
            bound = bound._replace(
                needs_expected=False,
                fields=(*inner.fields, expected),
                reference_fields=(*inner.reference_fields, expected),
            )
        if output is not None:
            reads = inner.reads | Reads.OUTPUT_DATA
            bound = bound._replace(reads=reads, can_rescore=selection.can_rescore)
        return bound

    return Scorer(bind)


class _Reached(NamedTuple):
    """What a path names in one reading of the output or, if it fails, the value where it does."""

    value: object
    is_found: bool


class _Selection(NamedTuple):
    """Gives a scorer its part of the output and its reference.

    A user's function gets the part as the Python object that it is. For a built-in scorer the path
    is followed through the output's plain data, which is what a stored run keeps, so that a rescore
    finds the same part. A pydantic model has several such readings, and the part keeps them all.
    """

    inner: BoundScorer
    output: str | None
    expected: str | None

    def score(self, context: TrialContext) -> Calls:
        if self.expected is not None:
            context = replace(context, expected=self._reference(context.case, self.expected))
        if self.output is not None:
            part = self._part(context.run.output, self.output)
            if part is MISSING:
                return Score(0, _why_missing(context.run.output, self.output))
            context = replace(context, run=context.run.with_output(part), is_part=True)
        score = yield self.inner.call(context)
        if isinstance(score, Score) and score.reason and self._has_credential(context):
            score = copy(score)
            score.reason = "the reason is left out, as it could quote a credential"
        return score

    def _has_credential(self, context: TrialContext) -> bool:
        """Apart from its key, such a value would not be masked."""
        selected = ((self.output, context.run.output), (self.expected, context.expected))
        return any(
            path and isinstance(value, str) and is_credential_field(path.rpartition(".")[2], value)
            for path, value in selected
        )

    def can_rescore(self, output_class: str, stored: object) -> bool:
        assert self.output is not None
        reached = _follow(readings_of(stored)[0], self.output)
        if not reached.is_found and isinstance(reached.value, list):
            return False  # It may have been a named tuple, whose names are not stored.
        part = reached.value
        if isinstance(stored, StoredReadings):
            if type(part) in (int, float):
                return False  # It may have been a Decimal, whose trailing zeros exact_match reads.
            part = self._part(stored, self.output)
        if part is MISSING or self.inner.can_rescore is None:
            return True
        return self.inner.can_rescore("", part)

    def _reference(self, case: Any, field: str) -> object:
        if case is None:
            raise ScorerError(f"select reads the field {field!r}. In a direct call, pass case=...")
        try:
            reference = (case if isinstance(case, Case) else Case(dict(case)))[field]
        except KeyError as error:
            raise ScorerError(str(error)) from None
        if self.inner.needs_expected and is_missing(reference):
            raise ScorerError(
                f"{self.inner.description} needs a reference, and this case has no value for "
                f"{field!r}. Fill it in, or drop the row."
            )
        return reference

    def _part(self, output: object, path: str) -> object:
        wants_object = Reads.OUTPUT_OBJECT in self.inner.reads
        if wants_object and (walked := walk(output, path)).remaining is None:
            return walked.value
        reached = (_follow(reading, path) for reading in readings_of(output))
        parts = [one.value for one in reached if one.is_found]
        if not parts:
            return MISSING
        if wants_object or isinstance(parts[0], Decimal | bytes | bytearray):
            return parts[0]
        level = one_level(parts[0])
        if isinstance(level, str):
            return FieldText(level)
        return StoredReadings(parts) if isinstance(level, dict | list) else level


def _follow(value: object, path: str) -> _Reached:
    """Only what lies on the path is converted, so the rest of the output may hold anything."""
    remaining: str | None = path
    while remaining is not None:
        level = _opened(value)
        if isinstance(value, tuple) and not remaining.partition(".")[0].lstrip("-").isdecimal():
            level = record_fields(value) or level
        if not isinstance(level, dict | list):
            return _Reached(level, False)
        # With nothing under the keys, the walk stops after one step.
        keys = dict.fromkeys(level) if isinstance(level, dict) else range(len(level))
        step = walk(keys, remaining)
        if not step.keys:
            return _Reached(level, False)
        value, remaining = level[step.keys[0]], step.remaining  # type: ignore[index]
    return _Reached(value, True)


def _opened(value: object) -> object:
    level = one_level(value)
    return json_or_text(level) if isinstance(level, str) else level


def _why_missing(output: object, path: str) -> str:
    if isinstance(_opened(output), dict | list):
        return f"the output has no {path!r}"
    return f"the output is not a JSON object or list, so it has no {path!r}"
