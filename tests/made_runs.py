"""Runs built straight from records, with no engine."""

import uuid

from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.records import CaseResult, Declaration, EvalResult, Gate, Run, Trial

STATUS = {"P": "passed", "F": "failed", "E": "errored", "U": "undecided", "S": "skipped"}
TRACEBACK = 'Traceback:\n  File "a.py", line 1, in f\nValueError: down'


def _outcome(letter):
    return {
        "status": STATUS[letter],
        "output": {"P": "right", "F": "wrong"}.get(letter),
        "scores": {"P": {"exact": 1.0}, "F": {"exact": 0.0}}.get(letter, {}),
        "reasons": {},
        "error": TRACEBACK if letter == "E" else None,
        "errored_in": "target" if letter == "E" else None,
        "latency": 0.1 if letter in "PF" else None,
        "duration": 0.1,
        "trace": [],
    }


def case(number, letters="P", **fields):
    """A case from one status letter, or from one for each of its trials."""
    known = {"id": f"c{number}", "input": f"q{number}", "expected": "right"}
    known |= {"position": number, "digest": f"d{number}"}
    if len(letters) > 1:
        known["trials"] = [Trial(**_outcome(letter), trial=n) for n, letter in enumerate(letters)]
    shown = next((letter for letter in letters if letter != "P"), "P")
    return CaseResult(**(_outcome(shown) | known | fields))


def result(cases, name="Demo", file="evals.py", fields=(), **declared):
    """An eval from cases, or from their letters. Keywords are its declaration."""
    cases = [case(n, item) if isinstance(item, str) else item for n, item in enumerate(cases)]
    known = {"cases": cases, "available": len(cases), "selected": len(cases)}
    return EvalResult.empty(name, file, Declaration(**declared), **(known | dict(fields)))


def run(*evals, baseline=None, extra_metrics=None, **fields):
    made = Run(
        format=1,
        uuid=str(uuid.uuid4()),
        status="incomplete",
        started="2026-01-02T03:04:05.000006+00:00",
        gate=Gate(False, []),
        evals=list(evals),
        **fields,
    )
    conclude(made, baseline, extra_metrics)
    return made
