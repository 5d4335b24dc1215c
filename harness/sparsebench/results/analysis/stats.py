"""Intervals at an error rate, around the estimates by which sampling stopped."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

import numpy as np

from sparsebench.common import intervals
from sparsebench.common.intervals import Estimate, Interval, Samples
from sparsebench.common.schedule import DRIFT


def t_quantile(freedom: float, error_rate: float) -> float:
    from scipy.special import stdtrit  # only now: it takes longer to import than most commands take to run

    return float(stdtrit(freedom, 1 - error_rate / 2))


def _around(estimate: Estimate, error_rate: float) -> Interval:
    return estimate.within(t_quantile(estimate.freedom, error_rate))


def median_interval(samples: Samples, error_rate: float) -> Interval:
    return _around(intervals.median_estimate(samples), error_rate)


def percentile(values: Sequence[float], percent: int) -> float | None:
    """None unless there are enough values for one to lie beyond it: 10 for p90, 100 for p99."""
    return float(np.percentile(values, percent)) if len(values) * (100 - percent) >= 100 else None


def paired_ratio(top: Samples, bottom: Samples, error_rate: float) -> Interval:
    if len(top) != len(bottom):
        raise ValueError(f"{len(top)} processes cannot have taken turns with {len(bottom)}")
    return _around(intervals.paired_estimate(top, bottom), error_rate)


def unpaired_ratio(top: Samples, bottom: Samples, error_rate: float, drift: float = DRIFT) -> Interval:
    """For separate runs: Welch's interval, widened by the host's drift between them, which neither run can see.

    A side of one process shows no spread of its own, so between two such the drift is all the doubt there is.
    """
    above, below = intervals.log_medians(top), intervals.log_medians(bottom)
    spreads = [(intervals.variance_of_mean(logs), len(logs) - 1) for logs in (above, below) if len(logs) > 1]
    total = sum(variance for variance, _ in spreads) + math.log1p(drift) ** 2
    doubt = sum(variance**2 / freedom for variance, freedom in spreads)
    log_ratio = statistics.fmean(above) - statistics.fmean(below)
    return _around(Estimate(log_ratio, math.sqrt(total), total**2 / doubt if doubt else 1e9), error_rate)
