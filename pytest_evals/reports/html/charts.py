"""What the charts show. Positions are fractions of a chart's width or height, from 0 to 1."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pytest_evals.analysis.gate import pass_rate_bar
from pytest_evals.analysis.threshold import reaches
from pytest_evals.reports import figures, wording
from pytest_evals.reports.tables import Variants
from pytest_evals.store.records import EvalResult, Run

_SCORE_BINS = 20
_SPENDING_BINS = 30
_MOST_RUNS = 30
_SHADES = 5

# A place on an axis, and its label.
Tick = tuple[float, str]
# The results of each eval in earlier runs, by key, oldest first.
History = dict[str, list[tuple[Run, EvalResult]]]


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
    threshold = result.declaration.threshold_of(name)
    # The cases are counted by their bin, and by whether they are below the threshold.
    counts: Counter[tuple[int, bool]] = Counter()
    for case in result.cases:
        if (value := case.scores.get(name)) is not None:
            index = min(int(value * _SCORE_BINS + 1e-9), _SCORE_BINS - 1)
            counts[index, threshold is not None and not reaches(value, threshold)] += 1
    tallest = max(counts.values(), default=1)
    filled = {index for index, _ in counts}
    bins = []
    for (index, low), count in sorted(counts.items()):
        start, end = index / _SCORE_BINS, (index + 1) / _SCORE_BINS
        split = (index, not low) in counts
        left, width = start, end - start
        if split and threshold is not None:
            width /= 2
            if low:
                end = threshold
            else:
                left, start = left + width, threshold
        span = f"from {figures.number(start)} to" if start < end else "at"
        title = f"{figures.counted(count, 'case')} {span} {figures.number(end)}"
        if low:
            title += ", below the threshold"
        # Next to another bar, a count that takes several digits would run into its neighbour's.
        crowded = split or not filled.isdisjoint((index - 1, index + 1))
        label = "" if crowded and tallest > 9 else f"{count:,}"
        bins.append(Bin(left, width, _height(count, tallest), title, low, label))
    return Histogram(bins, [(0, "0"), (0.5, "0.5"), (1, "1")], threshold)


def _height(count: int, tallest: int) -> float:
    # A bin with one case among thousands must still be visible.
    return max(count / tallest, 0.04)


def latencies(variants: Variants) -> list[Histogram]:
    return _spending(variants, "latency", figures.seconds, smallest=0.001)


def costs(variants: Variants) -> list[Histogram]:
    return _spending(variants, "cost_usd", figures.dollars, smallest=0)


def _spending(
    variants: Variants, field: str, write: Callable[[float], str], smallest: float
) -> list[Histogram]:
    """A histogram for each variant, all on one scale; none if there is nothing to see."""
    samples = []
    for result in variants:
        values = [getattr(trial, field) for case in result.cases for trial in case.all_trials]
        samples.append([value for value in values if value is not None])
    ordered = sorted(value for sample in samples for value in sample)
    # One straggler would squeeze everything else into the first bin.
    top = ordered[int(len(ordered) * 0.99)] if ordered else 0
    if top <= smallest:
        return []
    last = f"{write(top)}+" if ordered[-1] > top else write(top)
    ticks = [(0, "0"), (0.5, write(top / 2)), (1, last)]
    return [Histogram(_even_bins(sample, top, write), ticks) for sample in samples]


def _even_bins(values: Sequence[float], top: float, write: Callable[[float], str]) -> list[Bin]:
    counts = Counter(min(int(value / top * _SPENDING_BINS), _SPENDING_BINS - 1) for value in values)
    width = 1 / _SPENDING_BINS
    bins = []
    for index, count in sorted(counts.items()):
        title = f"{figures.counted(count, 'trial')} from {write(index * width * top)}"
        bins.append(Bin(index * width, width, _height(count, max(counts.values())), title))
    return bins


def repeats(result: EvalResult) -> Plot:
    last = result.declaration.repeats
    series: dict[str, list[Point]] = {"pass@k": [], "pass^k": []}
    for kind in ("pass@", "pass^"):
        for k in range(1, last + 1):
            name = f"{kind}{k}"
            if result.metrics.get(name) is not None:
                title = f"{name} {wording.metric(result, name)}"
                series[f"{kind}k"].append(Point((k - 1) / (last - 1), result.metrics[name], title))
    ks = range(last, 0, -math.ceil(last / 8))
    return Plot(series, [((k - 1) / (last - 1), f"k={k}") for k in ks], _percent_ticks(0, 1))


def history_by_eval(run: Run, stored: Iterable[Run]) -> History:
    """The results from before `run`. Runs of only some of their cases are left out."""
    history: History = defaultdict(list)
    for other in stored:
        is_earlier = other.uuid != run.uuid and other.started <= run.started
        if is_earlier and other.status == "complete" and not (other.partial or other.shard):
            for result in other.evals:
                history[result.key].append((other, result))
    return history


def trend(run: Run, result: EvalResult, history: History) -> Plot | None:
    """The eval's pass rate up to this run, or None if it has fewer than two to show."""
    rated = [
        (other, same, same.pass_rate, same.interval)
        for other, same in [*history.get(result.key, []), (run, result)]
        if same.pass_rate is not None and same.interval
    ][-_MOST_RUNS:]
    if len(rated) < 2:
        return None
    bar = pass_rate_bar(run, result)
    levels = [end for *_, interval in rated for end in interval]
    if bar is not None:
        levels.append(bar)
    bottom, top = math.floor(min(levels) * 10) / 10, math.ceil(max(levels) * 10) / 10

    def height(rate: float) -> float:
        return (rate - bottom) / (top - bottom)

    points = []
    for index, (other, same, rate, (low, high)) in enumerate(rated):
        when = f"{wording.run_label(other)}, {wording.started(other)}"
        title = f"{when}: {wording.pass_rate(other, same)} ({figures.interval((low, high))})"
        x = index / (len(rated) - 1)
        points.append(Point(x, height(rate), title, (height(low), height(high))))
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
