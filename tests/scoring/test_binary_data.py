import base64
import io
import json
import random

import ollama
import pytest
from google.genai import types as gemini
from langchain_core.messages import HumanMessage
from langchain_core.messages.content import create_audio_block
from pydantic_ai import BinaryContent

from pytest_evals import faithfulness, llm_judge, select
from pytest_evals.scoring.binary import judge_text
from pytest_evals.scoring.values import as_text

# Too short to be known by its length, and of no known format: only its place shows what it is.
RAW = random.Random(0).randbytes(90)
TEXT = base64.b64encode(RAW).decode()
PNG = b"\x89PNG\r\n\x1a\n\0" + RAW
URL = f"data:image/png;base64,{TEXT}"

BINARY = {
    "bytes": RAW,
    "memory": memoryview(RAW),
    "file": io.BytesIO(RAW),
    "url in text": f"See ![it]({URL}) here.",
    "url in JSON": json.dumps({"url": URL}),
    "bare png": base64.b64encode(PNG).decode(),
    "bare png as bytes": base64.b64encode(PNG),
    "wrapped png": base64.encodebytes(PNG).decode(),
    "long": json.dumps({"pcm": TEXT * 10}),
    "openai image": {"type": "image_url", "image_url": {"url": URL}},
    "openai audio": {"type": "input_audio", "input_audio": {"data": TEXT, "format": "wav"}},
    "openai file": {"type": "file", "file": {"filename": "a.bin", "file_data": TEXT}},
    "responses file": {"type": "input_file", "file_data": TEXT},
    "responses image": {"type": "image_generation_call", "result": TEXT},
    "images api": {"data": [{"b64_json": TEXT}]},
    "anthropic": {"source": {"type": "base64", "media_type": "image/png", "data": TEXT}},
    "gemini": gemini.Part.from_bytes(data=RAW, mime_type="image/png"),
    "gemini json": gemini.Part.from_bytes(data=RAW, mime_type="image/png").to_json_dict(),
    "gemini rest": {"inlineData": {"mimeType": "image/png", "data": TEXT}},
    "bedrock": {"image": {"format": "png", "source": {"bytes": RAW}}},
    "bedrock rest": {"image": {"format": "png", "source": {"bytes": TEXT}}},
    "ollama": ollama.Message(role="user", images=[ollama.Image(value=RAW)]),
    "ollama dict": {"role": "user", "images": [TEXT]},
    "langchain": HumanMessage([create_audio_block(base64=TEXT, mime_type="audio/wav")]),
    "langchain 0.3": {"type": "image", "source_type": "base64", "data": TEXT},
    "pydantic-ai": BinaryContent(RAW, media_type="image/png"),
}


def prompt_of(make, *arguments, **keywords):
    prompts = []
    make(prompts.append)(*arguments, **keywords)
    return prompts[0]


@pytest.mark.parametrize("name", BINARY)
def test_binary_data_is_left_out(name):
    value = ["What is this?", BINARY[name]]
    prompt = prompt_of(llm_judge, "A cat.", value, input=value)
    assert prompt.count("What is this?") == prompt.count("was left out") == 2
    assert "\ufffd" not in prompt
    readable = prompt.replace("-", "+").replace("_", "/")
    assert not any(TEXT[at : at + 12] in readable for at in range(len(TEXT) - 12))


def test_the_context_and_the_answer():
    prompt = prompt_of(faithfulness, f"Here: {URL} Done.", case={"context": [PNG]})
    assert prompt.count("[image/png data was left out") == 2
    assert "] Done." in prompt
    for part in (PNG, [PNG]):
        prompt = prompt_of(lambda judge: select(llm_judge(judge), "image"), {"image": part})
        assert "[image/png data was left out" in prompt


@pytest.mark.parametrize(
    "value",
    [
        "héllo\n".encode(),
        "ACGT" * 1000,
        "-" * 2000,
        "\n".join([RAW.hex()[:64]] * 50),
        f"Decode {TEXT}",
        {"base64": "aGVsbG8="},
        {"source": {"data": "census", "bytes": "1024"}},
        {"images": ["IMG_2024_0001_final"]},
        {"role": "user", "images": ["photos/cat.png"]},
        {"type": "image_url", "image_url": {"url": "https://example.com/cat.png"}},
        {"source": {"type": "text", "media_type": "text/plain", "data": "Incomprehensibilities"}},
        json.loads("[" * 200 + "]" * 200),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_text_is_left_alone(value):
    assert judge_text(value) == as_text(value)
