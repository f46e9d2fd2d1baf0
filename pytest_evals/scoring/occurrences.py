"""Find one text in another, without cutting a number or a word in two."""

import re
from collections.abc import Iterator
from unicodedata import category

from pytest_evals.scoring.score import Score, shown
from pytest_evals.scoring.values import verbose_pattern

# Scripts that set no space around a word or its particles: Thai, Lao, Tibetan, Burmese, Khmer,
# Korean, Japanese and Chinese.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u1100-\u11ff\uac00-\ud7ff\u3005-\u3007\u3040-\u31ff\uff66-\uffdc"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
# All that may be one number. It takes in more than `numeric_close` reads, because it need not
# know the value, and a piece that it left out could be found on its own.
_NUMBER = rf"""
    (?=[-−–.\d])
    (?:
        # After a word, a number or a bracket, a dash joins or subtracts.
        (?<![^\W_{_UNSPACED}]) (?<![)\]%−–-])
        [-−–] (?:(?:\\?[$€£¥₹]|usd|eur|gbp|jpy|cny|rmb|inr|cad|aud|chf|rs\.?)[ ]?)?
    )?
    (?:
        # A fraction. With a second slash it is a date or a path.
        (?<!\d/) \d++ [/⁄] \d++ (?![/.,]\d)
        # Lakhs and crores.
      | \d\d? (?:,\d\d(?!\d)){{1,8}}+ ,\d{{3}} (?!\d)
      | \d{{1,3}} (?: (?:,\\!|\{{,\}}|\\,|[,'’_\u00a0\u2009\u202f٬，]) \d{{3}} (?!\d) )++
        # A decimal comma. In brackets, or with a second comma, it is a list.
      | (?<!\d,) (?<![(\[{{]) \d++ , \d++ (?![,.]\d)
      | \d++
      | (?<![^\W_{_UNSPACED}]) (?<![.)\]]) \.\d++
    )
    (?: [.٫]\d++ (?:,\d\d?(?![.,]?\d))? )*+
    (?: e[-+−]?\d++ | \^\{{?[-−]?\d++ | [⁻⁰¹²³⁴-⁹]++ | [¼-¾⅐-⅞] )?
"""
# Soft hyphens and joiners are invisible, and stand inside a word.
_JOINERS = "\u00ad\u200c\u200d"
# These are marks too, but they belong to an emoji.
_EMOJI_MARKS = "\ufe0e\ufe0f\u20e3"
# The places where a word goes on although a letter meets punctuation.
_INSIDE_A_WORD = r"""
    (?<=[^\W_]) _ [^\W_] | (?<=[^\W_]_) [^\W_]    # is_safe
  | (?<=n) ['’] t\b                               # can't
  | (?<=[^\W_]['’]) (?:[dmst]|ll|re|ve)\b         # I'd
  | (?<=\bnon[-‐‑]) \w | (?<=\bun[-‐‑]) \w        # non-toxic
  | (?<=\bno) -one\b
"""


def find_whole(needle: str, text: str, *, as_word: bool) -> float:
    """True if the needle occurs whole, or else 0. Both texts must be case-folded already.

    The 0 has a reason if the needle occurs, but only as part of a number or, with `as_word`, as
    part of a word.
    """
    if needle not in text:
        return False
    has_digits = re.search(r"\d", needle) is not None
    # No number holds a line break, so the lines before and after the occurrences can be skipped.
    first = text.rfind("\n", 0, text.find(needle)) + 1
    last = text.find("\n", text.rfind(needle) + len(needle))
    text = text[first:] if last < 0 else text[first:last]
    inside_numbers, before_zeros = _cuts_in_numbers(text if has_digits else "")
    is_negative = re.match(r"[-−–][$€£¥₹]?\.?\d", needle) is not None
    for start in _starts(needle, text):
        end = start + len(needle)
        if start in inside_numbers or (end in inside_numbers and end not in before_zeros):
            continue
        if is_negative and start + 1 not in inside_numbers:
            continue  # The dash of "10-5" is no minus sign.
        if not as_word or not (_is_inside_word(text, start) or _is_inside_word(text, end)):
            return True
    return Score(0, f"{shown(needle)} occurs only as part of {shown(_surroundings(needle, text))}")


def _starts(needle: str, text: str) -> Iterator[int]:
    start = text.find(needle)
    while start >= 0:
        yield start
        start = text.find(needle, start + 1)


def _cuts_in_numbers(text: str) -> tuple[set[int], set[int]]:
    """The positions inside a number, and those of them that only needless zeros follow.

    Such zeros change nothing, so 5.00 holds both 5 and 5.0.
    """
    inside: set[int] = set()
    before_zeros: set[int] = set()
    for number in verbose_pattern(_NUMBER).finditer(text):
        inside.update(range(number.start() + 1, number.end()))
        if number[0].partition(".")[2].isdecimal():
            shortest = number[0].rstrip("0").rstrip(".")
            before_zeros.update(range(number.start() + len(shortest), number.end()))
    return inside, before_zeros


def _is_inside_word(text: str, position: int) -> bool:
    if not 0 < position < len(text):
        return False
    neighbours = text[position - 1 : position + 1]
    if neighbours.isdecimal():
        return False  # The rule for numbers decides.
    if not neighbours.isascii() and verbose_pattern(f"[{_UNSPACED}]").search(neighbours):
        return False
    if all(map(_is_word_character, neighbours)):
        return True
    return verbose_pattern(_INSIDE_A_WORD).match(text, position) is not None


def _is_word_character(character: str) -> bool:
    """Many scripts write vowels as combining marks, which `\\w` does not match."""
    is_mark = category(character).startswith("M") and character not in _EMOJI_MARKS
    return is_mark or character.isalnum() or character in _JOINERS


def _surroundings(needle: str, text: str) -> str:
    """The needle's first occurrence, widened to the nearest spaces."""
    start = text.find(needle)
    end = start + len(needle)
    before = re.split(r"\s", text[max(start - 20, 0) : start])[-1]
    after = re.split(r"\s", text[end : end + 20])[0]
    return before + needle + after.rstrip(".,;")
