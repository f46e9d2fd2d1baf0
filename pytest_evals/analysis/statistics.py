"""Intervals, estimators and paired tests, on plain numbers."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import add
from typing import NamedTuple

SIGNIFICANCE = 0.05

_Z_95 = 1.959963984540054
_RESAMPLES = 9_999
# Additions that counting every pattern of signs may cost before patterns are sampled instead.
_EXACT_BUDGET = 300_000


class PValues(NamedTuple):
    two_sided: float
    # One-sided, for "it got worse".
    worse: float


def wilson_interval(passed: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of `passed / total`."""
    z_squared = _Z_95**2
    centre = (passed + z_squared / 2) / (total + z_squared)
    spread = _Z_95 * math.sqrt(passed * (total - passed) / total + z_squared / 4)
    spread /= total + z_squared
    low = 0.0 if passed == 0 else centre - spread
    high = 1.0 if passed == total else centre + spread
    return low, high


def percentile(ordered: Sequence[float], fraction: float) -> float:
    """A quantile of sorted values, interpolated linearly between its two neighbours."""
    place = fraction * (len(ordered) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def pass_all(trials: int, passes: int, k: int) -> float:
    """pass^k: the unbiased estimate of the chance that k trials all pass."""
    return math.comb(passes, k) / math.comb(trials, k)


def pass_any(trials: int, passes: int, k: int) -> float:
    """pass@k: the unbiased estimate of the chance that one of k trials passes."""
    return 1 - pass_all(trials, trials - passes, k)


def mcnemar(broke: int, fixed: int) -> PValues:
    """The exact McNemar test: if nothing changed, each flipped case is a toss of a fair coin."""
    flips = broke + fixed
    nearer_tail = _heads_at_most(min(broke, fixed), flips)
    return PValues(min(1.0, 2 * nearer_tail), _heads_at_most(fixed, flips))


def _heads_at_most(heads: int, tosses: int) -> float:
    if heads >= tosses:
        return 1.0
    if 2 * heads >= tosses:
        return 1 - _heads_at_most(tosses - heads - 1, tosses)
    # Working in logarithms, from the largest term down, keeps a million tosses from overflowing.
    ways = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(tosses - heads + 1)
    term = total = 1.0
    for count in range(heads, 0, -1):
        term *= count / (tosses - count + 1)
        total += term
    # The last digits are noise, and would show 1/16 as 0.06249999999999.
    return float(f"{total * math.exp(ways - tosses * math.log(2)):.12g}")


def sign_flip(differences: Iterable[int], seed: int = 0) -> PValues:
    """The paired permutation test: if nothing changed, each difference could have either sign.

    Differences are whole numbers in any one unit, so that ties are exact. Small samples are
    counted exactly; large ones are resampled with `seed`. Their order never matters.
    """
    moved = [difference for difference in differences if difference]
    sizes = Counter(map(abs, moved))
    weight = sum(map(abs, moved))
    gained = (weight + sum(moved)) // 2
    # Gains and losses are symmetric, so each tail is "this little gained, or less".
    limits = (min(gained, weight - gained), gained)
    if len(moved) * weight <= _EXACT_BUDGET:
        nearer, worse = _counted_tails(sizes, limits)
    else:
        nearer, worse = _sampled_tails(sizes, limits, seed)
    return PValues(min(1.0, 2 * nearer), min(1.0, worse))


def _counted_tails(sizes: Counter[int], limits: Sequence[int]) -> list[float]:
    """For each limit, the share of all patterns of signs whose gains add up to at most that."""
    # ways[n] is the number of patterns whose gains add up to n.
    ways = [1]
    for size in sizes.elements():
        padding = [0] * size
        ways = list(map(add, ways + padding, padding + ways))
    return [sum(ways[: limit + 1]) / (1 << sizes.total()) for limit in limits]


def _sampled_tails(sizes: Counter[int], limits: Sequence[int], seed: int) -> list[float]:
    """The same shares as `_counted_tails` gives, estimated from random patterns."""
    toss = random.Random(seed).getrandbits
    gains = [0] * _RESAMPLES
    # Each case's sign is one random bit, and the cases of one size are drawn at once.
    for size, count in sorted(sizes.items()):
        gains = [gain + size * toss(count).bit_count() for gain in gains]
    tails = []
    for limit in limits:
        sampled = (1 + sum(gain <= limit for gain in gains)) / (1 + _RESAMPLES)
        tails.append(min(sampled, _hoeffding_bound(sizes, limit)))
    return tails


def _hoeffding_bound(sizes: Counter[int], limit: int) -> float:
    """An upper bound on a tail.

    Sampling gives no p-value below 1e-4, and Holm's correction for many evals would make that
    insignificant however clear the drop was.
    """
    shortfall = max(0.0, sum(size * count for size, count in sizes.items()) / 2 - limit)
    return math.exp(-2 * shortfall**2 / sum(size**2 * count for size, count in sizes.items()))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values adjusted for being tested together, in the order given."""
    adjusted = [1.0] * len(p_values)
    smallest_first = sorted(range(len(p_values)), key=lambda index: p_values[index])
    floor = 0.0
    for rank, index in enumerate(smallest_first):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted
