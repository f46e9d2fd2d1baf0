"""Read a judge's score, only where its reply leaves no doubt."""

import re
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

from pytest_evals.scoring.json_text import NotJSON, parse_bare_json, parse_json
from pytest_evals.scoring.values import text_of

Scale: TypeAlias = tuple[float, float]

# No score statement is longer, and the bound keeps reading linear in the reply.
_LONGEST_STATEMENT = 120
# Keys with which a judge says that it used a scale of its own.
_TOP_OF_SCALE = ("max", "maximum", "max_score", "out_of")
_MARKDOWN = str.maketrans("*_`", "   ")
_NUMBER = r"-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_LABEL = r"(?:(?:the|my)[ ])?(?P<final>(?:final|overall)[ ])?(?:score|rating|grade)"
_STATEMENT = rf"""
    (?P<introduction>
        (?:[-#]+[ ])? {_LABEL} (?:[ ]?[:=][ ]? | [ ]is:?[ ] | [ ])
      | (?:the|this)[ ]answer[ ](?:gets|deserves|earns|receives)[ ]a[ ]score[ ]of[ ]
      | on[ ]a[ ]scale[ ](?:of|from)[ ]
        (?P<low>{_NUMBER}) (?:[ ]to[ ]|[ ]?[-–][ ]?) (?P<high>{_NUMBER}) [ ]?:[ ]?
    )?
    (?P<number>{_NUMBER})
    (?: (?:[ ]?/[ ]?|[ ]out[ ]of[ ]) (?P<out_of>{_NUMBER}) )?
    (?:[ ]?\.)?
"""
# A score that opens a line or follows a heading's dash, and may have words after it.
_LEADING_SCORE = rf"""
    (?:^|[-–][ ]) (?:score|rating|grade) [ ]?[:=][ ]?
    (?P<number>{_NUMBER}) (?: (?:[ ]?/[ ]?|[ ]out[ ]of[ ]) (?P<out_of>{_NUMBER}) )?
"""
# In the middle of a sentence, a scale is more likely the answer's subject than the judge's own.
_OWN_SCALE = rf"(?:^|[.!] )on a scale (?:of|from) ({_NUMBER})(?: to | ?[-–] ?)({_NUMBER})"


def read_score(reply: Any, scale: Scale) -> float | None:
    """The score in a reply, which is plain data, mapped to [0, 1]. None if it is unreadable."""
    if isinstance(reply, dict):
        return _from_object(reply, scale)
    if isinstance(reply, float | int) and not isinstance(reply, bool):
        return _on_scale(reply, scale)
    if not isinstance(reply, str):
        return None
    text = _without_thinking(reply.strip())
    if (ending := _final_object(text)) is None:
        return _from_lines(_lines(text), scale)
    before, members = ending
    if '"score"' in before.lower() or _names_another_scale(_lines(before), scale):
        return None
    return _unless_contradicted(_from_object(members, scale), _lines(before), scale)


def _without_thinking(text: str) -> str:
    if not text.startswith("<think>"):
        return text
    _, closed, rest = text.rpartition("</think>")
    return rest if closed else ""


def _final_object(text: str) -> tuple[str, dict[str, Any]] | None:
    """What comes before the JSON object that the text ends with, and that object."""
    if text.endswith("```"):
        parse, starts = parse_json, {text.find("```")}
    elif text.endswith("}"):
        parse, starts = parse_bare_json, {0, text.rfind("\n{") + 1}
    else:
        return None
    for start in sorted(starts):
        try:
            value = parse(text[start:])
        except NotJSON:
            continue
        if isinstance(value, dict):
            return text[:start], value
    return None


def _from_object(members: dict[str, Any], scale: Scale) -> float | None:
    scores = [value for key, value in members.items() if key.lower() == "score"]
    tops = [value for key, value in members.items() if key.lower() in _TOP_OF_SCALE]
    if len(scores) != 1 or any(top != scale[1] for top in tops):
        return None
    ends = re.findall(r"[0-9]+(?:\.[0-9]+)?", text_of(members.get("scale"))[:_LONGEST_STATEMENT])
    if tuple(map(float, ends)) not in ((), scale[1:], tuple(map(abs, scale))):
        return None
    if isinstance(scores[0], str):
        return _value(_statement(_plain(scores[0])), scale)
    return None if isinstance(scores[0], dict) else read_score(scores[0], scale)


def _lines(text: str) -> list[str]:
    lines = (_plain(line) for line in text.splitlines() if not re.fullmatch(r"```[a-z]*", line))
    return [line for line in lines if line]


def _plain(line: str) -> str:
    return " ".join(line.translate(_MARKDOWN).split())


def _from_lines(lines: list[str], scale: Scale) -> float | None:
    if not lines:
        return None
    *earlier, last = lines
    statement = _score_line(last, earlier[-1] if earlier else "")
    if statement is None:
        statement = _closing_sentence(last)
        earlier.append(last)
    value = _value(statement, scale)
    if statement is None or (not statement["out_of"] and _names_another_scale(earlier, scale)):
        return None
    return value if statement["final"] else _unless_contradicted(value, earlier, scale)


def _names_another_scale(lines: list[str], scale: Scale) -> bool:
    named = (ends for line in lines for ends in re.findall(_OWN_SCALE, line, re.IGNORECASE))
    return any(tuple(map(float, ends)) != scale for ends in named)


def _closing_sentence(line: str) -> re.Match[str] | None:
    """In "1 flaw found. Score: 0". A bare number here could be anything, as in "See p. 1"."""
    sentences = re.split(r"[.!?][\"'”’)]? ", line[-2 * _LONGEST_STATEMENT :])
    statement = _statement(sentences[-1])
    return statement if statement is not None and statement["introduction"] else None


def _score_line(line: str, previous: str) -> re.Match[str] | None:
    """A bare number is no score where it goes on from "Flaws:", or starts a list, as "1."."""
    statement = _statement(line)
    if statement is None or statement["introduction"] or not previous:
        return statement
    if joined := _statement(f"{previous} {line}"):
        return joined
    ends_a_sentence = previous.rstrip("\"'”’) ").endswith((".", "!", "。"))
    return statement if ends_a_sentence and not re.fullmatch(r"\d+\.", statement[0]) else None


def _unless_contradicted(value: float | None, earlier: list[str], scale: Scale) -> float | None:
    if value is None:
        return None
    for previous, line in pairwise(["", *earlier]):
        statement = _score_line(line, previous) or _opening_sentence(line)
        if statement is not None and _value(statement, scale) != value:
            return None
        for leading in re.finditer(_LEADING_SCORE, line, re.VERBOSE | re.IGNORECASE):
            if _value(leading, scale) != value:
                return None
    return value


def _opening_sentence(line: str) -> re.Match[str] | None:
    statement = _statement(line[: _LONGEST_STATEMENT + 1].partition(". ")[0])
    return statement if statement is not None and statement["introduction"] else None


def _statement(text: str) -> re.Match[str] | None:
    return _statement_pattern().fullmatch(text) if len(text) <= _LONGEST_STATEMENT else None


@cache
def _statement_pattern() -> re.Pattern[str]:
    return re.compile(_STATEMENT, re.VERBOSE | re.IGNORECASE)


def _value(statement: re.Match[str] | None, scale: Scale) -> float | None:
    if statement is None:
        return None
    if (
        statement.groupdict().get("low")
        and (float(statement["low"]), float(statement["high"])) != scale
    ):
        return None
    if statement["out_of"] and float(statement["out_of"]) != scale[1]:
        scale = (0, float(statement["out_of"]))
    return _on_scale(float(statement["number"]), scale)


def _on_scale(number: float, scale: Scale) -> float | None:
    low, high = scale
    return (number - low) / (high - low) if low <= number <= high and low < high else None


def read_reason(reply: Any) -> str:
    """What the judge said besides its score."""
    if isinstance(reply, dict):
        keys = ("reason", "reasoning", "rationale", "explanation", "comment")
        return next((text_of(reply[key]) for key in keys if key in reply), "")
    text = _without_thinking(text_of(reply).strip()).strip()
    if (ending := _final_object(text)) is not None:
        return read_reason(ending[1]) or ending[0].strip()
    return "" if _statement(_plain(text)) else text
