"""Finding a table's header below whatever title people put above it.

The rules lean one way. A title that is wrongly taken for the header ends in an error about the
rows below, which names `header_row`. The opposite mistake would lose cases silently. So the first
row is the header unless there is evidence that it is a title.
"""

import re
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import NamedTuple, TypeAlias, TypeVar

Cells: TypeAlias = Sequence[object]
_Cell = TypeVar("_Cell")

# How many of a table's first rows are looked at.
SAMPLE_ROWS = 40
_SAMPLE_COLUMNS = 1000
_INPUT_NAMES = ("input", "instruction", "message", "prompt", "query", "question", "text")
_OTHER_NAMES = ("answer", "context", "expected", "id", "label", "output", "reference", "target")


class _Row(NamedTuple):
    """A row that is not blank. `after_gap` says that a blank one is right above it."""

    cells: Cells
    after_gap: bool


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(cells: Sequence[_Cell]) -> list[_Cell]:
    return [cell for cell in cells if not is_blank(cell)]


def is_empty(cells: Cells) -> bool:
    # This runs for every row, and the first cell nearly always settles it.
    return not cells or (is_blank(cells[0]) and all(map(is_blank, cells)))


def is_plain_header(cells: Cells) -> bool:
    """Whether each filled cell is written as only a field's name is: `input`, `case_id`."""
    return all(str(cell).strip().isidentifier() and str(cell).islower() for cell in filled(cells))


def names_an_input(cells: Cells) -> bool:
    """Whether a cell is what a column of inputs is usually called: `Question`, `User prompt`."""
    return any(_last_word(cell) in _INPUT_NAMES for cell in filled(cells))


def are_usual_names(cells: Cells) -> bool:
    """Whether one cell names the input, and another the id or the reference: `ID`, `Question`."""
    if not all(map(_is_name, filled(cells))):
        return False
    names = [cell for cell in cells if _is_short_name(cell)]
    return names_an_input(names) and any(_last_word(name) in _OTHER_NAMES for name in names)


def _last_word(cell: object) -> str:
    return re.split(r"[\s_]+", str(cell).strip())[-1].lower()


def header_index(rows: Sequence[Cells], *, is_text: bool) -> int:
    """Which of a table's first rows is the header: the last with only a title above it."""
    rows = [cells[:_SAMPLE_COLUMNS] for cells in rows]
    places = [index for index, cells in enumerate(rows) if not is_empty(cells)]
    if not places:
        return 0
    candidates = [_Row(rows[index], index > 0 and is_empty(rows[index - 1])) for index in places]
    for index in reversed(range(1, min(len(candidates), SAMPLE_ROWS // 2))):
        above, row, below = candidates[:index], candidates[index], candidates[index + 1 :]
        if _is_header(above, row, below, is_text=is_text):
            return places[index]
    return places[_single_column_header_index(candidates)]


def _single_column_header_index(candidates: list[_Row]) -> int:
    """Which row heads a single column, where no row is wider than a title."""
    if len(candidates) < 3 or any(len(filled(row.cells)) > 1 for row in candidates):
        return 0
    texts = [str(filled(row.cells)[0]).strip() for row in candidates]
    # Lines such as `# Exported: today` may stand above a name.
    comments = len(list(takewhile(re.compile(r"#.*: ").match, texts[:-1])))
    if comments and texts[comments].isidentifier():
        return comments
    # A title has several words, and the only gap in the list parts it from a name of one word.
    gaps = [row.after_gap for row in candidates[1:]]
    has_title = gaps[0] and not any(gaps[1:]) and len(texts[0].split()) > 1
    return 1 if has_title and texts[1].isidentifier() else 0


def _is_header(above: list[_Row], row: _Row, below: list[_Row], *, is_text: bool) -> bool:
    """Whether this row starts a table, and everything above it is a title.

    The table must be wider than the title. A narrow table whose last rows hold unquoted commas
    has that shape too, so the shape alone is never enough.
    """
    title_width = max(_title_width(title.cells, row) for title in above)
    if not _starts_wider_table(row, below, title_width):
        return False
    top, *between = (title.cells for title in above)
    # Rows between the top one and this one would be lost, and any but a note may be a case.
    may_skip_cases = not all(map(_is_note, between))
    if _is_note(top) and not may_skip_cases:
        return True
    if is_plain_header(top) and between:  # The top row is a sound header, with cases below it.
        return False
    # A gap says nothing in a file that has one after every row.
    is_set_apart = row.after_gap and not below[0].after_gap
    stands_out = _stands_out(row, below)
    # This row may be a sentence that was split at its commas, so it needs every other sign.
    if _is_prose(row.cells):
        return is_set_apart and stands_out and is_plain_header(row.cells) and not may_skip_cases
    # The top row could be a header itself.
    if names_an_input(top) or _title_width(top, row) > 1:
        return is_set_apart and stands_out
    # A spreadsheet fills a title up with empty cells, to the width of the table.
    is_padded = len(top) >= len(row.cells)
    if may_skip_cases:
        # No comma can split a cell of a sheet, so only a text file has to mark its title.
        is_marked = is_set_apart or is_padded or not is_text
        return is_marked and stands_out
    if is_set_apart or is_padded:
        return True
    # A case such as `Translate: hello` looks like a note.
    return stands_out or (not between and all(map(_is_name, filled(row.cells))))


def _starts_wider_table(row: _Row, below: list[_Row], title_width: int) -> bool:
    """Whether this row is mostly names, and it and most rows below are wider than the title."""
    cells = filled(row.cells)
    if len(cells) <= title_width or _is_figure(cells[0]) or not below:
        return False
    is_mostly_names = 2 * sum(map(_is_name, cells)) >= len(cells)
    return is_mostly_names and 2 * sum(len(later.cells) > title_width for later in below) >= len(
        below
    )


def _stands_out(row: _Row, below: list[_Row]) -> bool:
    """Whether some column has a word or two in this row, and numbers or longer text below it."""
    columns = zip_longest(row.cells, *(later.cells for later in below))
    for name, *cells in columns:
        values = filled(cells)
        # In a list of phrases, one longer value may be chance.
        is_enough = len(values) > 1 or any(map(_is_figure, values))
        if is_enough and _is_short_name(name) and not any(map(_is_short_name, values)):
            return True
    return False


def _is_note(cells: Cells) -> bool:
    """A line such as `# Exported today`, `Owner: Kim` or `Owner:,Kim`, or a title and its date."""
    if is_blank(cells[0]):  # A header may leave its first column unnamed.
        return False
    first, *others = (str(cell).strip() for cell in filled(cells))
    if not others or _is_prose(cells):
        return first.startswith("#") or ": " in first
    is_label = first.endswith(":") and not others[0].endswith(":")
    return is_label or any(re.match(r"\d+[-/.]\d+[-/.]\d+", cell) for cell in others)


def _title_width(cells: Cells, header: _Row) -> int:
    """A row's filled cells, counting "Tickets, March 2024" as the one it was meant to be."""
    stands_apart = header.after_gap or len(cells) != len(header.cells)
    if stands_apart and _is_prose(cells) and not _is_prose(header.cells):
        return 1
    return len(filled(cells))


def _is_prose(cells: Cells) -> bool:
    """Whether a space follows each comma, as it does in a sentence."""
    return all(str(cell).startswith(" ") for cell in cells[1:])


def _is_name(cell: object) -> bool:
    """Whether a cell could name a column, as a figure, a sentence or code could not."""
    if not isinstance(cell, str) or _is_figure(cell) or len(cell) > 60:
        return False
    # Three digits at the start are the rest of a number such as 1,000.
    return not re.search(r"[=!{}\n]|[.?]\s*$|^\d{3}\b", cell)


def _is_short_name(cell: object) -> bool:
    """Whether a cell is one or two words, with no digit."""
    return isinstance(cell, str) and bool(re.fullmatch(r"\s*[^\W\d]+([ -][^\W\d]+)?\s*", cell))


def _is_figure(cell: object) -> bool:
    """Whether a cell is a number, an amount, a date or a time."""
    return not isinstance(cell, str) or bool(re.fullmatch(r"[\d\s.,:/%$+-]+", cell))
