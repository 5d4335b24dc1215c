"""Memory, and what it buys in latency."""

from __future__ import annotations

from collections.abc import Iterator

from sparsebench.common.schedule import Thresholds
from sparsebench.report.content import Cell, Chart, Plot, Row, Section, Series, section, table
from sparsebench.report.study import Study


def memory(study: Study) -> Section:
    panels, drawn = [], []
    for record in study.charted:
        dots = [
            Series(study.swatches[one.case.engine], [(one.case.memory.peak_mb, one.latency_ms.estimate)], "dots")
            for one in study.rankings[record.id]
            if one.case.memory
        ]
        if len(dots) > 1:
            panels.append(Plot(study.names[record.id], "peak MB of a pass", "median ms", dots))
            drawn.append(record)
    return section(
        "Memory",
        "The peak is that of one pass on the largest frame, above the loaded model. "
        "The whole process includes torch and what the engine allocates outside it.",
        Chart("memory", "Latency against memory; towards the lower left is better.", panels, study.legend(drawn)),
        table("Memory by engine", _rows(study)),
    )


def _rows(study: Study) -> Iterator[Row]:
    for one in study.passed:
        if used := one.case.memory:
            yield {
                **study.row(one),
                "Peak MB": used.peak_mb,
                "Of which torch MB": used.torch_peak_mb,
                "Weights MB": used.weights_mb,
                "Whole process MB": used.process_mb,
                "Of the device MB": used.device_mb,
                "Growth MB per frame": _growth(used.growth_mb_per_frame),
                "Over frames": used.growth_frames,
            }


def _growth(mb: float | None) -> Cell | None:
    if mb is None:
        return None
    return Cell(f"{mb:.3f}, grows", mb, "bad") if mb > Thresholds.leak_mb_per_frame else Cell(f"{mb:.3f}", mb)
