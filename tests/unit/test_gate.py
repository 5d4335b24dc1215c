"""The gate's rule on simulated noise: 2.6% between pairs of processes, 1% within, and a drifting host."""

from collections import Counter

import numpy as np
import pytest

from sparsebench.common.intervals import Interval
from sparsebench.common.schedule import Schedule, Thresholds, gate_looks
from sparsebench.results.analysis import gate, stats
from sparsebench.results.analysis.results import FrameResult
from sparsebench.station.stopping import reason_to_stop
from support.made_up_records import case, record
from support.sampled_records import LOOKS, T_QUANTILES, sampled

THRESHOLDS = Thresholds()


def verdict(change, random, **noise):
    made = sampled({"old": 10.0, "new": 10.0 * change}, random, THRESHOLDS, **noise)
    return gate.compare(*(FrameResult(made, case) for case in made.cases), THRESHOLDS, workloads=1).verdict


def verdicts(change, **noise):
    random = np.random.default_rng(0)
    return Counter(verdict(change, random, **noise) for _ in range(500))


def test_repeated_looks_keep_false_alarms_under_the_error_rate():
    found = verdicts(1)
    assert found["slower"] + found["faster"] <= 25
    assert found["same"] >= 470


@pytest.mark.parametrize(("change", "expected"), [(1.05, "slower"), (1 / 1.05, "faster")])
def test_a_change_of_five_percent_is_called(change, expected):
    assert verdicts(change)[expected] >= 475


def test_on_a_quiet_host_an_early_look_does_not_pass_a_change_of_three_percent():
    assert verdicts(1.03, between=0.005)["slower"] >= 475


@pytest.mark.parametrize(("most", "looks"), [(4, (3, 4)), (5, (3, 4, 5)), (14, (3, 4, 6, 9, 14))])
def test_looks_thin_out_and_end_at_the_most_processes(most, looks):
    assert gate_looks(most) == looks


@pytest.mark.parametrize(
    ("map_ms", "expected"),
    [([1.0, 1.1, 0.9], "settled"), ([1.1, 1.2, 1.4], None), ([1.3, 1.31, 1.3], "settled"), ([], "settled")],
)
def test_a_gate_samples_on_while_kernel_maps_seem_slower_but_are_not_shown_to_be(map_ms, expected):
    latencies, maps = [[[10.0]] * 3, [[10.0], [10.01], [9.99]]], [[[1.0]] * 3, [[ms] for ms in map_ms]]
    assert reason_to_stop(latencies, 3, 3, Schedule(looks=LOOKS), T_QUANTILES, THRESHOLDS, maps) == expected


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
