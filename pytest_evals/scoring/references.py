"""Read a reference, which a table's cell holds as text even if it is a list or a mapping."""

import re
from ast import literal_eval

from pytest_evals.scoring.json_text import NotJSON, json_or_text, parse_json
from pytest_evals.scoring.score import ScorerError, shown
from pytest_evals.scoring.values import Data, as_data, nfc, text_of

SEVERAL_REFERENCES = (
    "The reference is a list. If it holds several right answers, wrap the scorer in best_of(...)."
)
# The closing quote is optional so that a string without one is passed over once, not many times.
_STRING = r"""(?s)('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?"""


def json_reference(expected: object) -> Data:
    """A reference as plain data. Text is parsed if it is JSON, or a list as pandas saves one."""
    data = as_data(expected)
    if not isinstance(data, str):
        return data
    try:
        return parse_json(data)
    except NotJSON as error:
        if isinstance(items := python_literal(data), list):
            return items
        if data.lstrip().startswith(("{", "[", "```")):
            raise ScorerError(
                f"The reference {shown(data)} is not valid JSON ({error}). Fix it in the dataset."
            ) from None
        return data


def listed_in(output: object) -> list[Data] | None:
    """The output as a list, which may be written out as text. A set has no order, so it is none."""
    if type(output) in (set, frozenset):
        return None
    data = json_or_text(output)
    if isinstance(data, str):
        data = python_literal(data)
    return data if isinstance(data, list) else None


def python_literal(text: str) -> Data:
    """The data of a list, tuple, set or dict in Python's spelling. Other text stays as it is."""
    # "(1, 2)" is more often one answer, a point, than a tuple of two.
    if not re.match(r"""\s*(?:\[|[({]\s*['"])""", text):
        return text
    # NumPy sets no commas, and Python would read ['a' 'b'] as ['ab'].
    source = re.sub(_STRING, lambda found: found[1] + ("," if found[2] else ""), text.strip())
    try:
        data = as_data(literal_eval(source))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, ScorerError):
        return text
    return data if isinstance(data, list | dict) else text


def one_reference(expected: object, output: object = None) -> str:
    """A reference as text. A mapping is refused, and so is a list unless the output is one too."""
    if type(expected) is str:
        return nfc(expected)
    data = as_data(expected)
    _refuse_a_mapping(data)
    if isinstance(data, list):
        if not isinstance(as_data(output), list):
            raise ScorerError(SEVERAL_REFERENCES)
        for item in data:
            _refuse_a_mapping(item)
    return text_of(data)


def reference_for_part_marks(expected: object, output: object) -> str:
    """As `one_reference`, and text that spells a mapping or a list of texts counts as one.

    Otherwise prose would earn marks from a key, or lose them for naming one right answer only.
    """
    if type(expected) is not str:
        return one_reference(expected, output)
    opening = re.match(r"""\s*([\[{])\s*['"]""", expected)
    if opening is None or opening[1] in text_of(as_data(output)):
        return one_reference(expected, output)
    try:
        return one_reference(parse_json(expected), output)
    except NotJSON:
        return one_reference(python_literal(expected), output)


def _refuse_a_mapping(data: Data) -> None:
    if not isinstance(data, dict):
        return
    key = "answer" if "answer" in data else next(iter(data), "answer")
    raise ScorerError(
        "The reference is a mapping, and its keys would be scored as text. Name the part that "
        f"holds the answer, as in expected_field = {shown(f'field.{key}')}, or compare structures "
        "with json_equals or json_subset."
    )
