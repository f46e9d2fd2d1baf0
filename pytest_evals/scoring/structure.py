"""Scorers of structured outputs."""

import json
import sys
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, TypeAlias

import msgspec

from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer, comparison, factory, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe, digest
from pytest_evals.scoring.differences import Matcher
from pytest_evals.scoring.formats import format_checker
from pytest_evals.scoring.json_text import FieldText, NotJSON, json_or_text, parse_json
from pytest_evals.scoring.references import SEVERAL_REFERENCES, json_reference
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import Data, as_data, readings_of
from pytest_evals.values.secrets import shortened

# Says what is wrong with some data, or returns None if it is valid.
_FaultFinder: TypeAlias = Callable[[Data], str | None]
_EQUAL = Matcher()
_SUBSET = Matcher(allows_more_keys=True)


@comparison
def json_equals(output: object, expected: object) -> float:
    """Both sides have the same structure, whatever the order of keys.

    Either may be data (a dict, list, dataclass or pydantic model) or JSON text, bare or in one
    code fence. `1` is `1.0`, but neither `true` nor `"1"`. The order of a list counts. An output
    that is not JSON scores 0; a reference that is broken JSON is an error. The reason names the
    first path that differs.
    """
    return _best_reading(_EQUAL, output, expected)


def same_structure(got: Data, wanted: Data, matcher: Matcher = _EQUAL) -> float:
    if matcher.matches(got, wanted):
        return True
    if isinstance(wanted, list) and not isinstance(got, list):
        return Score(0, SEVERAL_REFERENCES)
    if isinstance(wanted, dict) and not isinstance(got, dict):
        return Score(0, "the output is not a JSON object")
    return Score(0, next(matcher.differences(got, wanted)).sentence())


@comparison
def json_subset(output: object, expected: object) -> float:
    """The fraction of the reference's keys that the output has, with matching values.

    A nested object, also inside a list, matches if all its keys do; more keys do no harm. Lists
    must have the same length and order. A missing key is not `null`. Both sides are read as by
    `json_equals`. A reference that is no object matches whole or not at all; `{}` is an error.
    """
    return _best_reading(_SUBSET, output, expected)


@factory("json_equals")
def unordered(scorer: Scorer) -> Scorer:
    """`json_equals` or `json_subset`, with the items of every list in any order.

    Repeats count: lists must still be equally long, and each item is matched with one other.
    """
    if scorer is not json_equals and scorer is not json_subset:
        raise DeclarationError(
            "unordered takes json_equals or json_subset. Put any other wrapper outside it, as in "
            'select(unordered(json_equals), output="items"). For tool calls in any order, use '
            'tools_match(order="any").'
        )
    matcher = Matcher(allows_more_keys=scorer is json_subset, ignores_order=True)

    def call(context: TrialContext) -> float:
        return _best_reading(matcher, context.run.output, context.expected)

    return Scorer(lambda: scorer.bound._replace(call=call, description=f"unordered({scorer!r})"))


def _share_of_keys(got: Data, wanted: Data, matcher: Matcher) -> float:
    if wanted == {}:
        raise ScorerError("The reference has no keys, so json_subset has nothing to check.")
    if not (isinstance(wanted, dict) and isinstance(got, dict)):
        return same_structure(got, wanted, matcher) and 1.0
    wrong = [key for key in wanted if key not in got or not matcher.matches(got[key], wanted[key])]
    if not wrong:
        return 1.0
    reason = next(matcher.differences(got, wanted)).sentence()
    if len(wrong) > 1:
        reason += f"; also missing or different: {shortened(', '.join(wrong[1:]), 200)}"
    return Score((len(wanted) - len(wrong)) / len(wanted), reason)


def _best_reading(matcher: Matcher, output: object, expected: object) -> float:
    """A pydantic model matches by its values or by its JSON, where 19.9 is "19.90"."""
    rule = _share_of_keys if matcher.allows_more_keys else same_structure
    misses = []
    for reading, reference in product(readings_of(output), readings_of(expected)):
        got, wanted = json_or_text(reading), json_reference(reference)
        if isinstance(reading, FieldText) and got == as_data(reference):
            wanted = got
        if (score := rule(got, wanted, matcher)) == 1:
            return score
        misses.append((score, got, wanted))
    if len(misses) == 1:
        return misses[0][0]
    # The reason comes from the nearest reading, as another may blame a key for its alias.
    return max(misses, key=lambda miss: (miss[0], -matcher.count_differences(*miss[1:])))[0]


@factory("schema_or_model")
def json_schema(schema_or_model: Any) -> Scorer:
    """The output, as data or as JSON text, is valid. The reason names a fault if it is not.

    Takes a JSON Schema, which needs the jsonschema library; a pydantic model, which validates by
    its own rules; or a dataclass, TypedDict or Struct. None, or text that is not JSON, scores 0
    whatever the schema. `format` is checked too. A `$ref` to a URL is an error, never a download.
    """
    find_fault, description = _validator(schema_or_model)

    def score(output: object) -> float:
        if type(output) is schema_or_model and hasattr(output, "model_validate_json"):
            return True  # Validated already. With aliases, its dump would not be valid.
        data = "" if output is None else as_data(output)
        try:
            if isinstance(output, FieldText):
                fault = find_fault(json_or_text(output))
            else:
                fault = find_fault(parse_json(data) if isinstance(data, str) else data)
        except NotJSON as error:
            fault = f"the output is not JSON: {error}"
        return True if fault is None else Score(0, shortened(fault, 300))

    def can_rescore(output_class: str, output: object) -> bool:
        # An instance of the model passes unchecked, and its stored data may not be valid.
        may_be_instance = output_class == getattr(schema_or_model, "__qualname__", None)
        return not may_be_instance or bool(score(output))

    def call(context: TrialContext) -> float:
        return score(context.run.output)

    return Scorer(lambda: BoundScorer(call, description, can_rescore=can_rescore))


def _validator(schema: Any) -> tuple[_FaultFinder, str]:
    if isinstance(schema, Mapping):
        fingerprint = digest(json.dumps(as_data(schema), sort_keys=True))
        return _schema_validator(dict(schema)), f"json_schema(#{fingerprint})"
    wanted = "a JSON Schema as a dict, a pydantic model or a dataclass"
    require_option(isinstance(schema, type), "json_schema", "its argument", schema, wanted)
    make = _pydantic_validator if _needs_pydantic(schema) else _type_validator
    return make(schema), describe("json_schema", schema.__qualname__)


def _needs_pydantic(kind: type) -> bool:
    """A pydantic model or dataclass, or a record with a field that only pydantic can read."""
    if hasattr(kind, "__pydantic_validator__"):
        return True
    try:
        msgspec.json.schema(kind)
    except TypeError:
        is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__total__")
        return is_record and "pydantic" in sys.modules
    return False


def _schema_validator(schema: dict[str, Any]) -> _FaultFinder:
    try:
        import jsonschema
        import referencing.exceptions
    except ImportError:
        raise DeclarationError(
            "json_schema needs the jsonschema library for a schema: pip install jsonschema"
        ) from None
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise DeclarationError(
            f"json_schema: fix the schema at {error.json_path}: {error.message}."
        ) from None
    # The default registry downloads what a $ref points to.
    in_nfc: Any = as_data(schema)
    validator = kind(in_nfc, registry=referencing.Registry(), format_checker=format_checker())

    def find_fault(data: Data) -> str | None:
        try:
            error = next(validator.iter_errors(data), None)
        except referencing.exceptions.Unresolvable as failure:
            raise ScorerError(
                f"The schema refers to {shown(failure.ref)}, which is not part of it. "
                "Nothing is fetched, so put that schema under $defs."
            ) from None
        return None if error is None else f"{error.json_path}: {error.message}"

    return find_fault


def _pydantic_validator(model: type) -> _FaultFinder:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter: TypeAdapter[object] = TypeAdapter(model)
    except PydanticUserError as error:
        raise DeclarationError(f"json_schema: {model.__name__}: {error.message}") from None

    def find_fault(data: Data) -> str | None:
        try:
            adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            first = error.errors()[0]
            return f"{'.'.join(map(str, ('$', *first['loc'])))}: {first['msg']}"
        return None

    return find_fault


def _type_validator(kind: type) -> _FaultFinder:
    def find_fault(data: Data) -> str | None:
        try:
            msgspec.convert(data, kind)
        except msgspec.ValidationError as error:
            return str(error)
        return None

    if isinstance(msgspec.inspect.type_info(kind), msgspec.inspect.CustomType):
        raise DeclarationError(
            f"json_schema: {kind.__name__} does not describe JSON. "
            "Give a JSON Schema as a dict, a pydantic model or a dataclass."
        )
    return find_fault
