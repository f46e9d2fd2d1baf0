"""The same target and three plain scorers for every tool. An input is "number seconds is_wrong"."""

import json
import os
import time

CONCURRENCY = int(os.environ.get("CONCURRENCY", "1"))
PADDING = " word" * (int(os.environ.get("ANSWER_BYTES", "0")) // 5)


def rows():
    with open("cases.jsonl", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def instant(question):
    number, _, is_wrong = question.split()
    return f"{'wrong' if is_wrong == '1' else 'answer'} {number}{PADDING}"


def waiting(question):
    time.sleep(float(question.split()[1]))
    return instant(question)


async def instant_async(question):
    return instant(question)


async def waiting_async(question):
    import asyncio

    await asyncio.sleep(float(question.split()[1]))
    return instant(question)


def starts(output, expected):
    return output.startswith(expected)


def mentions(output, expected):
    return expected in output


def is_short(output, expected):
    return len(output) < 1_000_000


TARGET = globals()[os.environ.get("TARGET", "instant")]
SCORERS = {"starts": starts, "mentions": mentions, "is_short": is_short}
