"""Many evals, variants or judges. As a script it takes `overlap`, and calls `evaluate()`."""

import sys

import suite_work as work

from pytest_evals import Eval


def declare(name, cases):
    options = {
        "dataset": work.rows(cases),
        "expected_field": "answer",
        "case_id_field": "id",
        "scorers": work.JUDGES or {"starts": work.starts},
        "concurrency": work.CONCURRENCY,
        "min_pass_rate": 0.6,
    }
    if len(work.AGENTS) > 1:
        options["variants"] = work.AGENTS
    else:
        options["target"] = work.AGENTS["v0"]
    return type(name, (Eval,), {"Meta": type("Meta", (), options), "__module__": __name__})


EVALS = {f"Bench{n}": declare(f"Bench{n}", cases) for n, cases in enumerate(work.SUITE["evals"])}
globals().update(EVALS)

if __name__ == "__main__":
    arguments = {"overlap": True} if "overlap" in sys.argv else {}
    for name in EVALS:
        EVALS[name].evaluate(**arguments).check()
