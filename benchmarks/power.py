"""How often `--fail-on-regression significant` fires: for a real drop, and for none.

Each case has its own chance of passing, drawn from Beta(0.7, 0.3): the mean pass rate is 70%, and
21% of cases flip between two runs of the unchanged system. A drop scales every chance down. Both
runs go through the same code as real ones, from cases to gate. Seeded, so the figures repeat.

    python benchmarks/power.py [RUNS]
"""

import random
import sys
from typing import NamedTuple

from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.records import CaseResult, Declaration, EvalResult, Gate, Run, Trial

PASS_RATE = 0.7
BLANK = {"output": None, "scores": {}, "reasons": {}, "error": None, "duration": 0.0, "trace": []}
PASSED, FAILED = Trial(status="passed", **BLANK), Trial(status="failed", **BLANK)


class Suite(NamedTuple):
    cases: int
    evals: int = 1
    # If so, all the evals score the same outputs, and so they pass and fail together.
    shares_outputs: bool = False


def simulated_case(rng, number, chance, repeats):
    trials = [PASSED if rng.random() < chance else FAILED for _ in range(repeats)]
    status = "passed" if all(trial is PASSED for trial in trials) else "failed"
    trials = trials if repeats > 1 else None
    return CaseResult(
        id=str(number), status=status, trials=trials, input=number, expected=None, **BLANK
    )


def simulated_run(rng, suite, chances, repeats):
    cases = [simulated_case(rng, n, chance, repeats) for n, chance in enumerate(chances)]
    evals = []
    for index in range(suite.evals):
        first = 0 if suite.shares_outputs else index * suite.cases
        result = EvalResult.empty(
            f"Eval{index}",
            "evals.py",
            Declaration(repeats=repeats, min_passes=repeats),
            available=suite.cases,
            selected=suite.cases,
            cases=cases[first : first + suite.cases],
        )
        evals.append(result)
    return Run(format=1, uuid="", status="complete", started="", gate=Gate(True, []), evals=evals)


def alarm_rate(suite, *, repeats, drop, runs):
    """The share of simulated pairs of runs in which the gate fails."""
    rng = random.Random(0)
    inputs = suite.cases * (1 if suite.shares_outputs else suite.evals)
    alarms = 0
    for _ in range(runs):
        chances = [rng.betavariate(PASS_RATE, 1 - PASS_RATE) for _ in range(inputs)]
        lowered = [chance * (1 - drop / PASS_RATE) for chance in chances]
        before = simulated_run(rng, suite, chances, repeats)
        after = simulated_run(rng, suite, lowered, repeats)
        after.fail_on_regression = "significant"
        conclude(before)
        conclude(after, before)
        alarms += not after.gate.passed
    return alarms / runs


SUITES = [
    Suite(50),
    Suite(200),
    Suite(1000),
    Suite(50, evals=10),
    Suite(8, evals=13),
    Suite(50, evals=6, shares_outputs=True),
]


def main(runs=1000):
    print(f"{runs:,} simulated pairs of runs for each figure\n")
    print("| Evals | Cases in each | Real drop | 1 trial | 4 trials |\n|--:|--:|--:|--:|--:|")
    for drop in (0.1, 0):
        for suite in SUITES:
            rates = [alarm_rate(suite, repeats=trials, drop=drop, runs=runs) for trials in (1, 4)]
            evals = f"{suite.evals}, on the same outputs" if suite.shares_outputs else suite.evals
            size = f"{drop * 100:.0f} points" if drop else "none"
            row = f"| {evals} | {suite.cases:,} | {size} | {rates[0]:.1%} | {rates[1]:.1%} |"
            print(row, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
