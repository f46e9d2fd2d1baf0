"""Masking secrets: the values of environment variables, and credentials of a known form."""

import json
import os
import re
import time
from functools import cache
from urllib.parse import quote, unquote

from pytest_evals.values.credentials import (
    find_credentials,
    is_placeholder,
    may_hold_credentials,
)

MASK = "[masked]"
SHORTEST_SECRET = 6
# A text this long is no part of another by chance, so it is masked even inside a word.
_UNMISTAKABLE = 16
# pytest shortens a long value to its ends, around "...". An end this long is recognised.
_SHORTEST_END = 10
_FRESH_SECONDS = 0.01
# Such a variable may hold a secret, or a mere setting, as SORT_KEY and AUTH_MODE do.
_MAY_BE_SECRET = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?![A-Z])"
    r"|(?<![A-Z])(AUTH|AUTHORIZATION|BEARER|COOKIE|PASS|PAT|DSN)(?![A-Z]|_SOCK)"
    r"|_PWD$|CONNECTION_STRING|WEBHOOK"
)
_IS_SECRET = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|_PASS|_PWD|SECRET|(API|AUTH|ACCESS|BOT)_?TOKEN"
    r"|(API|ACCESS|SECRET|PRIVATE|MASTER)_?KEY)$"
)
# Such a variable says where a secret is used or kept, or what it is called.
_DESCRIBES_A_SECRET = re.compile(r"_(DOMAIN|HOST|ISSUER|AUDIENCE|SCOPES?|NAME|PATH|FILE|DIR)$")
# Whoever knows such a URL can use it.
_URL_IS_SECRET = re.compile(r"HOOK|SECRET|SIGNED")
# Local databases are set up with these, and answers use them as ordinary words.
_COMMON_DEFAULTS = frozenset({"postgres", "changeme", "placeholder"})


class Secrets:
    """Masks secrets in text.

    Two kinds are masked. The value of an environment variable that holds a secret, going by its
    name and its form, becomes `[masked NAME]`, however it is escaped. Anything else that has the
    form of a credential becomes `[masked]`. A secret is remembered once it has been seen, because
    fixtures set and unset variables.
    """

    def __init__(self) -> None:
        # The names and values of the variables that have been examined.
        self._seen: set[tuple[str, str]] = set()
        # The mask for each spelling of a secret. The longest comes first, so that a secret that
        # holds another is masked whole.
        self._masks: dict[str, str] = {}
        # The start and the end of each spelling, as they would stand in JSON.
        self._ends_in_json: list[str] = []
        self.refresh()

    def refresh_if_stale(self) -> None:
        """This is cheap enough to call for every case, which `refresh` is not."""
        if len(os.environ) != self._variable_count or time.monotonic() > self._stale_at:
            self.refresh()

    def refresh(self) -> None:
        self._variable_count = len(os.environ)
        self._stale_at = time.monotonic() + _FRESH_SECONDS
        # Another thread may remove a variable at any moment, and then a copy would raise.
        variables = {(name, os.environ.get(name, "")) for name in os.environ}
        for name, value in variables - self._seen:
            for secret in secrets_in_variable(name, value):
                self._remember(name, secret)
            self._seen.add((name, value))

    def _remember(self, name: str, secret: str) -> None:
        # Error messages and logs hold a value escaped as often as plain.
        escaped = {repr(secret)[1:-1], json.dumps(secret)[1:-1]}
        in_urls = {quote(secret, safe="", errors="replace"), unquote(secret)}
        spellings = {secret, secret.strip(), *escaped, *in_urls}
        # Other threads may be masking, so the dict is replaced and never changed.
        masks = self._masks.copy()
        mask = f"[masked {name}]"
        for text in spellings:
            # Where two variables hold one secret, every process names the same one.
            if len(text) >= SHORTEST_SECRET:
                masks[text] = min(masks.get(text, mask), mask)
        self._masks = dict(sorted(masks.items(), key=lambda pair: -len(pair[0])))
        ends = {end for text in masks for end in (text[:_SHORTEST_END], text[-_SHORTEST_END:])}
        self._ends_in_json = [json.dumps(end, ensure_ascii=False)[1:-1] for end in ends]

    def may_be_in(self, encoded_json: bytes) -> bool:
        """A quick test that is false for most JSON, and never for JSON with a secret."""
        text = encoded_json.decode()
        return any(map(text.__contains__, self._ends_in_json)) or may_hold_credentials(text)

    def mask(self, text: str) -> str:
        """The text with its secrets masked. If it holds none, it is the very same object."""
        if len(text) < SHORTEST_SECRET:
            return text
        for secret, mask in self._masks.items():
            if secret in text:
                text = _replace(text, secret, mask)
        if "..." in text:
            for secret, mask in self._masks.items():
                text = _replace_ends(text, secret, mask)
        return _mask_credentials(text) if may_hold_credentials(text) else text


def _replace(text: str, secret: str, mask: str) -> str:
    if len(secret) >= _UNMISTAKABLE or not (secret.isalpha() or secret.isdigit()):
        return text.replace(secret, mask)
    # A short word or number may well be part of a longer one, so it is masked only where it stands
    # alone. The letter that ends an escape such as \n or %3D does not count as its neighbour.
    kind = "[A-Za-z]" if secret.isalpha() else r"\d"
    alone = rf"(?:(?<!{kind})|(?<=\\[nrt])|(?<=%3[AD])){re.escape(secret)}(?!{kind})"
    masked, count = re.subn(alone, lambda _: mask, text)
    return masked if count else text


def _replace_ends(text: str, secret: str, mask: str) -> str:
    """Mask the start of the secret before "...", and its end after one."""
    has_an_end = secret[:_SHORTEST_END] in text or secret[-_SHORTEST_END:] in text
    # The start of an address is that of many others.
    if not has_an_end or secret.startswith("http"):
        return text
    masked = text
    for length in reversed(range(_SHORTEST_END, len(secret))):
        masked = masked.replace(f"{secret[:length]}...", f"{mask}...")
        masked = masked.replace(f"...{secret[-length:]}", f"...{mask}")
    return text if masked == text else masked


def _mask_credentials(text: str) -> str:
    """Mask what has the form of a credential. Two finds that overlap get one mask."""
    pieces, done, found = [], 0, set()
    for start, end in sorted(find_credentials(text)):
        if start >= done:
            pieces += [text[done:start], MASK]
            found.add(text[start:end])
        done = max(done, end)
    if not pieces:
        return text
    masked = "".join([*pieces, text[done:]])
    # A traceback often has the same key once in a URL and once bare. The bound keeps this linear.
    for secret in sorted(filter(_is_distinctive, found), key=lambda one: (-len(one), one))[:20]:
        masked = _replace(masked, secret, MASK)
    return masked


@cache
def secrets_in_variable(name: str, value: str) -> list[str]:
    """The credentials within the value, as in a URL, and the whole of it if that is a secret."""
    if len(value) < SHORTEST_SECRET:
        return []
    within = [value[start:end] for start, end in find_credentials(value)]
    secrets = list(filter(_is_distinctive, within))
    if _is_wholly_secret(name.upper(), value):
        secrets.append(value)
    return secrets


def _is_wholly_secret(name: str, value: str) -> bool:
    """The less sure a variable's name makes it, the more its value must look like a secret."""
    if not _MAY_BE_SECRET.search(name) or _DESCRIBES_A_SECRET.search(name):
        return False
    if re.match(r"https?://", value):
        return bool(_URL_IS_SECRET.search(name) or _IS_SECRET.search(name))
    if _IS_SECRET.search(name):
        return len(value) >= _UNMISTAKABLE or _is_distinctive(value)
    # A secret's name may go on, as DB_PASSWORD_PROD does. But PASSWORD_POLICY is only a setting, so
    # here the value must have a digit and something else.
    is_named_so = any(_IS_SECRET.search(name[: end.start()]) for end in re.finditer(r"[_\d]", name))
    if is_named_so and len(value) >= 8 and re.search(r"\d", value) and not value.isdigit():
        return True
    is_token = name.endswith("_TOKEN") and len(value) >= 12 and value.isalnum()
    return is_token or (len(value) >= _UNMISTAKABLE and not os.path.isfile(value))


def _is_distinctive(secret: str) -> bool:
    """Whether it can be masked wherever it stands, without hiding ordinary words and numbers."""
    if is_placeholder(secret) or secret.lower() in _COMMON_DEFAULTS:
        return False
    is_word_or_number = secret.isalpha() or secret.isdigit()
    return len(secret) >= (8 if is_word_or_number else SHORTEST_SECRET)


@cache
def _shared_secrets() -> Secrets:
    return Secrets()


def shortened(text: str, longest: int) -> str:
    """The start of a text. It is masked first: what a cut leaves of a secret would be missed."""
    if len(text) > longest:
        secrets = _shared_secrets()
        secrets.refresh()
        text = secrets.mask(text)
    return text if len(text) <= longest else text[:longest] + "..."
