"""A `Meta.threshold` that gives each scorer a bar of its own, in every report."""

from report_runs import case, result

from pytest_evals.reports.cases import case_message
from pytest_evals.reports.html import charts
from pytest_evals.store.records import Declaration

BARS = {"refunded": 1, "polite": 0.5}
EVALS = """
class Refunds(Base):
    class Meta:
        dataset = numbers(3)
        scorers = {
            "refunded": lambda output: [1, 1, 0.99999][output],
            "polite": lambda output: [0.5, 0.49999, 0.25][output],
            "short": lambda output: [0, 1, 1][output],
        }
        threshold = {"refunded": 1, "polite": 0.5}
"""


def test_a_real_run_names_each_scorer_that_missed_its_own_bar(sandbox, workers):
    sandbox.evals(EVALS)
    flags = ("--junitxml=junit.xml", "--eval-markdown=r.md", "--eval-html=r.html")
    outcome = sandbox.run(*flags, *workers)
    assert sandbox.statuses() == ["passed", "failed", "failed"]
    reasons = [
        "polite is 0.49999, below its threshold 0.5",
        "refunded is 0.99999, below its threshold 1; polite is 0.25, below its threshold 0.5",
    ]
    assert {each.get("message") for each in sandbox.junit().iter("failure")} == set(reasons)
    files = [(sandbox.path / name).read_text(encoding="utf-8") for name in ("r.md", "r.html")]
    for text in (outcome.text, *files):
        assert all(reason in text for reason in reasons)
        assert "mean score" not in text
    assert "refunded=1, polite=0.49999, short=1" in outcome.text


def test_a_low_mean_is_not_given_as_the_reason():
    failed = case(1, 0, scores={"refunded": 1, "polite": 0.5, "short": 0})
    message = case_message(failed, Declaration(threshold=BARS))
    assert message.startswith("decide() failed the case\n")


def test_each_histogram_has_its_scorers_bar_or_none():
    scores = {"refunded": 0.6, "polite": 0.6, "short": 0.6}
    evaluated = result([case(1, 0, scores=scores)], threshold=BARS)
    drawn = [charts.scores(evaluated, name) for name in scores]
    assert [(each.marker, each.bins[0].low) for each in drawn] == [
        (1, True),
        (0.5, False),
        (None, False),
    ]
