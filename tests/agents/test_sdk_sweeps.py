"""Each real SDK, through pytest, against the mock server. Two runs serve every test here."""

import pytest
from agent_projects import run_evals
from mock_llm import DUMMY_KEY, MockLLM, answer, grade, lookup, tokens
from replies import untimed
from sdk_agents import BUILDERS

EVALS = """
import os
from mock_llm import answer
from sdk_agents import BUILDERS
from pytest_evals import Eval, exact_match, llm_judge, used_tool

class Sweep(Eval):
    class Meta:
        dataset = [
            {"id": n, "input": f"case {n} crowd={os.environ['CROWD']}", "answer": answer(n)}
            for n in range(200)
        ]
        variants = {name: build(name) for name, build in BUILDERS.items()}
        case_id_field, expected_field = "id", "answer"
        scorers = {"exact": exact_match, "looked": used_tool("lookup")}
        concurrency = 32
        price = (2, 10)

class Faults(Eval):
    class Meta:
        dataset = [
            {"id": fault, "input": f"case 5 {fault}", "answer": answer(5)}
            for fault in ("busy=2", "quota", "leak", "break")
        ]
        variants = {name: build(f"faults-{name}") for name, build in BUILDERS.items()}
        case_id_field, expected_field = "id", "answer"
        scorers = {"exact": exact_match}

class Judged(Eval):
    class Meta:
        dataset = [{"id": n, "input": f"case {n}"} for n in range(1, 9)]
        case_id_field = "id"
        target = str.upper
        scorers = {name: llm_judge(build(f"judge-{name}", ())) for name, build in BUILDERS.items()}
        threshold = 0.5
        concurrency = 4

class BusyJudge(Judged):
    class Meta:
        dataset = [{"id": 9, "input": "case 9 busy=1"}]
"""

each_sdk = pytest.mark.parametrize("sdk", BUILDERS)


# With `--dist loadgroup`, each sweep is run by one worker, not by every one.
SWEEPS = [
    pytest.param(how, marks=pytest.mark.xdist_group(f"sweep-{how}")) for how in ("serial", "-n2")
]


@pytest.fixture(scope="module", params=SWEEPS)
def swept(request, tmp_path_factory):
    # Two workers need not be at the same eval at the same time.
    arguments, crowd = (["-n2"], 2) if request.param == "-n2" else ([], 32)
    arguments += ["--show-failures", "--junitxml=junit.xml", "--eval-html=report.html"]
    with MockLLM() as server:
        variables = server.environment | {"CROWD": str(crowd)}
        folder = tmp_path_factory.mktemp("sweep")
        outcome = run_evals(folder, {"evals.py": EVALS}, *arguments, environment=variables)
    return outcome, server, crowd


def usage(*turns):
    read, written = map(sum, zip(*turns, strict=True))
    return {"input_tokens": read, "output_tokens": written}


def trace(number):
    return [
        {"type": "model", "content": ""},
        {"type": "tool", "name": "lookup", "arguments": {"key": number}, "result": lookup(number)},
        {"type": "model", "content": answer(number)},
    ]


@each_sdk
def test_each_case_has_its_own_answer_tools_arguments_and_tokens(swept, sdk):
    cases = swept[0].cases(f"Sweep[{sdk}]")
    assert len(cases) == 200
    for number in range(200):
        case = cases[str(number)]
        assert (case["error"], case["status"], case["output"]) == (None, "passed", answer(number))
        assert (case["tools_used"], untimed(case["trace"])) == (["lookup"], trace(number))
        assert case["usage"] == usage(tokens(number, 0), tokens(number, 1))


@each_sdk
def test_a_frameworks_steps_follow_each_other_within_the_call_and_others_have_no_times(swept, sdk):
    outcome = swept[0]
    retried = outcome.cases(f"Faults[{sdk}]")["busy=2"]
    for case in [*outcome.cases(f"Sweep[{sdk}]").values(), retried]:
        if sdk not in ("pydantic_ai", "openai_agents", "langgraph", "langchain"):
            assert case["trace"] == untimed(case["trace"])
            continue
        moments = [at for s in case["trace"] for at in (s["start"], s["start"] + s["duration"])]
        assert [0, *moments, case["latency"]] == sorted([0, *moments, case["latency"]])
        assert not case.get("original", {}).get("typed_trace")


@each_sdk
def test_tokens_and_cost_of_the_eval(swept, sdk):
    metrics = swept[0].evals[f"Sweep[{sdk}]"]["metrics"]
    total = usage(*(tokens(number, turn) for number in range(200) for turn in (0, 1)))
    assert {name: metrics[name] for name in total} == total
    cost = (total["input_tokens"] * 2 + total["output_tokens"] * 10) / 1e6
    assert metrics["cost_usd"] == pytest.approx(cost)


@each_sdk
def test_cases_overlap_and_no_request_is_sent_twice(swept, sdk):
    _, server, crowd = swept
    assert crowd <= server.peak[sdk] <= 32
    assert [count for (model, _), count in server.requests.items() if model == sdk] == [2] * 200


def test_connections_were_kept_alive(swept):
    outcome, server, _ = swept
    assert server.connections < server.requests.total() / 3
    assert "event loop" not in outcome.output.lower()


@each_sdk
def test_a_429_is_retried_and_an_exhausted_quota_is_not(swept, sdk):
    outcome, server, _ = swept
    cases = outcome.cases(f"Faults[{sdk}]")
    busy, quota = cases["busy=2"], cases["quota"]
    assert (busy["status"], busy["retries"], untimed(busy["trace"])) == ("passed", 2, trace(5))
    assert quota["status"] == "errored"
    assert "quota" in quota["error"]
    assert server.requests[f"faults-{sdk}", "case 5 quota"] == 1


@each_sdk
def test_a_case_that_raises_keeps_its_steps(swept, sdk):
    case = swept[0].cases(f"Faults[{sdk}]")["break"]
    assert (case["status"], untimed(case["trace"])) == ("errored", trace(5)[:2])
    assert "The second turn broke" in case["error"]
    if sdk in ("pydantic_ai", "openai_agents", "langgraph", "langchain"):
        assert all(step["duration"] > 0 for step in case["trace"])


def test_the_api_key_is_in_no_output(swept):
    outcome = swept[0]
    assert outcome.code == 1
    for sdk in BUILDERS:
        assert "Incorrect API key provided" in outcome.cases(f"Faults[{sdk}]")["leak"]["error"]
    assert DUMMY_KEY not in outcome.output
    written = [path for path in outcome.folder.rglob("*") if path.is_file()]
    assert {"junit.xml", "report.html", "run.json"} <= {path.name for path in written}
    assert [path for path in written if DUMMY_KEY.encode() in path.read_bytes()] == []


def test_each_sdk_as_a_judge(swept):
    for number, case in enumerate(swept[0].evals["Judged"]["cases"], 1):
        assert case["scores"] == dict.fromkeys(BUILDERS, grade(number))
        assert case["judge_usage"] == usage(*[tokens(number, 0)] * len(BUILDERS))
        assert (case["trace"], case.get("usage")) == ([], None)


def test_a_judges_429_is_retried(swept):
    case = swept[0].cases("BusyJudge")["9"]
    assert (case["scores"], case["retries"]) == (dict.fromkeys(BUILDERS, 0.9), len(BUILDERS))


@each_sdk
def test_the_target_is_named_without_a_repr(swept, sdk):
    name = swept[0].evals[f"Sweep[{sdk}]"]["declaration"]["target"]
    assert "0x" not in name
    assert "127.0.0.1" not in name
    if sdk in ("pydantic_ai", "openai_agents", "langchain", "mlango"):
        assert sdk in name  # The model's name.
