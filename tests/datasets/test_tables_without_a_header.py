import gzip

import openpyxl
import pytest

from pytest_evals import Dataset, DeclarationError

COLUMNS = ["q", "a"]


@pytest.mark.parametrize(
    ("name", "content", "cells"),
    [
        ("a.csv", "x,1\ny,2\n", [("x", "1"), ("y", "2")]),
        ("a.csv", "\ufeff\r\nx,x\r\n\r\nx,x", [("x", "x"), ("x", "x")]),
        ("a.csv", "Hi, you, there;1,5\nb;2\n", [("Hi, you, there", "1,5"), ("b", "2")]),
        ("a.csv", "sep=|\nx|1\n", [("x", "1")]),
        ("a.csv", 'x, 1\ny, "2, 3"\n', [("x", "1"), ("y", "2, 3")]),
        ("a.csv", "x,  pass\ny,2\n", [("x", "  pass"), ("y", "2")]),
        ("a.csv", "x,\ny,z\nu,v\n", [("x", ""), ("y", "z"), ("u", "v")]),
        ("a.csv", ",$\n", [("", "$")]),
        ("a.csv", "", []),
        ("a.tsv", '"Hi," I said\t1\nb,c\t2\n', [('"Hi," I said', "1"), ("b,c", "2")]),
        ("a.csv.gz", gzip.compress(b"x,1\n"), [("x", "1")]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_every_row_is_a_case(read, name, content, cells):
    assert read(name, content, columns=COLUMNS) == [{"q": q, "a": a} for q, a in cells]


def test_one_column(read):
    rows = read("a.csv", 'Some words\n\nword\n"a, b"\nc; d\n', columns=("q",))
    assert [row["q"] for row in rows] == ["Some words", "word", "a, b", "c; d"]


def test_a_sheet(tmp_path, read, refusal):
    book = openpyxl.Workbook()
    for row in (["x"], [], ["y", 2], ["z", 3]):
        book.active.append(row)
    book.create_sheet("List").append(["Why?"])
    book.save(tmp_path / "a.xlsx")
    rows = read("a.xlsx", columns=COLUMNS)
    assert rows == [{"q": "x", "a": None}, {"q": "y", "a": 2}, {"q": "z", "a": 3}]
    assert "several sheets" in refusal("a.xlsx", columns=["q"])


@pytest.mark.parametrize(
    ("content", "columns", "parts"),
    [
        ("x,1\ny,2,3\n", COLUMNS, ["line 2: too many cells", "Meta.columns"]),
        ("x\nHello, world\n", ["q"], ["line 2: too many cells", "quotes"]),
        ("x,1\ny,2\n", ["id", "q", "a"], ["line 1", "3 names", "at most 2"]),
        ("Title\nx,1\n", COLUMNS, ["line 1", "1 cell"]),
        ("Case ID,A\nx,1\n", ["case_id", "a"], ["line 1", "has a header"]),
        ("q\nx\n", ["q"], ["line 1", "has a header"]),
    ],
)
def test_names_that_do_not_fit_are_refused(refusal, content, columns, parts):
    message = refusal("a.csv", content, columns=columns)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize("content", ["a,A\nb,B\n", "x,1\ny,2\nx,1\n", "x,,1\ny,b,2\n"])
def test_an_error_that_a_missing_header_causes_names_the_option(refusal, content):
    assert "`columns = [...]`" in refusal("a.csv", content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"columns": columns}, "a list of names that differ")
            for columns in ("q,a", [], ["q", "Q"], ["q", ""], ["q", 1], {"q", "a"})
        ),
        ({"header_row": 1}, "both header_row and columns"),
        ({"source": "a.jsonl"}, "names its own fields"),
        ({"source": [{"x": 1}]}, "is not a path"),
        ({"source": lambda: [{"x": 1}]}, "is not a path"),
    ],
)
def test_a_wrong_declaration_is_refused(tmp_path, options, message):
    (tmp_path / "a.jsonl").write_text('{"x": 1}')
    options = {"source": "a.csv", "columns": COLUMNS} | options
    if isinstance(options["source"], str):
        options["source"] = tmp_path / options["source"]
    with pytest.raises(DeclarationError, match=message):
        len(type("Rows", (Dataset,), {"Meta": type("Meta", (), options)}).objects)


def test_the_error_leads_to_a_run_with_every_row(sandbox):
    sandbox.write("cases.csv", "1,oslo,Oslo!\n2,rome,Roma!\n")
    code = """
        class Cities(Dataset):
            class Meta:
                source = "cases.csv"
                columns = {}

        class Shouts(Base):
            class Meta:
                dataset = Cities
                target = lambda city: city.title() + "!"
    """
    sandbox.evals(code.format(None))
    refused = sandbox.run()
    assert refused.code == pytest.ExitCode.INTERRUPTED
    assert "`columns = [...]`" in refused.text
    sandbox.evals(code.format(["id", "input", "answer"]))
    sandbox.run()
    assert sandbox.statuses() == ["passed", "failed"]


def test_a_header_with_other_names_is_not_read_as_a_case(refusal):
    text = "Question,Expected Answer\nCapital of Norway?,Oslo\n"
    assert "has a header after all" in refusal("a.csv", text, columns=["input", "answer"])


def test_two_delimiters_that_fit_equally_well(read, refusal):
    assert "Set Meta.delimiter" in refusal("a.csv", "1,5;one\n2,5;two\n", columns=COLUMNS)
    assert read("a.csv", columns=COLUMNS, delimiter=";")[0] == {"q": "1,5", "a": "one"}


@pytest.mark.parametrize("header", ["input,expected", "Question,Answer"])
def test_a_first_case_may_look_like_names_below_a_sound_header(read, header):
    assert len(read("a.csv", f"{header}\nsend message,no answer\nhi,there\n")) == 2
