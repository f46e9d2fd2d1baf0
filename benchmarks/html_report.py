"""How long the HTML report takes to write, open and filter. Needs Playwright and chromium.

python benchmarks/html_report.py [--cases N] [--output-bytes N]
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from pytest_evals.analysis.verdict import conclude
from pytest_evals.reports.export import write_reports
from pytest_evals.store.records import FORMAT, CaseResult, Declaration, EvalResult, Gate, Run

ROUNDS = 5
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

# Each is timed in the page, until the frame that shows its result has been drawn.
PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
SET = """const field = document.forms.filters.elements.{};
field.value = "{}"; field.dispatchEvent(new Event("input", {{ bubbles: true }}));"""
ACTIONS = {
    "search_without_match_s": SET.format("q", "no-such-word"),
    "search_s": SET.format("q", "word17"),
    "clear_s": SET.format("q", ""),
    "sort_s": 'document.querySelector("#table th.text button").click();',
    "filter_s": SET.format("status", "failed"),
    "open_case_s": 'document.querySelector("#table tbody a").click();',
}


def make_run(count, output_bytes):
    """Three scores and a two-step trace a case; about 30% fail."""
    rng = random.Random(0)
    corpus = " ".join(f"word{rng.randrange(5000)}" for _ in range(50_000 + output_bytes))

    def text(length):
        start = rng.randrange(len(corpus) - length)
        return corpus[start : start + length]

    def case(number):
        score, latency = rng.random(), rng.lognormvariate(-1.6, 0.8)
        tool = {"type": "tool", "name": "find", "arguments": {"q": text(20)}, "result": text(200)}
        return CaseResult(
            id=f"case-{number}",
            position=number,
            status="passed" if score >= 0.3 else "failed",
            input=text(200),
            expected=text(100),
            output=text(output_bytes),
            scores=dict.fromkeys(("f1", "cites", "judge"), score),
            reasons={"judge": text(60)},
            error=None,
            duration=latency,
            latency=latency,
            trace=[tool, {"type": "model", "content": text(100)}],
            groups={"topic": f"topic {number % 8}"},
        )

    result = EvalResult.empty(
        "Bench",
        "evals.py",
        Declaration(threshold=0.3, group_by=("topic",)),
        cases=[case(number) for number in range(count)],
        available=count,
        selected=count,
        node_id="evals.py::Bench",
    )
    header = {"uuid": "0" * 32, "status": "complete", "started": "2026-01-01T00:00:00+00:00"}
    run = Run(format=FORMAT, gate=Gate(True, []), evals=[result], **header)
    conclude(run)
    return run


def one_visit(browser, path, cases):
    page = browser.new_page()
    page.goto(path.as_uri(), timeout=120_000)
    times = {"open_s": page.evaluate(f"async () => {{ {PAINTED} return performance.now(); }}")}
    assert page.inner_text("#count").endswith(f" of {cases:,}")
    for name, action in ACTIONS.items():
        times[name] = page.evaluate(
            f"async () => {{ const start = performance.now(); {action} {PAINTED}"
            "return performance.now() - start; }"
        )
    assert page.get_by_role("dialog").is_visible()
    page.close()
    return {name: milliseconds / 1000 for name, milliseconds in times.items()}


def measure(cases=10_000, output_bytes=400):
    """Seconds to write the report, its size, and the median seconds of each thing done in it."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        raise SystemExit("This benchmark needs chromium on PATH.")
    run = make_run(cases, output_bytes)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        path = Path(folder) / "report.html"
        start = time.perf_counter()
        write_reports(run, html=path)
        written = {"write_s": time.perf_counter() - start, "megabytes": path.stat().st_size / 1e6}
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        visits = [one_visit(browser, path, cases) for _ in range(ROUNDS)]
    return written | {name: statistics.median(each[name] for each in visits) for name in visits[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--output-bytes", type=int, default=400)
    for name, value in measure(**vars(parser.parse_args())).items():
        print(f"{name:<24}{value:8.3f}")


if __name__ == "__main__":
    main()
