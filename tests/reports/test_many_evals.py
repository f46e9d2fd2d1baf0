"""A run of hundreds of evals stays readable, and takes work in proportion to its size."""

import re
import sys

import pytest
from report_runs import case, result, run_of

from pytest_evals.analysis.verdict import conclude
from pytest_evals.reports.html.page import render_html
from pytest_evals.reports.markdown import render_markdown
from pytest_evals.reports.terminal import render_diff, render_run


def suite(size, scores=(), **fields):
    """Evals that need half of their cases. Three of four pass, unless `scores` says otherwise."""
    scores = dict(scores)
    evals = [
        result(
            [case(*pair) for pair in enumerate(scores.get(n, (1, 1, 1, 0)))],
            f"Quiz{n}",
            min_pass_rate=0.5,
        )
        for n in range(size)
    ]
    return run_of(*evals, **fields)


def test_many_evals_are_one_table_with_the_worst_first():
    baseline = suite(400, {250: (1, 0, 0, 1), 399: (0, 0, 0, 1)})
    changed = {100: (1, 1, 0, 1), 250: (1, 0, 0, 1), 399: (0, 0, 0, 1)}
    text = render_run(suite(400, changed, baseline=baseline), baseline=baseline)
    rows = [" ".join(line.split()) for line in text.splitlines() if line.startswith("Quiz")]
    assert [row.split()[0] for row in rows[:4]] == ["Quiz399", "Quiz100", "Quiz250", "Quiz0"]
    assert rows[1] == "Quiz100 4 3 1 0 75.0% 30.1% to 95.4% 50% 1 1"
    assert "30 of 400 evals, the worst first. In the whole run, 1,197 of 1,600 cases" in text
    assert text.startswith("FAILED evals.py::Quiz399::case[0]")
    assert "... and 398 more; --show-failures" in text
    assert text.endswith("- Quiz399: pass rate 0.25 (1 of 4) is below the minimum 0.5.")
    assert len(text.splitlines()) < 100


def test_many_reasons_are_counted_unless_everything_is_asked_for():
    run = suite(25, dict.fromkeys(range(25), (0,)))
    assert render_run(run).endswith("- and 5 more")
    in_full = render_run(run, show_failures=True)
    assert in_full.count("is below the minimum") == 25
    assert len(re.findall(r"(?m)^Quiz\d+  evals.py$", in_full)) == 25


def count_calls(work, size):
    baseline = suite(size, uuid="b" * 32)
    run = suite(size, dict.fromkeys(range(size), (0, 1, 1, 1)), fail_on_regression="any")
    for skipped in run.evals[::4]:
        for each in skipped.cases:
            each.status = "skipped"
    for moved in run.evals[1::4]:
        moved.file = "moved.py"
    del run.evals[2::4]
    conclude(run, baseline)
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += "pytest_evals" in frame.f_code.co_filename

    sys.setprofile(count)
    try:
        work(run, baseline)
    finally:
        sys.setprofile(None)
    return calls


WORK = {
    "conclude": conclude,
    "terminal": lambda run, baseline: render_run(run, baseline=baseline, show_failures=True),
    "diff": render_diff,
    "markdown": render_markdown,
    "html": lambda run, baseline: render_html(run, baseline, [baseline]),
}


@pytest.mark.parametrize("name", WORK)
def test_work_grows_no_faster_than_the_number_of_evals(name):
    assert count_calls(WORK[name], 160) < 4.2 * count_calls(WORK[name], 40)
