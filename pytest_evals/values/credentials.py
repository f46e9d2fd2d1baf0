"""Recognising a credential by its form, or by where it stands in a text.

A key that was read from a file or a vault is in no environment variable, and still turns up in
errors and traces: in a URL, in a header, or beside its name.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

# A word that is followed by a bracket is no key, but a call or a subscript in source code.
_KEY = r"(?P<secret>[\w.~+/%-]++=*+)(?![(\[])"
_KEY_NAME = (
    r"(?:api|access|auth|secret|private|subscription|client|refresh|session|security)"
    r"[_-]?(?:key|token|secret)|secret|password|passwd|pwd"
)
_VENDOR_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "gsk_", "xai-", "pplx-", "tvly-", "nvapi-"),
    *("hf_", "r8_", "lsv2_", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-"),
    *("xoxb-", "xoxp-", "xapp-", "AIza", "ya29.", "eyJ"),
)
_VENDOR_PREFIX = "|".join(map(re.escape, _VENDOR_PREFIXES))
# Documentation shows where a secret goes, and answers quote it.
_PLACEHOLDER = (
    r"(?i:pass(?:word)?|pwd|secret|x+|\.+|\*+|(?:my|your).*pass.*|.*your[_-].*)|[<{$\[].*"
)


def is_placeholder(text: str) -> bool:
    return re.fullmatch(_PLACEHOLDER, text) is not None


def _is_password(text: str) -> bool:
    return not is_placeholder(text)


def _looks_generated(text: str) -> bool:
    """Whether the text looks like a random string, and not a word, a number or a variable."""
    if len(text) < 8 or is_placeholder(text):
        return False
    for run in re.findall(r"[A-Za-z\d]{6,}", text):
        is_mixed = not (run.isalpha() or run.isdigit())
        if is_mixed or len(run) >= 16 or (run.isdigit() and len(text) >= 20):
            return True
    return False


def _is_bearer_token(text: str) -> bool:
    """In a sentence, "bearer" may be followed by a long word."""
    is_word = text.isalpha() and text.islower() and len(text) < 20
    return _looks_generated(text) and not is_word


class _Form(NamedTuple):
    """One way in which a credential is written."""

    #: Any match holds one of these, in lower case. Looking for them is far quicker than matching.
    signs: tuple[str, ...]
    #: A regular expression with a group named "secret".
    pattern: str
    #: Tells a real secret in that group from a placeholder or an ordinary word.
    is_secret: Callable[[str], bool]


_FORMS_BY_PLACE = (
    # The password in a URL. After a host's name, the colon starts a port.
    _Form(
        ("://",),
        r"://[^\s/:@\[]*+:(?!\d++[/?#,])(?P<secret>[^\s\"'@]{1,500}+(?:@[^\s\"'@/?]++(?=@))*+)@",
        _is_password,
    ),
    # A token in the place of a URL's user.
    _Form(("://",), r"://(?P<secret>[\w.-]++)@", _looks_generated),
    # The password in a connection string. After a bracket or a comma, it is a call's keyword.
    _Form(
        ("host=", "server=", "dbname=", "source="),
        r"(?<![\w(])(?<![, ] )(?i:password|pwd)='?(?P<secret>[^\s;&\"',)]++)",
        _is_password,
    ),
    _Form(("passw", "pwd"), r"[?&](?i:password|pwd)=(?P<secret>[^\s&\"']++)", _is_password),
    _Form(
        ("key=", "token=", "sig=", "signature="),
        rf"[?&](?i:key|token|sig|(?:x-amz-|x-goog-)?signature)={_KEY}",
        _looks_generated,
    ),
    _Form(("bearer",), rf"\b(?i:bearer)(?: ++|%20){_KEY}", _is_bearer_token),
    _Form(
        ("authorization",),
        rf"(?i:authorization)\W{{1,6}}(?:b['\"])?(?:(?i:basic|token|key) ++|(?=\S{{20}})){_KEY}",
        _looks_generated,
    ),
    # A header, an argument or a setting, as in `x-api-key: ...` and `password='...'`. In source
    # code, as in `secret = other`, only a value in quotes is one.
    _Form(
        ("key", "token", "secret", "passw", "pwd"),
        rf"(?i:{_KEY_NAME})\\?['\"]?(?: ?: ?|=|(?: ?= |, )(?=b?\\?['\"]))(?:b?\\?['\"])?{_KEY}",
        _looks_generated,
    ),
    _Form(("private key-",), r"BEGIN [A-Z ]*PRIVATE KEY-----(?P<secret>[^-]{40,}+)", _is_password),
)
# Each of these has at least 15 letters, digits, dots and dashes in a row.
_FORMS_OF_LONG_WORDS = (
    _Form(
        tuple(prefix.lower() for prefix in _VENDOR_PREFIXES),
        rf"(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-F]{{2}}))"
        rf"(?P<secret>(?:{_VENDOR_PREFIX})[\w-]{{12,}}+(?:\.[\w-]{{8,}}+)*+)",
        _looks_generated,
    ),
    _Form(("akia", "asia"), r"(?<![A-Z\d])(?P<secret>A[KS]IA[A-Z\d]{16})\b", _looks_generated),
    _Form(
        ("hooks.slack.com", "/api/webhooks/"),
        rf"(?:hooks\.slack\.com/\w++|discord(?:app)?\.com/api/webhooks)/{_KEY}",
        _looks_generated,
    ),
)
# Turning each character of a word into "w" finds a long word sooner than a pattern would.
_WORD_CHARACTERS = f"{string.ascii_letters}{string.digits}_-.".encode()
_MARK_WORDS = bytes(ord("w") if byte in _WORD_CHARACTERS else ord(" ") for byte in range(256))
_LONG_WORD = b"w" * 15


def _signs_of(forms: Iterable[_Form]) -> list[str]:
    """The signs of these forms, less any that holds another and so need not be looked for."""
    signs = {sign for form in forms for sign in form.signs}
    return [sign for sign in signs if sum(other in sign for other in signs) == 1]


_SIGNS = _signs_of(_FORMS_BY_PLACE)
_SIGNS_WITHOUT_EQUALS = [sign for sign in _SIGNS if "=" not in sign]
# One pattern is quicker than a search for each sign, but only in text that is shorter than this.
_ANY_SIGN, _SHORT_TEXT = re.compile("|".join(map(re.escape, _SIGNS))), 200
_SIGNS_OF_LONG_WORDS = _signs_of(_FORMS_OF_LONG_WORDS)


def may_hold_credentials(text: str) -> bool:
    """A quick test, which is false for most text and never for text with a credential.

    Every stored value goes through it, and each sign costs a pass over the text. So whole groups
    of signs are ruled out first.
    """
    # Nearly every trace counts tokens, and those are not credentials.
    lowered = text.lower().replace("_tokens", " ")
    if len(text) < _SHORT_TEXT:
        has_sign = _ANY_SIGN.search(lowered) is not None
    else:
        has_sign = any(map(lowered.__contains__, _SIGNS if "=" in text else _SIGNS_WITHOUT_EQUALS))
    if has_sign:
        return True
    if len(text) < len(_LONG_WORD):
        return False
    has_long_word = _LONG_WORD in text.encode(errors="replace").translate(_MARK_WORDS)
    return has_long_word and any(map(lowered.__contains__, _SIGNS_OF_LONG_WORDS))


def find_credentials(text: str) -> Iterator[tuple[int, int]]:
    """Where each credential in the text starts and ends."""
    lowered = text.lower()
    for form in (*_FORMS_BY_PLACE, *_FORMS_OF_LONG_WORDS):
        if any(map(lowered.__contains__, form.signs)):
            for match in re.finditer(form.pattern, text):
                # A full stop after a key ends the sentence.
                secret = match["secret"].rstrip(".")
                if secret and form.is_secret(secret):
                    yield match.start("secret"), match.start("secret") + len(secret)


def is_credential_field(name: str, value: str) -> bool:
    """Whether an entry of a mapping, such as a request's headers, holds a credential."""
    if re.search(rf"(?i:{_KEY_NAME})$", name):
        return _looks_generated(value.rpartition(" ")[2])
    return name.lower().endswith("authorization") and any(find_credentials(f"{name}: {value}"))
