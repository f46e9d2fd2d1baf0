"""Finding a table's header below whatever title people put above it."""

import re
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import Any, NamedTuple

# How many rows, blank ones aside, are looked at.
SAMPLE_ROWS = 40
_SAMPLE_COLUMNS = 1000
_INPUT_NAMES = ("input", "instruction", "message", "prompt", "query", "question", "text")
_OTHER_NAMES = ("answer", "context", "expected", "id", "label", "output", "reference", "target")


class Record(NamedTuple):
    """A row that is not blank. `after_gap` says that a blank one is right above it."""

    cells: Sequence[Any]
    after_gap: bool


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(cells: Sequence[Any]) -> list[Any]:
    return [cell for cell in cells if not is_blank(cell)]


def is_empty(cells: Sequence[Any]) -> bool:
    return all(map(is_blank, cells))


def is_plain_header(cells: Sequence[Any]) -> bool:
    """Whether each filled cell is written as only a field's name is: `input`, `case_id`."""
    return all(str(cell).strip().isidentifier() and str(cell).islower() for cell in filled(cells))


def names_an_input(cells: Sequence[Any]) -> bool:
    """Whether a cell is what a column of inputs is usually called: `Question`, `User prompt`."""
    return any(_last_word(cell) in _INPUT_NAMES for cell in filled(cells))


def are_usual_names(cells: Sequence[Any]) -> bool:
    """Whether one cell names the input, and another the id or the reference: `ID`, `Question`."""
    if not all(map(_is_name, filled(cells))):
        return False
    names = [cell for cell in cells if _is_short_name(cell)]
    return names_an_input(names) and any(_last_word(name) in _OTHER_NAMES for name in names)


def _last_word(cell: Any) -> str:
    return re.split(r"[\s_]+", str(cell).strip())[-1].lower()


def header_index(rows: Sequence[Sequence[Any]], *, is_text: bool) -> int:
    """Which of a table's first rows is the header: the first, unless it is plainly a title.

    A title wrongly taken for the header ends in an error about the rows below. The opposite
    mistake would lose rows silently, so it takes evidence to skip one.
    """
    rows = [cells[:_SAMPLE_COLUMNS] for cells in rows]
    places = [index for index, cells in enumerate(rows) if not is_empty(cells)]
    records = [Record(rows[index], index > 0 and is_empty(rows[index - 1])) for index in places]
    for index in reversed(range(1, min(len(records), SAMPLE_ROWS // 2))):
        if _is_header(records[:index], records[index], records[index + 1 :], is_text=is_text):
            return places[index]
    return places[_list_header_index(records)] if places else 0


def _list_header_index(records: list[Record]) -> int:
    """Which record heads a single column, where no row is wider than a title."""
    if len(records) < 3 or any(len(filled(record.cells)) > 1 for record in records):
        return 0
    texts = [str(filled(record.cells)[0]).strip() for record in records]
    comments = len(list(takewhile(re.compile(r"#.*: ").match, texts[:-1])))
    if comments and texts[comments].isidentifier():
        return comments
    # A title has several words, and the only gap in the list parts it from a name of one word.
    gaps = [record.after_gap for record in records[1:]]
    has_title = gaps[0] and not any(gaps[1:]) and len(texts[0].split()) > 1
    return 1 if has_title and texts[1].isidentifier() else 0


def _is_header(above: list[Record], record: Record, below: list[Record], *, is_text: bool) -> bool:
    """Whether this row starts a table, and everything above it is a title.

    The table must be wider than the title. A narrow table whose last rows hold unquoted commas
    has that shape too, so the shape alone is never enough.
    """
    title_width = max(_title_width(title.cells, record) for title in above)
    if not _starts_wider_table(record, below, title_width):
        return False
    top, *between = (title.cells for title in above)
    may_skip_cases = not all(map(_is_note, between))
    if _is_note(top) and not may_skip_cases:
        return True
    if is_plain_header(top) and between:
        return False
    # A gap says nothing in a file that has one after every row.
    is_set_apart = record.after_gap and not below[0].after_gap
    stands_out = _stands_out(record, below)
    if _is_prose(record.cells):
        return is_set_apart and stands_out and is_plain_header(record.cells) and not may_skip_cases
    if names_an_input(top) or _title_width(top, record) > 1:
        return is_set_apart and stands_out
    # A spreadsheet fills a title up with empty cells, to the width of the table.
    is_padded = len(top) >= len(record.cells)
    if may_skip_cases:
        # No comma can split a cell of a sheet, so only a text file has to mark its title.
        is_marked = is_set_apart or is_padded or not is_text
        return is_marked and stands_out
    if is_set_apart or is_padded:
        return True
    # A case such as `Translate: hello` looks like a note.
    return stands_out or (not between and all(map(_is_name, filled(record.cells))))


def _starts_wider_table(record: Record, below: list[Record], title_width: int) -> bool:
    cells = filled(record.cells)
    if len(cells) <= title_width or _is_figure(cells[0]) or not below:
        return False
    is_mostly_names = 2 * sum(map(_is_name, cells)) >= len(cells)
    return is_mostly_names and 2 * sum(len(row.cells) > title_width for row in below) >= len(below)


def _stands_out(record: Record, below: list[Record]) -> bool:
    """Whether some column has a word or two in this row, and numbers or longer text below it."""
    columns = zip_longest(record.cells, *(row.cells for row in below))
    for name, *cells in columns:
        values = filled(cells)
        # In a list of phrases, one longer value may be chance.
        is_enough = len(values) > 1 or any(map(_is_figure, values))
        if is_enough and _is_short_name(name) and not any(map(_is_short_name, values)):
            return True
    return False


def _is_note(cells: Sequence[Any]) -> bool:
    """A line such as `# Exported today`, `Owner: Kim` or `Owner:,Kim`, or a title and its date."""
    if is_blank(cells[0]):  # A header may leave its first column unnamed.
        return False
    first, *others = (str(cell).strip() for cell in filled(cells))
    if not others or _is_prose(cells):
        return first.startswith("#") or ": " in first
    is_label = first.endswith(":") and not others[0].endswith(":")
    return is_label or any(re.match(r"\d+[-/.]\d+[-/.]\d+", cell) for cell in others)


def _title_width(cells: Sequence[Any], header: Record) -> int:
    """A row's filled cells, counting "Tickets, March 2024" as the one it was meant to be."""
    stands_apart = header.after_gap or len(cells) != len(header.cells)
    if stands_apart and _is_prose(cells) and not _is_prose(header.cells):
        return 1
    return len(filled(cells))


def _is_prose(cells: Sequence[Any]) -> bool:
    """Whether a space follows each comma, as it does in a sentence."""
    return all(str(cell).startswith(" ") for cell in cells[1:])


def _is_name(cell: Any) -> bool:
    if _is_figure(cell) or len(cell) > 60:
        return False
    # Three digits at the start are the rest of a number such as 1,000.
    return not re.search(r"[=!{}\n]|[.?]\s*$|^\d{3}\b", cell)


def _is_short_name(cell: Any) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(r"\s*[^\W\d]+([ -][^\W\d]+)?\s*", cell))


def _is_figure(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(re.fullmatch(r"[\d\s.,:/%$+-]+", cell))
