import csv
import io
import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pytest_evals import Case
from pytest_evals.datasets.sources import iter_rows

HEADER = ["case_id", "question", "answer"]
CELLS = [
    ["00501", 'Where is the café, "exactly"?', "no"],
    ["12", "One\ntwo; three", "NA"],
    ["x", "遍杭\u2028✅", "1,5"],
]
ROWS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


FORMS = {
    "clean": [HEADER, *CELLS],
    "blank rows": [[], HEADER, [], CELLS[0], ["", "", ""], ["  "], *CELLS[1:], [], ["", ""]],
    "header spelling": [[" Case ID", "QUESTION ", " Answer "], *CELLS],
    "title": [["Tickets"], HEADER, *CELLS],
    "title and gap": [["Tickets; all, of them"], [], HEADER, *CELLS],
    "title of two lines": [["Tickets"], ["For the review"], [], HEADER, *CELLS],
    "padded title of two lines": [["Tickets", "", ""], ["For the review", "", ""], HEADER, *CELLS],
    "padded title": [["Tickets", "", ""], ["", "", ""], HEADER, *CELLS],
    "details": [["Tickets"], ["Author", "Kim"], [], HEADER, *CELLS],
    "details and no gap": [["Tickets", "", ""], ["Owner:", "Kim", ""], HEADER, *CELLS],
    "title and date": [["Tickets", "", "2024-03-01"], HEADER, *CELLS],
    "comments": [["# Exported: 2024-01-01"], ["# By: Kim"], HEADER, *CELLS],
    "empty last column": [[*row, ""] for row in (HEADER, *CELLS)],
    "empty first column": [["", *row] for row in (HEADER, *CELLS)],
    "row numbers": [["", *HEADER], *([n, *row] for n, row in enumerate(CELLS))],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["a.csv", "a.TSV"])
def test_every_mix_of_forms_reads_as_the_clean_file(read, name, form):
    for delimiter, end, mark, quoting in itertools.product(
        ",;\t", ["\n", "\r\n", "\r"], ["", "\ufeff"], [csv.QUOTE_MINIMAL, csv.QUOTE_ALL]
    ):
        text = mark + table(FORMS[form], delimiter, quoting=quoting).replace("\n", end)
        rows = read(name, text)
        assert [{field: Case(row)[field] for field in HEADER} for row in rows] == ROWS, text
        assert {len(row) for row in rows} == {3}


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("q,a\n", []),
        ("q,a\n1,2", [{"q": "1", "a": "2"}]),
        ("sep=|\nq|a\n1,5|2\n", [{"q": "1,5", "a": "2"}]),
        ('q, a\n1, "x, y"\n', [{"q": "1", "a": "x, y"}]),
        ("q,a\n  indented, b \n", [{"q": "  indented", "a": " b "}]),
        ("q;a\nHi, you, there;1,5\n", [{"q": "Hi, you, there", "a": "1,5"}]),
        ("Tickets, March 2024\nid,q,a\n1,x,y\n", [{"id": "1", "q": "x", "a": "y"}]),
        ("Tickets, March 2024\n\nq,a\nx,y\n", [{"q": "x", "a": "y"}]),
        ("Tickets, March 2024\nq;a\nx;y\n", [{"q": "x", "a": "y"}]),
        ("Support tickets\n\nq\nx\ny\n", [{"q": "x"}, {"q": "y"}]),
        ("tickets\nq,a\nx,y\n", [{"q": "x", "a": "y"}]),
        (
            "id,q,note\nten,5*2,easy\nsum,2+2,\n",
            [{"id": "ten", "q": "5*2", "note": "easy"}, {"id": "sum", "q": "2+2", "note": ""}],
        ),
        ("# Exported: today\n# By: Kim\nq\nx\n", [{"q": "x"}]),
        ("n,kind,step\n1,text,answer\n", [{"n": "1", "kind": "text", "step": "answer"}]),
        ("Tickets\nBy: Kim\nid,q\n1,x\n", [{"id": "1", "q": "x"}]),
        ("q,a\nName the question,answer\n", [{"q": "Name the question", "a": "answer"}]),
        ("Tickets\n\nid, q\n1, x\n", [{"id": "1", "q": "x"}]),
        ("Sample input\n\nid,q\n1,x\n", [{"id": "1", "q": "x"}]),
        ("Owner,Kim\nVersion,2\n\nid,q,a\n1,x,y\n", [{"id": "1", "q": "x", "a": "y"}]),
        ("Tickets\r\r\nq,a\r\r\nx,y\r\r\n", [{"q": "x", "a": "y"}]),
        ("Phrase\nx\nred;blue\nup;down\n", [{"Phrase": p} for p in ("x", "red;blue", "up;down")]),
        ("q\n\nx\ny\n", [{"q": "x"}, {"q": "y"}]),
        ("code\na=1;b=2\nc=3;d=4\n", [{"code": "a=1;b=2"}, {"code": "c=3;d=4"}]),
        ("q\nred; blue\nx\ny\n", [{"q": "red; blue"}, {"q": "x"}, {"q": "y"}]),
        (",q\n0,x\n1,y\n", [{"q": "x"}, {"q": "y"}]),
        ("#,q\n#1,x\n", [{"#": "#1", "q": "x"}]),
        ("q,a,notes\nx,y\n", [{"q": "x", "a": "y", "notes": None}]),
        ("q,a\nx,1\nTotal,2\n", [{"q": "x", "a": "1"}, {"q": "Total", "a": "2"}]),
        ('q\ta\n"Hi," I said\t"x\n', [{"q": '"Hi," I said', "a": '"x'}]),
    ],
)
def test_ordinary_files(read, text, rows):
    assert read("a.csv", text) == rows


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ('q,a\n"x\ny",1\nHi, you,2\n', ["line 4", "too many cells", "quotes"]),
        ("q,a\nx,y,z\nu,v,w\n", ["line 2", "too many cells"]),
        ("q,a,\nHi, you,2\n", ["line 2", "too many cells"]),
        ("q\nx\nHello, world\ny\n", ["line 3", "too many cells"]),
        ("Title\n\nq,a, q \n1,2,3\n", ["line 3", "'q' is repeated", "Rename"]),
        ("q,a\nx,y\ncafé,z\n".encode("cp1252"), ["line 3", "not UTF-8", "encoding ="]),
        (b"q,a\n" + b"x,y\n" * 9000 + b"\xe9,z\n", ["line 9002", "not UTF-8"]),
        (b"q,a\rx,y\r\x8e,z\r", ["line 3", "not UTF-8"]),
        ("q,a\nx,y\n".encode("utf-16"), ["line 1", "not UTF-8", "utf-16"]),
        ("q,a\nx,y\n".encode("utf-16-le"), ["line 3", "1 cell"]),
        ("input\nParis, France\nRome, Italy\nOslo, Norway\n", ["line 2", "too many cells"]),
        ("input\nhello\nbye,now\nsee,you\n", ["line 3", "too many cells"]),
        ("q,a\n\nHi,you,x\nBye,now,y\n", ["line 3", "too many cells"]),
        ("Question,Answer\nx,1\nHi, you,2\nBye, now,3\n", ["line 3", "too many cells"]),
        ("Topic,Label\nx,y\n\nHi,you,x\nBye,now,y\n", ["line 4", "too many cells"]),
        ("Tickets\nid,q\n1,x\nb,Hi,you\nc,Bye,now\n", ["line 4", "too many cells"]),
        ("Question\nred,green\nblue,pink\n", ["line 2", "too many cells", "header_row"]),
        ("Tickets\nMarch\nid,q\n1,x\n", ["line 3", "too many cells", "header_row"]),
        ("Phrase\nSay: hi\nbye,now\nsee,you\n", ["line 3", "too many cells"]),
        ("Phrase\nhi\n\nbye,now\nsee,you\n", ["line 4", "too many cells"]),
        ("Phrase\n\nHi, you\nSo, is it you?\nNo, it is me\n", ["line 3", "too many cells"]),
        ("Input,Expected\nQuestion,Answer\nx,y\n", ["line 2", "header_row = 2"]),
        ("Tickets,March,Draft\n\ncase_id,prompt,level\n1,x,2\n", ["line 3", "header_row = 3"]),
        ("```csv\ninput\nx\n```\n", ["line 1", "code fence"]),
        ("input\nx\nDear Sir,\n", ["line 3", "too many cells", "quotes"]),
        ("id,q,level\n,,-\n1,x,2\n", ["line 2", "units"]),
        ("q,answer,Answer\nx,y,z\n", ["line 1", "'Answer' is repeated"]),
        ('q,a\nx,y\n"open,1\nz,2\n', ["line 3", "quote"]),
        ('q,a\n"open,1\n"z",2\n', ["line 2", "quote"]),
        ("q,a\nx,y\nExported by Kim\n", ["line 3", "1 cell"]),
        ("q,a\nx,y\nq,a\nu,v\n", ["line 3", "header is repeated"]),
        ('\ufeff"q",a\nx,y\n\ufeff"q",a\nu,v\n', ["line 3", "header is repeated"]),
        ("q,a\nx,y\nQ, A\nu,v\n", ["line 3", "header is repeated"]),
        ('q\ta\n"Best ever\tpos\nbad\tneg\nit is 6"\tso\n', ["line 2", "each line is a whole row"]),
        ("id,q,price\n1,x,2\nTotal,,2\n", ["line 3", "totals"]),
        ("id,q,price\n,,$\n1,x,2\n", ["line 2", "units"]),
        ("Case,,Result\nid,q,a\n1,x,y\n", ["line 2", "no name", "header_row"]),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else "",
)
def test_an_ambiguous_file_is_refused_with_its_line_and_fix(refusal, content, parts):
    message = refusal("a.csv", content)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("q,a\ncafé,1\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("q\ta\r\ncafé\t1\r\n".encode("utf-16"), {"encoding": "utf-16"}),
        ("\ufeffq,a\ncafé,1\n", {"encoding": "utf8"}),
        ("q|a\ncafé|1\n", {"delimiter": "|"}),
        ('"Odd title\nCase;Result\nq;a\ncafé;1\n', {"header_row": 3}),
    ],
)
def test_each_option_is_the_fix_that_it_claims(read, content, options):
    assert read("a.csv", content, **options) == [{"q": "café", "a": "1"}]


@pytest.mark.parametrize("header", ["input", "Question", "Phrase", "What they said", "问题"])
@pytest.mark.parametrize(
    "plain", [["hello"], ["Name a colour", "", "Why?"], ["Translate: hello", "x"], ["x"] * 15]
)
@pytest.mark.parametrize(
    "with_commas",
    [
        ["Hello, world", "Goodbye, world"],
        ["bye,now", "see,you", "ok,then"],
        ["red,green,blue", "one,two,three"],
        ["Hi, you", "What is 1, or 2?", "Is it this one, or that one?"],
        ["Add 1,000", "What is 2,000", "What is 3,000"],
        ["Is it 1,000 or more", "Is it 2,000 or less"],
        ["Paris, France"],
        ["Yes,please", "1,000", "2,000"],
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"], ids=["single spaced", "double spaced"])
def test_unquoted_commas_never_move_the_header_of_a_list(refusal, header, plain, with_commas, gap):
    lines = [header, *plain, *with_commas]
    text = "".join(f"{line}\n{gap}" for line in lines)
    line = text.splitlines().index(with_commas[0]) + 1
    assert f"line {line}: too many cells" in refusal("a.csv", text)


def test_header_row_settles_a_first_case_that_looks_like_a_header(read):
    text = "word,opposite\nquestion,answer\n"
    assert read("a.csv", text, header_row=1) == [{"word": "question", "opposite": "answer"}]


def test_indented_code_in_a_tsv_cell_is_one_cell(read):
    assert read("a.tsv", 'q\ta\nx\t"def f():\n\treturn 1"\n') == [
        {"q": "x", "a": "def f():\n\treturn 1"}
    ]


def test_wrong_options_are_refused(refusal):
    assert "no header here" in refusal("a.csv", "q,a\n1,2\n", header_row=9)
    assert "not utf-16" in refusal("a.csv", "q,a\n1,2\n", encoding="utf-16")


@pytest.mark.parametrize("size", [200_000, 2_000_000])
def test_a_long_cell_loads_whole(read, size):
    assert read("a.csv", f"Title\nq;a\n{'x' * size};1\n") == [{"q": "x" * size, "a": "1"}]


def test_the_field_size_limit_is_never_lowered(read):
    before = csv.field_size_limit(2**30)
    read("a.csv", "q\nx\n")
    assert csv.field_size_limit(before) == 2**30


CELL = st.text(' ,;\t"\nab1#é', max_size=8)


@pytest.mark.parametrize("delimiter", ",;\t")
@given(cells=st.lists(st.tuples(CELL, CELL), max_size=6), title=st.booleans())
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, delimiter, cells, title):
    folder = tmp_path_factory.getbasetemp()
    cells = [("Why", "so"), *cells]
    # Such a TSV may also be one that never quotes, and is then refused.
    assume(delimiter != "\t" or not any({"\t", "\n"} <= set(cell) for row in cells for cell in row))
    text = table([["Title"]] * title + [("q", "a"), *cells], delimiter)
    (folder / "any.csv").write_bytes(text.encode())
    wanted = [{"q": q, "a": a} for q, a in cells if (q + a).strip()]
    assert list(iter_rows("any.csv", folder)) == wanted
