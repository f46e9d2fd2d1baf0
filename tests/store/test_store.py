import json
import shutil
from pathlib import Path

import jsonschema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sandbox import refuse_constant

from pytest_evals import Eval
from pytest_evals.analysis.verdict import conclude
from pytest_evals.errors import StoreError
from pytest_evals.store.files import decode_run, run_json
from pytest_evals.store.journal import Line, read_journal
from pytest_evals.store.runs import Store
from pytest_evals.store.schema import PUBLISHED, artifact_schema

STORED = Path(__file__).parent.parent / "stored"
SCHEMA = json.loads(PUBLISHED.read_bytes())


def nested(leaves, keys):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner))


JSON_LEAVES = st.none() | st.booleans() | st.integers() | st.text()
JSON = nested(JSON_LEAVES | st.floats(allow_nan=False, allow_infinity=False), st.text())
ODD_LEAVES = st.one_of(
    JSON_LEAVES,
    st.floats(),
    st.text(st.characters(categories=["Cs", "Cc", "Ll"])),
    st.binary(),
    st.decimals(allow_nan=False),
    st.datetimes(),
    st.frozensets(JSON_LEAVES),
    st.builds(object),
)


class Passing(Eval):
    class Meta:
        dataset = [{"input": n} for n in range(3)]
        target = abs

    def score(self, case, output):
        return True


def stored_output(value, folder):
    class Returning(Passing):
        def predict(self, case):
            return value

    report = Returning.evaluate(eval_dir=folder, max_cases=1)
    run = json.loads(report.path.read_bytes(), parse_constant=refuse_constant)
    assert Store(folder, conclude).load("latest").evals[0].cases == report.cases
    return run["evals"][0]["cases"][0]


@given(JSON)
def test_json_values_are_stored_exactly(tmp_path_factory, value):
    case = stored_output(value, tmp_path_factory.mktemp("store"))
    assert json.dumps(case["output"]) == json.dumps(value)
    assert not {"altered", "retyped"} & set(case)


@given(nested(ODD_LEAVES, JSON_LEAVES))
def test_any_value_is_stored_as_strict_json_and_any_change_is_marked(tmp_path_factory, value):
    case = stored_output(value, tmp_path_factory.mktemp("store"))
    assert case["status"] == "passed"
    assert case["output"] == value or {"altered", "retyped"} & set(case)


def test_a_value_that_holds_itself(tmp_path):
    loop = []
    loop += [loop, loop]
    assert stored_output(loop, tmp_path)["altered"] == ["cut"]


def test_a_journal_cut_at_any_byte_keeps_every_whole_line(tmp_path):
    report = Passing.evaluate(eval_dir=tmp_path / "first")
    header = msgspec.structs.replace(report.run, evals=[], problems=[])
    header.evals = [msgspec.structs.replace(report.run.evals[0], cases=[])]
    store = Store(tmp_path / "second", conclude)
    journal = store.begin(header)
    for case in report.cases:
        journal.append(Line(case=case))
    journal.close()
    path = journal.path
    content = path.read_bytes()
    for length in range(content.index(b"\n"), len(content)):
        path.write_bytes(content[:length])
        whole = content[: length + 1].count(b"\n") - 1
        assert read_journal(path).evals[0].cases == report.cases[:whole]


def test_a_damaged_latest_run_is_not_passed_over(tmp_path):
    Passing.evaluate(eval_dir=tmp_path)
    path = Passing.evaluate(eval_dir=tmp_path).path
    for file in path.parent.iterdir():
        file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(StoreError, match="damaged"):
        Store(tmp_path, conclude).load("latest")
    assert Passing.evaluate(eval_dir=tmp_path, concurrency=2).passed == 3


def test_users_own_folder_is_not_hidden_from_git(tmp_path):
    (tmp_path / "baseline.json").touch()
    Passing.evaluate(eval_dir=tmp_path)
    assert [path.parent.name for path in tmp_path.rglob(".gitignore")] == ["runs"]


def test_published_schema_is_current():
    def unordered(schema):
        # Versions of msgspec list a union's members in different orders.
        return schema | {"anyOf": sorted(schema.get("anyOf", []), key=str)}

    current = json.loads(msgspec.json.encode(artifact_schema()), object_hook=unordered)
    assert current == json.loads(PUBLISHED.read_bytes(), object_hook=unordered)


@pytest.mark.parametrize("name", ["run.json", "baseline.json"])
def test_format_1_opens_whole(name):
    content = (STORED / "format-1" / name).read_bytes()
    jsonschema.validate(json.loads(content), SCHEMA)
    run = decode_run(content, Path(name))
    assert json.loads(b"".join(run_json(run))) == json.loads(content)
    assert {(one.label, one.passed, one.total) for one in run.evals} == {
        ("Everything[old]", 2, 5),
        ("Everything[new]", 3, 5),
    }
    # Left out of the file, so these depend on the defaults staying as they are.
    declaration = run.evals[0].declaration
    assert (declaration.input_field, declaration.threshold, run.partial) == ("input", 1.0, False)


def test_format_1_journal_and_every_command(sandbox):
    for path in (STORED / "format-1").iterdir():
        shutil.copy(path, sandbox.path)
    killed = sandbox.store.load(sandbox.path / "journal.jsonl")
    assert (killed.status, [one.total for one in killed.evals]) == ("incomplete", [5, 3])
    for command in (
        "show journal.jsonl",
        "diff baseline.json run.json",
        "report run.json --html r",
    ):
        assert sandbox.python("-m", "pytest_evals", *command.split()).code == 0
