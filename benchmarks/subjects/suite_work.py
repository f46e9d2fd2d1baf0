"""A suite's cases, targets and judges, the same for every tool.

`suite.json` gives each eval's cases. A case holds the seconds that each variant waits: first in
its target, and then in each judge. Those travel with the answer, so that a judge can read its own.
"""

import asyncio
import json
from pathlib import Path

SUITE = json.loads(Path("suite.json").read_text())
CONCURRENCY = SUITE["concurrency"]


def rows(cases):
    """Three cases in ten expect an answer that no target gives."""
    return [
        {"id": n, "input": waits, "answer": "no" if n % 10 in (2, 5, 8) else "yes"}
        for n, waits in enumerate(cases)
    ]


def agent(variant):
    def instant(question):
        return "yes"

    async def waiting(question):
        own_wait, *judges_waits = question[variant]
        await asyncio.sleep(own_wait)
        return " ".join(["yes", *map(str, judges_waits)])

    return instant if SUITE["instant"] else waiting


def judge(number):
    async def waiting(output, expected):
        await asyncio.sleep(float(output.split()[number]))
        return starts(output, expected)

    return waiting


def starts(output, expected):
    return output.startswith(expected)


AGENTS = {f"v{n}": agent(n) for n in range(SUITE["variants"])}
JUDGES = {f"judge{n}": judge(n) for n in range(1, SUITE["judges"] + 1)}
