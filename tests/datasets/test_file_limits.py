import gzip
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from pytest_evals.limits import MAX_DEPTH, MAX_ROW_BYTES

MB = 1024 * 1024
# What stands before and after one long value, which starts on line 3.
AROUND = {
    "a.jsonl": ('{"q": "x"}\n\n{"q": "', '"}\n'),
    "a.json": ('[\n{"q": "x"},\n{"q": "', '"}]'),
    "wrapped.json": ('{"rows": [\n{"q": "x"},\n{"q": "', '"}]}'),
    "a.csv": ('q\nx\n"', '"\n'),
    "a.tsv": ("q\nx\n", "\n"),
    "a.yaml": ('- q: x\n\n- q: "', '"\n'),
}
CAPPED_READ = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (150 << 20, 150 << 20))
from pytest_evals import DeclarationError
from pytest_evals.datasets.sources import iter_rows
try:
    list(iter_rows(sys.argv[1], Path.cwd()))
except DeclarationError as error:
    print(error)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")


def refusal_in_150_mb(path):
    command = [sys.executable, "-c", CAPPED_READ, path]
    try:
        return subprocess.check_output(command, text=True, timeout=120)
    finally:
        path.unlink()


@pytest.mark.parametrize("name", AROUND)
def test_the_row_limit_counts_bytes(tmp_path, read, refusal, name):
    before, after = AROUND[name]
    fits = "é" * (MAX_ROW_BYTES // 2 - 20)
    assert read(name, before + fits + after) == [{"q": "x"}, {"q": fits}]
    assert "line 3: a row is over 16 MB" in refusal(name, before + fits + "é" * 21 + after)
    (tmp_path / name).unlink()


@on_linux
@pytest.mark.parametrize(
    ("name", "piece"), [*((name, "x") for name in AROUND), ("a.csv", "x" * 1023 + "\n")], ids=len
)
def test_a_row_larger_than_memory(tmp_path, name, piece):
    before, after = AROUND[name]
    with (tmp_path / name).open("w") as file:
        file.writelines([before, *[piece * (MB // len(piece))] * 160, after])
    assert "line 3: a row is over 16 MB" in refusal_in_150_mb(tmp_path / name)


@on_linux
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.yaml"])
def test_a_gzipped_row_larger_than_memory(tmp_path, name):
    before, after = AROUND[name]
    with gzip.open(tmp_path / f"{name}.gz", "wt", compresslevel=1) as file:
        file.writelines([before, *["x" * MB] * 160, after])
    assert "line 3: a row is over 16 MB" in refusal_in_150_mb(tmp_path / f"{name}.gz")


@on_linux
@pytest.mark.parametrize("megabytes", [17, 160])
def test_a_workbook_with_a_huge_cell(tmp_path, megabytes):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "q", "HUGE"
    book.save(tmp_path / "small.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "small.xlsx") as small,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
    ):
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"HUGE", b"x" * megabytes * MB))
    assert "a row is over 16 MB" in refusal_in_150_mb(tmp_path / "a.xlsx")


@on_linux
def test_a_workbook_with_a_huge_shared_text(tmp_path):
    links = b'<Relationships><Relationship Id="1" Type="x/sharedStrings" Target="texts.xml"/>'
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/_rels/workbook.xml.rels", links + b"</Relationships>")
        book.writestr("xl/texts.xml", b"<sst><si><t>" + b"x" * 160 * MB + b"</t></si></sst>")
    assert "a row is over 16 MB" in refusal_in_150_mb(tmp_path / "a.xlsx")


@pytest.mark.parametrize("group_size", [1, 3])
def test_parquet_with_a_huge_cell(tmp_path, refusal, group_size):
    table = pyarrow.table({"q": ["x", "x" * 17 * MB, "x"]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=group_size)
    assert "row 2: a row is over 16 MB" in refusal("a.parquet")


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.jsonl", "\n%s"), ("a.json", "[\n%s]"), ("a.yaml", "\n- %s"), ("a.yaml", "cases:\n- %s")],
)
def test_the_depth_limit(read, refusal, name, form):
    def nested(levels):
        return form % ('{"q": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}")

    assert str(read(name, nested(MAX_DEPTH))[0]).count("[") == MAX_DEPTH - 1
    for levels in (MAX_DEPTH + 1, 1_000_000):
        assert "line 2: a row is nested over 200 levels" in refusal(name, nested(levels))


def aliases(levels, copies, form):
    steps = (f"k{n + 1}: &a{n + 1} " + form % ", ".join([f"*a{n}"] * copies) for n in range(levels))
    return "\n".join(["k0: &a0 {x: y}", *steps, f"cases:\n- q: *a{levels}\n"])


@on_linux
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases(30, 9, "[%s]"), "over 16 MB"),
        (aliases(30, 9, "{<<: [%s]}"), "over 16 MB"),
        (aliases(300, 1, "[%s]"), "over 200 levels"),
        (aliases(6, 9, "[%s]") + "- q: *a6\n" * 1000, "aliases make the rows"),
    ],
    ids=["lists", "merges", "depth", "many rows"],
)
def test_yaml_aliases_that_multiply(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    assert message in refusal_in_150_mb(tmp_path / "a.yaml")
