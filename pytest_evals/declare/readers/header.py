"""Finding a table's header below whatever title people put above it."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# How many rows, blank ones aside, are looked at.
SAMPLE_ROWS = 40
_SAMPLE_COLUMNS = 1000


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


def header_index(rows: Sequence[Sequence[Any]]) -> int:
    """Which of a table's first rows is the header: the first, unless it is plainly a title.

    A title wrongly taken for the header ends in an error about the rows below. The opposite
    mistake would lose rows silently, so it takes evidence to skip one.
    """
    rows = [cells[:_SAMPLE_COLUMNS] for cells in rows]
    places = [index for index, cells in enumerate(rows) if not is_empty(cells)]
    records = [Record(rows[index], index > 0 and is_empty(rows[index - 1])) for index in places]
    for index in reversed(range(1, min(len(records), SAMPLE_ROWS // 2))):
        if _is_header(records[:index], records[index], records[index + 1 :]):
            return places[index]
    if _is_titled_list(records):
        return places[1]
    return places[0] if places else 0


def _is_titled_list(records: list[Record]) -> bool:
    """Whether a single column opens with several words, its only gap, and one word."""
    if len(records) < 3 or any(len(filled(record.cells)) > 1 for record in records):
        return False
    title, name = (str(filled(record.cells)[0]).split() for record in records[:2])
    gaps = [record.after_gap for record in records[1:]]
    return gaps[0] and not any(gaps[1:]) and len(title) > 1 == len(name) and name[0].isidentifier()


def _is_header(above: list[Record], record: Record, below: list[Record]) -> bool:
    names = filled(record.cells)
    title_width = max(_title_width(title.cells, record) for title in above)
    if len(names) <= title_width or not _are_names(names):
        return False
    # Some programs write the table's name right above it. Any other such row is the header, over
    # rows with too many cells.
    if is_plain_header(above[0].cells) and (
        len(above) > 1 or len(filled(above[0].cells)) > 1 or _is_prose(record.cells)
    ):
        return False
    is_table = 2 * sum(len(row.cells) > title_width for row in below) >= max(len(below), 1)
    if title_width == 1:
        # Otherwise this is a list of sentences, one of which has a comma.
        return is_table or (record.after_gap and len(above) < len(below))
    return is_table and (record.after_gap or any(map(_is_detail, above)))


def _is_detail(record: Record) -> bool:
    """A line such as `Owner:,Kim`, or a title beside its date."""
    if is_blank(record.cells[0]):  # A header may leave its first column unnamed.
        return False
    return any(_is_figure(cell) or cell.rstrip().endswith(":") for cell in filled(record.cells))


def _title_width(cells: Sequence[Any], header: Record) -> int:
    """A row's filled cells, counting "Tickets, March 2024" as the one it was meant to be."""
    stands_apart = header.after_gap or len(cells) != len(header.cells)
    if stands_apart and _is_prose(cells) and not _is_prose(header.cells):
        return 1
    return len(filled(cells))


def _is_prose(cells: Sequence[Any]) -> bool:
    return all(str(cell).startswith(" ") for cell in cells[1:])


def _are_names(cells: list[Any]) -> bool:
    names = [
        cell
        for cell in cells
        if not _is_figure(cell) and len(cell) <= 60 and not re.search(r"[=!{}\n]|[.?]\s*$", cell)
    ]
    return not _is_figure(cells[0]) and 2 * len(names) >= len(cells)


def _is_figure(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(re.fullmatch(r"[\d\s.,:/%$+-]+", cell))
