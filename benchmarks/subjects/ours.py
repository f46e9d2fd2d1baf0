import os

import work

from pytest_evals import AgentRun, Eval

STEPS = int(os.environ.get("STEPS", "0"))


def traced(question):
    steps = [
        {"type": "tool", "name": "find", "arguments": {"page": n}, "result": "text " * 40}
        for n in range(STEPS)
    ]
    return AgentRun(work.TARGET(question), steps=steps)


class Bench(Eval):
    class Meta:
        dataset = "cases.jsonl"
        target = traced if STEPS else work.TARGET
        expected_field = "answer"
        case_id_field = "id"
        scorers = work.SCORERS
        concurrency = work.CONCURRENCY
        min_pass_rate = 0.7
        group_by = "topic" if os.environ.get("GROUPS") else None


if __name__ == "__main__":
    Bench.evaluate().check()
