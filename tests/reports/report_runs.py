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


def hostile_traces():
    """A run with HOSTILE in every part of a conversation, a ranking, a waterfall and a metric."""
    text = HOSTILE
    timed = {"start": 0, "duration": 1, "span": text, "parent": text}
    documents = [{"id": text, "text": text + "!"}, {"id": "b", text: text}, text + "?", [text]]
    trace = [
        {"type": text, "name": text, text: text, "turn": 1, **timed},
        {"type": "retrieval", "query": text, "documents": documents, "turn": 1, **timed},
        tool(text, arguments=text, result=text, error=text, turn=text, start=text, duration=text),
        model(text, **{text: text}),
    ]
    fields = {"trace": trace, "relevant": {text: 2, f"{text}.": 1}, "metrics": {text: 1}}
    cases = [
        case("talk", 0, messages=said(*[text] * 4), ended="user", **fields),
        case("steps", 0, **fields),
        case("ids", 0, output=[text], relevant=fields["relevant"]),
    ]
    run = run_of(result(cases, environment=text, threshold={text: 1, "match": 1}))
    run.evals[0].declaration.user = text
    run.evals[0].metrics |= {f"{text}_{figure}": 1 for figure in ("mean", "p50", "p95")}
    return run


def said(*texts, first="user"):
    """Messages in which the user and the assistant take turns."""
    roles = ("user", "assistant") if first == "user" else ("assistant", "user")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def tool(name, **keys):
    return {"type": "tool", "name": name, **keys}


def model(content, **keys):
    return {"type": "model", "content": content, **keys}


def retrieval(*ids, **keys):
    return {"type": "retrieval", "documents": [{"id": each} for each in ids], **keys}


def long_conversation(turns, **fields):
    numbers = range(1, turns + 1)
    messages = said(*(f"{word} {n}." for n in numbers for word in ("ask", "reply")))
    trace = []
    for n in numbers:
        trace.append(tool("look", arguments={"n": n}, turn=n, start=n - 1, duration=0.25))
        trace.append(model(f"reply {n}.", turn=n, start=n - 0.75, duration=0.5))
    return case("long", 0, messages=messages, trace=trace, **{"ended": "max_turns"} | fields)


def logged(row):
    """A case from a log in OpenAI's form, stored as a returned list of messages is."""
    messages, trace, calls, turn = [], [], {}, 0
    for message in row["messages"]:
        role, content = message["role"], message.get("content")
        turn += role == "user"
        if role == "tool":
            calls[message["tool_call_id"]]["result"] = content
        elif content:
            messages.append({"role": role, "content": content})
        if role == "assistant":
            trace.append(model(content, turn=turn))
        for call in message.get("tool_calls") or ():
            calls[call["id"]] = tool(**call["function"], turn=turn)
            trace.append(calls[call["id"]])
    return case(row["id"], row["reward"], messages=messages, trace=trace)
