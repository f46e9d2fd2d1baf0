"""What the charts show. Positions are fractions of a chart's width or height, from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_evals.analysis.threshold import reaches
from pytest_evals.reports import figures, wording
from pytest_evals.reports.tables import Variants
from pytest_evals.store.records import EvalResult, Run, Trial

_SCORE_BINS = 20
_SPENDING_BINS = 30
_MOST_RUNS = 30
_SHADES = 5

Tick = tuple[float, str]


class Bin(NamedTuple):
    start: float
    width: float
    height: float
    title: str
    low: bool = False
    label: str = ""


class Histogram(NamedTuple):
    bins: list[Bin]
    ticks: list[Tick]
    marker: float | None = None


class Point(NamedTuple):
    x: float
    y: float
    title: str
    interval: tuple[float, float] | None = None


class Plot(NamedTuple):
    series: dict[str, list[Point]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    marker: float | None = None


def scores(result: EvalResult, name: str) -> Histogram:
    """A scorer's values. A bin that the threshold falls in is split there."""
    threshold = result.declaration.threshold
    counts: dict[tuple[int, bool], int] = {}
    for case in result.cases:
        if (value := case.scores.get(name)) is not None:
            index = min(int(value * _SCORE_BINS + 1e-9), _SCORE_BINS - 1)
            key = (index, not reaches(value, threshold))
            counts[key] = counts.get(key, 0) + 1
    tallest = max(counts.values(), default=1)
    filled = {index for index, _ in counts}
    bins = []
    for (index, low), count in sorted(counts.items()):
        start, end = index / _SCORE_BINS, (index + 1) / _SCORE_BINS
        split = (index, not low) in counts
        width = (end - start) / (2 if split else 1)
        left = start + width if split and not low else start
        if split:
            start, end = (start, threshold) if low else (threshold, end)
        span = f"from {figures.number(start)} to" if start < end else "at"
        title = f"{figures.counted(count, 'case')} {span} {figures.number(end)}"
        title += ", below the threshold" * low
        # Next to another bar, a count that takes several digits would run into its neighbour's.
        crowded = split or not filled.isdisjoint((index - 1, index + 1))
        label = "" if crowded and tallest > 9 else f"{count:,}"
        bins.append(Bin(left, width, _height(count, tallest), title, low, label))
    return Histogram(bins, [(0, "0"), (0.5, "0.5"), (1, "1")], threshold)


def _height(count: int, tallest: int) -> float:
    # One case among thousands is still to be seen.
    return max(count / tallest, 0.04)


def latencies(variants: Variants) -> list[Histogram]:
    return _spending(variants, lambda trial: trial.latency, figures.seconds, smallest=0.001)


def costs(variants: Variants) -> list[Histogram]:
    return _spending(variants, lambda trial: trial.cost_usd, figures.dollars, smallest=0)


def _spending(
    variants: Variants,
    read: Callable[[Trial], float | None],
    write: Callable[[float], str],
    smallest: float,
) -> list[Histogram]:
    """A histogram for each variant, all on one scale; none if there is nothing to see."""
    samples = [
        [value for case in result.cases for t in case.all_trials if (value := read(t)) is not None]
        for result in variants
    ]
    ordered = sorted(value for sample in samples for value in sample)
    # One straggler would squeeze everything else into the first bin.
    top = ordered[int(len(ordered) * 0.99)] if ordered else 0
    if top <= smallest:
        return []
    ticks = [(0, "0"), (0.5, write(top / 2)), (1, write(top) + "+" * (ordered[-1] > top))]
    return [Histogram(_even_bins(sample, top, write), ticks) for sample in samples]


def _even_bins(values: Sequence[float], top: float, write: Callable[[float], str]) -> list[Bin]:
    counts = [0] * _SPENDING_BINS
    for value in values:
        counts[min(int(value / top * _SPENDING_BINS), _SPENDING_BINS - 1)] += 1
    width = 1 / _SPENDING_BINS
    return [
        Bin(
            index * width,
            width,
            _height(count, max(counts)),
            f"{figures.counted(count, 'trial')} from {write(index * width * top)}",
        )
        for index, count in enumerate(counts)
        if count
    ]


def repeats(result: EvalResult) -> Plot:
    last = result.declaration.repeats
    series = {
        f"pass{sign}k": [
            Point((k - 1) / (last - 1), value, f"{name} {wording.metric(result, name)}")
            for k in range(1, last + 1)
            if (value := result.metrics.get(name := f"pass{sign}{k}")) is not None
        ]
        for sign in "@^"
    }
    ks = range(last, 0, -math.ceil(last / 8))
    return Plot(series, [((k - 1) / (last - 1), f"k={k}") for k in ks], _percent_ticks(0, 1))


def trend(run: Run, result: EvalResult, history: Sequence[Run]) -> Plot | None:
    """The eval's pass rate up to this run. Earlier runs of only some of its cases are left out."""
    earlier = [
        (other, same)
        for other in history
        if other.uuid != run.uuid and other.started <= run.started
        if other.status == "complete" and not (other.partial or other.shard)
        for same in other.evals
        if same.key == result.key
    ]
    rated = [
        (other, same, same.pass_rate, same.interval)
        for other, same in [*earlier, (run, result)]
        if same.pass_rate is not None and same.interval
    ][-_MOST_RUNS:]
    if len(rated) < 2:
        return None
    bar = wording.pass_rate_bar(run, result)
    levels = [end for *_, interval in rated for end in interval] + ([] if bar is None else [bar])
    bottom, top = math.floor(min(levels) * 10) / 10, math.ceil(max(levels) * 10) / 10

    def height(rate: float) -> float:
        return (rate - bottom) / (top - bottom)

    points = [
        Point(
            index / (len(rated) - 1),
            height(rate),
            f"{wording.run_label(other)}, {wording.started(other)}: "
            f"{wording.pass_rate(other, same)} ({figures.interval((low, high))})",
            (height(low), height(high)),
        )
        for index, (other, same, rate, (low, high)) in enumerate(rated)
    ]
    first, last = rated[0][0], rated[-1][0]
    ends = [
        (0.0, wording.started(first)),
        (1, "this run" if last is run else wording.started(last)),
    ]
    marker = None if bar is None else height(bar)
    return Plot({"pass rate": points}, ends, _percent_ticks(bottom, top), marker)


def _percent_ticks(bottom: float, top: float) -> list[Tick]:
    return [(at, f"{bottom + at * (top - bottom):.0%}") for at in (0, 0.5, 1)]


def shade(count: int, row: Sequence[int]) -> int:
    """How dark a cell of the confusion matrix is, by its share of the row."""
    return math.ceil(count / sum(row) * _SHADES) if count else 0
