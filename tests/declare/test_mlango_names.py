"""An eval that comes from mlango is never run with one of its overrides ignored."""

import pytest
from doc_blocks import ROOT

import pytest_evals
from pytest_evals import DeclarationError, Eval, exact_match

GETTERS = ["get_dataset", "get_target", "get_scorers", "get_threshold", "input_field"]


def declared(**members):
    options = {"dataset": [{"input": "a"}], "target": str, "expected_field": "input"}
    meta = type("Meta", (), options | {"scorers": {"exact": exact_match}})
    return type("A", (Eval,), {"Meta": meta, **members})


@pytest.mark.parametrize("name", [*GETTERS, "expected_field", "run"])
@pytest.mark.parametrize("bind", [classmethod, lambda method: method], ids=["class", "instance"])
def test_an_override_that_mlango_would_call_is_refused(tmp_path, name, bind):
    with pytest.raises(DeclarationError, match=rf"{name}\(\) is a method of mlango's Eval"):
        declared(**{name: bind(lambda self: {})}).evaluate(eval_dir=tmp_path)


def test_a_helper_that_only_shares_a_name_is_allowed(tmp_path):
    own = declared(run=lambda self, text: text, predict=lambda self, case: self.run(case.input))
    assert own.evaluate(eval_dir=tmp_path, progress=False).passed == 1


def test_the_page_lists_each_name_that_we_lack(tmp_path):
    theirs = pytest.importorskip("mlango.evals")
    report = declared().evaluate(eval_dir=tmp_path, progress=False)
    lacking = [name for name in theirs.__all__ if not hasattr(pytest_evals, name)]
    for their_object, ours in ((theirs.Eval, Eval), (theirs.EvalReport("A", None), report)):
        lacking += [
            name for name in dir(their_object) if name[0] != "_" and not hasattr(ours, name)
        ]
    page = (ROOT / "docs" / "mlango.md").read_text(encoding="utf-8")
    assert "get_scorers" in lacking
    assert [name for name in lacking if f"{name}`" not in page and f"{name}()`" not in page] == []
