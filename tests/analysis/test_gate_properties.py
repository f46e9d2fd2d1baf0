"""Nothing that makes a run worse can turn a failed gate into a passed one."""

import random

import pytest
from made_runs import case, result, run

WORSE = {"P": "FEU", "F": "E", "U": "E", "E": "E", "S": "S"}


def random_suite(rng, sizes, repeats):
    """For each eval, each case's trials as status letters."""
    suite = {}
    for name, size in sizes.items():
        weights = rng.choice([(1, 0, 0, 0), (20, 2, 1, 1), (3, 3, 1, 0), (1, 4, 2, 0)])
        suite[name] = [
            "S" if rng.random() < 0.03 else "".join(rng.choices("PFEU", weights, k=repeats))
            for _ in range(size)
        ]
    return suite


def made(suite, repeats, shares_inputs, **fields):
    evals = []
    for name, cases in suite.items():
        prefix = "" if shares_inputs else name
        records = [case(n, letters, input=f"{prefix}{n}") for n, letters in enumerate(cases)]
        evals.append(result(records, name, repeats=repeats))
    return run(*evals, **fields)


def worsened(rng, suite, may_drop):
    """The suite with some trials of one eval made worse, or with one of `may_drop` lost."""
    name = rng.choice(list(suite))
    if name in may_drop and rng.random() < 0.3:
        kept = {other: cases for other, cases in suite.items() if other != name}
        return kept if kept and rng.random() < 0.5 else suite | {name: ["S"] * len(suite[name])}
    share = rng.choice([0.05, 0.3, 1])
    cases = [
        "".join(rng.choice(WORSE[trial]) if rng.random() < share else trial for trial in trials)
        for trials in suite[name]
    ]
    return suite | {name: cases}


@pytest.mark.parametrize("rule", ["any", "significant", None])
@pytest.mark.parametrize("bar", [0.6, None])
def test_a_failed_gate_stays_failed(rule, bar):
    rng = random.Random(f"{rule} {bar}")
    turned_bad = 0
    for _ in range(150):
        sizes = {f"E{index}": rng.choice([2, 5, 8, 30]) for index in range(rng.randint(1, 5))}
        shape = rng.choice([1, 1, 3]), rng.random() < 0.5
        before = random_suite(rng, sizes, shape[0])
        baseline = made(before, *shape)
        suite = rng.choice([before, random_suite(rng, sizes, shape[0])])
        # Only a regression gate holds a run to the evals of its baseline.
        may_drop = {name for name, cases in before.items() if rule and set(cases) != {"S"}}
        verdicts = []
        for _ in range(6):
            gates = {"baseline": baseline, "fail_on_regression": rule, "min_pass_rate": bar}
            verdicts.append(made(suite, *shape, **gates).gate.passed)
            assert verdicts == sorted(verdicts, reverse=True), (before, suite)
            suite = worsened(rng, suite, may_drop)
        turned_bad += verdicts[0] and not verdicts[-1]
    # The runs must cross the gate often enough for the test to mean something.
    assert turned_bad >= 5
