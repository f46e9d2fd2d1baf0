"""Read a reference that says which documents are relevant."""

import math
import re
from contextlib import suppress

from pytest_evals.agents.documents import id_text
from pytest_evals.scoring.json_text import NotJSON, parse_json
from pytest_evals.scoring.references import python_literal
from pytest_evals.scoring.score import ScorerError, shown
from pytest_evals.scoring.values import Data, as_data

_FORMS = 'Give a list of ids, as in ["a", "b"], or their grades, as in {"a": 2, "b": 1}.'


def relevant_grades(expected: object) -> dict[str, float]:
    """The grade of each relevant document, by id. One that is only listed has the grade 1."""
    data = as_data(expected)
    if isinstance(data, str):
        data = _from_cell(data.strip())
    judged: list[tuple[Data, Data]]
    if isinstance(data, dict):
        # Parquet gives each row the keys of all rows, with nulls for those that it lacked.
        judged = [(key, grade) for key, grade in data.items() if grade is not None]
    else:
        judged = [_with_grade(item) for item in (data if isinstance(data, list) else [data])]
    if not judged:
        raise ScorerError(
            "The reference names no document, so no ranking can be right or wrong. Name the "
            "relevant ones, or move this case to an eval that scores only the answer."
        )
    grades = {_id(key): _grade(key, grade) for key, grade in judged}
    return {key: grade for key, grade in grades.items() if grade > 0}


def _from_cell(text: str) -> Data:
    """Only a list or a mapping is parsed, so that the ids 007 and 1.10 keep their spelling."""
    if not text:
        return []
    if re.fullmatch(r"\[\s*+\d++(?:\s++\d++)++\s*+\]", text):
        return list(text[1:-1].split())  # NumPy sets no commas.
    if text.startswith(("[", "{", "(")):
        with suppress(NotJSON):
            return parse_json(text)
        # Inside a list, a tuple or a dict that opens with a number is read too.
        if isinstance(parsed := python_literal(f"[{text}]"), list) and len(parsed) == 1:
            return parsed[0]
    if text.startswith(("[", "{")):
        raise ScorerError(f"The reference {shown(text)} is not valid JSON. {_FORMS}")
    if re.search(r"[,;|\n]", text):
        raise ScorerError(f"The reference {shown(text)} may be one id or several. {_FORMS}")
    return text


def _with_grade(item: Data) -> tuple[Data, Data]:
    # A map in Parquet is read as a list of pairs.
    if isinstance(item, list) and len(item) == 2:
        return item[0], item[1]
    return item, 1


def _id(value: Data) -> str:
    if not (text := id_text(value)):
        raise ScorerError(f"The reference holds {shown(value)}, which is no id. {_FORMS}")
    return text


def _grade(key: Data, value: Data) -> float:
    if isinstance(value, int | float | str):
        with suppress(ValueError, OverflowError):
            if math.isfinite(grade := float(value)):
                return grade
    raise ScorerError(f"The grade of {shown(key)} is {shown(value)}, not a number. {_FORMS}")
