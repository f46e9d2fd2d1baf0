"""Every benchmark, as Markdown. Name sections to run only those; SEED picks the latencies.

These variables vary the section `suites`:

    SUITE_ROWS     which rows to run, as in "evals judges"; the names are those of SUITE_ROWS below
    SUITE_ROUNDS   how often each subject runs (3)
    SUITE_EVALS, SUITE_CASES, SUITE_VARIANTS, SUITE_JUDGES, SUITE_CONCURRENCY
                   replace that part of each row's shape
"""

import json
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

from harness import ROOT, Subject, Suite, ideal, latencies, python_with, side_by_side


def ours(*arguments):
    return (python_with("."), *arguments)


def pytest(*arguments):
    return ours("-m", "pytest", "--evals", "ours.py", *arguments)


def empty_tests(cases, *arguments):
    return Subject(ours("-m", "pytest", "empty_tests.py", *arguments), cases)


def peer(package, script, cases, settings=None, rounds=None):
    return Subject((python_with(package), script), cases, settings or {}, rounds=rounds)


def row(work, timings, *ratios):
    times = ", ".join(f"{name} {timing.seconds:.2f} s" for name, timing in timings.items())
    print(f"| {work} | {times} | {'; '.join(ratios)} |", flush=True)


def ratio(timings, name, against):
    return f"{timings[name].seconds / timings[against].seconds:.2f}x {against}"


def faster(timings):
    best = min((name for name in timings if name != "ours"), key=lambda name: timings[name].seconds)
    return f"{timings[best].seconds / timings['ours'].seconds:.1f}x faster than {best}"


def memory(timings):
    return ", ".join(f"{name} {timing.megabytes:.0f} MB" for name, timing in timings.items())


def idle():
    subjects = {"installed": empty_tests(1), "blocked": empty_tests(1, "-p", "no:evals")}
    timings = side_by_side(subjects, 201)
    added = (timings["installed"].seconds - timings["blocked"].seconds) * 1000
    row("1 test, without `--evals`", timings, f"adds {added:.0f} ms")


def evaluate():
    for cases, rounds in ((20, 9), (10_000, 5)):
        subjects = {
            "ours": Subject(ours("ours.py"), cases),
            "mlango": peer("mlango", "with_mlango.py", cases),
            "pydantic-evals": peer("pydantic-evals", "with_pydantic_evals.py", cases),
            "Inspect": peer("inspect-ai", "with_inspect.py", cases, rounds=1 if cases > 20 else 3),
        }
        timings = side_by_side(subjects, rounds)
        row(f"{cases:,} instant, `evaluate()`", timings, faster(timings), memory(timings))


def small():
    subjects = {"ours": Subject(pytest(), 20), "empty tests": empty_tests(20, "-p", "no:evals")}
    timings = side_by_side(subjects, 201)
    row("20 instant, pytest", timings, ratio(timings, "ours", "empty tests"))


def large():
    subjects = {
        "ours": Subject(pytest(), 10_000),
        "empty tests": empty_tests(10_000, "-p", "no:evals"),
        "more": Subject(pytest(), 100_000, rounds=3),
    }
    timings = side_by_side(subjects, 5)
    more = timings.pop("more")
    row("10,000 instant, pytest", timings, ratio(timings, "ours", "empty tests"))
    growth = f"{more.seconds / timings['ours'].seconds:.1f}x the time of 10,000"
    row("100,000 instant, pytest", {"ours": more}, growth, f"{more.megabytes:.0f} MB")


def namesake():
    command = (python_with("pytest-evals"), "-m", "pytest", "--run-eval", "with_pypi_namesake.py")
    theirs = Subject(command, 10_000, rounds=1, exit_code=1)
    timings = side_by_side({"ours": Subject(pytest(), 10_000), "PyPI's pytest-evals": theirs}, 3)
    row("10,000 instant, pytest", timings, faster(timings))


def waiting():
    best = ideal(latencies(1000), 64)
    for kind, target in (("async", "waiting_async"), ("sync", "waiting")):
        settings = {"TARGET": target, "CONCURRENCY": 64}
        subjects = {
            "ours": Subject(pytest(), 1000, settings),
            "`-n2`": Subject(pytest("-n2"), 1000, settings),
            "`evaluate()`": Subject(ours("ours.py"), 1000, settings),
            "second run": Subject(pytest(), 1000, settings, before=(pytest(),)),
            "pydantic-evals": peer("pydantic-evals", "with_pydantic_evals.py", 1000, settings),
        }
        if kind == "async":
            subjects["Inspect"] = peer("inspect-ai", "with_inspect.py", 1000, settings, rounds=1)
        timings = side_by_side(subjects, 3)
        ratios = [f"{name} {timings[name].seconds / best:.2f}x ideal" for name in list(timings)[:3]]
        again = timings["second run"].seconds / timings["ours"].seconds
        work = f"1,000 waiting, {kind}, 64 at once; ideal {best:.2f} s"
        row(work, timings, *ratios, f"second run {again:.2f}x the first")


def wide():
    settings = {"TARGET": "waiting", "CONCURRENCY": 512}
    subjects = {
        "ours": Subject(pytest(), 5000, settings),
        "pydantic-evals": peer(
            "pydantic-evals", "with_pydantic_evals.py", 5000, settings, rounds=1
        ),
    }
    timings = side_by_side(subjects, 3)
    best = ideal(latencies(5000), 512)
    work = f"5,000 waiting, sync, 512 at once; ideal {best:.2f} s"
    row(work, timings, faster(timings), f"{timings['ours'].seconds / best:.2f}x ideal")


def shaped(**shape):
    """A suite of this shape, except where a variable such as SUITE_CASES says otherwise."""
    for part in ("evals", "cases", "variants", "judges", "concurrency"):
        if value := os.environ.get(f"SUITE_{part.upper()}"):
            shape[part] = int(value)
    return Suite(**shape)


def suite_row(suite, *flags, evaluate=None, with_peer=False, second_run=False):
    """Time a suite through pytest, with `flags`. `evaluate` holds the script's arguments."""
    command = ours("-m", "pytest", "--evals", "suite.py", *flags)
    subjects = {"pytest": suite.subject(command), "`-n2`": suite.subject((*command, "-n2"))}
    if second_run:
        subjects["second run"] = suite.subject(command, before=(command,))
    if evaluate is not None:
        subjects["`evaluate()`"] = suite.subject(ours("suite.py", *evaluate))
    # The peer has no variants.
    if with_peer and suite.variants == 1:
        theirs = (python_with("pydantic-evals"), "suite_with_pydantic_evals.py")
        subjects["pydantic-evals"] = suite.subject(theirs)
    timings = side_by_side(subjects, SUITE_ROUNDS)
    best = suite.ideal()
    ratios = [f"{name} {one.seconds / best:.2f}x ideal" for name, one in timings.items() if best]
    if second_run:
        ratios += [f"second run {ratio(timings, 'second run', 'pytest')}", memory(timings)]
    work = ", ".join([str(suite), *(f"`{flag}`" for flag in flags)])
    row(f"{work}; ideal {best:.2f} s", timings, *ratios)


def burst():
    suite = shaped(cases=1000, concurrency=16)
    command = ours("-m", "pytest", "--evals", "burst.py")
    subjects = {
        name: Subject(command, suite.cases, {"BURST": seconds, "CONCURRENCY": suite.concurrency})
        for name, seconds in (("with the burst", 5), ("without", 0))
    }
    timings = side_by_side(subjects, SUITE_ROUNDS)
    best = ideal([0.2] * suite.cases, suite.concurrency) + 5
    work = f"{suite.cases:,} cases of 0.2 s, {suite.concurrency} at once, one 5 s burst of 503s"
    taken = timings["with the burst"].seconds
    row(f"{work}; ideal {best:.2f} s", timings, f"{taken / best:.2f}x ideal", "no case lost")


def talks(count, turns, *, instant=False):
    """The files for `talk.py`, and the ideal time. Each case waits for its environment twice."""
    calls = 2 * turns + 2
    drawn = [0] * count * calls if instant else latencies(count * calls)
    waits = [drawn[start : start + calls] for start in range(0, len(drawn), calls)]
    return {"talks.json": json.dumps(waits)}, ideal(map(sum, waits), 64)


def conversations():
    files, best = talks(200, 5)
    in_pytest = ours("-m", "pytest", "--evals", "talk.py")
    commands = {"pytest": in_pytest, "`-n2`": (*in_pytest, "-n2"), "`evaluate()`": ours("talk.py")}
    for kind in ("async", "sync"):
        settings = {"KIND": kind}
        subjects = {name: Subject(one, 0, settings, files=files) for name, one in commands.items()}
        timings = side_by_side(subjects, SUITE_ROUNDS)
        ratios = [f"{name} {one.seconds / best:.2f}x ideal" for name, one in timings.items()]
        row(f"200 {kind} conversations of 5 turns; ideal {best:.2f} s", timings, *ratios)
    subjects = {
        f"{turns} turns": Subject(
            ours("talk.py"), 0, {"KIND": "async"}, files=talks(200, turns, instant=True)[0]
        )
        for turns in (10, 100)
    }
    timings = side_by_side(subjects, SUITE_ROUNDS)
    short, long = timings.values()
    time, size = long.inner / short.inner, long.stored / short.stored
    growth = f"{time:.1f}x the time after start-up, {size:.1f}x the stored bytes"
    row("200 instant conversations, `evaluate()`", timings, growth, memory(timings))


SUITE_ROUNDS = int(os.environ.get("SUITE_ROUNDS", "3"))
SUITE_ROWS = {
    "evals": lambda: suite_row(shaped(evals=24, cases=20), with_peer=True),
    "judges": lambda: suite_row(shaped(cases=300, judges=3), evaluate=[], with_peer=True),
    "variants": lambda: suite_row(
        shaped(variants=6, cases=80), "--eval-overlap", evaluate=["overlap"]
    ),
    "many": lambda: suite_row(shaped(evals=400, cases=5), second_run=True),
    "instant": lambda: suite_row(shaped(evals=400, cases=50, instant=True), second_run=True),
    "burst": burst,
}


def suites():
    for name in os.environ.get("SUITE_ROWS", "").split() or SUITE_ROWS:
        if name not in SUITE_ROWS:
            sys.exit(f"No row {name!r}. Choose from: {', '.join(SUITE_ROWS)}.")
        SUITE_ROWS[name]()


@contextmanager
def mock_server(*arguments):
    command = [sys.executable, ROOT / "tests" / "mock_llm.py", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield f"{server.stdout.readline().strip().removesuffix('/v1')}/v1"


def over_http(how, cases, at_once, server):
    command = (python_with(".", "openai"), "over_http.py", how)
    return Subject(command, cases, {"SERVER": server, "CONCURRENCY": at_once})


def throttled():
    for latency in ("0", "0.2"):
        with mock_server("--rate=100", f"--latency={latency}") as server:
            timings = side_by_side({"ours": over_http("ours", 1000, 256, server)}, 3)
        share = 1000 / timings["ours"].inner / 100
        work = f"1,000 calls of {latency} s, 256 at once, 429 above 100 a second"
        row(work, timings, f"{share:.0%} of the allowed rate", "no case lost")


def client():
    for latency in ("0", "0.2"):
        with mock_server(f"--latency={latency}") as server:
            subjects = {
                "ours": over_http("ours", 500, 64, server),
                "bare gather": over_http("bare", 500, 64, server),
            }
            timings = side_by_side(subjects, 15)
        inner = {name: one._replace(seconds=one.inner) for name, one in timings.items()}
        work = f"500 OpenAI client calls of {latency} s, 64 at once"
        without = f"{ratio(inner, 'ours', 'bare gather')} without the client's import"
        row(work, timings, ratio(timings, "ours", "bare gather"), without)


def features():
    """Each feature through each interface, at sizes that nothing was tuned on."""
    first = (ours("ours.py"),)
    reports = (
        "--eval-json=r.json",
        "--eval-html=r.html",
        "--eval-markdown=r.md",
        "--eval-csv=r.csv",
    )
    command = ("-m", "pytest_evals")
    rescore = "import ours; ours.Bench.evaluate(rescore='latest')"
    compare = "import ours; ours.Bench.evaluate(baseline='latest', repeats=3)"
    table = {
        "`evaluate()`": (ours("ours.py"), {}, ()),
        "`evaluate()`, async": (
            ours("ours.py"),
            {"TARGET": "instant_async", "CONCURRENCY": 16},
            (),
        ),
        "`evaluate()`, 10 KB answers": (ours("ours.py"), {"ANSWER_BYTES": 10_000}, ()),
        "`evaluate()`, 20-step traces": (ours("ours.py"), {"STEPS": 20}, ()),
        "`evaluate()`, rescore": (ours("-c", rescore), {}, first),
        "`evaluate()`, 3 repeats, groups, baseline": (ours("-c", compare), {"GROUPS": 1}, first),
        "pytest": (pytest(), {}, ()),
        "pytest, async": (pytest(), {"TARGET": "instant_async", "CONCURRENCY": 16}, ()),
        "pytest, baseline, junit and every report": (
            pytest("--eval-baseline=latest", "--junitxml=j.xml", *reports),
            {},
            first,
        ),
        "pytest `-n2`": (pytest("-n2"), {}, ()),
        "`show`": (ours(*command, "show", "latest"), {}, first),
        "`baseline`": (ours(*command, "baseline", "latest", "-o", "b.json"), {}, first),
        "`report --html`": (ours(*command, "report", "latest", "--html", "r.html"), {}, first),
    }
    print("\n| Feature | 20 cases | 10,000 | 100,000 |\n|---|--:|--:|--:|")
    for name, (line, settings, before) in table.items():
        timings = [Subject(line, cases, settings, before).time() for cases in (20, 10_000, 100_000)]
        cells = " | ".join(f"{one.seconds:.2f} s, {one.megabytes:.0f} MB" for one in timings)
        print(f"| {name} | {cells} |", flush=True)


def script(name):
    def run():
        print(flush=True)
        subprocess.run([sys.executable, ROOT / "benchmarks" / name], check=True)

    return run


SECTIONS = {
    "idle": idle,
    "evaluate": evaluate,
    "small": small,
    "large": large,
    "namesake": namesake,
    "waiting": waiting,
    "wide": wide,
    "suites": suites,
    "conversations": conversations,
    "throttled": throttled,
    "client": client,
    "features": features,
    "command": script("command_speed.py"),
    "html": script("html_report.py"),
    "power": script("power.py"),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"No section {unknown.pop()!r}. Choose from: {', '.join(SECTIONS)}.")
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
    print("| Work | Median time | Result |\n|---|---|---|")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
