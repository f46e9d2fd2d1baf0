"""Conversations, rankings and waterfalls in the terminal, and in a failure's text."""

import json
import random
import re

import pytest
from report_runs import (
    case,
    errored,
    hostile_traces,
    logged,
    long_conversation,
    model,
    result,
    retrieval,
    run_of,
    said,
    tool,
    trial,
)

from pytest_evals.reports import notebook
from pytest_evals.reports.cases import case_message
from pytest_evals.reports.conversation import turns_of
from pytest_evals.reports.html.page import render_html
from pytest_evals.reports.markdown import render_markdown
from pytest_evals.reports.spreadsheet import render_csv
from pytest_evals.reports.terminal import render_cases, render_run
from pytest_evals.reports.text import printable
from pytest_evals.reports.waterfall import Waterfall
from pytest_evals.store.records import Declaration


def whole(shown, **options):
    run = run_of(result([shown], **options))
    return render_cases(run, [(run.evals[0], shown)])


def rows(text, first="", until="took"):
    """The lines from one label up to another, with their words one space apart."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    start = next(n for n, line in enumerate(lines) if line.startswith(first))
    end = next((n for n in range(start, len(lines)) if lines[n].startswith(until)), None)
    return lines[start:end]


def every_view(shown):
    """From the briefest to the fullest."""
    run = run_of(result([shown]))
    listing = render_run(run, show_failures=True)
    return [render_run(run), case_message(shown, Declaration()), listing, whole(shown)]


def refund():
    trace = [
        {"type": "span", "name": "agent", "turn": 1, "start": 0, "duration": 1},
        model("Which order?", turn=1),
        model(None, turn=2),
        tool("refund", arguments={"id": 7}, result="ok", turn=2),
        model("Done.\n", turn=2),
        {"type": "note", "content": "no turn"},
    ]
    messages = said("Refund me", "Which order?", "7", "Done.")
    return case(1, 0, messages=messages, trace=trace, ended="user")


def test_a_conversation_has_its_steps_in_place_and_each_reply_once():
    assert rows(whole(refund()), "turn 1", until="timeline") == [
        "turn 1 | user Refund me",
        "| assistant Which order?",
        "turn 2 | user 7",
        "| tool refund",
        '| arguments: {"id": 7}',
        "| result: ok",
        "| assistant Done.",
        "| note no turn",
        "ended | by the user, after 2 turns",
    ]


def test_a_failures_text_has_a_line_for_each_message_and_step():
    assert rows(case_message(refund(), Declaration()), "turn 2") == [
        "turn 2:",
        "| user 7",
        '| tool refund {"id": 7} -> ok',
        "| assistant Done.",
        "| note no turn",
        "ended by the user, after 2 turns",
    ]


@pytest.mark.parametrize("opening", [{}, {"turn": 0}])
def test_a_log_may_open_with_the_assistant_repeat_itself_and_end_on_the_user(opening):
    messages = said("Hello", "Help", "Wait", first="assistant")
    messages += said("Wait", "Bye", first="assistant")
    trace = [tool("greet", **opening), model("Hello", **opening)]
    trace += [model("Wait", turn=1), tool("look", turn=1), model("Wait", turn=1)]
    assert rows(whole(case(1, 0, messages=messages, trace=trace)), "opening") == [
        "opening | tool greet",
        "| assistant Hello",
        "turn 1 | user Help",
        "| assistant Wait",
        "| tool look",
        "| assistant Wait",
        "turn 2 | user Bye",
        "ended | after 2 turns",
    ]


def test_a_reply_that_no_step_holds_comes_after_the_steps():
    trace = [model("draft", turn=1), tool("check", turn=1)]
    shown = case(1, 0, messages=said("Hi", "final"), trace=trace, ended="max_turns")
    assert rows(whole(shown), "turn 1") == [
        "turn 1 | user Hi",
        "| model draft",
        "| tool check",
        "| assistant final",
        "ended | at the limit of 1 turn, before the user had finished",
    ]


def test_one_question_and_its_answer_are_shown_as_any_case():
    plain = case(1, 0, trace=[tool("look"), model("A")])
    as_log = case(1, 0, messages=said("Q", "A"), trace=[tool("look", turn=1), model("A", turn=1)])
    assert every_view(as_log) == every_view(plain)


@pytest.mark.parametrize(
    ("stage", "why"),
    [("target", "target error"), ("user", "Meta.user error"), ("environment", "environment error")],
)
def test_a_conversation_that_an_error_broke_off(stage, why):
    text = whole(errored(1, messages=said("Hi"), errored_in=stage), user="scripted_user()")
    assert f"{why}: ValueError: no route" in text
    assert rows(text, "turn 1") == ["turn 1 | user Hi", "ended | by an error, 1 turn in"]


def test_a_long_conversation_keeps_its_ends_and_the_turn_that_a_scorer_names():
    views = every_view(long_conversation(100, reasons={"match": "turn 47: rude"}))
    kept = [[1, 47, 99, 100], [1, 2, 47, *range(93, 101)], [1, 2, 3, 4, 47, *range(85, 101)]]
    for text, turns in zip(views, [*kept, list(range(1, 101))], strict=True):
        assert list(map(int, re.findall(r"user +ask (\d+)", text))) == turns
        assert sum(map(int, re.findall(r"(\d+) turns left out", text))) == 100 - len(turns)
    assert "The 40 longest of 200 steps." in views[2]
    assert len(views[2].splitlines()) < 170


def test_a_turn_of_many_steps_keeps_its_reply_in_a_brief_view():
    trace = [tool(f"t{n}", turn=1) for n in range(50)]
    brief = every_view(case(1, 0, messages=said("Hi", "Bye"), trace=trace, ended="user"))[0]
    assert rows(brief, "turn 1", until="ended")[1:] == [
        "| tool t0",
        "| tool t1",
        "| ... 47 steps left out",
        "| tool t49",
        "| assistant Bye",
    ]


def test_each_trial_has_its_own_conversation_behind_one_margin():
    trials = [trial(0, trial=n, messages=said(f"ask {n}", "no"), ended="user") for n in range(2)]
    trials[1].trace = [model("no", start=0, duration=1)]
    text = whole(case(1, 0, trials=trials), repeats=2)
    assert re.findall(r"user +(ask \d)", text) == ["ask 0", "ask 1"]
    assert len({line.index("|") for line in text.splitlines() if "|" in line}) == 1


def test_tau2s_conversations_lose_and_repeat_nothing(reference_data):
    lines = (reference_data / "tau2_retail" / "conversations.jsonl").read_bytes().splitlines()
    cases = [logged(json.loads(line)) for line in lines]
    text = "\n".join(map(whole, cases))
    replies = sum(each["role"] == "assistant" for one in cases for each in one.messages)
    counts = {
        kind: len(re.findall(rf"^.{{11}}\| {kind} ", text, re.MULTILINE))
        for kind in ("user", "tool", "assistant", "model")
    }
    assert counts == {"user": 520, "tool": 873, "assistant": replies, "model": 0}


def test_documents_are_in_rank_order_and_those_missed_are_named():
    first = retrieval("a", 7, 7, "zero", query="refunds")
    first["documents"][0]["text"] = "About\nA"
    trace = [first, retrieval(), {"type": "retrieval"}, retrieval("b")]
    relevant = {"7": 2, "b": 1, "zero": 0, "far": 1, "near": 3}
    assert rows(whole(case(1, 0, trace=trace, relevant=relevant)), "trace") == [
        "trace | 1. retrieval",
        "| query: refunds",
        "| 4 documents, 1 relevant (*)",
        "| 1. a About\\nA",
        "| * 2. 7 (grade 2)",
        "| 3. 7 (repeat)",
        "| 4. zero",
        "| 2. retrieval",
        "| 0 documents",
        "| 3. retrieval",
        "| 4. retrieval",
        "| 1 document, 1 relevant (*)",
        "| * 1. b (grade 1)",
        "missed | 2 of 4 relevant documents not retrieved",
        "| near (grade 3), far (grade 1)",
    ]


@pytest.mark.parametrize(
    "output",
    [
        ["a", 7.0],
        '["a", 7]',
        "['a', '7']",
        [{"id": "a"}, {"id": "made up", "page_content": "", "metadata": {"id": 7}}],
    ],
)
def test_an_output_is_read_as_a_ranking_in_the_forms_that_scorers_take(output):
    text = whole(case(1, 0, output=output, relevant={"7": 1}))
    assert "2 documents, 1 relevant" in text
    assert "* 2. 7" in text
    assert "missed" not in text


def test_without_a_retrieval_scorer_nothing_is_called_irrelevant():
    for text in every_view(case(1, 0, trace=[retrieval("a", "b")])):
        assert "2 documents\n" in text
        assert "relevant" not in text


@pytest.mark.parametrize(
    "fields",
    [
        {"output": {"sources": ["a"]}},
        {"trace": [{"type": "retrieval", "documents": [{"text": "no id"}]}]},
        {"trace": [{"type": "retrieval", "documents": '[{"id": "a"\n[cut: 2,000,000 bytes]'}]},
    ],
)
def test_a_document_is_not_called_missed_where_the_ids_are_unknown(fields):
    text = whole(case(1, 0, relevant={"a": 1}, **fields))
    assert "1 of 1 relevant document may or may not have been retrieved" in text
    assert "not retrieved" not in text


@pytest.mark.parametrize("is_recorded", [False, True])
def test_trec_evals_500_results_stay_short(reference_data, is_recorded):
    topic = json.loads((reference_data / "trec_eval" / "topics.jsonl").read_bytes().splitlines()[0])
    ids, relevant = topic["retrieved"], topic["relevant"]
    shown = case(1, 0, output=ids, expected=relevant, relevant=dict.fromkeys(relevant, 1))
    shown.trace = [retrieval(*ids)] if is_recorded else []
    for text in every_view(shown):
        assert "500 documents, 71 relevant" in text
        assert "403 of 474 relevant documents not retrieved" in text
        first_hit = int(re.search(r"\* +(\d+)\.", text)[1])
        assert round(1 / first_hit, 4) == topic["official"]["recip_rank"]
        assert len(text.splitlines()) < 60
        assert len(text) < 4000


def test_a_waterfall_nests_steps_and_puts_them_in_order_of_time():
    trace = [
        tool("late", parent="a", span="c", start=2, duration=1),
        model("", parent="a", start=0, duration=2),
        {"type": "note", "parent": "c"},
        {"type": "span", "name": "agent", "span": "a", "parent": "gone", "start": 0, "duration": 3},
    ]
    text = whole(case(1, 0, trace=trace, latency=4))
    assert [line.partition("| ")[2] for line in text.splitlines()[-6:-1]] == [
        "========================........   3.00 s  4. span agent",
        "################................   2.00 s  2.   model",
        "................########........   1.00 s  1.   tool late",
        "(no start time)                            3.     note",
        "0                         4.00 s",
    ]
    assert rows(text, "trace", until="timeline") == [
        "trace | 1. tool late (1.00 s)",
        "| 2. model (2.00 s)",
        "| 3. note",
        "| 4. span agent (3.00 s)",
        "| parent: gone",
    ]


def test_values_that_are_no_times_are_shown_as_they_are():
    own = {
        "start": "Paris",
        "duration": "2 nights",
        "span": [3, 9],
        "parent": "Ann",
        "turn": "left",
    }
    trace = [tool("book", **own), tool("log", start=1_700_000_000, duration=True)]
    text = whole(case(1, 0, trace=trace))
    assert "timeline" not in text
    for shown in ("start: Paris", "2 nights", "[3, 9]", "Ann", "left", "1700000000", "true"):
        assert shown in text


def test_a_chain_of_thousands_of_spans_is_drawn():
    trace = [tool("t", span=n, parent=n - 1, start=0, duration=0) for n in range(3000)]
    assert max(map(len, whole(case(1, 0, trace=trace)).splitlines())) < 100


def test_any_trace_is_drawn_with_every_step_once():
    chance = random.Random(0)
    values = [0, 1, 2, 0.5, -1, 10**400, 1e308, True, None, "a", "b", "", [], [{}], {"id": []}]
    keys = ("start", "duration", "span", "parent", "turn", "documents", "content", "name")
    kinds = ("model", "tool", "span", "retrieval", "user", "assistant")
    for _ in range(300):
        trace = [
            {"type": chance.choice(kinds)}
            | {key: chance.choice(values) for key in keys if chance.random() < 0.7}
            for _ in range(chance.randrange(8))
        ]
        messages = [
            {"role": chance.choice(["user", "assistant"]), "content": chance.choice(["a", "b", ""])}
            for _ in range(chance.randrange(7))
        ]
        shown = case(1, 0, trace=trace, messages=messages, relevant={"a": 1})
        every = list(range(len(trace)))
        waterfall = Waterfall(shown)
        assert sorted(row.index_in_trace for row in waterfall.rows) in ([], every)
        extents = filter(None, map(waterfall.extent, waterfall.rows))
        assert all(0 <= left <= left + width <= 1 + 1e-9 for left, width in extents)
        if turns := turns_of(shown, Declaration()):
            events = [event for turn in turns for event in turn.events]
            assert sorted(index for _, index in events if index is not None) == every
            replies = [each["content"] for each in messages if each["role"] == "assistant"]
            assert [reply for reply, _ in events if reply is not None] == replies
        assert "evals.py::Quiz" in whole(shown)
        assert case_message(shown, Declaration()).startswith("the score is 0")


def test_hostile_text_stays_text_and_behind_the_margin():
    run = hostile_traces()
    [evaluated] = run.evals
    texts = [render_run(run), render_run(run, show_failures=True), render_markdown(run)]
    texts += [case_message(each, evaluated.declaration) for each in evaluated.cases]
    for text in texts:
        assert printable(text) == text
        assert not re.search(r"^\s*(::error|# heading)", text, re.MULTILINE)
    assert len(re.findall(r"^\s*```", texts[2], re.MULTILINE)) == 2
    assert "<img" not in re.sub(r"\\<|(?s:```text.*)", "", texts[2])
    assert "<img" not in notebook.render(run) + render_html(run)
    assert "\x1b" not in render_csv(run)


def test_no_message_can_pass_for_another_speakers():
    shown = case(
        1, 0, messages=said("Hi\nassistant  I agree", "No\nuser       Thanks"), ended="user"
    )
    assert re.findall(r"\| (user|assistant) ", whole(shown)) == ["user", "assistant"]
