"""A workload's engines across versions and dates, and the steps between one run and the next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sparsebench.common.intervals import Interval
from sparsebench.common.records import Record
from sparsebench.common.schedule import Thresholds
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.attribution import contended, network_change, network_in_doubt
from sparsebench.results.analysis.newest import oldest_first, recency
from sparsebench.results.analysis.questions import family, grouped, question
from sparsebench.results.analysis.results import FrameResult, frame_results, latencies


@dataclass(frozen=True)
class Step:
    before: FrameResult
    after: FrameResult
    change: Literal["slower", "faster", "broke", "mended", "network in doubt", "device shared"]
    ratio: Interval | None = None  # the later latency over the earlier

    @property
    def regression(self) -> bool:
        return self.change in ("slower", "broke")


@dataclass(frozen=True)
class History:
    records: list[Record]  # oldest first, under equal conditions and of one network
    steps: list[Step]


def histories(records: Iterable[Record]) -> list[History]:
    """One for each question and network that some engine was put to more than once, the most recent last."""
    found = []
    for alike in grouped(oldest_first(records), question):
        for stretch in _by_network(alike):
            if pairs := _successions(stretch):
                found.append(History(stretch, [step for pair in pairs if (step := _step(*pair))]))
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
    """Each case after its engine's last run: under the same name where that run had it, or else another version."""
    pairs = []
    last: dict[str, list[FrameResult]] = {}
    for record in records:
        ran = [one for one in frame_results([record]) if one.case.status != "unavailable"]
        for new in ran:
            if earlier := last.get(family(new.case.engine)):
                pairs.append((next((old for old in earlier if old.case.engine == new.case.engine), earlier[-1]), new))
        last |= {family(kin[0].case.engine): kin for kin in grouped(ran, lambda one: family(one.case.engine))}
    return pairs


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
