"""The number formats under which a cell shows something other than the number that it stores."""

import re
from decimal import Decimal
from typing import NamedTuple, TypeAlias

_PADDED = re.compile(r'((?:"[^"]*"|\\.)*)(0[0 \\"-]*0)')
# Quoted or escaped text, a colour, and the width or fill of a character.
_DECORATION = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')


class Padding(NamedTuple):
    """A format such as 00000 or "T-"000, which makes a code of a whole number."""

    prefix: str
    pattern: str

    def show(self, number: float) -> str | float:
        if number < 0 or number % 1:
            return number
        digits = f"{int(number):0{self.pattern.count('0')}}"
        if len(digits) > self.pattern.count("0"):
            return self.prefix + digits
        return self.prefix + self.pattern.replace("0", "{}").format(*digits)


class Percent(NamedTuple):
    """A format such as 0.0%. A spreadsheet stores 0.15 when someone types 15%."""

    decimals: int

    def show(self, number: float) -> str:
        """Digits that the format hides are kept, so that 12.5% never reads as 13%."""
        percent = Decimal(f"{number * 100:.15g}")
        decimals = max(self.decimals, len(f"{percent:f}".partition(".")[2]))
        return f"{percent:.{decimals}f}%"


class Decimals(NamedTuple):
    """A format such as 0.00, which is how a sheet keeps the last zero of a number like 1.10."""

    decimals: int

    def show(self, number: float) -> str | float:
        """A number stays one unless it would lose a zero that the sheet shows."""
        shown = f"{number:.{self.decimals}f}"
        is_exact = float(shown) == float(f"{number:.15g}")
        return shown if is_exact and shown.endswith("0") else number


TextFormat: TypeAlias = Padding | Percent | Decimals


def text_format(code: str) -> TextFormat | None:
    """What a format code stands for, or None if a cell in it is read as its number."""
    # Later sections are for negative numbers, zero and text.
    section = code.partition(";")[0]
    if padded := _PADDED.fullmatch(section):
        return Padding(*(re.sub(r'[\\"]', "", part) for part in padded.groups()))
    bare = _DECORATION.sub("", section)
    if "%" in bare:
        return Percent(decimals=bare.partition(".")[2].count("0"))
    # A currency or a thousands mark makes it an amount, whose last zeros mean nothing.
    if plain := re.fullmatch(r"0\.(0+)(?:_.)?", section):
        return Decimals(len(plain[1]))
    return None
