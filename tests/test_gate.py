"""The gate's rule on simulated noise: 2.6% between pairs of processes, 1% within, and a drifting host."""

from collections import Counter

import numpy as np
import pytest

from sparsebench.analysis import gate, stats
from sparsebench.analysis.stats import Interval

LOOKS = (4, 6, 8, 10, 12, 14)


def verdict(change, random):
    host = np.exp(random.normal(0, 0.1, (14, 6)))
    old, new = (
        host * np.exp(random.normal(0, 0.026 / 2**0.5, (14, 1)) + random.normal(0, 0.01, (14, 6))) for _ in "ab"
    )
    for pairs in LOOKS:
        ratio = stats.paired_ratio(new[:pairs] * change, old[:pairs], 0.05 / len(LOOKS))
        if (found := gate.speed(ratio, gate.Thresholds())) != "inconclusive":
            break
    return found


def verdicts(change):
    random = np.random.default_rng(0)
    return Counter(verdict(change, random) for _ in range(500))


def test_repeated_looks_keep_false_alarms_under_the_error_rate():
    found = verdicts(1)
    assert found["slower"] + found["faster"] <= 25
    assert found["same"] >= 470


@pytest.mark.parametrize(("change", "expected"), [(1.05, "slower"), (1 / 1.05, "faster")])
def test_a_change_of_five_percent_is_called(change, expected):
    assert verdicts(change)[expected] >= 475


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        (Interval(1.03, 1.01, 1.049), "slower"),
        (Interval(1.015, 1.01, 1.02), "same"),
        (Interval(1.03, 0.99, 1.07), "inconclusive"),
        (Interval(0.97, 0.96, 0.98), "faster"),
        (Interval(0.99, 0.94, 1.04), "inconclusive"),
    ],
)
def test_a_verdict_needs_both_certainty_and_size(ratio, expected):
    assert gate.speed(ratio, gate.Thresholds()) == expected


def test_a_percentile_needs_a_sample_beyond_it():
    assert [stats.percentile(range(n), 90) for n in (9, 11)] == [None, 9]
    assert [stats.percentile(range(n), 99) for n in (99, 101)] == [None, 99]
