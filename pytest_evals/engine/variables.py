"""Environment variables as hashes, without their secrets."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import ClassVar

from pytest_evals.analysis.changes import is_ignored
from pytest_evals.store.hashes import short_hash
from pytest_evals.values.secrets import secrets_in_variable

# Masking leaves a short password alone, as it could be an ordinary word. But a short one is the
# easiest to recover from its hash, so here the name is enough.
_NAMES_A_SECRET = re.compile(r"SECRET|PASS(WORD|WD|PHRASE)|API_?KEY|_(PASS|PWD|TOKEN|PIN)$", re.I)
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*):[^/\s]*@")
_DOTENV_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))""",
    re.MULTILINE,
)


def hash_variables(variables: Mapping[str, str], ignored: Iterable[str] = ()) -> dict[str, str]:
    """Each variable's hash. Secrets are left out, and so is a password within a URL."""
    hashes = {}
    for name, value in variables.items():
        if _NAMES_A_SECRET.search(name) or is_ignored(name, ignored):
            continue
        secrets = secrets_in_variable(name, value)
        if value in secrets:
            continue
        value = _PASSWORD_IN_URL.sub(r"\1@", value)
        for secret in secrets:
            value = value.replace(secret, "")
        hashes[name] = short_hash(ascii((name, value)).encode())
    return hashes


def variables_named_in(text: str, hashes: Mapping[str, str]) -> dict[str, str]:
    """Those of the variables whose name is a word of the text.

    pydantic-settings reads OPENAI_MODEL into a field `openai_model`, so a name with an underscore
    also counts in lower case. A plain one does not, or every `path` would name PATH.
    """
    words = set(re.findall(r"\w+", text, re.ASCII))
    return {
        name: digest
        for name, digest in hashes.items()
        if name in words or ("_" in name and name.lower() in words)
    }


def is_dotenv(path: str) -> bool:
    return os.path.basename(path).startswith(".env.") or path.endswith(".env")


def dotenv_hash(text: str) -> str:
    """The hash of what a `.env` file sets, so that replacing a key in it changes nothing."""
    variables = {name: "".join(value).strip() for name, *value in _DOTENV_LINE.findall(text)}
    # Despite its name, the file may hold more than assignments, as `.env.yaml` does.
    rest = re.sub(r"(?m)(^|\s)#.*", "", _DOTENV_LINE.sub("", text)).split()
    return short_hash(ascii(sorted(hash_variables(variables).items()) + rest).encode())


class StartingEnvironment:
    """The environment as a run finds it, less what earlier runs in this process did to it."""

    # For each variable that a run changed: its value before, and the value that the run left.
    _changed_by_runs: ClassVar[dict[str, tuple[str | None, str | None]]] = {}

    def __init__(self) -> None:
        self._found = dict(os.environ)
        self.variables = self._found.copy()
        for name, (before, left) in self._changed_by_runs.items():
            if self._found.get(name) != left:
                continue  # The user has set it since.
            if before is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = before

    def note_end_of_run(self) -> None:
        # Another thread may remove a variable at any moment, and then a copy would raise.
        for name in {*self._found, *os.environ}:
            left = os.environ.get(name)
            if left != self._found.get(name):
                self._changed_by_runs[name] = (self.variables.get(name), left)
