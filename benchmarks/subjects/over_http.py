"""Calls to the mock server through the OpenAI client: by evaluate(), or by a bare gather.

It prints the seconds that the calls took, without the client's long import.
"""

import asyncio
import os
import sys
import time

from openai import AsyncOpenAI

client = AsyncOpenAI(base_url=os.environ["SERVER"], api_key="none", max_retries=0)
client.chat.completions  # noqa: B018 - the client imports this on first use
at_once = int(os.environ["CONCURRENCY"])
rows = [
    {"input": f"case {n}", "answer": f"It is value-{n * 7}."}
    for n in range(int(os.environ["CASES"]))
]


async def ask(question):
    messages = [{"role": "user", "content": question}]
    return await client.chat.completions.create(model="mock", messages=messages)


async def bare():
    slots = asyncio.Semaphore(at_once)

    async def one(row):
        async with slots:
            return (await ask(row["input"])).choices[0].message.content == row["answer"]

    assert all(await asyncio.gather(*map(one, rows)))


def ours():
    from pytest_evals import Eval, exact_match

    class Bench(Eval):
        class Meta:
            dataset, target, concurrency = rows, ask, at_once
            expected_field, scorers = "answer", {"exact": exact_match}

    Bench.evaluate().check()


began = time.perf_counter()
if sys.argv[1] == "bare":
    asyncio.run(bare())
else:
    ours()
print("inner seconds:", time.perf_counter() - began)
