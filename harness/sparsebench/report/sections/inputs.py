"""What the engines were given."""

from __future__ import annotations

from sparsebench.common.records import Record
from sparsebench.report.content import Chart, Picture, Row, Section, section, table
from sparsebench.report.formatting import at_most
from sparsebench.report.study import Study
from sparsebench.results.analysis.caveats import labels
from sparsebench.results.analysis.questions import grouped, typical_voxels

MOST_SAMPLES = 4


def inputs(study: Study) -> Section:
    def distinct(records: list[Record]) -> list[tuple[str, Record]]:
        groups = grouped(records, lambda record: record.input.digest)
        return [(", ".join(dict.fromkeys(one.workload.name for one in group)), group[0]) for group in groups]

    pictured = distinct(study.charted or study.records)
    return section(
        "Inputs",
        "Every engine received the same sites, in the same order, with the same features and weights.",
        Chart(
            "inputs",
            "A sample of the first frame's sites, seen from above.",
            [Picture(name, one.input.top_down, _kind(one)) for name, one in pictured if one.input.top_down],
            {},
        ),
        table(
            "Frames",
            (_frames(study, record) for record in study.records),
            "Typical voxels are those of the frame of median size. The other counts are summed over all frames.",
        ),
        table(
            "Sparsity by stride",
            (_sparsity(name, record) for name, record in pictured if record.input.sparsity),
            "Voxels of the first sample, and in brackets their mean number of neighbours.",
        ),
    )


def _kind(record: Record) -> str:
    kind = "simulated" if record.input.simulated else "scanned"
    if record.workload.reduced:
        kind += ", reduced"
    return f"{kind}: {record.input.frames[0].voxels:,} voxels"


def _frames(study: Study, record: Record) -> Row:
    frames = record.input.frames
    samples = [sample for frame in frames for sample in frame.samples]
    return {
        "Workload": study.names[record.id],
        "Source": ", ".join(at_most(MOST_SAMPLES, samples)),
        "Frames": len(frames),
        "Batch": record.batch,
        "Typical voxels": typical_voxels(record),
        "Points": sum(frame.points for frame in frames),
        "Points outside the range": sum(frame.outside for frame in frames),
        "Voxels beyond the cap": sum(frame.capped for frame in frames),
        "Notes": "; ".join([*labels(record), *record.input.notes]),
    }


def _sparsity(name: str, record: Record) -> Row:
    levels = record.input.sparsity
    return {"Workload": name} | {f"Stride {s.stride}": f"{s.voxels:,} ({s.mean_neighbours:.1f})" for s in levels}
