"""A trial's conversation, steps, rankings and waterfall as lines of text."""

import heapq
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from pytest_evals.reports import conversation, figures
from pytest_evals.reports.conversation import Turn
from pytest_evals.reports.retrieval import Document, Ranking
from pytest_evals.reports.text import as_block, one_line
from pytest_evals.reports.trace import ShownStep, ShownTrace
from pytest_evals.store.records import Declaration, Trial

# A label and its text.
Field = tuple[str, str]

LONGEST_TEXT = 20_000
# With the label before it, a line this long fits in 100 columns.
LINE = 86
_SPEAKER = len("assistant  ")
_BAR = 32
_MOST_NAMED_TURNS = 3
_NAMED_TURN = re.compile(r"\b[Tt]urn (\d{1,6})\b")
_ALL = sys.maxsize


class Room(NamedTuple):
    """How much of a trial a view shows."""

    first_turns: int
    last_turns: int
    # Of the steps in one turn, or of the retrievals in a trace.
    steps: int
    documents: int
    # Each text is cut to one line of this length. None keeps its lines, and shows every step.
    line: int | None
    bars: int = 0


# The summary's first failures, and Markdown's.
BRIEF = Room(first_turns=1, last_turns=2, steps=4, documents=3, line=LINE)
# What pytest and junit give as the text of a failure.
MESSAGE = Room(first_turns=2, last_turns=8, steps=10, documents=5, line=300)
# A list of every failure in full, in which one long case must not bury the others.
LISTING = Room(first_turns=4, last_turns=16, steps=_ALL, documents=10, line=None, bars=40)
# One case that was asked for by its id.
WHOLE = Room(first_turns=_ALL, last_turns=0, steps=_ALL, documents=20, line=None, bars=_ALL)


def trace_fields(trial: Trial, declaration: Declaration, room: Room) -> Iterator[Field]:
    trace = ShownTrace(trial, declaration)
    if trace.turns:
        yield from _conversation(trace, _chosen_turns(trace.turns, trial, room), room)
        yield "ended", conversation.ending(trial, declaration)
    elif room.line is None:
        for index in range(len(trial.trace)):
            lines = _step_lines(trace.step(index), room)
            yield "" if index else "trace", _hanging(f"{index + 1}. ", lines, indent=3)
    else:
        yield from _rankings(trace, trial, room)
    if ranking := trace.retrievals.of_output:
        yield "ranking", "\n".join(_ranking_lines(ranking, room))
    if missed := trace.retrievals.missed():
        names = [one_line(name, 60) for name in missed.ids[: room.documents]]
        more = len(missed.ids) - len(names)
        listed = ", ".join(names) + (f" and {more:,} more" if more else "")
        yield (
            "missed" if missed.is_known else "relevant",
            f"{missed.summary}\n{listed}",
        )
    if room.bars and trace.waterfall.rows:
        yield "timeline", "\n".join(_waterfall_lines(trace, room.bars))


def _chosen_turns(turns: list[Turn], trial: Trial, room: Room) -> list[Turn]:
    """The first and the last turns, and any that a scorer's reason names, as `every_reply` does."""
    if len(turns) <= room.first_turns + room.last_turns + 1:
        return turns
    named = _NAMED_TURN.findall("\n".join(trial.reasons.values()))[:_MOST_NAMED_TURNS]
    last = turns[-1].number
    return [
        turn
        for turn in turns
        if not room.first_turns < turn.number <= last - room.last_turns or str(turn.number) in named
    ]


def _conversation(trace: ShownTrace, turns: list[Turn], room: Room) -> Iterator[Field]:
    previous = 0
    for turn in turns:
        if (skipped := turn.number - previous - 1) > 0:
            left_out = figures.counted(skipped, "turn")
            yield "...", f"{left_out} left out; pytest-evals show --case ID has every turn"
        previous = turn.number
        events = trace.events(turn)
        lines = []
        if turn.message is not None:
            lines.append(
                _event_text(ShownStep("user", "", "", [("content", turn.message)], None), room)
            )
        if len(events) > room.steps + 1:
            lines += [_event_text(event, room) for event in events[: room.steps // 2]]
            lines.append(f"... {len(events) - room.steps:,} steps left out")
            events = events[-(room.steps // 2) :]
        lines += [_event_text(event, room) for event in events]
        yield turn.title, "\n".join(lines)


def _event_text(step: ShownStep, room: Room) -> str:
    """Only the first line starts at the margin, so no text can pass for another speaker's."""
    is_speech = step.kind in ("user", "assistant")
    if room.line is not None:
        lines = [_gist(step, room.line - _SPEAKER)]
    else:
        lines = [step.name if is_speech else _titled(step.name, step.took)]
        for key, value in step.parts:
            text = as_block(value, LONGEST_TEXT)
            lines += _wrapped(text, LINE - _SPEAKER) if key == "content" else [f"{key}: {text}"]
    if step.ranking:
        lines += _ranking_lines(step.ranking, room, _SPEAKER)
    if not lines[0]:
        del lines[0]
    if is_speech and not lines:
        lines = ["(empty)"]
    return _hanging(f"{step.kind} ".ljust(_SPEAKER), lines, indent=_SPEAKER).rstrip()


def _gist(step: ShownStep, longest: int) -> str:
    """A step on one line, as in `find_order {"id": 7} -> shipped`."""
    if step.kind == "assistant":
        return one_line(dict(step.parts).get("content", ""), longest)
    leads = {"content": "", "arguments": "", "query": "", "result": "-> "}
    words = [leads.get(key, f"{key}: ") + one_line(value, longest) for key, value in step.parts]
    return one_line(" ".join(filter(None, [step.name, *words])), longest)


def _step_lines(step: ShownStep, room: Room) -> list[str]:
    lines = [_titled(f"{step.kind} {step.name}".rstrip(), step.took)]
    for key, value in step.parts:
        text = as_block(value, LONGEST_TEXT)
        lines.append(text if key == "content" else f"{key}: {text}")
    return lines + (_ranking_lines(step.ranking, room, indent=3) if step.ranking else [])


def _titled(name: str, took: str) -> str:
    return f"{name} ({took})".lstrip() if took else name


def _hanging(lead: str, lines: list[str], indent: int) -> str:
    first, newline, rest = "\n".join(lines).partition("\n")
    return lead + first + newline + textwrap.indent(rest, " " * indent)


def _wrapped(text: str, width: int) -> list[str]:
    """Prose is broken between words, where a terminal would run it under the margin."""
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    lines = [wrapper.wrap(line) if len(line) > width else [line] for line in text.split("\n")]
    return [line for parts in lines for line in parts]


def _rankings(trace: ShownTrace, trial: Trial, room: Room) -> Iterator[Field]:
    """The retrievals alone, for a view that has no room for the rest of the trace."""
    indexes = [index for index, step in enumerate(trial.trace) if step.get("type") == "retrieval"]
    for index in indexes[: room.steps]:
        step = trace.step(index)
        if step.ranking:
            lines = [_gist(step, room.line or LINE), *_ranking_lines(step.ranking, room)]
            yield "ranking", "\n".join(filter(None, lines))
    if len(indexes) > room.steps:
        yield "...", f"{figures.counted(len(indexes) - room.steps, 'retrieval')} left out"


def _ranking_lines(ranking: Ranking, room: Room, indent: int = 0) -> list[str]:
    shown = ranking.excerpt(room.documents)
    summary = ranking.summary
    if any(document.is_relevant for document in shown):
        summary += " (*)"
    if len(shown) < len(ranking.documents):
        summary += f"; {len(ranking.documents) - len(shown):,} not shown"
    digits = len(str(shown[-1].rank)) if shown else 0
    return [summary, *(_document_line(each, digits, LINE - indent) for each in shown)]


def _document_line(document: Document, digits: int, longest: int) -> str:
    line = f"{'*' if document.is_relevant else ' '} {document.rank:>{digits}}."
    if document.id is not None:
        line += f" {one_line(document.id, 40)}"
    if note := document.mark.removeprefix("relevant").lstrip(", "):
        line += f" ({note})"
    if document.text is not None:
        line += f"  {one_line(document.text, max(longest - len(line) - 2, 20))}"
    return line


def _waterfall_lines(trace: ShownTrace, most: int) -> Iterator[str]:
    """The bars come first, so that they line up whatever script the names are in."""
    waterfall = trace.waterfall
    longest = set(heapq.nlargest(most, waterfall.rows, key=lambda row: row.duration or 0))
    rows = [row for row in waterfall.rows if row in longest]
    places = [trace.place(row.index_in_trace) for row in rows]
    widest = max(map(len, places))
    for row, place in zip(rows, places, strict=True):
        kind, name, took = trace.heading(row.index_in_trace)
        bar = _bar(waterfall.extent(row), "=" if kind == "span" else "#")
        title = one_line(f"{kind} {name}".rstrip(), 40)
        yield f"{bar} {took:>8}  {place:>{widest}} {'  ' * row.depth}{title}"
    left, _, right = waterfall.ticks()
    yield left + right.rjust(_BAR - len(left))
    if len(rows) < len(waterfall.rows):
        yield f"The {len(rows):,} longest of {len(waterfall.rows):,} steps."


def _bar(extent: tuple[float, float] | None, sign: str) -> str:
    if extent is None:
        return "(no start time)".ljust(_BAR)
    left, width = extent
    first = min(round(left * _BAR), _BAR - 1)
    length = max(round((left + width) * _BAR) - first, 1)
    return ("." * first + sign * length).ljust(_BAR, ".")
