import json
import pickle
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType

import pydantic
import pytest

from pytest_evals import Case, Dataset, DeclarationError, Eval, exact_match

PROMPTFOO = [
    {
        "description": name,
        "vars": {"question": question, "level": level},
        "assert": [{"type": "equals", "value": answer}],
        "metadata": {"topic": topic},
    }
    for name, question, level, answer, topic in [
        ("a", "oslo", 3, "OSLO", "north"),
        ("b", "rome", 10, "Roma", "south"),
    ]
]
LANGSMITH = {"inputs": {"question": "oslo"}, "outputs": {"answer": "OSLO"}, "metadata": None}
SQUAD = {"id": "q1", "question": "when", "answers": {"text": ["1973", "WHEN"], "start": [4, 9]}}
Pair = namedtuple("Pair", "question answer")


@dataclass
class Turn:
    text: str
    next: object = None


class Order(pydantic.BaseModel):
    total: int
    turns: list[Turn]


def objects(rows):
    return type("Rows", (Dataset,), {"Meta": type("Meta", (), {"source": rows})}).objects


def evaluate(rows, methods=None, **options):
    options = {"dataset": rows, "target": str.upper, "scorers": {"exact": exact_match}} | options
    return type(
        "Nested", (Eval,), {"Meta": type("Meta", (), options), **(methods or {})}
    ).evaluate()


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("row", "path", "value"),
    [
        (PROMPTFOO[0], "assert.0.value", "OSLO"),
        (LANGSMITH, "Outputs.Answer", "OSLO"),
        (SQUAD, "answers.text", ["1973", "WHEN"]),
        (SQUAD, "answers.text.-1", "WHEN"),
        ({"a": {"b": None}}, "a.b", None),
        ({"a": {"b": 1}, "a.b": 2}, "a.b", 2),
        ({"a": {"b": 1}, "A.B": 2}, "a.b", 2),
        ({"a": {"b": {"c": 1}}, "a.b": {"c": 2}}, "a.b.c", 2),
        ({"span": {"gen_ai.system": 1}}, "span.gen_ai.system", 1),
        ({"a": {0: "x", None: "y", "B": "z"}}, "a.0", "x"),
        ({"a": {0: "x", None: "y", "B": "z"}}, "a.b", "z"),
        ({"a": MappingProxyType({"items": (1, 2)})}, "a.items.1", 2),
        ({"a": Case({"items": 1, "keys": 2})}, "a.keys", 2),
        ({"order": Order(total=3, turns=[Turn("hi")])}, "order.turns.0.text", "hi"),
        ({"pair": Pair("q", "a")}, "pair.answer", "a"),
        ({"pair": Pair("q", "a")}, "pair.0", "q"),
    ],
)
def test_a_path_reaches_inside_a_row(row, path, value):
    case = Case(row)
    assert path in case
    assert case[path] == case.get(path, "absent") == value


@pytest.mark.parametrize(
    ("row", "path", "hint"),
    [
        (PROMPTFOO[0], "question", "Did you mean 'vars.question'?"),
        (PROMPTFOO[0], "var.question", "Did you mean 'vars.question'?"),
        (PROMPTFOO[0], "vars.levl", "'vars' has no field 'levl'. Did you mean 'vars.level'?"),
        (PROMPTFOO[0], "assert.value", "no item 'value'. Did you mean 'assert.0.value'?"),
        (PROMPTFOO[0], "assert.1.value", "'assert' is a list of 1, counted from 0"),
        (LANGSMITH, "input", "'inputs.question'"),
        (LANGSMITH, "inputs.answer", "Did you mean 'outputs.answer'?"),
        (LANGSMITH, "metadata.topic", "'metadata' is None, so it has no field 'topic'"),
        (SQUAD, "question.0", "'question' is text"),
        (SQUAD, "question.upper", "'question' is text"),
        (SQUAD, "answers.items", "'answers' has no field 'items'"),
        (SQUAD, "answers.", "'answers' has no field ''"),
        (SQUAD, "answers.text.-3", "is a list of 2"),
        ({"a": {"id": 1}, "b": {"id": 2}}, "id", "Did you mean 'a.id' or 'b.id'?"),
        ({"a": defaultdict(list, b=1)}, "a.c", "'a' has no field 'c'"),
        ({"a": Order(total=3, turns=[])}, "a.copy", "'a' has no field 'copy'"),
    ],
)
def test_a_missing_path_names_its_step_and_the_right_path(row, path, hint):
    assert path not in Case(row)
    with pytest.raises(KeyError) as caught:
        Case(row)[path]
    assert hint in str(caught.value)


def test_the_error_prints_no_values_and_can_be_pickled():
    with pytest.raises(KeyError) as caught:
        Case(LANGSMITH)["answer"]
    assert "OSLO" not in repr(caught.value) + str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_row_that_holds_itself_still_gets_a_hint():
    turn = Turn("hi")
    turn.next = turn
    with pytest.raises(KeyError, match=r"Did you mean 'turn\.text'"):
        Case({"turn": turn})["text"]


def test_lookups_take_paths():
    rows = objects([{"description": "c", "vars": None}, *PROMPTFOO])

    def found(lookups):
        return "".join(case.description for case in rows.filter(**lookups))

    assert found({"vars.level__gt": 3}) == "b"
    assert found({"assert.0.value__in": ["OSLO"]}) == "a"
    assert found({"metadata.topic": None}) == "c"


@pytest.mark.parametrize(
    ("lookup", "message"),
    [
        ("level__gt", "Did you mean 'vars.level'?"),
        ("vars.levl", "'vars' has no field 'levl'. Did you mean 'vars.level'?"),
        ("vars__level", "**{'vars.level': ...}"),
        ("vars.level__over", "no lookup __over"),
    ],
)
def test_a_lookup_with_a_wrong_path_is_refused(lookup, message):
    with pytest.raises(DeclarationError) as caught:
        len(objects([{"vars": None}, *PROMPTFOO]).filter(**{lookup: 3}))
    assert message in str(caught.value)


def test_a_path_gives_the_id_that_a_flat_column_would():
    (nested,) = evaluate(
        [LANGSMITH], input_field="inputs.question", expected_field="outputs.answer"
    ).cases
    (flat,) = evaluate([{"input": "oslo", "answer": "OSLO"}], expected_field="answer").cases
    assert (nested.id, nested.input, nested.status) == (flat.id, "oslo", "passed")


def test_a_row_that_lacks_the_path_is_named():
    rows = [SQUAD, SQUAD | {"answers": {"text": []}}]
    with pytest.raises(
        DeclarationError, match=r"row 2 does not have. 'answers.text' is a list of 0"
    ):
        evaluate(rows, input_field="question", expected_field="answers.text.0")


@pytest.mark.parametrize(
    ("row", "reference", "case_id", "stored"),
    [
        ({"ID": 1, "q": {}, "Answer": "x"}, "answer", "id", {"q": {}}),
        ({"vars": {"id": 1, "q": "y", "a": "x"}}, "vars.a", "vars.id", {"vars": {"q": "y"}}),
        ({"in": {"q": "y"}, "out": {"a": "x"}}, "out.a", None, {"in": {"q": "y"}}),
        ({"turns": [1, "y", "x"]}, "turns.-1", "turns.0", {"turns": ["y"]}),
        ({"turn": Turn("x", "y")}, "turn.text", None, {"turn": {"next": "y"}}),
        ({"pair": Pair("y", "x")}, "pair.1", None, {"pair": {"question": "y"}}),
    ],
)
def test_with_predict_the_input_lacks_only_the_reference_and_id(row, reference, case_id, stored):
    methods = {"predict": lambda self, case: case[reference]}
    (case,) = evaluate([row], methods, expected_field=reference, case_id_field=case_id).cases
    assert (case.input, case.expected, case.status) == (stored, "x", "passed")


def test_every_option_takes_a_path_under_pytest(sandbox):
    sandbox.write("promptfoo.json", json.dumps({"tests": PROMPTFOO}))
    sandbox.write("squad.jsonl", json.dumps(SQUAD))
    sandbox.evals("""
        def judge(prompt):
            return "1" if "north" in prompt else "0"

        class Promptfoo(Base):
            class Meta:
                dataset = "promptfoo.json"
                target = str.upper
                input_field, expected_field = "vars.question", "assert.0.value"
                case_id_field, group_by = "vars.level", "metadata.topic"
                scorers = {
                    "exact": exact_match,
                    "faithful": faithfulness(judge, context_field="metadata.topic"),
                }

        class Squad(Base):
            class Meta:
                dataset = "squad.jsonl"
                target = str.upper
                input_field, expected_field = "question", "answers.text"
                scorers = {"exact": best_of(exact_match)}
    """)
    assert sandbox.run().code == 1
    assert {name: (case["input"], case["scores"]) for name, case in sandbox.cases().items()} == {
        "3": ("oslo", {"exact": 1, "faithful": 1}),
        "10": ("rome", {"exact": 0, "faithful": 0}),
    }
    assert sandbox.cases()["10"]["groups"] == {"metadata.topic": "south"}
    assert sandbox.statuses(1) == ["passed"]
