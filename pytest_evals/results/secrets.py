"""Masking the values of environment variables that are named like secrets."""

import os
import re
import time

SHORTEST_SECRET = 16
_FRESH_SECONDS = 0.01
_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?![A-Z])"
    r"|(?<![A-Z])(AUTH|AUTHORIZATION|BEARER|COOKIE|PASS|PAT|DSN)(?![A-Z]|_SOCK)"
    r"|_PWD$|CONNECTION_STRING"
)


class Secrets:
    """Remembers each secret it has seen, because fixtures set and unset variables."""

    def __init__(self) -> None:
        self._seen_names: dict[str, bool] = {}
        # Longest first, so that a secret that holds another is masked whole.
        self._masks: dict[str, str] = {}
        self._in_json: list[bytes] = []
        self.refresh()

    def refresh_if_stale(self) -> None:
        """Cheap enough for every case, where reading the whole environment is not."""
        if len(os.environ) != self._variables or time.monotonic() > self._stale_at:
            self.refresh()

    def refresh(self) -> None:
        self._variables, self._stale_at = len(os.environ), time.monotonic() + _FRESH_SECONDS
        for name in os.environ:
            if name not in self._seen_names:
                self._seen_names[name] = bool(_SECRET_NAME.search(name.upper()))
            if self._seen_names[name]:
                self._remember(name, os.environ.get(name, ""))

    def _remember(self, name: str, value: str) -> None:
        if len(value) < SHORTEST_SECRET or value in self._masks:
            return
        import json
        from urllib.parse import quote

        # Error messages and logs hold a value escaped as often as plain.
        encoded = quote(value, safe="", errors="replace")
        spellings = {value, value.strip(), repr(value)[1:-1], json.dumps(value)[1:-1], encoded}
        found = {text: f"[masked {name}]" for text in spellings if len(text) >= SHORTEST_SECRET}
        self._masks = dict(sorted((self._masks | found).items(), key=lambda pair: -len(pair[0])))
        self._in_json = [
            json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="replace")
            for text in self._masks
        ]

    def found_in(self, encoded_json: bytes) -> bool:
        return any(secret in encoded_json for secret in self._in_json)

    def mask(self, text: str) -> str:
        if len(text) >= SHORTEST_SECRET:
            for secret, mask in self._masks.items():
                if secret in text:
                    text = text.replace(secret, mask)
        return text


def shortened(text: str, longest: int) -> str:
    """The start of a text. It is masked first: what a cut leaves of a secret would be missed."""
    if len(text) > longest:
        text = Secrets().mask(text)
    return text if len(text) <= longest else text[:longest] + "..."
