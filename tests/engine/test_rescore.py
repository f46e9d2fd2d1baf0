"""A stored output gets the score that a live run would give it, or an error that says why not."""

import dataclasses
import enum
import json
import random
import zlib
from collections import OrderedDict, defaultdict, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import msgspec
import numpy as np
import pydantic
import pytest
from openai.types.chat import ChatCompletion

from pytest_evals import AgentRun, Eval, record_step, scorers
from pytest_evals.scorers import exact_match, json_equals, json_schema, tools_match, used_tool
from pytest_evals.scoring.values import as_data

REFUSED = "Run the target for this case"


class Colour(enum.StrEnum):
    RED = "red"


class Label(enum.Enum):
    POINT = "(3, 4)"
    PRICE = "19.90"
    NOTHING = None


class Level(enum.IntEnum):
    HIGH = 3


class Text(str):
    pass


class Named(pydantic.BaseModel):
    first_name: object = pydantic.Field(alias="firstName")


class Box(pydantic.BaseModel):
    content: object


@dataclasses.dataclass
class Pair:
    left: object
    right: object = 0


class Renamed(msgspec.Struct, rename="camel"):
    first_name: object


class Traced(AgentRun):
    sources = ("manual",)


Point = namedtuple("Point", "x y")

COMPLETION = ChatCompletion(
    id="1",
    created=0,
    model="m",
    object="chat.completion",
    choices=[
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Oslo"}}
    ],
)


def declare(output, scorers=None, expected="Oslo", **methods):
    """An eval of one case, whose target returns `output`, or calls it if it is a function."""
    meta = {
        "dataset": [{"input": "?", "answer": expected}],
        "expected_field": "answer",
        "target": lambda _: output() if callable(output) else output,
        "scorers": scorers or {"exact": exact_match},
    }
    return type("Stored", (Eval,), {"Meta": type("Meta", (), meta), **methods})


@pytest.fixture
def twice(tmp_path):
    """The case from a live run, and from a rescore of a rescore of that run."""

    def run(cls):
        (live,) = cls.evaluate(eval_dir=tmp_path).cases
        assert live.error is None
        cls.evaluate(eval_dir=tmp_path, rescore="latest")
        (rescored,) = cls.evaluate(eval_dir=tmp_path, rescore="latest").cases
        return live, rescored

    return run


def assert_refused(case, *words):
    assert (case.status, case.scores) == ("errored", {})
    assert [word for word in (*words, REFUSED) if word not in case.error] == []


TYPED = [
    (1, 2),
    {1: "a"},
    {"k": Colour.RED},
    {Colour.RED: 1},
    {"k": [Level.HIGH]},
    {"k": Text("a")},
    {"k": OrderedDict(a=1)},
    {"k": np.float64(1)},
    {"k": Decimal("19.90")},
    Colour.RED,
    {1, 2},
    date(2024, 1, 31),
    np.array([1, 2]),
    Named(firstName="Kim"),
    Pair(1),
]


@pytest.mark.parametrize("output", TYPED, ids=repr)
def test_users_code_is_not_given_json_in_place_of_another_type(twice, output):
    is_original = {"own": lambda got, _: repr(got) == repr(output)}
    assert_refused(twice(declare(output, is_original))[1], "Scorer 'own'", type(output).__name__)
    with_score = declare(output, score=lambda self, case, got: repr(got) == repr(output))
    assert_refused(twice(with_score)[1], "score()", type(output).__name__)


@pytest.mark.parametrize("output", TYPED, ids=repr)
def test_built_in_scorers_rescore_typed_outputs(twice, output):
    own = scorers.extract("(.+)", lambda text, _: len(text) / 100)
    live, rescored = twice(declare(output, {"same": json_equals, "own": own}, as_data(output)))
    assert (rescored.error, rescored.scores, live.scores["same"]) == (None, live.scores, 1)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (Named(firstName="Kim"), {"firstName": "Kim"}),
        (Box(content=Decimal("19.90")), {"content": 19.9}),
        (Box(content=Decimal("19.90")), {"content": "19.90"}),
    ],
)
def test_a_model_still_matches_in_each_of_its_forms(twice, output, expected):
    cases = twice(declare(output, {"same": json_equals}, expected))
    assert [case.status for case in cases] == ["passed", "passed"]


def test_a_decimal_is_not_rescored(twice):
    assert_refused(twice(declare(Decimal("19.90"), expected=19.9))[1], "Decimal")


def test_an_instance_of_the_schema_is_rescored_only_if_its_data_is_valid(twice):
    assert twice(declare(Box(content=1), {"valid": json_schema(Box)}))[1].status == "passed"
    assert twice(declare(Box(content=1), {"valid": json_schema(Named)}))[1].status == "failed"
    assert_refused(twice(declare(Named(firstName=1), {"valid": json_schema(Named)}))[1], "Named")


def test_a_new_score_method_is_not_given_a_run_in_place_of_the_sdks_object(twice, tmp_path):
    assert twice(declare(COMPLETION))[1].status == "passed"
    today = declare(COMPLETION, score=lambda self, case, output: hasattr(output, "choices"))
    assert_refused(today.evaluate(eval_dir=tmp_path, rescore="latest").cases[0], "ChatCompletion")


def calling(**step):
    def target():
        record_step("find", **step)
        return "Oslo"

    return target


def test_objects_in_the_trace_stop_only_the_scorers_that_read_them(twice):
    target = calling(arguments={"near": (1, 2)}, result=object())
    calls = [{"name": "find", "arguments": {"near": [1, 2]}}]
    blind = {"used": used_tool("find"), "calls": tools_match(), "own": lambda output: True}
    assert twice(declare(target, blind, calls))[1].status == "passed"
    reading = {"own": scorers.wants_run(lambda run: run.steps[0]["arguments"]["near"] == (1, 2))}
    assert_refused(twice(declare(target, reading))[1], "Scorer 'own' reads a run")


def test_arguments_that_are_stored_as_other_data(twice):
    target = calling(arguments={"price": Decimal("19.90")})
    calls = [{"name": "find", "arguments": {"price": 19.9}}]
    assert_refused(twice(declare(target, {"calls": tools_match()}, calls))[1], "tool arguments")
    names = {"calls": tools_match(arguments=False)}
    assert twice(declare(target, names, calls))[1].status == "passed"


@pytest.mark.parametrize("run", [Traced("Oslo"), AgentRun("Oslo", steps=[{"content": (1, 2)}])])
def test_score_is_not_given_a_run_that_lost_something(twice, run):
    assert_refused(twice(declare(run, score=lambda self, case, output: True))[1], "gets a run")


def remembering(self, case):
    self.sources = ["manual"]
    return "Oslo"


@pytest.mark.parametrize(
    "method",
    [
        {"score": lambda self, case, output: hasattr(self, "sources")},
        {"decide": lambda self, scores: hasattr(self, "sources")},
    ],
)
def test_what_predict_leaves_on_self(twice, method):
    assert_refused(twice(declare(None, predict=remembering, **method))[1], "self.sources")


def test_what_predict_leaves_on_the_class(twice):
    def predict(self, case):
        self.seen.append(case.input)
        return "Oslo"

    cls = declare(None, seen=[], predict=predict, score=lambda self, case, _: bool(self.seen))
    assert_refused(twice(cls)[1], "self.seen")


def test_methods_that_share_no_state_are_rescored(twice):
    assert twice(declare(None, predict=remembering))[1].status == "passed"
    methods = {
        "predict": lambda self, case: self.target(case.input),
        "score": lambda self, case, output: output == self.city,
    }
    assert twice(declare("Oslo", city="Oslo", **methods))[1].status == "passed"


FIXTURES = """
    current = []
    @pytest.fixture
    def fresh():
        current.clear()
        return current
    @pytest.fixture(scope="session")
    def shared(): return []
    @pytest.fixture(scope="session")
    def agent(shared): return shared.append

    class One(Base):
        class Meta: abstract, dataset = True, numbers(1)
    class PerCase(One):
        class Meta: target = lambda n: current.append(n)
        def score(self, case, output, fresh): return fresh == [0]
    class Shared(One):
        def predict(self, case, agent): return agent(case.input)
        def score(self, case, output, shared): return shared == [0]
    class OnlyScore(One):
        def score(self, case, output, shared): return output == 0
    class OnlyPredict(One):
        def predict(self, case, fresh): return 0
        def score(self, case, output): return output == 0
"""


def test_what_the_target_leaves_in_a_fixture(sandbox):
    sandbox.evals(FIXTURES)
    assert sandbox.run().code == 0
    sandbox.run("--eval-rescore=latest")
    assert [sandbox.statuses(index) for index in range(4)] == [["errored"]] * 2 + [["passed"]] * 2
    assert "function-scoped fixture" in sandbox.cases(0)["0"]["error"]
    assert "the fixture 'shared'" in sandbox.cases(1)["0"]["error"]


@pytest.mark.parametrize(("output", "calls"), [("[n]", ["0"]), ("(n,)", ["0", "0"])])
def test_a_resume_calls_the_target_where_a_rescore_would_refuse(sandbox, output, calls):
    sandbox.evals(f"""
        def target(n):
            called(n)
            return {output}
        def same(output, expected):
            assert Path("go").exists()
            n = expected
            return output == {output}
        class A(Base):
            class Meta: dataset, target, scorers = numbers(1), target, {{"same": same}}
    """)
    sandbox.run()
    sandbox.write("go", "")
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == calls


@pytest.mark.parametrize(("output", "status"), [({"left": 1}, "passed"), (Pair(1), "errored")])
def test_a_run_that_has_no_notes_on_its_originals(tmp_path, output, status):
    cls = declare(output, {"some": scorers.json_subset}, {"left": 1})
    path = cls.evaluate(eval_dir=tmp_path).path
    run = json.loads(path.read_bytes())
    run["evals"][0]["cases"][0].pop("original", None)
    (earlier := tmp_path / "earlier.json").write_text(json.dumps(run))
    assert cls.evaluate(eval_dir=tmp_path, rescore=str(earlier)).cases[0].status == status


def test_a_secret_that_is_known_only_at_the_rescore(tmp_path, monkeypatch):
    secret = "dummy-0123456789abcdef"
    cls = declare(Named(firstName=secret))
    cls.evaluate(eval_dir=tmp_path)
    monkeypatch.setenv("SOME_TOKEN", secret)
    assert secret not in cls.evaluate(eval_dir=tmp_path, rescore="latest").path.read_text()
    assert_refused(cls.evaluate(eval_dir=tmp_path, rescore="latest").cases[0], "masked")


PLAIN = [None, True, 0, 3, 3.0, 19.9, 1e22, 2**70, "", "red", "19.90", "(3, 4)", "e\u0301", "[3]"]
LEAVES = [
    *PLAIN,
    *Label,
    Colour.RED,
    Level.HIGH,
    Text("(3, 4)"),
    Decimal("19.90"),
    date(2024, 1, 31),
    datetime(2024, 1, 31, 10, tzinfo=UTC),
    timedelta(days=1),
    UUID(int=3),
    PurePosixPath("[3, 4]"),
    np.float32(0.1),
    np.int64(3),
    np.array([0.1, 3], dtype="float32"),
    frozenset({10, 9, "a b", "a"}),
    pydantic.RootModel[str]("3"),
    float("nan"),
    b"red",
]
HOLDERS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: {"z": a, "a": b},
    lambda a, b: {3: a, None: b},
    lambda a, b: defaultdict(list, {Colour.RED: a}),
    lambda a, b: Named(firstName=a),
    lambda a, b: Box(content=a),
    lambda a, b: Renamed(a),
    Pair,
    Point,
]


def random_value(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAVES)
    return rng.choice(HOLDERS)(random_value(rng, depth - 1), random_value(rng, depth - 1))


def references_near(value):
    """The forms of a value that a scorer may or may not take for it, and some others."""
    forms = [as_data(value), str(as_data(value)), "red", 3, Decimal("19.90")]
    if isinstance(value, pydantic.BaseModel):
        try:
            forms += [value.model_dump_json(), value.model_dump_json(by_alias=True)]
        except ValueError:
            return forms
    return forms


def fingerprint(text):
    """A number from 0 to 1 that changes with any change to the text."""
    return zlib.crc32(text.encode()) / 2**32


BUILT_IN = {
    "answer_relevance": scorers.answer_relevance(fingerprint),
    "average_precision": scorers.average_precision,
    "best_of": scorers.best_of(json_equals),
    "contains": scorers.contains,
    "contains_all": scorers.contains_all("red", "19.9", "first_name"),
    "contains_word": scorers.contains_word,
    "correctness": scorers.correctness(fingerprint),
    "edit_similarity": scorers.edit_similarity,
    "every_reply": scorers.every_reply(exact_match),
    "exact_match": exact_match,
    "extract": scorers.extract("(?s)(.+)", lambda text, _: fingerprint(text)),
    "faithfulness": scorers.faithfulness(fingerprint, "input"),
    "iexact_match": scorers.iexact_match,
    "json_equals": json_equals,
    "json_schema": json_schema(Named),
    "json_subset": scorers.json_subset,
    "length_between": scorers.length_between(4, 20),
    "llm_judge": scorers.llm_judge(fingerprint),
    "max_steps": scorers.max_steps(1),
    "ndcg_at": scorers.ndcg_at(2),
    "not_contains": scorers.not_contains('Z"', "19.90"),
    "numeric_close": scorers.numeric_close(pick="first"),
    "precision_at": scorers.precision_at(2),
    "recall_at": scorers.recall_at(2),
    "reciprocal_rank": scorers.reciprocal_rank,
    "regex_match": scorers.regex_match(r'"\d'),
    "select": scorers.select(exact_match, output="first_name"),
    "semantic_similarity": scorers.semantic_similarity(lambda text: [1, fingerprint(text)]),
    "token_f1": scorers.token_f1,
    "tools_match": tools_match(),
    "unordered": scorers.unordered(json_equals),
    "used_tool": used_tool("find"),
}


def test_the_random_outputs_meet_every_built_in_scorer():
    assert set(BUILT_IN) == set(scorers.__all__) - {"Score", "wants_run"}


@pytest.mark.parametrize("name", BUILT_IN)
def test_random_outputs_rescore_as_they_score_or_are_refused(tmp_path, name):
    rng = random.Random(name)
    values = [*LEAVES, *(random_value(rng, 2) for _ in range(150))]
    rows = []
    for number, value in enumerate(values):
        for answer in references_near(value):
            if name == "tools_match":
                answer = [{"name": "find", "arguments": {"key": answer}}]
            rows.append({"input": number, "answer": answer})

    def agent(number):
        steps = [{"name": "find", "arguments": {"key": values[number]}}]
        return AgentRun.exactly(values[number], ["find"], AgentRun(None, steps=steps).steps)

    class Random(Eval):
        class Meta:
            dataset, expected_field = [row for row in rows if row["answer"]], "answer"
            target, scorers = agent, {name: BUILT_IN[name]}

    live = Random.evaluate(eval_dir=tmp_path).cases
    rescored = Random.evaluate(eval_dir=tmp_path, rescore="latest").cases
    scored = [
        pair for pair in zip(live, rescored, strict=True) if REFUSED not in str(pair[1].error)
    ]
    for before, after in scored:
        assert (after.status, after.scores, after.reasons) == (
            before.status,
            before.scores,
            before.reasons,
        ), values[before.input]
    assert len(scored) > len(live) / 2
