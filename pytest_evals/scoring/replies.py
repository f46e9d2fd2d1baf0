"""Read a judge's score, only where its reply leaves no doubt.

A reply is cut into sentences. The score is the last or the first of them, if that states a score
and nothing else. Any other sentence that claims a different score makes the reply unreadable.
"""

import re
from contextlib import suppress
from typing import TypeAlias

from pytest_evals.scoring.json_text import NotJSON, parse_bare_json, parse_json
from pytest_evals.scoring.values import Data, text_of

Scale: TypeAlias = tuple[float, float]

_PLAIN_CHARACTERS = str.maketrans("*_`：／（）", "   :/()")
_NUMBER = r"-?(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)"
_SCORE = rf"(?:\[\[)?(?P<number>{_NUMBER})(?:(?: ?/ ?| out of )(?P<out_of>{_NUMBER}))?(?:\]\])?"
_LABEL = r"(?:[-#]+ )?(?:(?:the|my) )?(?P<final>(?:final|overall) )?(?:score|rating|grade)"
_PHRASE = r"(?:the|this) answer (?:gets|deserves|earns|receives) a score of"
_STATEMENT = rf"(?i)(?P<label>(?:{_LABEL}|{_PHRASE})(?: ?[:=] ?| is:? | ))?{_SCORE} ?[.。]?"
_RANGE = rf"(?P<low>{_NUMBER})(?: \(worst\))? ?(?:to|and|[-–]) ?(?P<high>{_NUMBER})(?: \(best\))?"
_SCALE = rf"(?:on a scale )?(?:of |from |between )?{_RANGE}|out of (?P<top>{_NUMBER})"
# In the middle of a sentence, a scale is more likely the answer's subject than the judge's own.
_NAMED_SCALE = rf"(?i)^(?:(?P<label>{_LABEL}) ?[(\[]?|(?=on a scale))(?:{_SCALE})(?: scale)?[)\]]?"
# Other tools' prompts have taught models these marks. Inside a sentence, one may be a quotation.
_MARK = r"(?im)(?:^|(?<=[.!>。]))[ \t]*+(?:\[RESULT\]:?|<(score|rating)>([^<]*)</\1>)"
# A claim is a score that may have words around it, as in "Score: 0 (wrong)" or "0 - wrong".
_CLAIM = rf"(?i)(?:^{_LABEL}|[-–] (?:score|rating|grade))(?: ?[:=] ?| is:? ){_SCORE}"
_OPENING_CLAIM = rf"(?!1[.)] ){_SCORE}(?: ?[-–—:,;.(](?! ?\d)| because| since)"
# A mention may be about something else, so it never counts against a labelled closing score.
_MENTIONS = (
    rf"(?i)\b(?:score[ds]?|rating|rate|grade|give|award|deserves?)\b\D{{0,25}}?{_SCORE}",
    rf"(?:[:.] |(?<![\d.])(?=\[\[|[\d.]++(?:/| out of ))){_SCORE}\.?$",
    rf"^{_SCORE} ?[-–—,(] ?[^\d ]",
)
# A number that the sentence goes on from, as in "1 flaw found", is a count.
_GOES_ON = r"[\w%]|,\d|,? (?!(?:because|since|as|for|instead|then|now|is my|points?)\b)[a-z]"
_LONE_NUMBER = rf"(?m)(?<![\w.$])(?<!\d,)(?!^\d[.)] )(?>{_SCORE})(?!{_GOES_ON})"
_ANY_SCALE = r"(?im)\bscale\W+(?:of |from |is )?\d|^[(\[ ]*(?:out of |/ ?)\d"
_RETRACTION = r"(?i)(?:but|however|wait|actually|correction|on reflection|is|was)\b"


def read_score(reply: Data, scale: Scale) -> float | None:
    """The score in a reply, which is plain data, mapped to [0, 1]. None if it is unreadable."""
    if isinstance(reply, float | int) and not isinstance(reply, bool):
        return _on_scale(reply, scale)
    if not isinstance(reply, str | dict):
        return None
    prose, members = _prose_and_object(reply)
    sentences = [_without_our_scale(sentence, scale) for sentence in _sentences(prose)]
    if members is not None:
        if '"score"' in prose.lower() or _names_a_scale(sentences):
            return None
        return _unrivalled(_from_object(members, scale), _claims(sentences, scale))
    if not sentences:
        return None
    if last := re.fullmatch(_STATEMENT, sentences[-1]):
        return _closing_score(last, sentences[:-1], scale)
    first = re.fullmatch(_STATEMENT, sentences[0])
    return None if first is None else _leading_score(first, sentences[1:], scale)


def read_reason(reply: Data) -> str:
    """What the judge said besides its score."""
    prose, members = _prose_and_object(reply if isinstance(reply, dict) else text_of(reply))
    keys = ("reason", "reasoning", "rationale", "explanation", "comment")
    stated = [text_of(members[key]) for key in keys if members and key in members]
    if stated and stated[0]:
        return stated[0]
    return "" if re.fullmatch(_STATEMENT, _plain(prose)) else prose.strip()


def _prose_and_object(reply: str | dict[str, Data]) -> tuple[str, dict[str, Data] | None]:
    """The text before the JSON object that the reply ends with, and that object or None."""
    if isinstance(reply, dict):
        return "", reply
    text = reply.strip()
    parse, starts = parse_bare_json, [0, text.rfind("\n{") + 1]
    if text.endswith("```"):
        parse, starts = parse_json, [text.find("```")]
    for start in starts:
        with suppress(NotJSON):
            if isinstance(members := parse(text[start:]), dict):
                return text[:start], members
    return text, None


def _from_object(members: dict[str, Data], scale: Scale) -> float | None:
    scores = [value for key, value in members.items() if key.lower() == "score"]
    if len(scores) != 1 or isinstance(scores[0], dict):
        return None
    # With these keys, a judge says which scale it used.
    tops = [members[key] for key in members if re.fullmatch("(?i)max(imum|_score)?|out_of", key)]
    ends = tuple(map(float, re.findall(r"[0-9]+(?:\.[0-9]+)?", text_of(members.get("scale")))))
    if any(top != scale[1] for top in tops) or ends not in ((), scale[1:], tuple(map(abs, scale))):
        return None
    return read_score(scores[0], scale)


def _sentences(text: str) -> list[str]:
    sentences: list[str] = []
    text = re.sub(r"(?s)^(Feedback:.*)(?=\[RESULT\])", r"\1\n", text)
    for raw in re.sub(_MARK, r"\nScore: \2\n", text).splitlines():
        if not (line := _plain(re.sub(r"^```[a-z]*$", "", raw))):
            continue
        if sentences and re.fullmatch(rf"{_SCORE}\.?", line) and not _is_finished(sentences[-1]):
            # A number on its own goes on from a line such as "Score" or "Flaws:".
            line = f"{sentences.pop().rstrip(': ')[:200]}: {line}"
        # Neither "1. First" nor "See p. 1" is two sentences.
        sentences += re.split(r"(?:(?<=[.!?])|(?<=[.!?][\"'”’)]))(?<!^\d\.) (?![-.\d]+$)", line)
    return sentences


def _is_finished(sentence: str) -> bool:
    return bool(
        re.search(r"[.!。][\"'”’) ]*$", sentence[-5:]) or re.fullmatch(_STATEMENT, sentence)
    )


def _plain(line: str) -> str:
    return " ".join(line.translate(_PLAIN_CHARACTERS).split())


def _without_our_scale(sentence: str, scale: Scale) -> str:
    """Any scale that is still named after this is one that the judge made up."""
    if (named := re.match(_NAMED_SCALE, sentence)) is None:
        return sentence
    ends = (float(named["low"] or scale[0]), float(named["high"] or named["top"]))
    return (named["label"] or "Score") + sentence[named.end() :] if ends == scale else sentence


def _names_a_scale(sentences: list[str]) -> bool:
    return any(re.match(_NAMED_SCALE, sentence) for sentence in sentences)


def _closing_score(statement: re.Match[str], earlier: list[str], scale: Scale) -> float | None:
    """The score that the last sentence states, if the earlier ones leave it standing."""
    value = _value(statement, scale)
    if _names_a_scale(earlier) and not statement["out_of"]:
        return None
    if statement["final"]:
        # A final score replaces the earlier ones, unless they were final too.
        earlier = [sentence for sentence in earlier if re.match("(?i)(the |my )?final", sentence)]
    rivals = _claims(earlier, scale)
    if earlier and not statement["label"]:
        if re.fullmatch(r"\d+\.", statement[0]):
            return None  # It may be the start of a list.
        rivals |= _mentions(earlier, scale)
        is_list = any(sentence.startswith(("2. ", "2) ")) for sentence in earlier)
        if not is_list and (opening := re.match(_SCORE, earlier[0])):
            rivals |= {_value(opening, scale)} - {None}
    return _unrivalled(value, rivals)


def _leading_score(statement: re.Match[str], later: list[str], scale: Scale) -> float | None:
    """The score that the first sentence states, if the later ones leave it standing."""
    may_start_a_list = not statement["label"] and statement[0].endswith(".")
    if may_start_a_list or re.match(_RETRACTION, later[0]) or _names_a_scale(later):
        return None
    if re.fullmatch(rf"(?i){_LABEL}:?", later[-1]):
        return None  # It stops where another score was to come.
    value, reason = _value(statement, scale), "\n".join(later)
    # Whatever leads up to it, a later number on the scale may be a second thought.
    numbers = {_value(number, scale) for number in re.finditer(_LONE_NUMBER, reason)} - {None}
    rivals = _claims([statement[0], *later], scale) | numbers
    return None if re.search(_ANY_SCALE, reason) else _unrivalled(value, rivals)


def _unrivalled(value: float | None, rivals: set[float | None]) -> float | None:
    """The value, unless the reply also gives a different one."""
    return value if rivals <= {value} else None


def _claims(sentences: list[str], scale: Scale) -> set[float | None]:
    """The values that the sentences claim as the score. None stands for one off the scale."""
    found = [re.match(_OPENING_CLAIM, sentence) for sentence in sentences[:1]]
    for sentence in sentences:
        found += [re.fullmatch(_STATEMENT, sentence), *re.finditer(_CLAIM, sentence)]
    return {_value(match, scale) for match in found if match}


def _mentions(sentences: list[str], scale: Scale) -> set[float | None]:
    """The values on the scale that may be meant as the score, as in "I give it 0"."""
    found = (match for one in sentences for kind in _MENTIONS for match in re.finditer(kind, one))
    return {_value(match, scale) for match in found} - {None}


def _value(score: re.Match[str], scale: Scale) -> float | None:
    if score["out_of"] and float(score["out_of"]) != scale[1]:
        scale = (0, float(score["out_of"]))
    return _on_scale(float(score["number"]), scale)


def _on_scale(number: float, scale: Scale) -> float | None:
    low, high = scale
    return (number - low) / (high - low) if low <= number <= high and low < high else None
