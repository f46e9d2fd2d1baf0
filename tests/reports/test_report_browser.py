"""The HTML report, used in a real browser."""

import json
import shlex
import shutil

import pytest
from report_runs import (
    HOSTILE,
    case,
    errored,
    hostile_runs,
    hostile_traces,
    long_conversation,
    result,
    retrieval,
    run_of,
    scored,
    tool,
    trial,
)

from pytest_evals.reports.export import write_reports
from pytest_evals.reports.text import printable
from pytest_evals.store.node_ids import case_node_id

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


# Not for the session: while Playwright is open, this thread has a running event loop.
@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a run's report. Any request, script error or breach of its policy fails the test."""
    path = tmp_path / "report.html"
    context = browser.new_context(offline=True)
    context.set_default_timeout(15_000)
    complaints, requests = [], set()

    def opened(run, baseline=None, address="", history=()):
        write_reports(run, baseline=baseline, history=history, html=path)
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(path.as_uri() + address)
        return page

    yield opened
    context.close()
    assert complaints == []
    assert requests == {path.as_uri()}


def listed(page):
    return page.locator("#table tbody a").all_inner_texts()


def support_run():
    trace = [
        {"type": "tool", "name": "find_page", "arguments": {"query": "refund"}, "result": "p. 4"},
        {"type": "model", "content": "Thinking"},
    ]
    late = case("late/1 &#?", 0, output="Refunds take 10 days.", expected="Refunds take 5 days.")
    late.scores, late.reasons, late.trace = (
        {"match": 0.4, "tone": 1},
        {"match": "wrong days"},
        trace,
    )
    cases = [case("ok", groups={"level": "easy"}), late, errored("crash"), case("rude", 0)]
    cases[3].scores, cases[3].groups = {"match": 1, "tone": 0}, {"level": "hard"}
    return run_of(result(cases, group_by=("level",)), min_pass_rate=0.9)


def test_the_verdict_comes_first_and_failures_before_passes(open_report):
    run = support_run()
    page = open_report(run)
    first = page.locator("main > :first-child").inner_text()
    assert first.startswith("Gate failed")
    assert run.gate.reasons[0] in first
    assert listed(page) == ["crash", "late/1 &#?", "rude", "ok"]


def test_search_and_filters(open_report):
    page = open_report(support_run())
    searches = {"REFUNDS 10": ["late/1 &#?"], "find_page": ["late/1 &#?"], "no route": ["crash"]}
    for words, found in (searches | {".*": [], "(": ["crash"]}).items():
        page.get_by_label("Search cases").fill(words)
        assert listed(page) == found
    for name, value, found in [
        ("status", "failed", ["late/1 &#?", "rude"]),
        ("scorer", "low:tone", ["rude"]),
        ("scorer", "high:match", ["rude", "ok"]),
        ("scorer", "none:match", ["crash"]),
        ("group", "level: easy", ["ok"]),
    ]:
        page.get_by_role("button", name="Clear").click()
        page.select_option(f"[name={name}]", value)
        assert listed(page) == found
    page.reload()
    assert listed(page) == ["ok"]


def test_charts_link_to_their_cases(open_report):
    page = open_report(support_run())
    for name, found in [("hard", ["rude"]), ("1 errored", ["crash"]), ("match", ["late/1 &#?"])]:
        page.get_by_role("link", name=name).click()
        expect(page.locator("#table tbody a")).to_have_text(found)
        expect(page.locator("#cases")).to_be_in_viewport()


def test_sorting_and_pages(open_report):
    page = open_report(run_of(result([errored("x"), *(case(n, n / 200) for n in range(120))])))
    by_score = page.get_by_role("button", name="match")
    by_score.click()
    assert listed(page)[:2] == ["0", "1"]
    by_score.click()
    assert listed(page)[:2] == ["119", "118"]
    assert page.locator("[aria-sort=descending]").inner_text() == "match"
    for _ in range(2):
        page.get_by_role("button", name="Next", exact=True).click()
    assert listed(page)[-2:] == ["0", "x"]
    assert page.inner_text("#count") == "101–121 of 121"
    page.get_by_role("button", name="Case", exact=True).click()
    assert listed(page)[8:11] == ["8", "9", "10"]


def test_one_click_shows_a_failure_and_its_link_opens_it_again(open_report):
    run = support_run()
    page = open_report(run)
    page.get_by_text("Refunds take 10 days.").click()
    page = open_report(run, address="#" + page.url.partition("#")[2])
    detail = page.get_by_role("dialog")
    assert detail.locator("del, ins").all_inner_texts() == ["10", "5"]
    assert "wrong days" in detail.locator(".scores").inner_text()
    steps = detail.locator(".trace li").all_inner_texts()
    assert all(text in steps[0] for text in ("find_page", '{"query": "refund"}', "p. 4"))
    assert "Thinking" in steps[1]
    command, link = detail.locator(".copyable code").all_inner_texts()
    assert shlex.split(command) == ["pytest", "--evals", case_node_id(run.evals[0], "late/1 &#?")]
    assert link == page.url


def test_the_keyboard_is_enough(open_report):
    page = open_report(support_run())
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    assert 'File "agent.py", line 3' in page.get_by_role("dialog").inner_text()
    page.keyboard.press("j")
    page.keyboard.press("j")
    assert page.inner_text("#detail-title bdi") == "rude"
    page.keyboard.press("Escape")
    expect(page.locator(":focus")).to_have_text("rude")
    assert "case=" not in page.url
    page.keyboard.type("/jk")
    assert page.get_by_label("Search cases").input_value() == "jk"


def test_differences_are_marked_without_changing_the_text(open_report):
    words = [f"w{n}" for n in range(4000)]
    pairs = [
        ("then go on home", "go on home then", ["then", "then"]),
        ("a  b", "a b", ["  ", " "]),
        ("東京です", "京都です", ["東", "都"]),
        ("costs 1.5", "costs 1.25", ["1.5", "1.25"]),
        ("same 😀", "same 😀", []),
        ("So many words. " * 10 + "A: 18", "18", ["18"]),
        (" ".join(["x", *words, "y"]), " ".join(["p", *words, "q"]), ["x", "y", "p", "q"]),
    ]
    cases = [case(n, 0, output=out, expected=ref) for n, (out, ref, _) in enumerate(pairs)]
    page = open_report(run_of(result(cases)), address="#case=Quiz/0")
    for output, expected, marked in pairs:
        assert page.locator(".answer pre").all_text_contents() == [output, expected]
        assert page.locator(".answer :is(del, ins, mark)").all_text_contents() == marked
        page.keyboard.press("j")


def test_with_a_baseline_broke_and_fixed_come_first(open_report):
    baseline = scored(0, 0, 1, 1)
    page = open_report(scored(0, 1, 1, 0, baseline=baseline), baseline)
    assert page.locator("main h2").first.inner_text() == "Since the baseline"
    assert listed(page) == ["3", "1", "0", "2"]
    page.locator(".flips a").first.click()
    expect(page.locator(".baseline pre")).to_have_text(["right answer", "wrong answer"])
    before, after = (each.bounding_box() for each in page.locator(".baseline pre").all())
    assert before["y"] == after["y"]
    assert before["x"] < after["x"]


def test_the_eval_that_broke_leads_the_changes(open_report):
    def results(**scores):
        return [result([case(0, score)], name) for name, score in scores.items()]

    baseline = run_of(*results(Same=1, Better=0, Worse=1))
    page = open_report(run_of(*results(Same=1, Better=1, Worse=0), baseline=baseline), baseline)
    assert page.locator(".change h3").all_inner_texts() == ["Worse", "Better", "Same"]


def test_every_chart_is_drawn_and_described(open_report):
    def variant(name):
        trials = [trial(1, cost_usd=0.01), trial(0, cost_usd=0.02)]
        cases = [case(0, 0.5, trials=trials, groups={"level": "easy"})]
        options = {"group_by": ("level",), "metrics": ("accuracy", "confusion"), "price": (1, 1)}
        return result(cases, variant=name, repeats=2, min_passes=2, **options)

    earlier = run_of(variant("a"), uuid="e" * 32)
    page = open_report(run_of(variant("a"), variant("b")), history=[earlier])
    titles = " | ".join(page.locator(".cards h3").all_inner_texts())
    for title in ("Scores", "By level", "b against a", "Repeats", "Confusion", "cost", "over runs"):
        assert title in titles
    drawn = page.get_by_role("img").all()
    assert len(drawn) == 13
    assert all(
        each.bounding_box()["height"] > 20 and each.get_attribute("aria-label") for each in drawn
    )
    page.select_option("[name=eval]", "Quiz[b]")
    page.click("#table tbody a")
    assert page.locator(".trial[open] > summary .badge").all_inner_texts() == ["failed"]


def test_light_dark_and_narrow(open_report):
    baseline = scored(1, 0)
    page = open_report(scored(0, 1, baseline=baseline), baseline)

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.get_by_label("Switch between light and dark").click()
    assert brightness() > 200
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_hostile_text_stays_text(open_report):
    page = open_report(*hostile_runs())
    for link in ("#table tbody a", ".flips a"):
        page.locator(link).first.click()
        expect(page.locator("#detail-body pre").first).to_have_text(printable(HOSTILE))
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_be_hidden()
    page.locator(".groups a").first.click()
    expect(page.locator("#table tbody tr")).to_have_count(1)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    assert page.evaluate("window.hacked") is None


def test_hostile_text_stays_text_in_conversations_rankings_and_timelines(open_report):
    page = open_report(hostile_traces(), address="#case=Quiz/talk")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator(".speech > pre").all_text_contents() == [printable(HOSTILE)] * 4
    for _ in range(3):
        assert page.locator(".ranking .relevant code").text_content() == printable(HOSTILE)
        assert page.locator("img, script").count() == 1
        assert page.eval_on_selector("#detail-body", "body => body.scrollWidth") <= 360
        page.keyboard.press("j")
    assert page.evaluate("window.hacked") is None


def test_a_conversation_reads_in_order_and_can_be_found(open_report):
    page = open_report(run_of(result([case("plain"), long_conversation(100)])))
    for words in ("ask 57.", "reply 57.", "look"):
        page.get_by_label("Search cases").fill(words)
        assert listed(page) == ["long"]
    page.get_by_role("cell", name="limit 100").click()
    assert page.locator(".turn").count() == 100
    second = page.locator(".turn").nth(1)
    assert " ".join(second.inner_text().split()) == (
        'TURN 2 user ask 2. tool look {"n": 2} 250 ms assistant 500 ms reply 2.'
    )
    second.locator("summary").click()
    expect(second.locator(".labelled pre")).to_be_visible()
    assert page.inner_text(".ending").startswith("Ended at the limit of 100 turns")


def test_a_long_ranking_shows_its_top_and_its_hits_until_asked_for_all(open_report):
    found = case(1, 0, trace=[retrieval(*range(1, 501))], relevant={"2": 1, "300": 1, "lost": 1})
    page = open_report(run_of(result([found])), address="#case=Quiz/1")
    assert page.locator(".rank").all_inner_texts() == [*map(str, range(1, 11)), "300"]
    assert page.locator(".missed li").all_inner_texts() == ["lost"]
    page.get_by_role("button", name="Show all 500").click()
    assert page.locator(".rank").count() == 500
    assert page.locator(".relevant .rank").all_inner_texts() == ["2", "300"]


def test_a_timelines_bars_lie_where_their_steps_ran(open_report):
    trace = [
        tool("outer", span="a", start=0, duration=4),
        tool("inner", parent="a", start=1, duration=2),
        tool("untimed"),
    ]
    page = open_report(run_of(result([case(1, 0, trace=trace)])), address="#case=Quiz/1")
    outer, inner = (bar.bounding_box() for bar in page.locator(".lane i").all())
    assert (inner["x"] - outer["x"]) / outer["width"] == pytest.approx(0.25, abs=0.01)
    assert inner["width"] / outer["width"] == pytest.approx(0.5, abs=0.01)
    lefts = [name.bounding_box()["x"] for name in page.locator(".waterfall code").all()]
    assert lefts[0] == lefts[2] < lefts[1]


def test_a_score_without_a_threshold_is_neither_passed_nor_failed(open_report):
    scores = {"refunded": 0.6, "polite": 0.6, "short": 0.0}
    run = run_of(result([case(1, 0, scores=scores)], threshold={"refunded": 1, "polite": 0.5}))
    page = open_report(run)
    marks = page.locator("#table td.number span").evaluate_all("all => all.map(e => e.className)")
    assert marks == ["mark failed", "mark passed", ""]
    assert page.locator("figcaption small").all_inner_texts() == [
        "needs 1",
        "needs 0.5",
        "only reported",
    ]
    assert page.locator("[name=scorer] option[value$=short]").all_text_contents() == [
        "short: not scored"
    ]


def test_gsm8k_from_finetuning_to_verification(open_report, reference_data):
    lines = (reference_data / "gsm8k" / "cases.jsonl").read_bytes().splitlines()
    rows = list(map(json.loads, lines))

    def replayed(model):
        return result(
            [case(r["id"], r[f"{model}_is_correct"], output=r[f"{model}_output"]) for r in rows]
        )

    baseline = run_of(replayed("finetuning"))
    page = open_report(run_of(replayed("verification"), baseline=baseline), baseline)
    assert page.inner_text(".headline").split() == [
        "56.3%",
        "95%",
        "interval",
        "53.6%",
        "to",
        "58.9%",
    ]
    assert "p = 2.89e-45" in page.inner_text(".change")
    page.get_by_role("link", name="360 fixed").click()
    expect(page.locator("#count")).to_have_text("1–50 of 360 matching, among 1,319")
