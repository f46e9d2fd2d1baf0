"""The command line, checked before anything is collected."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_evals.analysis.gate import check_rate
from pytest_evals.declare.options import check_option
from pytest_evals.engine.settings import RunSettings, parse_shard
from pytest_evals.errors import EvalsError
from pytest_evals.store.runs import DEFAULT_FOLDER

_TAKE_NO_VALUE = ("--eval-resume", "--eval-force-resume", "--eval-overlap")
_OVERRIDES: dict[str, Callable[[str], object]] = {
    "concurrency": int,
    "timeout": float,
    "rate_limit": str,
    "retries": int,
    "repeats": int,
}


class Flags(NamedTuple):
    """What the command line and the ini file ask for."""

    settings: RunSettings
    # Meta options that flags replace.
    overrides: dict[str, object]


def read_flags(config: pytest.Config, root: Path) -> Flags:
    here, option = config.invocation_params.dir, config.getoption
    eval_dir = root / DEFAULT_FOLDER
    if folder := option("eval_dir"):
        eval_dir = here / os.path.expanduser(folder)
    settings = RunSettings(
        root=root,
        eval_dir=eval_dir,
        name=option("eval_name"),
        tags=option("eval_tag") or [],
        notes=option("eval_notes"),
        min_pass_rate=_min_pass_rate(config),
        baseline=_run_reference(config, "eval_baseline"),
        fail_on_regression=option("fail_on_regression"),
        resume=option("eval_resume"),
        resume_from=_run_reference(config, "eval_resume_from"),
        force_resume=option("eval_force_resume"),
        ignore_env=_ini(config, "eval_ignore_env"),
        overlap=option("eval_overlap") or _ini(config, "eval_overlap"),
        rescore=_run_reference(config, "eval_rescore"),
        shard=parse_shard(option("eval_shard")),
    )
    return Flags(settings, _overrides(config))


def only_looks(config: pytest.Config) -> bool:
    """Whether pytest was asked to show what it would run, and to run none of it."""
    modes = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
    return any(config.getoption(mode, False) for mode in (*modes, "help", "markers", "cacheshow"))


def is_debugging(config: pytest.Config) -> bool:
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False))


def _ini(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(name)
    except (TypeError, ValueError) as error:
        raise EvalsError(f"Cannot read the ini option {name}: {error}") from None


def _run_reference(config: pytest.Config, name: str) -> str | Path | None:
    text: str | None = config.getoption(name)
    if text == "":
        raise EvalsError(f"--{name.replace('_', '-')} is empty. Name a run, or leave the flag out.")
    if text is None or text == "latest":
        return text
    # Made absolute now, because an eval file may change the working directory.
    path = config.invocation_params.dir / os.path.expanduser(text)
    return path if os.path.isfile(path) else text


def _min_pass_rate(config: pytest.Config) -> float | None:
    if (flag := config.getoption("min_pass_rate")) is not None:
        return check_rate(flag, "--min-pass-rate")
    try:
        setting = config.getini("eval_min_pass_rate")
    except (TypeError, pytest.UsageError):
        setting = _toml_number(config)
    if setting == "":
        return None
    return check_rate(setting, "eval_min_pass_rate")


def _toml_number(config: pytest.Config) -> object:
    """pytest 9 refuses a TOML number for a setting that pytest 8 can only read as text."""
    import tomllib

    assert config.inipath is not None
    document = tomllib.loads(config.inipath.read_text(encoding="utf-8"))
    return (document.get("pytest") or document["tool"]["pytest"])["eval_min_pass_rate"]


def _overrides(config: pytest.Config) -> dict[str, object]:
    overrides = {}
    for name, convert in _OVERRIDES.items():
        if (value := config.getoption(f"eval_{name}")) is not None:
            with suppress(ValueError):  # Left as text, the check below says what is wanted.
                value = convert(value)
            check_option(name, value, f"--eval-{name.replace('_', '-')}")
            overrides[name] = value
    return overrides


def intended_root(config: pytest.Config) -> Path:
    """The rootdir that pytest would have picked, had it known our flags.

    It picks one before plugins add their flags, and so takes the path in `--eval-json out.json`
    for the path of a test. If that also made it read another ini file, the run is refused.
    """
    here = config.invocation_params.dir
    words = [
        *os.environ.get("PYTEST_ADDOPTS", "").split(),
        *map(str, config.invocation_params.args),
    ]
    mistaken = [
        f"{flag}={value}"
        for flag, value in pairwise(words)
        if flag.startswith("--eval-")
        and "=" not in flag
        and flag not in _TAKE_NO_VALUE
        and os.path.exists(here / value)
    ]
    if not mistaken:
        return config.rootpath
    from _pytest.config.findpaths import determine_setup

    known = {
        "inifile": config.getoption("inifilename"),
        "override_ini": None,
        "args": config.getoption("file_or_dir"),
        "rootdir_cmd_arg": config.getoption("rootdir"),
        "invocation_dir": here,
    }
    # The parameters differ between versions of pytest.
    wanted = inspect.signature(determine_setup).parameters
    root, ini_file, *_ = determine_setup(**{name: known[name] for name in wanted})
    if ini_file != config.inipath:
        raise EvalsError(
            f"pytest took a flag's path for a test path, and so read {config.inipath or 'no file'} "
            f"instead of {ini_file or 'none'} for its settings. Write it with an equals sign: "
            f"{' '.join(mistaken)}"
        )
    return root
