import json

import pytest
import yaml

from pytest_evals.datasets.readers import json_rows
from pytest_evals.datasets.sources import iter_rows

ROWS = [
    {"id": 12, "q": "café\u2028✅\nnext", "a": "no", "more": {"n": [1.5, None, True]}},
    {"id": 2**70, "q": "a: b # c", "a": "007", "more": []},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
FILES = {
    "lines.jsonl": "\n".join(LINES),
    "gaps.jsonl": "\n" + "\n \n".join(LINES) + "\n\n",
    "joined.jsonl": "\n\ufeff".join(LINES),
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "list.jsonl": json.dumps(ROWS),
    "lines.ndjson": "\n".join(LINES),
    "list.json": json.dumps(ROWS, indent=2),
    "comma.json": f"[{','.join(LINES)},\n]",
    "lines.json": "\n".join(LINES),
    "wrapped.json": json.dumps({"version": 1, "tags": ["x"], "data": ROWS}, indent=1),
    "only.JSON": json.dumps({"tickets": ROWS}),
    "outputs.json": json.dumps({"model": "m", "tags": ["x"], "outputs": ROWS}),
    "outputs.yaml": yaml.safe_dump({"version": 2, "outputs": ROWS}),
    "list.yaml": yaml.safe_dump(ROWS),
    "titled.yml": "# Tickets\n\n---\n" + yaml.safe_dump(ROWS),
    "documents.yaml": yaml.safe_dump_all(ROWS) + "---\n",
    "wrapped.yaml": yaml.safe_dump({"title": "Tickets", "cases": ROWS}),
    "flow.yaml": yaml.safe_dump(ROWS, default_flow_style=True),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_every_form_reads_as_the_clean_file(read, name, mark, end):
    assert read(name, mark + FILES[name].replace("\n", end)) == ROWS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.yaml"])
def test_an_empty_file_has_no_rows(read, name):
    assert read(name, "\n") == read(name, "[]") == []


def test_what_python_writes_for_odd_values(read):
    (row,) = read("a.jsonl", json.dumps({"a": float("nan"), "b": float("inf"), "c": "\ud83d"}))
    assert row == {"a": None, "b": float("inf"), "c": "\ud83d"}


@pytest.mark.parametrize("chunk", [1, 7, 64])
def test_rows_and_lines_survive_the_windows_edges(monkeypatch, read, refusal, chunk):
    monkeypatch.setattr(json_rows, "MAX_ROW_BYTES", 200)
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    assert read("a.json", json.dumps({"rows": ROWS * 20})) == ROWS * 20
    assert read("a.jsonl", "\n".join(LINES * 20)) == ROWS * 20
    assert "line 41: this is not valid" in refusal("a.jsonl", "\n".join([*LINES * 20, "{x"]))


@pytest.mark.parametrize(
    ("name", "content", "parts"),
    [
        ("a.jsonl", '{"a": 1}\n{"a": 2\n{"a": 3}\n', ["line 2:", "not valid JSON"]),
        ("a.jsonl", '{"a": 1}\n{"a": "cut', ["line 2:", "Unterminated"]),
        ("a.jsonl", '{"a": 1}\n\n"text"\n', ["line 3:", "named fields"]),
        ("a.jsonl", '[{"role": "user"}]\n[{"role": "user"}]\n', ["line 2:", "one object"]),
        ("a.jsonl", '{"a": 1}\n{"a": 1, "a": 2}\n', ["line 2:", "'a' is repeated"]),
        ("a.jsonl", '{"a": 1}\n{"a": "é"}\n'.encode("cp1252"), ["line 2:", "not UTF-8"]),
        ("a.jsonl", '{"a": ' + "9" * 5000 + "}", ["line 1:", "too many digits"]),
        ("a.json", '[\n{"a": 1}\n{"a": 2}]', ["line 3:", "missing ','"]),
        ("a.json", '[\n{"a": 1},\n', ["line 3:", "not valid JSON"]),
        ("a.json", "[\n[1, 2]]", ["line 2:", "named fields"]),
        ("a.json", '{"q": "x", "messages": [{"role": "user"}]}', ["line 1:", "one mapping"]),
        (
            "a.json",
            '{"q": "x", "chat": [{"role": "user", "content": "y"}]}',
            ["line 1:", "one mapping"],
        ),
        ("a.json", '{"input": "x", "documents": [{"input": "y"}]}', ["line 1:", "one mapping"]),
        ("a.json", '{"train": [{"q": "x"}], "test": [{"q": "y"}]}', ["line 1:", "one mapping"]),
        ("a.yaml", "providers: [{id: x}]\ntests: file://t.csv\n", ["line 1:", "one mapping"]),
        ("a.json", '{"q": {"0": "x"}, "a": {"0": "y"}}', ["line 1:", "one mapping"]),
        ("a.yaml", "- a: 1\n  b: 2\n  a: 3\n", ["line 3:", "'a' is repeated"]),
        ("a.yaml", "- a: 1\n- a: b: c\n", ["line 2:", "not valid YAML"]),
        ("a.yaml", "- a: 1\n- just text\n", ["line 2:", "named fields"]),
        ("a.yaml", "- a: 1\n- a: é\n".encode("cp1252"), ["line 2:", "not UTF-8"]),
        ("a.yaml", "- a: 1\n- a: \x1b[0m\n", ["line 2:", "control character", "\\x1b"]),
        ("a.yaml", "- a: é日本\n" * 9000 + "- a: Room #12\n", ["line 9001:", "comment", "quotes"]),
        ("a.yaml", "- a: #ff0000\n  b: 1\n", ["line 1:", "comment"]),
        ("a.yaml", "- {q: x, a: 1,250}\n", ["line 1:", "'250' has no value"]),
        ("a.yaml", "- a: !important\n", ["line 1:", "tag"]),
        ("a.yaml", "- a: !!python/name:os.getcwd\n", ["line 1:", "tag"]),
        ("a.yaml", "- a: *bold\n", ["line 1:", "quotes"]),
        ("a.yaml", "- &loop {a: *loop}\n", ["line 1:", "*loop"]),
        ("a.yaml", "- a: {{name}}\n", ["line 1:", "quotes"]),
        ("a.yaml", "q: x\na: y\n", ["line 1:", "one mapping"]),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else "",
)
def test_a_bad_file_is_refused_with_its_line(refusal, name, content, parts):
    message = refusal(name, content)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    "text",
    [
        *("no", "NO", "yes", "on", "off", "y", "None", "=", "2024-01-31", "12:30", "007", "010"),
        *("0x1F", "0o7", "1_000", "1.10", "1e3", "+1", "-0", ".5", ".inf", "0.1234567890123456789"),
    ],
)
def test_yaml_keeps_text_that_another_type_would_spell_differently(read, text):
    wanted = [{"a": text, "list": [text], text: 1}]
    assert read("a.yaml", f"- a: {text}\n  list:\n  - {text}\n  {text}: 1\n") == wanted
    assert read("a.yaml", f"cases:\n- a: {text}\n  list:\n  - {text}\n  {text}: 1\n") == wanted


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12", 12),
        ("-1.5", -1.5),
        ("true", True),
        ("False", False),
        ("", None),
        ("null", None),
        ("'12'", "12"),
        ("''", ""),
        ("!!str true", "true"),
        ("!!float 1.10", 1.1),
        ("|\n    12\n", "12\n"),
        ("{price: 1.50, zip: 00501, ok: no}", {"price": 1.5, "zip": "00501", "ok": "no"}),
    ],
)
@pytest.mark.parametrize("has_libyaml", [True, False])
def test_yaml_types(monkeypatch, read, text, value, has_libyaml):
    if not has_libyaml:
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    assert repr(read("a.yaml", f"- a: {text}")) == repr([{"a": value}])


def test_yaml_aliases_and_merges(read):
    text = """
    defaults: &usual {level: 1, tags: &tags [a]}
    cases:
      - {level: 2, <<: *usual}
      - {<<: [{level: 3}, *usual], also: *tags}
      - *usual
    """
    assert read("a.yaml", text) == yaml.safe_load(text)["cases"]


def test_a_yaml_alias_finds_the_latest_anchor_of_its_name(read):
    text = "- {a: &x 1, b: *x}\n- {a: &x 2, b: *x}\n---\nb: *x\n"
    assert [row["b"] for row in read("a.yaml", text)] == [1, 2, 2]


def test_a_yaml_merge_of_what_is_no_mapping_is_a_field(read):
    assert read("a.yaml", "- <<: x\n- <<: [x]\n") == [{"<<": "x"}, {"<<": ["x"]}]


def test_yaml_comments_are_left_out(read):
    text = '#top\n- a: x # why\n  #b: y\n  c: "Room #12" #sure\n  d: 3 #hard\n  e: C#\n  f:\n'
    assert read("a.yaml", text) == [{"a": "x", "c": "Room #12", "d": 3, "e": "C#", "f": None}]


def test_yaml_documents_are_typed_as_a_list_is(read):
    assert read("a.yaml", "a: [{price: 1.50}]\n---\n" * 2) == [{"a": [{"price": 1.5}]}] * 2


def test_a_yaml_number_is_typed_by_where_it_ends_up(read):
    text = """
    defaults: &usual {version: &version 1.10, sizes: [2.50]}
    cases:
      - {<<: *usual}
      - *usual
      - {<<: {version: 1.10, sizes: [2.50]}}
      - {expected: *usual, also: {version: *version}}
    """
    as_fields = {"version": "1.10", "sizes": ["2.50"]}
    nested = {"expected": {"version": 1.1, "sizes": [2.5]}, "also": {"version": 1.1}}
    assert read("a.yaml", text) == [as_fields, as_fields, as_fields, nested]


@pytest.mark.parametrize("name", ["gsm8k/cases.jsonl", "tau_airline/gpt4o_trials.jsonl"])
def test_real_files_read_as_the_json_module_reads_them(reference_data, name):
    lines = (reference_data / name).read_bytes().splitlines()
    assert list(iter_rows(name, reference_data)) == list(map(json.loads, lines))
