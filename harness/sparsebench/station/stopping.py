"""When a job has sampled enough."""

from __future__ import annotations

from typing import Sequence

from sparsebench.common import intervals
from sparsebench.common.intervals import Samples
from sparsebench.common.records import StoppedBy
from sparsebench.common.schedule import FEWEST_PROCESSES, Schedule, Thresholds


def reason_to_stop(
    latencies: Sequence[Samples | None],
    rounds: int,
    seconds: float,
    schedule: Schedule,
    t_quantiles: Sequence[float],
    gate: Thresholds | None,
) -> StoppedBy | None:
    """After `rounds` rounds that took `seconds`; None to go on. An engine that has failed has None for latencies."""
    looks, running = schedule.looks, [samples for samples in latencies if samples is not None]
    if not running:
        return "no engine left"
    if gate and len(running) < len(latencies):
        return "settled" if rounds >= FEWEST_PROCESSES else None
    if rounds not in looks:
        return None
    look = looks.index(rounds)
    if _settled(running, t_quantiles[look], schedule.half_width, gate):
        return "settled"
    if rounds == looks[-1]:
        return "last look"
    return "budget" if seconds / rounds * looks[look + 1] > schedule.budget_s else None


def _settled(running: Sequence[Samples], t_quantile: float, half_width: float, gate: Thresholds | None) -> bool:
    first, *others = running
    estimates = [intervals.paired_estimate(other, first) for other in others] or [intervals.median_estimate(first)]
    found = [estimate.within(t_quantile) for estimate in estimates]
    if gate:
        return intervals.speed(found[0], gate) != "inconclusive"
    return all(one.half_width <= half_width for one in found)
