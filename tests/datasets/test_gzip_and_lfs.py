import gzip
import json

import pytest

from pytest_evals import DeclarationError
from pytest_evals.datasets.sources import iter_rows

ROWS = [{"q": "café", "a": "x"}, {"q": "two\nlines", "a": "y"}]
TEXTS = {
    "a.jsonl.gz": "\n".join(map(json.dumps, ROWS)),
    "a.v1.JSON.GZ": json.dumps({"cases": ROWS}),
    "a.csv.gz": '\ufeffTickets\r\n\r\nq;a\r\ncafé;x\r\n"two\r\nlines";y\r\n',
    "a.tsv.gz": 'q\ta\ncafé\tx\n"two\nlines"\ty\n',
    "a.yaml.gz": '- {q: café, a: x}\n- {q: "two\\nlines", a: y}\n',
}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"


@pytest.mark.parametrize("name", TEXTS)
def test_a_gzipped_file_reads_as_the_plain_one(read, name):
    assert read(name, gzip.compress(TEXTS[name].encode())) == ROWS


def test_options_and_line_numbers_apply_to_the_unpacked_text(read, refusal):
    content = gzip.compress("q\nx\ncafé\n".encode("cp1252"))
    assert "line 3: the text is not UTF-8" in refusal("a.csv.gz", content)
    assert read("a.csv.gz", encoding="cp1252") == [{"q": "x"}, {"q": "café"}]


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-20],
        lambda packed: packed[:-3],
        lambda packed: packed[:10] + b"\xff" * 8 + packed[18:],
        gzip.decompress,
    ],
)
def test_a_damaged_gzip_is_refused(refusal, name, damage):
    assert "damaged or cut short" in refusal(name, damage(gzip.compress(TEXTS[name].encode())))


def test_no_row_of_a_damaged_gzip_is_given(tmp_path):
    packed = gzip.compress(b"q\nright\n" + b"x\n" * 100_000, compresslevel=0)
    (tmp_path / "a.csv.gz").write_bytes(packed.replace(b"right", b"wrong"))
    with pytest.raises(DeclarationError, match="damaged or cut short"):
        next(iter_rows("a.csv.gz", tmp_path))


def test_a_gzipped_file_needs_a_text_format(refusal):
    assert "only text formats" in refusal("a.parquet.gz", gzip.compress(b"PAR1"))
    assert "cannot tell the format" in refusal("a.gz", gzip.compress(b"{}"))


def test_a_missing_file_suggests_its_gzipped_twin(tmp_path, refusal):
    (tmp_path / "cases.jsonl.gz").touch()
    assert "Did you mean 'cases.jsonl.gz'" in refusal("cases.jsonl")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl.gz", "yaml", "xlsx", "parquet"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_git_lfs_pointer_is_named(refusal, suffix, end):
    message = refusal(f"a.{suffix}", POINTER.replace("\n", end))
    assert "Git LFS pointer" in message
    assert "git lfs pull" in message
