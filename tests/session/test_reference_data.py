"""Replaying public datasets, whose right answers do not come from this project."""

import json

import pytest


@pytest.fixture
def gsm8k(sandbox, reference_data):
    path = reference_data / "gsm8k" / "cases.jsonl"
    sandbox.evals(f"""
        class GSM8K(Eval):
            class Meta:
                dataset = {str(path)!r}
                input_field, expected_field, case_id_field = "question", "answer", "id"
                scorers = {{"number": numeric_close(pick="last")}}
            def predict(self, case):
                return case.verification_output
    """)
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    labels = ["passed" if row["verification_is_correct"] else "failed" for row in rows]

    def check():
        result = sandbox.artifact()["evals"][0]
        assert (result["passed"], result["total"]) == (742, 1319)
        assert result["interval"] == pytest.approx([0.5356, 0.5891], abs=5e-5)
        assert sandbox.statuses() == labels

    return check


@pytest.mark.parametrize("arguments", [(), ("-n", "auto")], ids=["serial", "xdist"])
@pytest.mark.parametrize(("rate", "code"), [("0.56", 0), ("0.57", 1)])
def test_gsm8k(sandbox, gsm8k, arguments, rate, code):
    assert sandbox.run("--min-pass-rate", rate, "--junitxml=junit.xml", *arguments).code == code
    gsm8k()
    suite = sandbox.junit()
    assert (len(suite.findall("testcase")), len(suite.findall("testcase/failure"))) == (1319, 577)
    assert (suite.get("tests"), suite.get("failures")) == ("1319", "577")


def test_gsm8k_through_evaluate(sandbox, gsm8k):
    assert sandbox.python("-c", "import evals; evals.GSM8K.evaluate().check(0.56)").code == 0
    gsm8k()


def test_squad(sandbox, reference_data):
    sandbox.evals(f"""
        class SQuAD(Eval):
            class Meta:
                dataset = {str(reference_data / "squad11" / "dev_bert.jsonl")!r}
                expected_field, case_id_field, threshold = "refs", "id", 0.75
                scorers = {{"f1": best_of(token_f1)}}
            def predict(self, case):
                return case.output
    """)
    sandbox.run("-q")
    result = sandbox.artifact()["evals"][0]
    assert (result["passed"], result["total"]) == (9451, 10570)
    assert result["mean_scores"]["f1"] == pytest.approx(0.921956, abs=5e-7)
