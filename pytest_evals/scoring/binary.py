"""What a judge is shown of a value: its text, with a notice in place of any binary data.

A judge gets a prompt of text. Base64 in it costs many tokens and tells the model nothing.
"""

import re
from binascii import a2b_base64
from contextlib import suppress
from io import IOBase

from pytest_evals.agents.shapes import packages
from pytest_evals.scoring.score import ScorerError
from pytest_evals.scoring.values import Data, as_data, check_depth, one_level, text_of

_LEFT_OUT = "was left out, as only text can be shown"

# With the two characters of the alphabet for URLs, which Gemini uses.
_DIGIT = "[A-Za-z0-9+/_-]"
_WRAPPED = rf"(?:(?:{_DIGIT}{{64}}|{_DIGIT}{{76}})\r?\n)"
_DATA_URL = (
    r"(?i)data:([\w.+-]{1,80}\\?/[\w.+-]{1,100})?(?:;[\w.+=-]{1,200}){0,8};base64,"
    rf"{_WRAPPED}*+(?:{_DIGIT}|%2B|%2F|\\/)*+(?:=|%3D){{0,2}}"
)
_RUN = rf"(?<!{_DIGIT})(?:{_WRAPPED}++{_DIGIT}*+|{_DIGIT}{{32,}}+)={{0,2}}"
_ONLY_BASE64 = rf"(?:{_DIGIT}|\r?\n){{16,}}+=*\s*|{_DIGIT}++={{1,2}}"
# No word, hash or id is this long.
_LONGEST_WORD = 1000
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
    b"PK\x03\x04": "application/zip",
    b"RIFF": "",  # WebP, WAV or AVI.
}

# How the SDKs mark a block of media: by naming a media type, by its "type", or by its own key.
_MEDIA_TYPE_KEYS = ("media_type", "mediaType", "mime_type", "mimeType")
_BLOCK_TYPES = ("audio", "base64", "file", "image", "input_audio", "input_file", "media", "video")
_BLOCK_KEYS = ("audio", "file", "inlineData", "inline_data", "input_audio", "source")
_PAYLOAD_KEYS = ("base64", "blob", "bytes", "data", "file_data", "image_bytes", "video_bytes")


def judge_text(value: object) -> str:
    """As `as_text`, with a notice in place of each image, recording, file or other binary data."""
    return text_of(judge_data(value))


def judge_data(value: object, key: str = "", depth: int = 0) -> Data:
    """As `as_data`, with those notices. `key` is the one under which the value stands."""
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    if isinstance(value, IOBase) or (type(value) is not str and "PIL" in packages(value)):
        return _notice()
    level = one_level(value)
    if isinstance(level, str):
        return _without_base64(level)
    if isinstance(level, list):
        check_depth(depth)
        return [judge_data(item, key, depth + 1) for item in level]
    if isinstance(level, dict):
        check_depth(depth)
        fields = level | _payload_notices(level, key)
        return {name: judge_data(part, name, depth + 1) for name, part in fields.items()}
    return as_data(level)


def without_binary(value: object) -> object:
    """The value itself, with its types, unless it holds binary data. Then its `judge_data`."""
    with suppress(ScorerError):
        if _LEFT_OUT in text_of(data := judge_data(value)):
            return data
    return value


def _notice(media_type: str | None = None) -> str:
    return f"[{media_type or 'binary'} data {_LEFT_OUT}]"


def _payload_notices(block: dict[str, object], key: str) -> dict[str, object]:
    """What is to replace the fields in which an SDK's block or message holds binary data."""
    texts = {name: part for name, part in block.items() if isinstance(part, str)}
    kind = texts.get("source_type", texts.get("type"))
    media_type = next((texts[name] for name in _MEDIA_TYPE_KEYS if name in texts), None)
    names: tuple[str, ...] = ("b64_json",)
    if kind == "image_generation_call":
        names = ("result",)
    elif kind != "text" and (media_type or kind in _BLOCK_TYPES or key in _BLOCK_KEYS):
        names = _PAYLOAD_KEYS
        if not (media_type or kind in _BLOCK_TYPES):
            # Under a key as common as "source", a name such as "orders_2024" is no payload.
            names = tuple(name for name in names if not _is_a_name(block.get(name)))
    notices: dict[str, object] = {
        name: _notice(media_type) for name in names if _is_payload(block.get(name))
    }
    # Ollama keeps a message's images beside its text.
    images = block.get("images")
    if isinstance(images, list | tuple) and ("role" in block or "prompt" in block):
        notices["images"] = [_notice("image") if _is_payload(one) else one for one in images]
    return notices


def _is_a_name(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[\w-]{1,100}", value) is not None


def _is_payload(value: object) -> bool:
    """The same fields may hold a URL, a path or plain text, all of which a judge can read."""
    if isinstance(value, str):
        return re.fullmatch(_ONLY_BASE64, value) is not None
    return isinstance(value, bytes | bytearray)


def _from_bytes(data: bytes) -> Data:
    """Bytes may well be text, as the output of a subprocess is."""
    media_type = _media_type_of(data)
    if media_type is None and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return judge_data(data.decode())
    return _notice(media_type)


def _without_base64(text: str) -> str:
    text = re.sub(_DATA_URL, lambda url: _notice(url[1]), text)
    return re.sub(_RUN, _notice_if_binary, text)


def _notice_if_binary(found: re.Match[str]) -> str:
    """Unmarked base64 is known by the signature of a file format, or by its length."""
    run = found[0]
    media_type = _media_type_of(a2b_base64(run[:16].replace("-", "+").replace("_", "/")))
    # A long number, a gene or a ruled line lacks one of the two cases.
    if media_type is not None or (len(run) > _LONGEST_WORD and run.lower() != run != run.upper()):
        return _notice(media_type)
    return run


def _media_type_of(data: bytes) -> str | None:
    return next((name for start, name in _SIGNATURES.items() if data.startswith(start)), None)
