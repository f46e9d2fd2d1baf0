import csv
import re
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_runs import HOSTILE, case, errored, hostile_runs, result, run_of, scored

from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.reports import notebook
from pytest_evals.reports.export import write_reports
from pytest_evals.reports.frame import to_frame
from pytest_evals.reports.html import charts
from pytest_evals.reports.markdown import render_markdown
from pytest_evals.reports.terminal import render_run
from pytest_evals.reports.text import one_line, printable
from pytest_evals.store.records import Usage

TABLE_TAGS = {"table", "thead", "tbody", "tr", "th", "td"}


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.open, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts.append((self.open[-1] if self.open else None, data))

    def within(self, *tags):
        return [text.replace("\u2060", "") for tag, text in self.texts if tag in tags]


def as_github_shows(markdown):
    """Rendered by GitHub's own parser, with raw HTML let through so that any would be seen."""
    cmark = pytest.importorskip("cmarkgfm.cmark")
    options = cmark.Options.CMARK_OPT_UNSAFE
    return Parsed(
        cmark.markdown_to_html_with_extensions(
            markdown, options, ["table", "autolink", "strikethrough"]
        )
    )


def test_markdown_opens_with_the_verdict_then_figures_then_what_broke():
    baseline = scored(0, 1, 0)
    page = as_github_shows(render_markdown(scored(0, 0, 1, baseline=baseline), baseline))
    assert page.texts[0] == ("h2", "❌ Evals: gate failed")
    assert "2 of 3 cases did not pass" in page.within("li")[0]
    assert page.within("td")[:6] == ["Quiz", "3", "1", "2", "0", "33.3%"]
    assert page.within("code")[0].startswith("BROKE evals.py::Quiz::case[1]\n")


def test_hostile_text_stays_text_in_markdown():
    markdown = render_markdown(*hostile_runs())
    page = as_github_shows(markdown)
    ours = {"h2", "h3", "ul", "li", "p", "blockquote", "strong", "sub", "details", "summary"}
    assert set(page.tags) <= ours | TABLE_TAGS | {"pre", "code"}
    assert page.tags.count("details") == page.tags.count("code") == 1
    assert one_line(HOSTILE, 1000) in page.within("li")[0]
    prose = "".join(text for tag, text in page.texts if tag != "code")
    assert not re.search(r"@\w|#\d|:smile:|://", prose)
    assert printable(markdown) == markdown


@given(st.lists(st.sampled_from([*"\\|`*_[]()<>!#&;~$@:-+=.1a \n", "www.", "http://"]), max_size=8))
def test_any_label_comes_out_of_markdown_as_it_went_in(pieces):
    label = "".join(pieces)
    run = run_of(result([case(0, groups={"g": label})], group_by=("g",)), problems=[label])
    run.gate.reasons = [label]
    page = as_github_shows(render_markdown(run))
    shown = one_line(label).strip()
    assert page.within("li") == ([shown] if shown else [])
    assert page.within("td")[-4 if shown else -3 :][:1] == [shown or "1 of 1"]


@pytest.mark.parametrize(("evals", "cases"), [(1, 3000), (60, 30), (1500, 1)])
def test_markdown_fits_a_comment_however_large_the_run(evals, cases):
    long = {
        "input": "😀" * 500,
        "output": "東" * 500,
        "reasons": {str(n): "😀" * 99 for n in range(9)},
    }
    results = [result([case(n, 0, **long) for n in range(cases)], f"E{e}") for e in range(evals)]
    markdown = render_markdown(run_of(*results))
    assert 50_000 < len(markdown.encode()) < 65_000
    page = as_github_shows(markdown)
    assert page.texts[0] == ("h2", "❌ Evals: gate failed")
    assert page.open == []
    assert "; the first " in markdown or "left out to fit" in markdown


def test_the_step_summary_is_added_to_and_any_other_file_replaced(tmp_path, monkeypatch):
    summary, other = tmp_path / "summary", tmp_path / "other.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    for path in (summary, other):
        path.write_text("earlier")
        write_reports(scored(1), markdown=path)
    assert summary.read_text(encoding="utf-8").startswith("earlier\n\n## ✅")
    assert other.read_text(encoding="utf-8").startswith("## ✅")


def test_a_report_that_cannot_be_written_does_not_cost_the_others(tmp_path):
    with pytest.raises(StoreError, match="Cannot write"):
        write_reports(scored(1), markdown=tmp_path, html=tmp_path / "new" / "r.html")
    assert "Gate passed" in (tmp_path / "new" / "r.html").read_text(encoding="utf-8")


@pytest.fixture
def csv_rows(tmp_path):
    def read(run):
        path = tmp_path / "run.csv"
        write_reports(run, csv=path)
        assert path.read_bytes().startswith(b"\xef\xbb\xbf")
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, strict=True))

    return read


def test_csv_has_a_row_for_each_case(csv_rows):
    first = case(0, 0.5, output='a,"b"\n東', input={"k": [1]}, reasons={"match": "close"})
    first.usage, first.groups = Usage(3, 4), {"level": "hard"}
    run = run_of(result([first, errored(1)], group_by=("level",)), baseline=scored(1, 0))
    one, two = csv_rows(run)
    assert one == one | {
        "eval": "Quiz",
        "id": "0",
        "status": "failed",
        "change": "broke",
        "input": '{"k": [1]}',
        "output": 'a,"b"\n東',
        "score.match": "0.5",
        "reason.match": "close",
        "group.level": "hard",
        "output_tokens": "4",
    }
    assert (two["score.match"], two["input_tokens"], two["change"]) == ("", "", "")
    assert two["error"].endswith("ValueError: no route\n")


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t1", " =1", "\n=1", "＝1", "-1\n"]
)
def test_a_formula_stays_text_in_csv(csv_rows, text):
    [row] = csv_rows(run_of(result([case(text, output=text)], variant=text)))
    assert row["id"] == row["output"] == row["variant"] == f"'{text}"


@pytest.mark.parametrize("value", [-8, "-8", "-0.5", "a=b"])
def test_what_is_no_formula_is_left_alone_in_csv(csv_rows, value):
    assert csv_rows(run_of(result([case(0, output=value)])))[0]["output"] == str(value)


def test_csv_cells_fit_excel(csv_rows):
    output = csv_rows(run_of(result([case(0, output="x" + "😀" * 20_000)])))[0]["output"]
    assert len(output.encode("utf-16-le")) // 2 <= 32_767
    assert output.endswith("😀\n[cut: 20,001 characters in all]")


def test_hostile_text_keeps_to_its_cell(csv_rows):
    found = csv_rows(hostile_runs()[0])
    assert len(found) == 6
    assert found[0]["input"] == printable(HOSTILE)


def test_the_frame_keeps_values_as_they_are():
    pandas = pytest.importorskip("pandas")
    cases = [case("007", output=7, input="=1", expected=[1], usage=Usage(3, 4)), errored(1)]
    frame = to_frame(run_of(result(cases)))
    assert list(frame["id"]) == ["007", "1"]
    assert list(map(repr, frame["output"])) == ["7", "None"]
    assert (frame["input"][0], frame["expected"][0]) == ("=1", [1])
    assert frame["score.match"].mean() == 1
    assert frame["input_tokens"][0] == 3
    assert frame["input_tokens"][1] is pandas.NA


def test_a_missing_pandas_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(EvalsError, match="pip install pandas"):
        to_frame(scored(1))


def test_the_notebook_table():
    page = Parsed(notebook.render(scored(1, 0)))
    assert page.within("strong") == ["Gate failed"]
    assert {"50.0%", "0.5 (2 of 2 scored)", "wrong answer"} <= set(page.within("td"))


def test_hostile_text_stays_text_in_a_notebook():
    page = Parsed(notebook.render(hostile_runs()[0]))
    assert set(page.tags) <= TABLE_TAGS | {"div", "p", "strong", "ul", "li", "caption"}
    assert one_line(HOSTILE) in page.within("td")


@pytest.mark.parametrize(
    "results",
    [
        list,
        lambda: [result([], repeats=2, metrics=("confusion",), group_by=("g",))],
        lambda: [result([case(0, status="skipped", scores={})])],
        lambda: [result([errored("other id")], price=(1, 1), metrics=("confusion",))],
    ],
)
def test_every_format_copes_with_a_run_that_has_no_scores(tmp_path, results):
    baseline = scored(1)
    run = run_of(*results(), baseline=baseline, problems=["interrupted"])
    paths = {kind: tmp_path / kind for kind in ("html", "markdown", "csv")}
    write_reports(run, baseline=baseline, history=[baseline], **paths)
    files = [paths[kind].read_text(encoding="utf-8") for kind in ("html", "markdown")]
    for text in (*files, notebook.render(run), render_run(run, baseline=baseline)):
        assert "interrupted" in text


def test_the_score_histogram_splits_at_the_threshold():
    evaluated = result([case(n, v) for n, v in enumerate([0, 0.15, 0.96, 1, 1])])
    assert [each.title for each in charts.scores(evaluated, "match").bins] == [
        "1 case from 0 to 0.05, below the threshold",
        "1 case from 0.15 to 0.2, below the threshold",
        "2 cases at 1",
        "1 case from 0.95 to 1, below the threshold",
    ]


def test_the_trend_counts_only_whole_earlier_runs_of_the_same_eval():
    def on(day, *scores, **fields):
        return scored(*scores, uuid=f"{day}" * 32, started=f"2026-03-0{day}T00:00", **fields)

    run = on(6, 1, 1)
    history = [
        on(1, 0, 0),
        on(2, 1, partial=True),
        on(3, 1, shard=(1, 2)),
        on(4, 1, problems=["interrupted"]),
        run_of(result([case(0)], file="other.py"), uuid="f" * 32),
        on(5, 1, 0),
        run,
        on(7, 0, 0),
    ]
    earlier = charts.history_by_eval(run, history)
    points = charts.trend(run, run.evals[0], earlier).series["pass rate"]
    assert [(point.x, point.y) for point in points] == [(0, 0), (0.5, 0.5), (1, 1)]
    assert charts.trend(run, run.evals[0], charts.history_by_eval(run, [run])) is None
