import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from pytest_evals.analysis import statistics

counts = st.integers(0, 30) | st.integers(0, 3000)


@given(counts, counts)
def test_wilson_agrees_with_statsmodels(passed, failed):
    total = max(1, passed + failed)
    low, high = statistics.wilson_interval(passed, total)
    assert (low, high) == pytest.approx(proportion_confint(passed, total, method="wilson"))
    assert 0 <= low <= passed / total <= high <= 1


@given(counts, counts)
def test_mcnemar_agrees_with_statsmodels_and_scipy(broke, fixed):
    ours = statistics.mcnemar(broke, fixed)
    two_sided = their_mcnemar([[0, broke], [fixed, 0]], exact=True).pvalue
    worse = stats.binom.cdf(fixed, broke + fixed, 0.5)
    assert ours == pytest.approx((two_sided, worse), rel=1e-9, abs=1e-250)


def test_mcnemar_at_its_extremes():
    assert statistics.mcnemar(0, 0) == (1, 1)
    assert statistics.mcnemar(5, 0) == (0.0625, 0.03125)
    huge = statistics.mcnemar(501_000, 499_000).worse
    assert huge == pytest.approx(stats.binom.cdf(499_000, 1_000_000, 0.5), rel=1e-6)


@given(st.lists(st.integers(-4, 4), min_size=2, max_size=9))
def test_small_sign_flip_agrees_with_scipy(differences):
    theirs = [
        stats.permutation_test(
            (np.array(differences),), np.sum, permutation_type="samples", alternative=side
        ).pvalue
        for side in ("two-sided", "less")
    ]
    assert statistics.sign_flip(differences) == pytest.approx(theirs)


@pytest.mark.parametrize("seed", range(4))
def test_sampled_sign_flip_is_near_the_exact_value(seed):
    differences = random.Random(seed).choices(range(-4, 5), k=1500)
    chances = np.array([1.0])
    for size in filter(None, map(abs, differences)):
        chances = np.convolve(chances, [0.5, *[0] * (size - 1), 0.5])
    exact = chances[: sum(d for d in differences if d > 0) + 1].sum()
    assert statistics.sign_flip(differences).worse == pytest.approx(exact, abs=0.02)


def test_sign_flip_is_seeded_and_ignores_order():
    differences = random.Random(0).choices(range(-3, 4), k=2000)
    first = statistics.sign_flip(differences)
    assert first == statistics.sign_flip(reversed(differences))
    assert first != statistics.sign_flip(differences, seed=1)


def test_sampling_puts_no_floor_under_a_clear_drop():
    ours = statistics.sign_flip([-1] * 700 + [1] * 300).worse
    assert statistics.mcnemar(700, 300).worse <= ours < 1e-30


@settings(max_examples=15)  # statsmodels collects garbage in every call.
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_agrees_with_statsmodels(p_values):
    assert statistics.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@given(st.lists(st.floats(0, 1e4), min_size=1, max_size=50), st.sampled_from([0.5, 0.95]))
def test_percentile_agrees_with_numpy(values, fraction):
    ours = statistics.percentile(sorted(values), fraction)
    assert ours == pytest.approx(np.quantile(values, fraction))


@given(st.lists(st.booleans(), min_size=1, max_size=7))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_trials(trials):
    for k in range(1, len(trials) + 1):
        choices = list(itertools.combinations(trials, k))
        figures = (len(trials), sum(trials), k)
        assert math.isclose(statistics.pass_any(*figures), np.mean(list(map(any, choices))))
        assert math.isclose(statistics.pass_all(*figures), np.mean(list(map(all, choices))))
