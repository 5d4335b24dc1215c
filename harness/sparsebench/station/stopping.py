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
    map_times: Sequence[Samples] = (),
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
    quantile = t_quantiles[look]
    if _gate_settled(running, map_times, quantile, gate) if gate else _narrow(running, quantile, schedule.half_width):
        return "settled"
    if rounds == looks[-1]:
        return "last look"
    return "budget" if seconds / rounds * looks[look + 1] > schedule.budget_s else None


def _narrow(running: Sequence[Samples], t_quantile: float, half_width: float) -> bool:
    first, *others = running
    estimates = [intervals.paired_estimate(other, first) for other in others] or [intervals.median_estimate(first)]
    return all(one.within(t_quantile).half_width <= half_width for one in estimates)


def _gate_settled(
    latencies: Sequence[Samples], map_times: Sequence[Samples], t_quantile: float, gate: Thresholds
) -> bool:
    """A candidate does not pass early while its kernel maps seem slower, and more processes could show it."""
    baseline, candidate = latencies
    speed = intervals.speed(intervals.paired_estimate(candidate, baseline).within(t_quantile), gate)
    timed = [(old, new) for old, new in zip(*map_times) if any(old) and any(new)]
    if speed in ("same", "faster") and len(timed) >= FEWEST_PROCESSES:
        old, new = zip(*timed)
        maps = intervals.paired_estimate(new, old).within(t_quantile)
        return maps.low > 1 or maps.estimate <= 1 + gate.kernel_map_change
    return speed != "inconclusive"
