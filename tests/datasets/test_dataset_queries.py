import itertools
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals import Case, Dataset, DeclarationError
from pytest_evals.datasets import query
from pytest_evals.datasets.sources import source_name

CSV = """\
id,Level,zip,Is Open,day,topic
a,3,00501,TRUE,2024-01-31,refund policy
b,10,501,false,2024-02-01,billing\x20
c,9,10001,yes,2024-12-25,NA
d,,NA,,,cafe\u0301
e,3.0,,no,n/a,Refund
"""


def objects(source, **options):
    meta = type("Meta", (), {"source": source, **options})
    return type("Tickets", (Dataset,), {"Meta": meta}).objects


def ids(cases):
    return "".join(case.id for case in cases)


def endless():
    return ({"n": n} for n in itertools.count())


@pytest.fixture
def tickets(tmp_path):
    (tmp_path / "t.csv").write_text(CSV, encoding="utf-8")
    return objects(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("lookups", "found"),
    [
        ({"level": 3}, "ae"),
        ({"level": "3"}, "a"),
        ({"level": None}, "d"),
        ({"level__gt": 9}, "b"),
        ({"level__gt": "9"}, "b"),
        ({"level__gte": 9}, "bc"),
        ({"level__lt": 9.5}, "ace"),
        ({"level__lte": Decimal(3)}, "ae"),
        ({"level__in": [3, 10]}, "abe"),
        ({"level__in": {"9", None}}, "cd"),
        ({"level__in": range(4, 10)}, "c"),
        ({"level__in": []}, ""),
        ({"zip": "00501"}, "a"),
        ({"zip": "NA"}, "d"),
        ({"is_open": True}, "ac"),
        ({"is_open": False}, "be"),
        ({"day": date(2024, 2, 1)}, "b"),
        ({"day__gt": date(2024, 1, 31)}, "bc"),
        ({"day__lt": "2024-02-01"}, "a"),
        ({"topic": "billing"}, "b"),
        ({"topic": "café"}, "d"),
        ({"topic__contains": "refund"}, "a"),
        ({"id__gte": "d"}, "de"),
        ({"level": 3, "is_open": True}, "a"),
    ],
)
def test_lookups_on_text_cells(tickets, lookups, found):
    assert ids(tickets.filter(**lookups)) == found
    assert ids(tickets.exclude(**lookups)) == "".join(sorted(set("abcde") - set(found)))


def test_cells_stay_text_after_a_lookup(tickets):
    assert [(case.level, case.zip) for case in tickets.filter(level=3)[:1]] == [("3", "00501")]


@pytest.mark.parametrize("day", [date(2024, 2, 1), "2024-02-01"])
def test_a_date_is_in_the_time_zone_of_the_cell(day):
    stamps = {"a": "2024-01-31T23:00:00-05:00", "b": "2024-02-01T00:00:00Z", "c": "2024-02-02"}
    rows = objects([{"id": name, "at": stamp} for name, stamp in stamps.items()])
    assert ids(rows.filter(at__gte=day)) == "bc"


def test_lookups_on_typed_values():
    rows = objects(
        [
            {"id": "a", "n": 3, "tags": ["refund", 7], "at": datetime(2024, 1, 2, 9)},
            {"id": "b", "n": Decimal("0.1"), "tags": ["refunds"], "at": date(2024, 1, 1)},
            {"id": "c", "n": float("nan"), "self": 1, "a__b": 2},
        ]
    )
    assert ids(rows.filter(n="3")) == ids(rows.filter(n__gt=1)) == "a"
    assert ids(rows.filter(n=0.1)) == "b"
    assert ids(rows.filter(tags__contains="refund")) == ids(rows.filter(tags__contains="7")) == "a"
    assert ids(rows.filter(at__gt="2024-01-01")) == "a"
    assert ids(rows.filter(n=None)) == ids(rows.filter(tags=None)) == "c"
    assert ids(rows.filter(self=1, a__b=2)) == "c"


VALUES = st.sampled_from([0, 1, 7, 7.0, 1.5, "7", "007", " 7", "1.5", "", "x", "true", True, None])


@given(st.lists(VALUES, max_size=4), VALUES)
def test_in_is_any_of_equal(choices, cell):
    rows = objects([{"v": cell}])
    assert bool(rows.filter(v__in=choices)) == any(rows.filter(v=choice) for choice in choices)


def test_queries_chain_and_leave_each_other_alone(tickets):
    some = tickets.all().exclude(id__in=(letter for letter in "a"))
    assert ids(some.filter(level__gt=3)[1:]) == "c"
    assert ids(some[:2].filter(level=9)) == "c"
    assert (ids(some), len(some), len(tickets), ids(tickets.exclude())) == ("bcde", 4, 5, "abcde")
    assert isinstance(tickets[0], Case)
    assert (tickets[1].id, tickets[-1].id, tickets[-2].id) == ("b", "e", "d")
    for outside in (5, -6):
        with pytest.raises(IndexError):
            tickets[outside]


@given(st.slices(8))
def test_slices_are_a_lists(key):
    assert ids(objects([{"id": letter} for letter in "abcdef"])[key]) == "abcdef"[key]


def test_a_sample_is_seeded_ordered_and_even():
    rows = objects([{"id": letter} for letter in "abcdefghij"])
    assert ids(rows.sample(3)) == ids(rows.sample(3, seed=0)) == "dfh"
    assert (ids(rows.sample(99)), ids(rows.sample(0))) == ("abcdefghij", "")
    drawn = "".join(ids(rows.sample(3, seed=seed)) for seed in range(1000))
    assert all(250 < drawn.count(letter) < 350 for letter in "abcdefghij")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda rows: rows.filter(levle=3), "Tickets has no field 'levle'. Did you mean 'Level'"),
        (lambda rows: rows.exclude(levle=3)[:1], "no field 'levle'"),
        (lambda rows: rows.filter(id="none").filter(levle=3), "no field 'levle'"),
        (lambda rows: rows.filter(level__over=3), "no lookup __over"),
        (lambda rows: rows.filter(id__in="ab"), r"needs a list: write \['ab'\]"),
        (lambda rows: rows.filter(level__gt=None), "nothing to compare"),
        (lambda rows: rows.filter(topic__gt=3), "value 'refund policy' in 'topic'"),
        (lambda rows: rows.sample(0.5), "a count of 0 or more"),
        (lambda rows: rows[::0], "cannot be zero"),
    ],
)
def test_a_bad_query_is_refused_when_read(tickets, build, message):
    bad = build(tickets)
    with pytest.raises(DeclarationError, match=message):
        next(iter(bad))


@pytest.mark.parametrize("lookup", [{"v__gt": 1}, {"v__gt": "2024-01-01"}])
@pytest.mark.parametrize("cell", ["1,250", "01/02/2024"])
def test_an_ambiguous_value_is_not_ordered(cell, lookup):
    with pytest.raises(DeclarationError, match=cell):
        len(objects([{"v": cell}]).filter(**lookup))


def test_a_field_counts_as_known_if_only_dropped_rows_have_it():
    rows = objects([{"id": "a"}, {"id": "b", "skip": True}])
    assert ids(rows.filter(id="a").exclude(skip=True)) == "a"


def test_an_endless_source_can_be_filtered_and_sliced():
    assert [case.n for case in objects(endless).filter(n__gt=5)[:2]] == [6, 7]
    assert len(objects(endless)[:100].sample(5)) == 5


@pytest.mark.parametrize(
    "exhaust",
    [
        len,
        lambda rows: rows[-1],
        lambda rows: rows.sample(3)[0],
        lambda rows: rows.filter(n=-1)[0],
        lambda rows: rows.filter(m=1)[0],
    ],
)
def test_reading_an_endless_source_to_its_end_stops(monkeypatch, exhaust):
    monkeypatch.setattr(query, "MAX_CASES", 1000)
    with pytest.raises(DeclarationError, match=r"over 1,000 rows|no field 'm'"):
        exhaust(objects(endless))


def test_a_file_over_the_cap_can_be_sampled(monkeypatch, tickets):
    monkeypatch.setattr(query, "MAX_CASES", 2)
    assert (len(tickets), len(tickets.sample(2)), ids(tickets.filter(id="e"))) == (5, 2, "e")


def test_a_querys_name_shows_its_steps(tickets):
    chain = tickets.filter(level__gt=2, id__in={"b", "a"}).exclude(x=object()).sample(3)[:2]
    assert source_name(chain) == (
        "Tickets.filter(level__gt=2, id__in=['a', 'b']).exclude(x=object).sample(3, seed=0)[:2]"
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "Tickets has no source"),
        (None, {"sorce": "a.csv"}, "no option 'sorce'. Did you mean 'source'"),
        ("a.csv", {"encoding": "utf-9"}, "encoding is 'utf-9'"),
        ("a.csv", {"delimiter": "||"}, "one character"),
        ("a.csv", {"header_row": 0}, "from 1"),
        (endless(), {}, "only once"),
    ],
)
def test_a_bad_meta_is_refused_when_read(source, options, message):
    bad = objects(source, **options)
    with pytest.raises(DeclarationError, match=message):
        len(bad)


@pytest.mark.parametrize("meta", ["Meta", "Meta(Base.Meta)"])
def test_a_path_starts_at_the_file_that_named_it(tmp_path, meta):
    for folder in ("base", "child"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.csv").write_text(f"id|x\n{folder}|1\n")

    def declare(folder, code, **names):
        names |= {"__name__": folder, "__file__": str(tmp_path / folder / "evals.py")}
        exec(code, names)
        return names

    code = "class Base(Dataset):\n class Meta: source = 't.csv'"
    base = declare("base", code, Dataset=Dataset)["Base"]
    code = f"class A(Base):\n class {meta}: delimiter = '|'\n"
    code += "class B(A):\n class Meta: source = 't.csv'"
    child = declare("child", code, Base=base)
    assert (ids(child["A"].objects), ids(child["B"].objects)) == ("base", "child")


def test_in_a_notebook_a_path_starts_at_the_working_directory(tmp_path, monkeypatch):
    cell = {"__name__": "__main__", "Dataset": Dataset}
    exec("class Rows(Dataset):\n class Meta: source = 't.csv'", cell)
    rows = cell["Rows"].objects
    monkeypatch.chdir(tmp_path)
    for letter in "ab":
        (tmp_path / "t.csv").write_text(f"id\n{letter}\n")
        assert ids(rows) == letter
