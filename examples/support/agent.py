"""A support agent that answers from a manual.

By default it quotes the best sentence that its search finds. With SUPPORT_BASE_URL set, a model
writes the answer from the search results instead.
"""

import json
import math
import os
import re
import urllib.request
from pathlib import Path

from pytest_evals import AgentRun, record_step

BASE_URL = os.environ.get("SUPPORT_BASE_URL")
COMMON_WORDS = {"a", "can", "do", "doe", "how", "i", "is", "it", "my", "on", "the", "to", "you"}


def words(text):
    stems = {re.sub(r"(?<=\w{3})(ing|ed|s)$", "", w) for w in re.findall(r"\w+", text.lower())}
    return stems - COMMON_WORDS


def read_manual():
    text = Path(__file__).with_name("manual.md").read_text(encoding="utf-8")
    for section in text.split("\n## ")[1:]:
        title, *sentences = section.strip().splitlines()
        for sentence in sentences:
            yield {"page": f"manual/{title.lower()}", "text": sentence}


MANUAL = [(passage, words(passage["text"])) for passage in read_manual()]


def find(query):
    """The three passages that share the most words with the query; rare words count more."""

    def rarity(word):
        return math.log(len(MANUAL) / sum(word in known for _, known in MANUAL))

    asked = words(query)
    ranked = [(math.fsum(map(rarity, asked & known)), passage) for passage, known in MANUAL]
    ranked.sort(key=lambda pair: -pair[0])
    found = [passage for weight, passage in ranked[:3] if weight > 0]
    record_step("find", arguments={"query": query}, result=found)
    return found


def chat(prompt):
    """One call to an OpenAI-compatible server."""
    body = {
        "model": os.environ.get("SUPPORT_MODEL", "default"),
        "messages": [{"role": "user", "content": prompt}],
        "temperature": 0,
        "max_tokens": 80,
    }
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("SUPPORT_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    url = f"{BASE_URL.rstrip('/')}/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=120) as response:
        reply = json.load(response)
    return AgentRun(reply["choices"][0]["message"]["content"], usage=reply.get("usage"))


class Assistant:
    def run(self, question):
        passages = find(question)
        if not passages:
            return "Sorry, I could not find that."
        answer = passages[0]["text"]
        if BASE_URL:
            quoted = "\n".join(passage["text"] for passage in passages)
            reply = chat(f"Manual:\n{quoted}\n\nAnswer in one sentence from the manual: {question}")
            record_step(reply=reply.output, usage=reply.usage)
            answer = reply.output
        return f"{answer} ({passages[0]['page']})"
