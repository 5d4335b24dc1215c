"""Intervals. The unit of replication is the fresh process: passes within one are not independent."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Samples = Sequence[Sequence[float]]
"""For each process, its passes."""

# Identical code timed at different moments on a shared host differs by about this standard deviation.
DRIFT = 0.10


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


def _around(log_estimate: float, standard_error: float, freedom: float, error_rate: float) -> Interval:
    from scipy.special import stdtrit  # only now: it takes longer to import than most commands take to run

    reach = min(float(stdtrit(freedom, 1 - error_rate / 2)) * standard_error, 50)
    return Interval(math.exp(log_estimate), math.exp(log_estimate - reach), math.exp(log_estimate + reach))


def _variance_of_mean(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) / len(values)


def _log_medians(samples: Samples) -> list[float]:
    return [math.log(statistics.median(passes)) for passes in samples]


def median(samples: Samples) -> float:
    return statistics.median(value for passes in samples for value in passes)


def median_interval(samples: Samples, error_rate: float) -> Interval:
    spread = math.sqrt(_variance_of_mean(_log_medians(samples)))
    return _around(math.log(median(samples)), spread, len(samples) - 1, error_rate)


def percentile(values: Sequence[float], percent: int) -> float | None:
    """None unless there are enough values for one to lie beyond it: 10 for p90, 100 for p99."""
    return float(np.percentile(values, percent)) if len(values) * (100 - percent) >= 100 else None


def paired_ratio(top: Samples, bottom: Samples, error_rate: float) -> Interval:
    """For processes that took turns: a t interval over each pair's median log ratio of neighbouring passes."""
    logs = [
        statistics.median(math.log(a / b) for a, b in zip(ours, theirs, strict=False))
        for ours, theirs in zip(top, bottom, strict=True)
    ]
    return _around(statistics.fmean(logs), math.sqrt(_variance_of_mean(logs)), len(logs) - 1, error_rate)


def unpaired_ratio(top: Samples, bottom: Samples, error_rate: float, drift: float = DRIFT) -> Interval:
    """For separate runs: Welch's interval, widened by the host's drift between them, which neither run can see."""
    sides = _log_medians(top), _log_medians(bottom)
    variances = [_variance_of_mean(logs) for logs in sides]
    total = sum(variances) + math.log1p(drift) ** 2
    doubt = sum(variance**2 / (len(logs) - 1) for variance, logs in zip(variances, sides, strict=True))
    freedom = total**2 / doubt if doubt else 1e9
    return _around(statistics.fmean(sides[0]) - statistics.fmean(sides[1]), math.sqrt(total), freedom, error_rate)
