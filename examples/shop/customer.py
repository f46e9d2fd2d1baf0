"""What plays the customer: a few rules or, with SHOP_BASE_URL set, a model."""

import json
import os
import re
import urllib.request

BASE_URL = os.environ.get("SHOP_BASE_URL")


def by_rules(prompt):
    """Like a model, it gets one prompt with the goal and the conversation, and ends with a mark."""
    number = re.search(r"order (\d{4})", prompt)[1]
    replies = re.findall(r"(?m)^Assistant: (.*)", prompt)
    if not replies:
        return "Hello, I would like a refund."
    if "order number" in replies[-1]:
        return f"It is order {number}."
    if "Shall I" not in replies[-1]:
        return "###STOP###"
    if "change your mind" in prompt:
        return "No, please leave it. ###STOP###"
    return "Yes, go ahead. ###STOP###"


def by_model(prompt):
    """One call to an OpenAI-compatible server."""
    body = {
        "model": os.environ.get("SHOP_MODEL", "default"),
        "messages": [{"role": "user", "content": prompt}],
        "temperature": 0,
        "max_tokens": 200,
    }
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("SHOP_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    url = f"{BASE_URL.rstrip('/')}/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.load(response)


customer = by_model if BASE_URL else by_rules
