"""Scorers of structured outputs."""

import json
import sys
from collections.abc import Callable, Hashable, Mapping
from itertools import product
from typing import Any, TypeAlias

import msgspec

from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer, comparison, factory, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe, digest
from pytest_evals.scoring.formats import format_checker
from pytest_evals.scoring.json_text import NotJSON, json_or_text, parse_json
from pytest_evals.scoring.references import SEVERAL_REFERENCES, json_reference
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import Data, as_data, readings_of
from pytest_evals.values.secrets import shortened

# Says what is wrong with some data, or returns None if it is valid.
_FaultFinder: TypeAlias = Callable[[Data], str | None]


@comparison
def json_equals(output: object, expected: object) -> float:
    """Both sides have the same structure, whatever the order of keys.

    Either may be data (a dict, list, dataclass or pydantic model) or JSON text, bare or in one
    code fence. `1` is `1.0`, but neither `true` nor `"1"`. The order of a list counts. An output
    that is not JSON scores 0; a reference that is broken JSON is an error.
    """
    return _best_reading(same_structure, output, expected)


def same_structure(got: Data, wanted: Data) -> float:
    return canonical(got) == canonical(wanted) or _mismatch(got, wanted)


@comparison
def json_subset(output: object, expected: object) -> float:
    """The fraction of the reference's keys that the output has, with matching values.

    A nested object, also inside a list, matches if all its keys do; more keys do no harm. Lists
    must have the same length and order. A missing key is not `null`. Both sides are read as by
    `json_equals`. A reference that is no object matches whole or not at all; `{}` is an error.
    """
    return _best_reading(_subset, output, expected)


def _subset(got: Data, wanted: Data) -> float:
    if wanted == {}:
        raise ScorerError("The reference has no keys, so json_subset has nothing to check.")
    if not (isinstance(wanted, dict) and isinstance(got, dict)):
        return 1.0 if _covers(got, wanted) else _mismatch(got, wanted)
    wrong = [key for key in wanted if key not in got or not _covers(got[key], wanted[key])]
    if not wrong:
        return 1.0
    reason = f"missing or different: {shortened(', '.join(wrong), 200)}"
    return Score((len(wanted) - len(wrong)) / len(wanted), reason)


def _best_reading(rule: Callable[[Data, Data], float], output: object, expected: object) -> float:
    """A pydantic model matches by its values or by its JSON, where 19.9 is "19.90"."""
    scores = []
    for got, wanted in product(readings_of(output), readings_of(expected)):
        scores.append(rule(json_or_text(got), json_reference(wanted)))
        if scores[-1] == 1:
            break
    return max(scores)


def canonical(data: Data) -> Hashable:
    """Equal for equal JSON values. Python's own == takes True for 1."""
    if isinstance(data, dict):
        return frozenset(zip(data, map(canonical, data.values()), strict=True))
    if isinstance(data, list):
        return tuple(map(canonical, data))
    return (bool, data) if isinstance(data, bool) else data


def _mismatch(got: Data, wanted: Data) -> float:
    """A score of 0, with a reason where the two are not even of one kind."""
    if isinstance(wanted, list) and not isinstance(got, list):
        return Score(0, SEVERAL_REFERENCES)
    if isinstance(wanted, dict) and not isinstance(got, dict):
        return Score(0, "the output is not a JSON object")
    return False


def _covers(got: Data, wanted: Data) -> bool:
    if isinstance(wanted, dict):
        return isinstance(got, dict) and all(
            key in got and _covers(got[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(_covers, got, wanted))
    return canonical(got) == canonical(wanted)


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
