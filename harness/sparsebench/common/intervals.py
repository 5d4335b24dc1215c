"""The estimates by which sampling stops. The unit of replication is the fresh process."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import Literal, Sequence

import numpy as np

from sparsebench.common.schedule import Thresholds

Samples = Sequence[Sequence[float]]
"""For each process, its passes."""

Speed = Literal["faster", "slower", "same", "inconclusive"]


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    @property
    def half_width(self) -> float:
        """Relative to the estimate."""
        return math.sqrt(self.high / self.low) - 1

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Estimate:
    log: float
    standard_error: float
    freedom: float

    def within(self, t_quantile: float) -> Interval:
        reach = min(t_quantile * self.standard_error, 50)
        return Interval(math.exp(self.log), math.exp(self.log - reach), math.exp(self.log + reach))


def variance_of_mean(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) / len(values)


def log_medians(samples: Samples) -> list[float]:
    return [math.log(statistics.median(passes)) for passes in samples]


def median(samples: Samples) -> float:
    return statistics.median(value for passes in samples for value in passes)


def median_estimate(samples: Samples) -> Estimate:
    return Estimate(math.log(median(samples)), math.sqrt(variance_of_mean(log_medians(samples))), len(samples) - 1)


def paired_estimate(top: Samples, bottom: Samples) -> Estimate:
    """For processes that took turns: the mean of each pair's median log ratio of neighbouring passes."""
    logs = [statistics.median(math.log(a / b) for a, b in zip(ours, theirs)) for ours, theirs in zip(top, bottom)]
    return Estimate(statistics.fmean(logs), math.sqrt(variance_of_mean(logs)), len(logs) - 1)


def speed(ratio: Interval, thresholds: Thresholds) -> Speed:
    change, band = 1 + thresholds.min_change, 1 + thresholds.same_within
    if ratio.low > 1 and ratio.estimate > change:
        return "slower"
    if ratio.high < 1 and ratio.estimate < 1 / change:
        return "faster"
    return "same" if ratio.low > 1 / band and ratio.high < band else "inconclusive"
