"""Read the numbers in a text, and tell a whole number from a piece of an expression."""

import re
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from typing import NamedTuple
from unicodedata import normalize

from pytest_evals.scoring.values import verbose_pattern

_CODE = "(?<![A-Za-z])(?:USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|CHF)"
_RUPEES = "(?<![A-Za-z])Rs"
_GROUPED = r"[1-9]\d{0,2} (?: [,\u2009\u202f] \d{3} (?!\d) )++ (?:\.\d++)?"
_PLAIN_DIGITS = str.maketrans("−", "-", ",\u2009\u202f")
_TIMES = r"(?:[×x*·⋅]|\\times|\\cdot)"
# The power of ten that a word after a number stands for.
_SCALES = {
    "hundred": 2,
    "thousand": 3,
    "lakh": 5,
    "million": 6,
    "crore": 7,
    "billion": 9,
    "trillion": 12,
    "k": 3,
    "m": 6,
    "b": 9,
    "bn": 9,
    "万": 4,
    "萬": 4,
    "亿": 8,
    "億": 8,
}
_SCALE_WORD = "(?i:hundred|thousand|lakh|million|crore|billion|trillion)"
_NUMBER = rf"""
    # Digits in a name, as in CO2, are passed over, and so is any part that looks like theirs.
    \d (?<=[A-Za-z]\d) (?<!{_CODE}\d) (?<!{_RUPEES}\d)
    \d*+ (?:,\d{{3}}(?!\d))*+ (?:\.\d++)*+
  | (?=[-−–.\d])
    (?:
        # After a word, a number or a bracket, a dash joins or subtracts.
        (?<![A-Za-z\d)\]%−–-]) (?P<minus>[-−–]) (?:(?:\\?[$€£¥₹]|{_CODE}|{_RUPEES}\.?)[ ]?)?
    )?
    (?: (?<![A-Za-z\d]) | (?<={_CODE}) | (?<={_RUPEES}) (?=\d) )
    (?P<money> (?<=[$€£¥₹]) )?
    (?P<digits>
        (?:
            # Lakhs and crores. Without rupees, 5,10,100 is more likely a list.
            (?: (?<=₹) | (?<=₹[ ]|Rs) | (?<=INR|Rs[. ]) | (?<=INR[ ]|Rs\.[ ]) )
            [1-9]\d? (?:,\d\d(?!\d))++ ,\d{{3}} (?!\d) (?:\.\d++)?
          | {_GROUPED}
          | \d++ (?:\.\d++)?
          | (?<!\.) \.\d++
        )
        (?:[eE][-+−]?\d++)?
    )
    (?:
        [ ]? (?P<times_ten>{_TIMES}[ ]?10)? (?(times_ten)|(?<=(?<![\d.,])10))
        \^ (?P<power> [-+−]?\d++(?!\.\d) | \{{[-+−]?\d++\}} | \([-+−]?\d++\) )
      | (?:[ ](?P<numerator>\d++))? [ ]?/[ ]? (?P<denominator> -?(?:{_GROUPED}|\d++(?:\.\d++)?) )
    )?
    (?P<scales>
        (?: (?:[ -]|[ ]?\\text\{{[ ]?)? {_SCALE_WORD}s?\b | [万萬亿億] ){{1,3}}
        # Without a currency, 5m is a length, and 300K may be a temperature.
      | (?: k | [ ]?bn | (?(money)(?:[ ]?[KMB]|[mb])|(?!)) ) \b
    )?
"""
_UNIT = r"""(?x:
    [kcdmnµμ]?m | [kmµμ]?[gsLl] | h | hr | sec | min | mol | in | ft | yd | mi
  | (?:kilo|centi|milli)?met(?:er|re)s? | inch(?:es)? | f(?:oo|ee)t | (?:yard|mile|second|unit)s?
)"""

# LaTeX commands that only lay out a number, or lead up to it.
_LAYOUT = r"""(?:
    boxed | fbox | mbox | text[a-z]* | math[a-z]+ | bf | rm | displaystyle | [Ll]arge | q?quad
  | approx | sim | to | [Rr]ightarrow | Longrightarrow | implies | therefore
  | circ | degree | euro | pounds | mu | Omega | begin | end | newline | n | checkmark
) (?![A-Za-z])"""
_COMMAND = rf"\\(?!{_LAYOUT})[A-Za-z]+"
_GREEK = "[α-λν-ω]"  # Not μ, which starts a unit.
# A letter on its own is a variable. After a number, some letters are units or words instead.
_LEFT_OPERAND = rf"(?: [\d)}}%α-ω] | (?<![\w'’</]) (?:[a-z]|pi) | {_COMMAND} )"
_RIGHT_OPERAND = rf"""(?:
    [-−]?\\?[$€£¥₹]?\.?\d | [(√] | {_GREEK} | {_COMMAND} | (?:pi|sqrt)\b
  | (?![adghlmst])[a-z](?![\w'’]|\.\w) | [a-z]\^
)"""
# These are also punctuation or Markdown, so they are operators only between operands.
_WEAK_OPERATOR = r"(?: [-−–+/·] | \*\*? | [<>]=? | != )"
_OPERATOR = r"[×÷⋅±^√∛≤≥≠]"
_OPERATOR_WORD = r"(?: x | % | times | plus | minus | over | mod | (?:divided|multiplied)[ ]by )"
# In "3x faster" and "3x as many", the x is no variable.
_TIMES_AS = r"x[ ](?:as|the|more|less|(?!over|after|per)[a-z]{2,}er)\b"
_BEFORE_A_PIECE = rf"""
    (?:
        (?: {_OPERATOR} | {_COMMAND} | \S[ ][+*][ ] | [A-Za-z][_/] | [}}\]]\{{
          | \b(?:sqrt|cbrt|sin|cos|tan|log|ln|exp|root[ ]of|[Mm]inus|[Nn]egative) ) [ ]?
      | {_LEFT_OPERAND} (?: {_WEAK_OPERATOR} | [ ]{_WEAK_OPERATOR}[ ] | [ ][-−–+/] | [-−–+/][ ] )
      | log_\{{?\w+\}}?[ ]?
      | \d [ ] (?: {_OPERATOR_WORD} | out[ ]of ) [ ]
      | (?: [\d)] | \b[a-z] | (?<!\w)[-−] ) \(
      | [(\[] -?[\d./]+ , [ ]? (?:-?[\d./]+,[ ]?)*           # (3, 4)
      | \d (?: [,:'’_] | (?=\.\Z)\. | [万萬亿億] | [ ]{_SCALE_WORD}[ ](?:and[ ])? )
    )
    (?:[({{\[][ ]?)* (?:\\?[$€£¥₹])? \Z
"""
_AFTER_A_PIECE = rf"""
    [)}} ]* (?: (?!\^\{{?\\circ) {_OPERATOR} | \.?{_COMMAND} | {_GREEK}(?![α-ωά-ώ]) )
  | [)}}]* [ ]? (?: (?!{_TIMES_AS})(?:pi|sqrt|squared|cubed|[xyz])(?![\w-])
                | \+[ ]?(?:[A-Za-z]\b|[a-z]+\(|pi\b) )
  | [)}}%]* (?: {_WEAK_OPERATOR} | [ ]{_WEAK_OPERATOR}[ ] | [ ][-−–+/] ) {_RIGHT_OPERAND}
  | [ ] {_OPERATOR_WORD} [ ] \d
  | (?: (?![dghlmpst]|{_TIMES_AS})[a-z] | x[yz] | [KMB] ) (?![A-Za-z])
  | [ ]?[a-z]+\^ | \)?\( [\da-z]\b
  | [.,:'’_]\d | (?<=[万萬亿億])\d | (?:,[ ]?-?[\d./]+)+ [)\]]
"""
# No operator and operand are longer, and the bound keeps the search from growing with the text.
_LONGEST_CONTEXT = 32
# With no traps, an exponent too large to hold gives NaN and not an exception.
ARITHMETIC = Context(prec=50, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])


class Number(NamedTuple):
    """A number as it was found in a text."""

    match: re.Match[str]

    def __str__(self) -> str:
        return self.match[0].strip()

    @property
    def value(self) -> Decimal:
        """NaN or infinite for a division by zero, or an exponent too large to hold."""
        parts = self.match
        value = _decimal(parts["digits"])
        if parts["power"]:
            power = _decimal(f"1e{parts['power'].strip('{}()')}")
            value = ARITHMETIC.multiply(value, power) if parts["times_ten"] else power
        elif parts["numerator"]:
            part = ARITHMETIC.divide(_decimal(parts["numerator"]), _decimal(parts["denominator"]))
            value = ARITHMETIC.add(value, part)
        elif parts["denominator"]:
            value = ARITHMETIC.divide(value, _decimal(parts["denominator"]))
        if parts["scales"]:
            words = re.findall("|".join(sorted(_SCALES, key=len)[::-1]), parts["scales"].lower())
            value = ARITHMETIC.scaleb(value, sum(_SCALES[word] for word in words))
        return value.copy_negate() if parts["minus"] else value

    @property
    def is_a_piece(self) -> bool:
        """Whether it is part of something larger, such as `√2`, `3 + 4`, `10-20` or `1,5`."""
        text, (start, end) = self.match.string, self.match.span()
        before = text[max(start - _LONGEST_CONTEXT, 0) : start]
        # Most answers follow one of these, which spares them the slow search.
        starts_afresh = not before or before.endswith(("\n", ": ", "= ", "is "))
        if not starts_afresh and verbose_pattern(_BEFORE_A_PIECE).search(before):
            return True
        if verbose_pattern(_AFTER_A_PIECE).match(text, end, end + _LONGEST_CONTEXT):
            return True
        return self._runs_into_a_neighbour(before, text[end : end + 5])

    def _runs_into_a_neighbour(self, before: str, after: str) -> bool:
        """`1.250.000`, `1 250` and `3 -4` may each be one number, or two."""
        if before[-1:].isdecimal():
            return True
        if before[-1:] == " " and before[-2:-1].isdecimal():
            return re.match(r"[-−–]|\d{3}(?!\d)", self.match[0]) is not None
        return re.match(r" \d{3}(?!\d)", after) is not None


def find_numbers(text: str) -> list[Number]:
    """Each number in the text, in order. A fraction, or a multiple of a power of ten, is one."""
    matches = verbose_pattern(_NUMBER).finditer(_plainly_spelt(text))
    return [Number(match) for match in matches if match["digits"]]


def _plainly_spelt(text: str) -> str:
    """The text with LaTeX's and Unicode's numbers in ASCII, and without the powers of units."""
    if not text.isascii():
        text = re.sub(r"(?<=[\w)}])[⁻⁰¹²³⁴-⁹]++", _as_power, text)
        text = re.sub(r"(\d?) ?([¼-¾⅐-⅞])", _as_fraction, text).replace("⁄", "/")
    if "\\" in text or "{,}" in text:
        text = re.sub(r"(?<=\d)(?:(?:,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))|\{,\})", ",", text)
        text = re.sub(r"\\[,;:! ]", " ", re.sub(r"\\(?:left|right)(?![a-z])", "", text))
        argument = r" ?(?:\{ ?(-?[\d.,]++) ?\}|(\d))"
        text = re.sub(rf"(?:(\w) ?)?\\[dtc]?frac{argument}{argument}(?!\d)", _from_frac, text)
    if "^" in text:
        text = re.sub(rf"(?<![A-Za-z\\])({_UNIT}\}}?)\^(?:\{{[-−]?\d\}}|[-−]?\d)", r"\1", text)
    # Markdown's emphasis or a narrow space may stand between a number and its scale.
    if "*" in text or not text.isascii():
        text = re.sub(rf"(?<=\d)\*{{0,2}}[ \u2009\u202f]\*{{0,2}}(?={_SCALE_WORD})", " ", text)
    # Spaces around an operator vary, and the patterns allow for one.
    if "  " in text or "\t" in text or "\u00a0" in text:
        text = re.sub(r"[ \t\u00a0]+", " ", text)
    return text


def _as_power(superscript: re.Match[str]) -> str:
    return "^" + normalize("NFKC", superscript[0])


def _as_fraction(match: re.Match[str]) -> str:
    fraction = normalize("NFKC", match[2])
    return f"{match[1]} {fraction}" if match[1] or " " in match[0] else fraction


def _from_frac(match: re.Match[str]) -> str:
    fraction = f"{match[2] or match[3]}/{match[4] or match[5]}"
    return f"{match[1]} {fraction}" if match[1] else fraction


def _decimal(digits: str) -> Decimal:
    return Decimal(digits.translate(_PLAIN_DIGITS), ARITHMETIC)
