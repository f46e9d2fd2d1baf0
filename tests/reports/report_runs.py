"""Concluded runs to draw reports from."""

from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.records import (
    FORMAT,
    CaseResult,
    Declaration,
    EvalResult,
    Gate,
    Run,
    Trial,
)

HOSTILE = (
    "</script><script>window.hacked=1</script><img src=http://127.0.0.1:9/x onerror=hacked=1>"
    "<!--<script> a|b \\| `tick` **bold** @octocat #12 :smile: $x$ &amp; \" ' "
    "![pic](http://127.0.0.1:9/p.png) www.example.test me@example.test "
    "\x00\x1b[31m\x9b\u202e\r\ud83d\n```\n# heading\n::error::spoof\n</details>"
)


def trial(score=1.0, **fields):
    return Trial(**_outcome(score) | fields)


def case(id, score=1.0, **fields):
    given = {"id": str(id), "input": f"question {id}", "expected": "right answer"}
    return CaseResult(**given | _outcome(score) | fields)


def errored(id, **fields):
    error = 'Traceback (most recent call last):\n  File "agent.py", line 3\nValueError: no route\n'
    nothing = {"output": None, "scores": {}, "latency": None}
    return case(
        id, **nothing | {"status": "errored", "error": error, "errored_in": "target"} | fields
    )


def _outcome(score):
    return {
        "status": "passed" if score == 1 else "failed",
        "output": "right answer" if score == 1 else "wrong answer",
        "scores": {"match": float(score)},
        "reasons": {},
        "error": None,
        "duration": 0.25,
        "latency": 0.2,
        "trace": [],
    }


def result(cases, name="Quiz", *, variant=None, file="evals.py", description="", **options):
    for position, each in enumerate(cases):
        each.position = position
    options.setdefault("scorers", dict.fromkeys((key for c in cases for key in c.scores), "fn"))
    return EvalResult.empty(
        name,
        file,
        Declaration(**options),
        cases=cases,
        available=len(cases),
        selected=len(cases),
        variant=variant,
        description=description,
        node_id=f"{file}::{name}",
    )


def run_of(*results, baseline=None, **fields):
    given = {"uuid": "0123abcd" * 4, "started": "2026-03-04T05:06:07+00:00"} | fields
    run = Run(format=FORMAT, status="complete", gate=Gate(True, []), evals=list(results), **given)
    conclude(run, baseline)
    return run


def scored(*scores, **fields):
    """A run of one eval whose cases are numbered from 0."""
    return run_of(result([case(n, score) for n, score in enumerate(scores)]), **fields)


def hostile_runs():
    """A run and its baseline with HOSTILE wherever a user or a model can put text."""
    text = HOSTILE

    def one(score, variant):
        step = {"type": text, "name": text, "arguments": {text: text}, text: text}
        everywhere = {"input": text, "expected": text + "!", "output": f"{text}{score}"}
        everywhere |= {"scores": {text: score}, "reasons": {text: text}, "trace": [step]}
        everywhere |= {"groups": {text: text}, "judge_replies": {text: text}}
        cases = [
            case(text, score, **everywhere),
            errored("raised", error=text),
            case("unsure", status="undecided", note=text),
        ]
        options = {"group_by": (text,), "target": f"{text}{score}"}
        return result(cases, text, variant=variant, file=text, description=text, **options)

    labels = {"name": text, "tags": [text], "notes": text}
    baseline = run_of(one(1.0, text), one(1.0, "plain"), uuid="b" * 32, **labels)
    run = run_of(one(0.0, text), one(1.0, "plain"), baseline=baseline, problems=[text], **labels)
    run.evals[0].metrics |= {text: text, "confusion": {"labels": [text], "matrix": [[1]]}}
    return run, baseline
