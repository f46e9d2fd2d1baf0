"""What is chosen for a whole run, by pytest's flags or by `evaluate()`'s keywords."""

import os
import re
import zlib
from pathlib import Path
from typing import Any, TypeAlias, get_args

import msgspec

from pytest_evals.errors import EvalsError
from pytest_evals.store.records import RegressionRule

RunReference: TypeAlias = str | os.PathLike[str]


class RunSettings(msgspec.Struct, kw_only=True):
    root: Path
    eval_dir: Path
    name: str | None = None
    tags: list[str] = []
    notes: str | None = None
    min_pass_rate: float | None = None
    baseline: RunReference | None = None
    fail_on_regression: RegressionRule | None = None
    resume: bool = False
    rescore: RunReference | None = None
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.fail_on_regression not in (None, *get_args(RegressionRule)):
            raise EvalsError(
                f'fail_on_regression is {self.fail_on_regression!r}; use "any" or "significant".'
            )
        if self.fail_on_regression and not self.baseline and not self.shard:
            raise EvalsError("--fail-on-regression needs a run to compare with: --eval-baseline.")
        if self.name == "latest":
            raise EvalsError('"latest" always means the newest run; choose another name.')


def parse_shard(value: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d+)/(\d+)", str(value).strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise EvalsError(f'The shard is {value!r}, but must be like "2/4": from 1/4 to 4/4.')
    return int(found[1]), int(found[2])


def in_shard(case_id: str, shard: tuple[int, int] | None) -> bool:
    """By id, so that adding a case moves no other."""
    if shard is None:
        return True
    # A CRC is linear, so similar ids would fall into patterns; the multiplication scatters them.
    scattered = zlib.crc32(case_id.encode()) * 0x9E3779B1 & 0xFFFFFFFF
    return scattered * shard[1] >> 32 == shard[0] - 1
