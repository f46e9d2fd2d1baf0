"""A trace on a time axis, with each step under the one inside which it ran."""

from collections import defaultdict
from typing import NamedTuple

from pytest_evals.reports import figures
from pytest_evals.store.records import Step, Trial

# No trial takes a month. A larger number is a user's own value, such as a time since 1970.
_MOST_SECONDS = 31 * 24 * 3600
# Further levels are drawn at this depth, so that the names stay in view.
_DEEPEST = 8


class Row(NamedTuple):
    index_in_trace: int
    depth: int
    # In seconds, where known.
    start: float | None
    duration: float | None


class Waterfall:
    """A row for every step of a trace, or no rows if no step has both a start and a duration.

    Users' own steps may hold anything under the keys that are read here. What is no time, or names
    no span, is not drawn, and so is left for the trace to show as it is.

    Attributes:
        rows: Each step, followed by those inside it.
        origin: The time at the left end of the axis.
        length: The seconds that the axis covers.
    """

    def __init__(self, trial: Trial) -> None:
        self._trace = trace = trial.trace
        self.rows: list[Row] = []
        self.origin = self.length = 0.0
        # The index of the first step that has each name, and of each step's parent.
        self._spans: dict[str | int, int] = {}
        self._parents: dict[int, int] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        if not any(_start(step) is not None and duration(step) is not None for step in trace):
            return
        self._nest()
        self._add_rows()
        timed = [(row.start, row.duration or 0) for row in self.rows if row.start is not None]
        self.origin = min(0, *(start for start, _ in timed))
        self.length = max(trial.latency or 0, *map(sum, timed)) - self.origin

    def extent(self, row: Row) -> tuple[float, float] | None:
        """Where the row's bar starts and how wide it is, as fractions of the axis."""
        if row.start is None:
            return None
        length = self.length or 1
        return (row.start - self.origin) / length, (row.duration or 0) / length

    def ticks(self) -> list[str]:
        """The times at the left end of the axis, at its middle and at its right end."""
        times = [self.origin + share * self.length for share in (0, 0.5, 1)]
        return ["-" * (time < 0) + figures.seconds(abs(time)) if time else "0" for time in times]

    def drawn_keys(self, index: int) -> set[str]:
        """The keys of a step whose values the waterfall shows."""
        step = self._trace[index]
        is_placed = bool(self.rows) and _start(step) is not None
        is_drawn = {
            "start": is_placed,
            "span": _name(step, "span") is not None and (is_placed or index in self._children),
            "parent": index in self._parents,
        }
        return {key for key in is_drawn if is_drawn[key]}

    def _nest(self) -> None:
        for index, step in enumerate(self._trace):
            if (name := _name(step, "span")) is not None:
                self._spans.setdefault(name, index)
        for index, step in enumerate(self._trace):
            if (name := _name(step, "parent")) is not None and name in self._spans:
                self._parents[index] = self._spans[name]
                self._children[self._spans[name]].append(index)

    def _add_rows(self) -> None:
        every = range(len(self._trace))
        roots = self._by_start([index for index in every if index not in self._parents])
        seen = set()
        # No root leads to steps whose parents form a circle, so every step is tried after them.
        stack = [(index, 0) for index in reversed([*roots, *every])]
        while stack:
            index, depth = stack.pop()
            if index in seen:
                continue
            seen.add(index)
            step = self._trace[index]
            self.rows.append(Row(index, min(depth, _DEEPEST), _start(step), duration(step)))
            inside = self._by_start(self._children.get(index, []))
            stack += [(child, depth + 1) for child in reversed(inside)]

    def _by_start(self, indexes: list[int]) -> list[int]:
        """A step with no start stays behind the one that it follows in the trace."""
        starts = {}
        latest = float("-inf")
        for index in indexes:
            start = _start(self._trace[index])
            starts[index] = latest = latest if start is None else start
        return sorted(indexes, key=starts.__getitem__)


def duration(step: Step) -> float | None:
    seconds = _seconds(step.get("duration"))
    return seconds if seconds is not None and seconds >= 0 else None


def _start(step: Step) -> float | None:
    return _seconds(step.get("start"))


def _seconds(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if abs(value) < _MOST_SECONDS else None


def _name(step: Step, key: str) -> str | int | None:
    name = step.get(key)
    return name if isinstance(name, str | int) else None
