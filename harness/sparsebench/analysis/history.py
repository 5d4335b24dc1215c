"""A workload's engines across versions and dates, and the steps between one run and the next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sparsebench.analysis import stats
from sparsebench.analysis.gate import Side, Thresholds
from sparsebench.analysis.results import latencies
from sparsebench.analysis.standings import family, grouped, question
from sparsebench.analysis.stats import Interval
from sparsebench.records import Record


@dataclass(frozen=True)
class Step:
    before: Side
    after: Side
    change: Literal["slower", "faster", "broke", "mended"]
    ratio: Interval | None = None  # the later latency over the earlier

    @property
    def regression(self) -> bool:
        return self.change in ("slower", "broke")


@dataclass(frozen=True)
class History:
    records: list[Record]  # oldest first, under equal conditions
    steps: list[Step]


def histories(records: Iterable[Record]) -> list[History]:
    """One for each question that some engine was asked more than once, the most recently asked last."""
    found = []
    for group in grouped(sorted(records, key=lambda record: record.created), question):
        if pairs := _successions(group):
            found.append(History(group, [step for pair in pairs if (step := _step(*pair))]))
    return sorted(found, key=lambda history: history.records[-1].created)


def _successions(records: list[Record]) -> list[tuple[Side, Side]]:
    """Each case after its engine's last run: under the same name where that run had it, or else another version."""
    pairs = []
    last: dict[str, list[Side]] = {}
    for record in records:
        sides = [Side(record, case) for case in record.cases if case.status != "unavailable"]
        for side in sides:
            if earlier := last.get(family(side.case.engine)):
                pairs.append((next((one for one in earlier if one.case.engine == side.case.engine), earlier[-1]), side))
        last |= {family(kin[0].case.engine): kin for kin in grouped(sides, lambda side: family(side.case.engine))}
    return pairs


def _step(before: Side, after: Side) -> Step | None:
    was_ok, is_ok = before.case.status == "ok", after.case.status == "ok"
    if not (was_ok and is_ok):
        return Step(before, after, "mended" if is_ok else "broke") if was_ok != is_ok else None
    ratio = stats.unpaired_ratio(latencies(after.case), latencies(before.case), Thresholds.error_rate)
    return None if 1 in ratio else Step(before, after, "slower" if ratio.estimate > 1 else "faster", ratio)
