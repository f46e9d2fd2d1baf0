"""Conversations with a simulated user and a SQLite database each. As a script, it evaluates them.

A case's waits are those of the set-up, of the teardown, and then of each side in each turn.
"""

import asyncio
import json
import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from pytest_evals import AgentRun, Eval, record_step, simulated_user

WAITS = json.loads(Path("talks.json").read_text())
TURNS = len(WAITS[0]) // 2 - 1
IS_SYNC = os.environ["KIND"] == "sync"


def database(case):
    time.sleep(WAITS[case.id][0])
    with closing(sqlite3.connect(":memory:", check_same_thread=IS_SYNC)) as db:
        db.execute("CREATE TABLE said (text)")
        yield db
    time.sleep(WAITS[case.id][1])


def speak(prompt):
    case, turn = int(re.search(r"case (\d+)", prompt)[1]), prompt.count("\nAssistant: ")
    text = f"{case} {turn} Could you note this down for me?" + " ###STOP###" * (turn == TURNS - 1)
    return WAITS[case][2 + 2 * turn], AgentRun(text, usage=(100, 10))


def reply(messages, env):
    text = messages[-1]["content"]
    case, turn = map(int, text.split()[:2])
    env.execute("INSERT INTO said VALUES (?)", [text])
    record_step("note", arguments={"text": text}, result="done")
    return WAITS[case][3 + 2 * turn], AgentRun("I have noted it. Anything else?", usage=(100, 10))


def after(seconds, result):
    time.sleep(seconds)
    return result


async def async_user(prompt):
    return await asyncio.sleep(*speak(prompt))


async def async_agent(messages, env):
    return await asyncio.sleep(*reply(messages, env))


class Talk(Eval):
    class Meta:
        dataset = [{"id": n, "input": f"case {n}"} for n in range(len(WAITS))]
        case_id_field = "id"
        environment = database
        target = (lambda messages, env: after(*reply(messages, env))) if IS_SYNC else async_agent
        user = simulated_user(
            (lambda prompt: after(*speak(prompt))) if IS_SYNC else async_user, max_turns=TURNS
        )
        scorers = {"noted": lambda env: len(env.execute("SELECT * FROM said").fetchall()) == TURNS}
        concurrency = 64


if __name__ == "__main__":
    began = time.perf_counter()
    Talk.evaluate().check()
    print("inner seconds:", time.perf_counter() - began)
