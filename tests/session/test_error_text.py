"""What is kept of an error, and what of it is shown first."""

import pydantic
import pytest

from pytest_evals import Eval, contains_all, exact_match, llm_judge, not_contains
from pytest_evals.store.error_summary import error_summary


class Base(Eval):
    class Meta:
        dataset = [{"input": "x", "answer": "x"}]
        target = str
        expected_field = "answer"
        scorers = {"exact": exact_match}


def several_lines(_):
    raise ValueError("Bad key.\nFor more, see the manual.")


def chained(_):
    try:
        {}["a"]
    except KeyError as error:
        raise RuntimeError("No page.") from error


def grouped(question):
    try:
        several_lines(question)
    except ValueError as error:
        raise ExceptionGroup("tasks", [ExceptionGroup("inner", [error])]) from None


@pytest.mark.parametrize(
    ("target", "start"),
    [
        (several_lines, "ValueError: Bad key. For more, see the manual."),
        (chained, "RuntimeError: No page."),
        (grouped, "ValueError: Bad key. For more, see the manual."),
        (pydantic.TypeAdapter(int).validate_python, "pydantic_core._pydantic_core.ValidationError"),
        (lambda _: object(), "Cannot find the answer"),
    ],
)
def test_an_errors_headline_starts_with_its_type_and_message(tmp_path, target, start):
    report = Base.evaluate(target=target, eval_dir=tmp_path)
    said = error_summary(report.cases[0].error)
    assert said.startswith(start)
    assert not {"|", "\n"} & set(said)
    assert "---" not in said
    assert error_summary(said) == said
    assert f"target error: {start}" in str(report)


def test_no_part_of_a_secret_is_left_by_shortening(tmp_path, monkeypatch):
    key = "sk-dummy-" + "abcdefghij" * 15
    monkeypatch.setenv("VENDOR_API_KEY", key)
    scorers = {
        "judge": llm_judge(lambda prompt: f"Incorrect key: {key}", rubric="Right?"),
        "text": lambda output, expected: key,
        "absent": not_contains(key),
        "present": contains_all(key),
    }
    report = Base.evaluate(scorers=scorers, eval_dir=tmp_path)
    assert "[masked VENDOR_API_KEY]" in report.cases[0].reasons["judge"]
    assert "sk-dummy" not in report.path.read_text()


def test_a_mean_says_how_many_trials_stand_behind_it(tmp_path):
    class Flaky(Base):
        def predict(self, case):
            return "x" if self.trial == 3 else 1 / 0

    shown = str(Flaky.evaluate(repeats=4, eval_dir=tmp_path))
    assert "1 (1 of 1 scored, on 1 of 4 trials)" in shown
    assert "null" not in shown
