"""Any value as strict JSON that is safe to store, and a record of what that changed."""

import marshal
import math
import os
from collections.abc import Mapping, Set
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

import msgspec

from pytest_evals.limits import MAX_DEPTH, MAX_STORED_BYTES, is_too_deep
from pytest_evals.values.credentials import is_credential_field
from pytest_evals.values.fields import record_fields
from pytest_evals.values.secrets import MASK, SHORTEST_SECRET, Secrets

# Python refuses to turn much longer integers into text.
_WIDEST_INT_BITS = 10_000
# Later versions keep a table of the objects that they have seen.
_FASTEST_MARSHAL_VERSION = 2
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Snapshot:
    """Copies values for storing.

    Most values are small, plain JSON without a secret, and are copied by encoding and decoding
    them. Any other is walked, and each part is replaced by the nearest JSON value.

    `changes` collects what happened to all the values so far: "masked", "cut", "converted"
    (information was lost, as with NaN or an unknown object) and "retyped" (the content is whole,
    but a tuple, say, is now a list). While it is empty, each copy is exact, down to its types.
    """

    __slots__ = ("_open", "_secrets", "changes")

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        # The ids of the containers around the value that is being walked.
        self._open: set[int] = set()
        self.changes: set[str] = set()

    def value(self, value: Any) -> Any:
        """A plain copy of at most 1 MB; past that, the start of its JSON as text."""
        if type(value) is str:
            is_trivial = len(value) < SHORTEST_SECRET and value.isascii()
            return value if is_trivial else self.text(value)
        if type(value) in (dict, list) and (copied := self._quick_copy(value)) is not None:
            return copied
        plain = self.whole(value)
        if type(plain) in (dict, list):
            encoded = msgspec.json.encode(plain)
            return self._cut(encoded) if len(encoded) > MAX_STORED_BYTES else plain
        return self.text(plain) if type(plain) is str else plain

    def steps(self, steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A trace stays a list of mappings, however large: each value is cut on its own."""
        copied: list[dict[str, Any]] | None = self._quick_copy(steps)
        return copied or [
            self._mask_fields({self._key(key): self.value(value) for key, value in step.items()})
            for step in steps
        ]

    def _mask_fields(self, plain: dict[str, Any]) -> dict[str, Any]:
        """Mask the values that only their key shows to be secret, as among a request's headers."""
        for key, value in plain.items():
            if type(value) is str and is_credential_field(key, value):
                plain[key] = MASK
                self.changes.add("masked")
        return plain

    def _quick_copy(self, value: Any) -> Any:
        """A copy, if the value is small, plain JSON without secrets; else None."""
        try:
            encoded = _encode(value)
            if len(encoded) > MAX_STORED_BYTES or self._secrets.may_be_in(encoded):
                return None
            if is_too_deep(value, encoded):
                return None
            # A StrEnum or an OrderedDict equals its plain copy. marshal raises on any subclass of
            # a built-in type, and does so far sooner than a walk in Python would find one.
            marshal.dumps(value, _FASTEST_MARSHAL_VERSION)
            copied = _decode(encoded)
            return copied if copied == value else None
        except Exception:  # Comparing may run users' code.
            return None

    def text(self, text: str) -> str:
        """The text masked, valid as UTF-8, and cut to 1 MB."""
        text = self._whole_text(text)
        if len(text) * 4 > MAX_STORED_BYTES and len(encoded := text.encode()) > MAX_STORED_BYTES:
            return self._cut(encoded)
        return text

    def _cut(self, encoded: bytes) -> str:
        self.changes.add("cut")
        marker = f"\n[cut: {len(encoded):,} bytes in all]"
        return encoded[: MAX_STORED_BYTES - len(marker)].decode(errors="ignore") + marker

    def _whole_text(self, text: str) -> str:
        masked = self._secrets.mask(text)
        if masked is not text:
            self.changes.add("masked")
        if masked.isascii():
            return masked
        # UTF-8 has no lone surrogates.
        valid = masked.encode(errors="backslashreplace").decode()
        if len(valid) == len(masked):
            return masked
        self.changes.add("converted")
        return valid

    def whole(self, value: Any) -> Any:
        """A plain copy of any size."""
        kind = type(value)
        if kind is str:
            return self._whole_text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() < _WIDEST_INT_BITS else self._lost("<huge int>")
        if kind is float:
            return value if math.isfinite(value) else self._lost(str(value))
        if id(value) in self._open or len(self._open) > MAX_DEPTH:
            self.changes.add("cut")
            return f"[cut: holds itself, or is nested over {MAX_DEPTH} levels deep]"
        self._open.add(id(value))
        try:
            return self._container(value if kind in (dict, list) else self._builtin(value))
        except Exception:
            # Users' own conversion code ran, and a paid result must survive it.
            return self._lost(f"<{kind.__name__}>")
        finally:
            self._open.discard(id(value))

    def _container(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self.whole, value))
        if type(value) is not dict:
            return self.whole(value)
        plain = dict(zip(map(self._key, value), map(self.whole, value.values()), strict=True))
        if len(plain) < len(value):
            self.changes.add("converted")
        return self._mask_fields(plain)

    def _key(self, key: Any) -> str:
        plain = self.whole(key)
        if type(plain) is str:
            return plain
        self.changes.add("retyped")
        return msgspec.json.encode(plain).decode()

    def _builtin(self, value: Any) -> Any:
        """The nearest built-in value, one level deep."""
        self.changes.add("retyped")
        if isinstance(value, Enum):
            return value.value
        if isinstance(value, str):
            return str.__str__(value)
        for kind in (int, float):
            if isinstance(value, kind):
                return kind(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Set):
            return sorted(map(self.whole, value), key=msgspec.json.encode)
        if isinstance(value, bytes | bytearray):
            return self._lost(value.decode(errors="backslashreplace"))
        for method in ("model_dump", "tolist", "to_dict"):
            if hasattr(type(value), method):
                return getattr(value, method)()
        if is_dataclass(type(value)):
            return record_fields(value)
        # Dates, decimals, UUIDs, paths, attrs classes and Structs. Never a repr: it may hold keys.
        return msgspec.to_builtins(value, enc_hook=_path_text)

    def _lost(self, stand_in: str) -> str:
        self.changes.add("converted")
        return stand_in


def is_url(value: Any) -> bool:
    return type(value).__module__.startswith("pydantic") and hasattr(value, "unicode_string")


def _path_text(value: Any) -> str:
    return str(value if is_url(value) else os.fspath(value))
