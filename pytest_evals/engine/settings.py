"""What is chosen for a whole run, by pytest's flags or by `evaluate()`'s keywords."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias, get_args

import msgspec

from pytest_evals.errors import EvalsError
from pytest_evals.store.records import RegressionRule
from pytest_evals.store.runs import PROJECT_FILES

RunReference: TypeAlias = str | os.PathLike[str]


class RunSettings(msgspec.Struct, kw_only=True):
    """Each field but `root` has the meaning of the flag or ini option of that name."""

    # The project's root, from which the paths in a stored run start.
    root: Path
    eval_dir: Path
    name: str | None = None
    tags: list[str] = []
    notes: str | None = None
    min_pass_rate: float | None = None
    baseline: RunReference | None = None
    fail_on_regression: RegressionRule | None = None
    # Each of the two after it implies `resume`.
    resume: bool = False
    resume_from: RunReference | None = None
    force_resume: bool = False
    # Names or glob patterns of environment variables that a resume or a merge does not compare.
    ignore_env: list[str] = []
    overlap: bool = False
    rescore: RunReference | None = None
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.resume_from or self.force_resume:
            self.resume = True
        if self.fail_on_regression not in (None, *get_args(RegressionRule)):
            raise EvalsError(
                f'fail_on_regression is {self.fail_on_regression!r}; use "any" or "significant".'
            )
        if self.fail_on_regression and not self.baseline and not self.shard:
            raise EvalsError("--fail-on-regression needs a run to compare with: --eval-baseline.")
        if self.name == "latest":
            raise EvalsError('"latest" always means the newest run; choose another name.')


def ignored_variables_in_ini(root: Path) -> list[str]:
    """The ini option `eval_ignore_env`, for `evaluate()`, which runs without pytest."""
    for name in PROJECT_FILES:
        path = root / name
        if name == "setup.py" or not path.is_file():
            continue
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "eval_ignore_env" in text:
            value = _pytest_section(path, text).get("eval_ignore_env", [])
            if isinstance(value, list):
                return list(map(str, value))
            return str(value).split()
    return []


def _pytest_section(path: Path, text: str) -> Mapping[str, object]:
    import configparser
    import tomllib

    try:
        if path.suffix == ".toml":
            document = tomllib.loads(text)
            table = document.get("tool", document).get("pytest", {})
            return dict(table.get("ini_options", table))
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(text)
    except (tomllib.TOMLDecodeError, configparser.Error) as error:
        raise EvalsError(f"Cannot read eval_ignore_env from {path}: {error}") from None
    for section in ("pytest", "tool:pytest"):
        if section in parser:
            return parser[section]
    return {}


def parse_shard(value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d+)/(\d+)", str(value).strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise EvalsError(f'The shard is {value!r}, but must be like "2/4": from 1/4 to 4/4.')
    return int(found[1]), int(found[2])


def in_shard(case_id: str, shard: tuple[int, int] | None) -> bool:
    """A case's shard follows from its id alone, so that adding a case moves no other."""
    if shard is None:
        return True
    # A CRC is linear, so similar ids would fall into patterns; the multiplication scatters them.
    scattered = zlib.crc32(case_id.encode()) * 0x9E3779B1 & 0xFFFFFFFF
    number, count = shard
    return (scattered * count) >> 32 == number - 1
