import dataclasses
import functools
import itertools
import subprocess
import sys
from collections import namedtuple
from datetime import datetime
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import msgspec
import pytest

from pytest_evals import Case, Dataset, DeclarationError
from pytest_evals.datasets.sources import iter_rows, source_name, source_path

ROW = {"input": "q", "items": [1]}


@dataclasses.dataclass(slots=True)
class Data:
    input: str
    items: list


class Record(msgspec.Struct):
    input: str
    items: list


class Managed:
    objects = [ROW]


class Declared(Dataset):
    class Meta:
        def source():
            yield ROW


def rows(source):
    return list(iter_rows(source, Path.cwd()))


@pytest.mark.parametrize(
    "source",
    [
        [ROW],
        (MappingProxyType(ROW),),
        [Case(ROW)],
        [Data(**ROW)],
        [Record(**ROW)],
        [namedtuple("Pair", "input items")(**ROW)],
        [SimpleNamespace(**ROW)],
        lambda: [ROW],
        lambda: Declared.objects,
        Managed,
        Managed(),
        Declared,
        Declared.objects.filter(input="q"),
    ],
)
def test_each_kind_of_source_gives_fresh_dicts(source):
    (row,) = rows(source)
    assert (type(row), row) == (dict, ROW)
    assert row is not ROW


def test_pydantic_models_keep_their_values():
    pydantic = pytest.importorskip("pydantic")

    class Model(pydantic.BaseModel, extra="allow"):
        input: Data
        keys: int

    item = Model(input=Data(**ROW), keys=1, more=2)
    assert rows([item]) == [{"input": Data(**ROW), "keys": 1, "more": 2}]


def test_an_mlango_dataset():
    data = pytest.importorskip("mlango.data")
    from mlango.core import fields

    class SourceReviews(data.Dataset):
        text = fields.TextField()

        class Meta:
            source = data.InMemorySource([{"text": "good"}, {"text": "bad"}])

    assert rows(SourceReviews) == [{"text": "good"}, {"text": "bad"}]
    assert rows(SourceReviews.objects.filter(text="bad")) == [{"text": "bad"}]
    assert source_name(SourceReviews) == "SourceReviews"


def test_keys_become_text():
    assert rows([{1: "a"}]) == [{"1": "a"}]


def test_a_generator_is_read_lazily():
    def endless():
        yield from ({"n": n} for n in itertools.count())

    assert list(itertools.islice(iter_rows(endless, Path()), 2)) == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize("kind", [TypeError, OSError, KeyError])
def test_a_users_exception_is_left_alone(kind):
    def returns():
        raise kind("mine")

    def yields():
        yield ROW
        raise kind("mine")

    for source in (returns, yields):
        with pytest.raises(kind, match="mine"):
            rows(source)


def test_pandas_values_become_plain():
    pandas, numpy = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    columns = {
        "id": ["a", "b"],
        "n": [1, 2],
        "some": pandas.array([12, None], dtype="Int64"),
        "x": [0.5, numpy.nan],
        "objects": ["t", None],
        "at": pandas.to_datetime(["2024-01-02", None]),
        0: [numpy.array([1, 2]), {"k": numpy.bool_(True)}],
    }
    first, second = rows(pandas.DataFrame(columns).set_index("id"))
    assert list(first) == ["id", "n", "some", "x", "objects", "at", "0"]
    assert repr(list(first.values())) == repr(["a", 1, 12, 0.5, "t", datetime(2024, 1, 2), [1, 2]])
    assert repr(list(second.values())) == repr(["b", 2, None, None, None, None, {"k": True}])
    with pytest.raises(DeclarationError, match="two columns called 'a'"):
        rows(pandas.DataFrame([[1, 2]], columns=["a", "a"]))


def test_polars_and_arrow_tables():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"n": [12, None], "x": [float("nan"), 0.5], "l": [[1], []]})
    wanted = [{"n": 12, "x": None, "l": [1]}, {"n": None, "x": 0.5, "l": []}]
    assert rows(frame) == rows(frame.lazy()) == rows(frame.to_arrow()) == wanted


async def fetch():
    return [ROW]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ROW, "one mapping"),
        (7, "Cannot read rows from int"),
        (Data, "Cannot read rows from class Data"),
        (lambda: None, "must return or yield"),
        (lambda split: [], "called with no arguments"),
        (fetch, "cannot be async"),
        ([ROW, "text"], "Row 2 is of type str"),
        ([("q", "a")], "Row 1 is of type tuple"),
        ([{1: "a", "1": "b"}], "equal as text"),
    ],
)
def test_what_is_no_dataset_is_refused(source, message):
    with pytest.raises(DeclarationError, match=message):
        rows(source)


def test_names_and_paths(tmp_path):
    class Tickets(Dataset):
        class Meta:
            source = "data/t.csv"

    sources = [Tickets, "data/t.csv", tmp_path / "t.csv", [ROW], functools.partial(rows, "key")]
    assert list(map(source_name, sources)) == ["Tickets", "data/t.csv", "t.csv", "list", "rows"]
    assert source_path(Tickets.objects[:1], tmp_path) == Path(__file__).parent / "data/t.csv"
    assert source_path("t.csv", tmp_path) == tmp_path / "t.csv"
    assert source_path(Declared, tmp_path) is source_path([ROW], tmp_path) is None


def test_a_file_that_cannot_be_opened(tmp_path, refusal):
    (tmp_path / "tickets.csv").touch()
    (tmp_path / "folder.csv").mkdir()
    assert "Did you mean 'tickets.csv'" in refusal("tikets.csv")
    assert "cannot be read" in refusal("folder.csv")
    assert ".jsonl" in refusal("notes.txt", "text")


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("a.yaml", "yaml", "PyYAML"),
        ("a.xlsx", "python_calamine", "python-calamine"),
        ("a.parquet", "pyarrow", "pyarrow"),
    ],
)
def test_a_missing_library_is_named(monkeypatch, refusal, name, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    assert refusal(name, "x").endswith(f"pip install {package}")


def test_importing_loads_no_reader():
    code = "import sys, pytest_evals.datasets.dataset; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"csv", "yaml", "pyarrow", "numpy", "pandas", "python_calamine"} & set(loaded)
