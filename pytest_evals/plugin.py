"""The pytest entry point. It is loaded in every run, so all real work waits for `--evals`."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_evals.session.wiring import Wiring

_WIRING: pytest.StashKey[Wiring] = pytest.StashKey()
_FLAGS = {
    "--min-pass-rate": ("RATE", "fail unless each eval passes this share of its cases, as in 0.9"),
    "--fail-on-regression": ("any|significant", "fail if cases broke since --eval-baseline"),
    "--eval-baseline": ("RUN", "compare with this run: a path, name, uuid prefix or 'latest'"),
    "--eval-resume-from": ("RUN", "resume this run, and not the latest"),
    "--eval-rescore": ("RUN", "score that run's stored outputs again, calling no target"),
    "--eval-concurrency": ("N", "cases in flight at once, in total across workers"),
    "--eval-timeout": ("SECONDS", "time limit for each case"),
    "--eval-rate-limit": ("RATE", "case starts, as in 600/min, in total across workers"),
    "--eval-retries": ("N", "tries after a rate limit or an outage (default 5)"),
    "--eval-repeats": ("N", "trials of each case"),
    "--eval-shard": ("I/N", "run one stable part, as in 2/4, and leave the gates to merge"),
    "--eval-name": ("NAME", "name the run"),
    "--eval-notes": ("TEXT", "store a note with the run"),
    "--eval-dir": ("DIR", "where runs are stored (default: .evals in the rootdir)"),
    "--eval-json": ("PATH", "also write the run's JSON artifact here"),
    "--eval-html": ("PATH", "write a self-contained HTML report"),
    "--eval-markdown": ("PATH", "write a Markdown summary"),
    "--eval-csv": ("PATH", "write one CSV row for each case"),
}
_SWITCHES = {
    "--evals": "collect and run Eval classes, one item for each case",
    "--show-failures": "show every case that did not pass, not just the first few",
    "--eval-resume": "finish the latest run, if it is incomplete or has errored cases",
    "--eval-force-resume": "resume in spite of a change, and score the stored outputs again",
    "--eval-overlap": "let evals with different targets, and variants, run at the same time",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evals", "evals for agents and models")
    for flag, text in _SWITCHES.items():
        group.addoption(flag, action="store_true", help=text)
    for flag, (metavar, text) in _FLAGS.items():
        group.addoption(flag, metavar=metavar, help=text)
    group.addoption("--eval-tag", action="append", metavar="TAG", help="tag the run; repeatable")
    parser.addini("eval_files", "glob patterns of eval files", type="args", default=["evals.py"])
    parser.addini("eval_min_pass_rate", "default for --min-pass-rate")
    parser.addini("eval_overlap", "default for --eval-overlap", type="bool", default=False)
    parser.addini("eval_ignore_env", "environment variables that a resume ignores", type="args")


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_evals import hookspecs

    pluginmanager.add_hookspecs(hookspecs)


class _PlainImports:
    """Keeps this package from pytest's assertion rewriter, under `--evals`.

    The rewriter cannot use the bytecode that pip compiled. Where it cannot cache its own, it would
    compile every module in every run.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_evals.") else None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.evals:
        _wiring(early_config)


def _wiring(config: pytest.Config) -> Wiring:
    if _WIRING not in config.stash:
        finder = _PlainImports()
        sys.meta_path.insert(0, finder)
        config.add_cleanup(
            lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None
        )
        from pytest_evals.session.wiring import Wiring

        config.stash[_WIRING] = Wiring(config)
    return config.stash[_WIRING]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "evals: a case of an Eval class, added by --evals")
    if config.getoption("evals"):
        _wiring(config).install()
        return
    typed = {str(argument).partition("=")[0] for argument in config.invocation_params.args}
    for gate in typed & {"--min-pass-rate", "--fail-on-regression"}:
        raise pytest.UsageError(f"{gate} gates evals, and none run without --evals. Add --evals.")


def pytest_terminal_summary(terminalreporter: Any, exitstatus: int, config: pytest.Config) -> None:
    if config.getoption("evals") or config.args_source is not config.ArgsSource.ARGS:
        return
    named = [config.invocation_params.dir / name.partition("::")[0] for name in config.args]
    patterns = config.getini("eval_files")
    found_nothing = exitstatus in (pytest.ExitCode.NO_TESTS_COLLECTED, pytest.ExitCode.USAGE_ERROR)
    if any(path.match(pattern) for path in named for pattern in patterns) or (
        found_nothing and "pytest_evals.eval" in sys.modules
    ):
        terminalreporter.write_line("Evals run only with --evals; add it to run them.")
