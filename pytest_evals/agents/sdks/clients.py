"""Providers' clients. One names no model, so as a target it is refused with the call to write."""

from pytest_evals.agents.shapes import has, packages
from pytest_evals.agents.target import cannot_run

_MESSAGES = 'messages=[{"role": "user", "content": question}]'


def target(obj: object) -> None:
    # Other libraries copy OpenAI's client, so it is known by its shape alone.
    if has(obj, "chat", "responses", "embeddings"):
        client, call = "An OpenAI", 'responses.create(model="...", input=question)'
    elif has(obj, "messages") and "anthropic" in packages(obj):
        client, call = "An Anthropic", f'messages.create(model="...", max_tokens=1024, {_MESSAGES})'
    elif has(obj, "models", "chats") and "google" in packages(obj):
        client, call = "A google-genai", 'models.generate_content(model="...", contents=question)'
    elif has(obj, "chat", "generate") and "ollama" in packages(obj):
        client, call = "An Ollama", f'chat(model="...", {_MESSAGES})'
    elif has(obj, "converse") and "botocore" in packages(obj):
        messages = _MESSAGES.replace("question", '[{"text": question}]')
        client, call = "A Bedrock", f'converse(modelId="...", {messages})'
    else:
        return
    raise cannot_run(f"{client} client names no model, so it cannot be run", f"client.{call}")
