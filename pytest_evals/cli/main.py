"""The `pytest-evals` command: its arguments, its output and its exit codes."""

import gc
import io
import os
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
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


class _Parser(ArgumentParser):
    """Exits as pytest does on wrong usage. argparse would exit 2, which means an interrupt."""

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE_ERROR, f"{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    # If a file is written to standard output, the text must not get mixed into it.
    stream = sys.stderr if STDOUT in vars(options).values() else sys.stdout
    options.color = stream.isatty() and not os.environ.get("NO_COLOR")
    # Runs hold no cycles, and searching them for some slows a large `diff` by a quarter or more.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        outcome: commands.Outcome = options.command(options)
        _print(outcome, stream, as_json=options.json)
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
    text = outcome.text
    if as_json:
        text = msgspec.json.format(msgspec.json.encode(outcome.data)).decode()
    try:
        print(text.rstrip("\n"), file=stream, flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _parser() -> ArgumentParser:
    parser = _Parser(
        prog="pytest-evals",
        description="Read, compare and merge the runs that `pytest --evals` stored.",
        epilog=_EPILOG,
    )
    _add_shared(parser)
    parser.set_defaults(json=False, eval_dir=None)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        name: str, command: Callable[[Namespace], commands.Outcome], summary: str
    ) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary, epilog=_EPILOG)
        subparser.set_defaults(command=command)
        _add_shared(subparser)
        return subparser

    add("list", commands.list_runs, "List the stored runs, newest first.")

    show = add("show", commands.show, "Show a run, its failures or one case.")
    _add_run(show)
    show.add_argument("--show-failures", action="store_true", help="show every failure in full")
    show.add_argument("--case", metavar="ID", help="show one case with its trace, by id or node id")

    diff = add("diff", commands.diff, "Show what broke and was fixed from A to B.")
    diff.add_argument("before", metavar="A", help="the earlier RUN")
    diff.add_argument("after", metavar="B", help="the later RUN")
    diff.add_argument("--all", action="store_true", help="show every case that changed")
    _add_regression_rule(diff)

    merge = add("merge", commands.merge, "Join a run's shards and apply the gates.")
    merge.add_argument("shards", metavar="RUN", nargs="+", help="every shard, in any order")
    _add_output(merge)
    merge.add_argument(
        "--min-pass-rate", metavar="RATE", help="from 0 to 1 (default: what the shards recorded)"
    )
    _add_baseline(merge)
    _add_regression_rule(merge)
    merge.add_argument(
        "-p",
        dest="plugins",
        metavar="MODULE",
        action="append",
        default=[],
        help="a module or .py file whose pytest_evals_metrics adds metrics (repeatable)",
    )

    baseline = add("baseline", commands.baseline, "Write a small run to commit.")
    _add_run(baseline)
    _add_output(baseline)

    report = add("report", commands.report, "Write a run as HTML, Markdown or CSV.")
    _add_run(report)
    for kind in commands.REPORT_KINDS:
        report.add_argument(f"--{kind}", type=Path, metavar="PATH", help=f"write {kind} to PATH")
    _add_baseline(report)

    prune = add("prune", commands.prune, "Delete old stored runs.")
    prune.add_argument(
        "--keep", type=int, metavar="N", required=True, help="how many of the newest runs stay"
    )
    return parser


def _add_shared(parser: ArgumentParser) -> None:
    # With no default of their own, these work before the command's name and after it.
    parser.add_argument(
        "--json", action="store_true", default=SUPPRESS, help="print JSON, not text"
    )
    parser.add_argument(
        "--eval-dir",
        type=Path,
        metavar="DIR",
        default=SUPPRESS,
        help="where runs are stored (default: the project's .evals)",
    )


def _add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", default="latest", help="default: latest")


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="PATH", required=True, help="the file to write"
    )


def _add_baseline(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--baseline", "--eval-baseline", metavar="RUN", help="an earlier run to compare with"
    )


def _add_regression_rule(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on-regression",
        choices=get_args(RegressionRule),
        help="exit 1 if any case broke, or if significantly more broke than were fixed",
    )
