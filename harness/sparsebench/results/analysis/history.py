"""A workload's engines across versions and dates, and the steps between one run and the next."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sparsebench.common.intervals import Interval
from sparsebench.common.records import Record
from sparsebench.common.schedule import Thresholds
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.attribution import contended, network_change, network_in_doubt, stack_changes
from sparsebench.results.analysis.newest import oldest_first, recency
from sparsebench.results.analysis.questions import family, grouped, question
from sparsebench.results.analysis.results import FrameResult, frame_results, latencies

MEMORY_STEP, LEAST_MEMORY_STEP_MB = 0.2, 2.0  # between separate runs, a smaller change in the peak is not marked


@dataclass(frozen=True)
class Step:
    before: FrameResult
    after: FrameResult
    change: Literal["slower", "faster", "larger", "smaller", "broke", "mended", "network in doubt", "device shared"]
    ratio: Interval | None = None  # the later latency over the earlier

    @property
    def regression(self) -> bool:
        return self.change in ("slower", "larger", "broke")


@dataclass(frozen=True)
class Change:
    """To the stack or the host between two runs, whether or not the figures moved."""

    before: FrameResult
    after: FrameResult
    what: list[str]


@dataclass(frozen=True)
class History:
    records: list[Record]  # oldest first, under equal conditions and of one network
    steps: list[Step]
    changes: list[Change]


def histories(records: Iterable[Record]) -> list[History]:
    """One for each question and network that some engine was put to more than once, the most recent last."""
    found = []
    for alike in grouped(oldest_first(records), question):
        for stretch in _by_network(alike):
            if pairs := _successions(stretch):
                steps = [step for pair in pairs for step in (_step(*pair), _memory_step(*pair)) if step]
                changes = [Change(*pair, what) for pair in pairs if (what := stack_changes(*pair))]
                found.append(History(stretch, steps, changes))
    return sorted(found, key=lambda history: recency(history.records[-1]))


def _by_network(records: list[Record]) -> list[list[Record]]:
    """Cut wherever the network changes."""
    stretches: list[list[Record]] = []
    hashed = None  # the stretch's last record that has a hash of the code: one of format 1 may lie between two
    for record in records:
        if not stretches or network_change(hashed or stretches[-1][-1], record):
            stretches.append([])
            hashed = None
        stretches[-1].append(record)
        if record.workload.code:
            hashed = record
    return stretches


def _successions(records: list[Record]) -> list[tuple[FrameResult, FrameResult]]:
    """Each case after its engine's last run, on its own host if it ever ran there.

    Of that run it takes the case of the same name, or else another version.
    """
    pairs = []
    last: dict[tuple[str, str | None], list[FrameResult]] = {}  # by engine and host; None is any host
    for record in records:
        ran = [one for one in frame_results([record]) if one.case.status != "unavailable"]
        for new in ran:
            name = family(new.case.engine)
            if earlier := last.get((name, record.host.name)) or last.get((name, None)):
                pairs.append((next((old for old in earlier if old.case.engine == new.case.engine), earlier[-1]), new))
        for kin in grouped(ran, lambda one: family(one.case.engine)):
            last |= {(family(kin[0].case.engine), host): kin for host in (record.host.name, None)}
    return pairs


def stack_of(result: FrameResult) -> str:
    """Equal for results of one installation with the same settings."""
    stack = result.case.stack
    return json.dumps([stack and {**vars(stack), "code": None}, result.case.settings], sort_keys=True)


def peak_mb(result: FrameResult) -> float | None:
    return result.case.memory.peak_mb if result.case.status == "ok" and result.case.memory else None


def _memory_step(before: FrameResult, after: FrameResult) -> Step | None:
    was, now = peak_mb(before), peak_mb(after)
    if was is None or now is None or abs(now - was) <= max(MEMORY_STEP * was, LEAST_MEMORY_STEP_MB):
        return None
    if network_in_doubt(before.record, after.record):
        return None
    return Step(before, after, "larger" if now > was else "smaller")


def _step(before: FrameResult, after: FrameResult) -> Step | None:
    was_ok, is_ok = before.case.status == "ok", after.case.status == "ok"
    if not (was_ok and is_ok):
        return Step(before, after, "mended" if is_ok else "broke") if was_ok != is_ok else None
    ratio = stats.unpaired_ratio(latencies(after.case), latencies(before.case), Thresholds.error_rate)
    if 1 in ratio:
        return None
    if contended(before) or contended(after):
        return Step(before, after, "device shared", ratio)
    if network_in_doubt(before.record, after.record):
        return Step(before, after, "network in doubt", ratio)
    return Step(before, after, "slower" if ratio.estimate > 1 else "faster", ratio)
