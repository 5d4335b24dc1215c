"""The gate's rule on simulated noise: 2.6% between pairs of processes, 1% within, and a drifting host."""

from collections import Counter

import numpy as np
import pytest

from sparsebench.common.intervals import Interval
from sparsebench.common.schedule import Thresholds
from sparsebench.results.analysis import gate, stats
from sparsebench.results.analysis.results import FrameResult
from support.made_up_records import case, record
from support.sampled_records import sampled

THRESHOLDS = Thresholds()


def verdict(change, random):
    made = sampled({"old": 10.0, "new": 10.0 * change}, random, THRESHOLDS)
    return gate.compare(*(FrameResult(made, case) for case in made.cases), THRESHOLDS, workloads=1).verdict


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
    assert gate.speed(ratio, THRESHOLDS) == expected


def test_a_probe_that_failed_in_one_process_costs_only_that_round():
    made = record(case("old", spread=(1,) * 4), case("new", spread=(1,) * 4))
    made.cases[1].processes[0].kernel_map_ms = []
    found = gate.compare(*(FrameResult(made, one) for one in made.cases), THRESHOLDS, workloads=1)
    assert (found.verdict, found.kernel_map_ratio.estimate, found.uncompared) == ("same", 1, [])


def test_a_percentile_needs_a_sample_beyond_it():
    assert [stats.percentile(range(n), 90) for n in (9, 11)] == [None, 9]
    assert [stats.percentile(range(n), 99) for n in (99, 101)] == [None, 99]
