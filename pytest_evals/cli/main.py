"""The `pytest-evals` command: its arguments, its output and its exit codes."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, TextIO, get_args

import msgspec

from pytest_evals.cli import commands
from pytest_evals.errors import EvalsError
from pytest_evals.reports.text import printable
from pytest_evals.store.files import STDOUT
from pytest_evals.store.records import RegressionRule

# The same numbers as pytest's.
OK, GATE_MISSED, INTERRUPTED, USAGE_ERROR = 0, 1, 2, 4

_EPILOG = (
    "RUN is a path, a run's name, a prefix of its uuid, or 'latest'. "
    "A PATH of - is standard output. "
    "Exit codes: 0 done, 1 gate missed, 2 interrupted, 4 wrong usage or unusable file."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE_ERROR, f"{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    # Runs hold no cycles, and scanning a large one for them takes as long as reading it.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        outcome: commands.Outcome = options.command(options)
        has_file_on_stdout = STDOUT in vars(options).values()
        _print(outcome, sys.stderr if has_file_on_stdout else sys.stdout, as_json=options.json)
    except EvalsError as error:
        print(f"pytest-evals: error: {printable(str(error))}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        if was_collecting:
            gc.enable()
    return OK if outcome.passed else GATE_MISSED


def _print(outcome: commands.Outcome, stream: TextIO, *, as_json: bool) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8" if as_json else None, errors="backslashreplace")
    if as_json:
        text = msgspec.json.format(msgspec.json.encode(outcome.data)).decode()
    else:
        text = outcome.render(stream.isatty() and not os.environ.get("NO_COLOR"))
    try:
        print(text.rstrip("\n"), file=stream, flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="pytest-evals",
        description="Read, compare and merge the runs that `pytest --evals` stored.",
        epilog=_EPILOG,
    )
    _add_shared(parser)
    parser.set_defaults(json=False, eval_dir=None)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        name: str, command: Callable[[argparse.Namespace], commands.Outcome], summary: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary, epilog=_EPILOG)
        subparser.set_defaults(command=command)
        _add_shared(subparser)
        return subparser

    add("list", commands.list_runs, "List the stored runs, newest first.")
    _show_arguments(add("show", commands.show, "Show a run, its failures or one case."))
    _diff_arguments(add("diff", commands.diff, "Show what broke and was fixed from A to B."))
    _merge_arguments(add("merge", commands.merge, "Join a run's shards and apply the gates."))
    _baseline_arguments(add("baseline", commands.baseline, "Write a small run to commit."))
    _report_arguments(add("report", commands.report, "Write a run as HTML, Markdown or CSV."))
    _prune_arguments(add("prune", commands.prune, "Delete old stored runs."))
    return parser


def _add_shared(parser: argparse.ArgumentParser) -> None:
    # With no default of their own, these work before the command's name and after it.
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON, not text"
    )
    parser.add_argument(
        "--eval-dir",
        type=Path,
        metavar="DIR",
        default=argparse.SUPPRESS,
        help="where runs are stored (default: the project's .evals)",
    )


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", default="latest", help="default: latest")


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="PATH", required=True, help="the file to write"
    )


def _add_baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline", "--eval-baseline", metavar="RUN", help="an earlier run to compare with"
    )


def _add_regression_rule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on-regression",
        choices=get_args(RegressionRule),
        help="exit 1 if any case broke, or if significantly more broke than were fixed",
    )


def _show_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--show-failures", action="store_true", help="show every failure in full")
    parser.add_argument(
        "--case", metavar="ID", help="show one case with its trace, by id or node id"
    )


def _diff_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help="the earlier RUN")
    parser.add_argument("after", metavar="B", help="the later RUN")
    parser.add_argument("--all", action="store_true", help="show every case that changed")
    _add_regression_rule(parser)


def _merge_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", metavar="RUN", nargs="+", help="every shard, in any order")
    _add_output(parser)
    parser.add_argument(
        "--min-pass-rate", metavar="RATE", help="from 0 to 1 (default: what the shards recorded)"
    )
    _add_baseline(parser)
    _add_regression_rule(parser)
    parser.add_argument(
        "-p",
        dest="plugins",
        metavar="MODULE",
        action="append",
        default=[],
        help="a module or .py file whose pytest_evals_metrics adds metrics (repeatable)",
    )


def _baseline_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    _add_output(parser)


def _report_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    for kind in commands.REPORT_KINDS:
        parser.add_argument(f"--{kind}", type=Path, metavar="PATH", help=f"write {kind} to PATH")
    _add_baseline(parser)


def _prune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep", type=int, metavar="N", required=True, help="how many of the newest runs stay"
    )
