"""Answers questions from the support manual, and cites its source.

By default it quotes the best passage that its search finds. With RAG_BASE_URL set, a model writes
the answer from the passages instead.
"""

import json
import os
import re
import sqlite3
import urllib.request
from contextlib import closing
from pathlib import Path

from pytest_evals import AgentRun, record_retrieval, record_step

BASE_URL = os.environ.get("RAG_BASE_URL")
MANUAL = Path(__file__).parent.parent / "support" / "manual.md"
COMMON_WORDS = {"a", "and", "can", "do", "does", "how", "i", "is", "it", "my", "the", "to", "you"}


def read_passages():
    """Each sentence is a passage, with an id such as `returns-1`."""
    for section in MANUAL.read_text(encoding="utf-8").split("\n## ")[1:]:
        title, *sentences = section.strip().splitlines()
        for number, sentence in enumerate(sentences, 1):
            yield f"{title.lower()}-{number}", sentence


PASSAGES = list(read_passages())


def search(question, limit=3):
    """The best passages by BM25, from SQLite's full-text search."""
    words = [word for word in re.findall(r"\w+", question.lower()) if word not in COMMON_WORDS]
    query = " OR ".join(f'"{word}"' for word in words) or '""'
    # So small an index is built in no time, so threads need not share one.
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE manual USING fts5(id, text, tokenize=porter)")
        db.executemany("INSERT INTO manual VALUES (?, ?)", PASSAGES)
        rows = db.execute("SELECT * FROM manual(?) ORDER BY rank, id LIMIT ?", (query, limit))
        passages = [{"id": id, "text": text} for id, text in rows]
    record_retrieval(passages, query=question)
    return passages


def chat(prompt):
    """One call to an OpenAI-compatible server."""
    body = {
        "model": os.environ.get("RAG_MODEL", "default"),
        "messages": [{"role": "user", "content": prompt}],
        "temperature": 0,
        "max_tokens": 80,
    }
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("RAG_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    url = f"{BASE_URL.rstrip('/')}/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=120) as response:
        reply = json.load(response)
    return AgentRun(reply["choices"][0]["message"]["content"], usage=reply.get("usage"))


def ask(question):
    passages = search(question)
    if not passages:
        return {"answer": "Sorry, I could not find that.", "cited": []}
    answer = passages[0]["text"]
    if BASE_URL:
        quoted = "\n".join(passage["text"] for passage in passages)
        reply = chat(f"Manual:\n{quoted}\n\nAnswer in one sentence from the manual: {question}")
        record_step(reply=reply.output, usage=reply.usage)
        answer = reply.output
    return {"answer": answer, "cited": [passages[0]["id"]]}
