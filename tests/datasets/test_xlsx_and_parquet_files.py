from datetime import date, datetime, time

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from pytest_evals import Case
from pytest_evals.datasets.sources import iter_rows
from pytest_evals.errors import DeclarationError

HEADER = ["case_id", "question", "answer"]
CELLS = [[12, "Café?\nNow", "007"], [13, None, 1.5], [14, "NA", True]]


@pytest.fixture
def save(tmp_path):
    def save(edit=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if edit:
            edit(book.worksheets[0])
        book.save(tmp_path / "a.xlsx")
        return "a.xlsx"

    return save


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": [HEADER, *CELLS]},
        {"Data": [[], HEADER, [], CELLS[0], [" "], *CELLS[1:]]},
        {"Data": [[" Case ID", "QUESTION ", "Answer"], *CELLS]},
        {"Data": [["Tickets"], HEADER, *CELLS]},
        {"Data": [["Tickets"], ["For the March review"], HEADER, *CELLS]},
        {"Data": [["Tickets"], ["Exported", date(2024, 1, 1)], [], HEADER, *CELLS]},
        {"Data": [[], *([None, *row] for row in (["Tickets"], HEADER, *CELLS))]},
        {"Notes": [["Read me"], ["Twice"]], "Data": [HEADER, *CELLS], "Empty": []},
    ],
)
def test_every_form_reads_as_the_clean_sheet(read, save, sheets):
    rows = read(save(**sheets))
    assert repr([[Case(row)[name] for name in HEADER] for row in rows]) == repr(CELLS)
    assert {len(row) for row in rows} == {3}


@pytest.mark.parametrize(
    ("value", "number_format", "wanted"),
    [
        (12.0, "General", 12),
        (123456789012345, "General", 123456789012345),
        (0.1 + 0.7, "General", 0.8),
        (501, "00000", "00501"),
        (5011234, "00000\\-0000", "00501-1234"),
        (501, "00000;@", "00501"),
        (7, '"T-"000', "T-007"),
        (123456, "000", "123456"),
        (0.15, "0%", 0.15),
        (1.1, "0.00", 1.1),
        (date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "dd/mm/yyyy hh:mm", "2024-02-01 09:30:00"),
        (time(9, 30), "hh:mm", "09:30:00"),
    ],
)
def test_cell_values(read, save, value, number_format, wanted):
    name = save(
        lambda sheet: setattr(sheet["B2"], "number_format", number_format),
        Data=[["q", 2024], ["x", value]],
    )
    assert repr(read(name)) == repr([{"q": "x", "2024": wanted}])


def test_a_merged_cell_belongs_to_each_of_its_rows(read, save):
    rows = [["topic", "q"], ["refund", "x"], [None, "y"], [], [None, "z"]]
    name = save(lambda sheet: sheet.merge_cells("A2:A4"), Data=rows)
    assert [row["topic"] for row in read(name)] == ["refund", "refund", None]


def test_choosing_a_sheet_and_a_header(read, refusal, save):
    sheets = {"Old": [["q", "a"], [1, 2]], "New": [["In", "Out"], ["q", "a"], [3, 4]]}
    name = save(**sheets)
    assert "'Old', 'New'. To choose one" in refusal(name)
    assert "Did you mean 'New'" in refusal(name, sheet="new")
    assert read(name, sheet="New", header_row=2) == [{"q": 3, "a": 4}]

    def hide(sheet):
        sheet.sheet_state, sheet.parent.active = "hidden", 1

    assert read(save(hide, **sheets), header_row=2) == [{"q": 3, "a": 4}]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["q", "a"], [], [1, 2, 3]], "row 3: too many cells"),
        ([["Title"], ["q", "a", "q"], [1, 2, 3]], "row 2: the name 'q' is repeated"),
        ([["q"], ["x"], ["y", "check"], ["z", "later"]], "row 3: too many cells"),
        ([["q", "a"], [1, "#DIV/0!"]], "row 2: a cell holds the error #DIV/0!"),
        ([["q", "a"], [1, 2], [1, "=A3+1"]], "row 3: the formula in column 2 was never calculated"),
    ],
)
def test_an_ambiguous_sheet_is_refused(refusal, save, rows, message):
    assert f"sheet 'Data', {message}" in refusal(save(Data=rows))


@pytest.mark.parametrize("header", ["input", "Question", "User prompt"])
def test_one_column_of_cases_is_not_passed_over_for_a_wider_sheet(refusal, save, header):
    name = save(Cases=[[header], ["x"], ["y"]], About=[["author", "Kim"], ["version", 2]])
    assert "'Cases', 'About'. To choose one" in refusal(name)


def test_a_far_cell_is_refused_only_if_it_holds_something(read, refusal, save):
    rows = [["q"], ["x"]]
    name = save(lambda sheet: setattr(sheet["XFD1048576"], "number_format", "00"), Data=rows)
    assert read(name) == [{"q": "x"}]
    name = save(lambda sheet: sheet.cell(1048576, 16384, "stray"), Data=rows)
    assert "stretch the sheet to XFD1048576" in refusal(name)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
@pytest.mark.parametrize("content", ["", "q,a\n1,2\n"])
def test_a_file_of_another_format_is_refused(refusal, name, content):
    assert "cannot be read as" in refusal(name, content)


def test_parquet_keeps_its_types(tmp_path, read):
    pairs = pyarrow.map_(pyarrow.string(), pyarrow.int64())
    columns = {
        "Case ID": [12, None],
        "zip": ["00501", "no"],
        "x": [float("nan"), 0.5],
        "nested": [{"k": [1]}, None],
        "map": pyarrow.array([[("k", 1)], []], pairs),
    }
    table = pyarrow.concat_tables([pyarrow.table(columns)] * 300)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=7)
    wanted = [
        {"Case ID": 12, "zip": "00501", "x": None, "nested": {"k": [1]}, "map": {"k": 1}},
        {"Case ID": None, "zip": "no", "x": 0.5, "nested": None, "map": {}},
    ]
    assert repr(read("a.parquet")) == repr(wanted * 300)


def test_parquet_from_pandas_has_no_stray_index(tmp_path, read):
    pandas.DataFrame({"q": list("abc")}, index=[5, 1, 9]).to_parquet(tmp_path / "a.parquet")
    assert read("a.parquet") == [{"q": "a"}, {"q": "b"}, {"q": "c"}]


@pytest.mark.parametrize("ids", [range(1, 601), range(10, 0, -5), [3, 1, 7]])
def test_parquet_from_pandas_keeps_a_named_index(tmp_path, read, ids):
    rows = [{"id": n, "q": str(n)} for n in ids]
    frame = pandas.DataFrame({"q": map(str, ids)}, index=pandas.Index(ids, name="id"))
    frame.to_parquet(tmp_path / "a.parquet")
    assert read("a.parquet") == rows


def test_parquet_with_a_repeated_column(tmp_path, refusal):
    pyarrow.parquet.write_table(pyarrow.table([[1], [2]], ["q", "q"]), tmp_path / "a.parquet")
    assert "'q' is repeated" in refusal("a.parquet")


def test_a_parquet_time_that_python_cannot_hold_is_refused(tmp_path):
    times = pyarrow.array([2**62], pyarrow.timestamp("us"))
    pyarrow.parquet.write_table(pyarrow.table({"at": times}), tmp_path / "a.parquet")
    with pytest.raises(DeclarationError, match=r"a\.parquet: cannot be read"):
        list(iter_rows("a.parquet", tmp_path))
