"""How often `--fail-on-regression significant` fires: for a real drop, and for none.

Each case has its own chance of passing, drawn from Beta(0.7, 0.3): the mean pass rate is 70%, and
21% of cases flip between two runs of the unchanged system. A drop scales every chance down. Both
runs go through the same code as real ones, from cases to gate. Seeded, so the figures repeat.

    python benchmarks/power.py [RUNS]
"""

import random
import sys

from pytest_evals.results.records import CaseResult, Declaration, EvalResult, Gate, Run, Trial
from pytest_evals.results.verdict import conclude

PASS_RATE = 0.7
BLANK = {"output": None, "scores": {}, "reasons": {}, "error": None, "duration": 0.0, "trace": []}
PASSED, FAILED = Trial(status="passed", **BLANK), Trial(status="failed", **BLANK)


def simulated_case(rng, number, chance, repeats):
    trials = [PASSED if rng.random() < chance else FAILED for _ in range(repeats)]
    status = "passed" if all(trial is PASSED for trial in trials) else "failed"
    trials = trials if repeats > 1 else None
    return CaseResult(
        id=str(number), status=status, trials=trials, input=None, expected=None, **BLANK
    )


def simulated_run(rng, suites, repeats, scale):
    evals = [
        EvalResult.empty(
            f"Eval{index}",
            "evals.py",
            Declaration(repeats=repeats, min_passes=repeats),
            available=len(chances),
            selected=len(chances),
            cases=[simulated_case(rng, n, p * scale, repeats) for n, p in enumerate(chances)],
        )
        for index, chances in enumerate(suites)
    ]
    return Run(format=1, uuid="", status="complete", started="", gate=Gate(True, []), evals=evals)


def alarm_rate(*, cases, repeats, drop, runs, evals=1):
    """The share of simulated pairs of runs in which the gate fails."""
    rng = random.Random(0)
    alarms = 0
    for _ in range(runs):
        suites = [
            [rng.betavariate(PASS_RATE, 1 - PASS_RATE) for _ in range(cases)] for _ in range(evals)
        ]
        before = simulated_run(rng, suites, repeats, 1)
        after = simulated_run(rng, suites, repeats, 1 - drop / PASS_RATE)
        after.fail_on_regression = "significant"
        conclude(before)
        conclude(after, before)
        alarms += not after.gate.passed
    return alarms / runs


def main(runs=1000):
    print(f"{runs:,} simulated pairs of runs for each figure\n")
    print("| Cases | Evals | Real drop | 1 trial | 4 trials |\n|--:|--:|--:|--:|--:|")
    settings = [(cases, 1, drop) for drop in (0.1, 0) for cases in (50, 200, 1000)] + [(50, 10, 0)]
    for cases, evals, drop in settings:
        rates = [
            alarm_rate(cases=cases, evals=evals, repeats=repeats, drop=drop, runs=runs)
            for repeats in (1, 4)
        ]
        size = f"{drop * 100:.0f} points" if drop else "none"
        print(f"| {cases:,} | {evals} | {size} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
