"""The records that a report shows, with one name for each and one look for each engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from sparsebench.common.errors import InputError
from sparsebench.common.records import Case, LayerFacts, Record
from sparsebench.report.content import MOST_PANELS, Cell, Look, Row
from sparsebench.results import store
from sparsebench.results.analysis.caveats import counted, hardware
from sparsebench.results.analysis.history import History, histories
from sparsebench.results.analysis.newest import current, newest_of_each, oldest_first
from sparsebench.results.analysis.results import label
from sparsebench.results.analysis.standings import Passed, grouped, question, ranking
from sparsebench.results.tiled_records import TiledRecord

MOST_RECORDS = 300
# Okabe and Ito's palette, then some of Tol's muted one. Markers differ too, and repeat at another period.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#000000")
MARKERS = "osD^vPX"
DISTINCTIONS: tuple[Callable[[Record], str], ...] = (
    hardware,
    lambda record: counted(record.threads, "thread"),
    lambda record: f"batch {record.batch}",
    lambda record: record.workload.weights or "untrained",
    lambda record: "simulated" if record.input.simulated else Path(record.input.frames[0].samples[0]).name,
    lambda record: counted(record.input.frames[record.input.typical_frame].voxels, "voxel"),
    lambda record: record.command.removeprefix("sparsebench ").partition(" ")[0],
    lambda record: f"{record.created:%Y-%m-%d %H:%M}",
    lambda record: record.id,
)


@dataclass(frozen=True)
class Study:
    left_out: int  # current, but beyond MOST_RECORDS
    records: list[Record]
    maps: list[TiledRecord]
    histories: list[History]
    baseline: str | None
    rankings: dict[str, list[Passed]]  # by record id, as are names
    names: dict[str, str]
    looks: dict[str, Look]

    @property
    def unswept(self) -> list[Record]:
        return [record for record in self.records if not record.sweep]

    @property
    def charted(self) -> list[Record]:
        """The records that get a panel of their own."""
        recent = {record.id for record in oldest_first(self.unswept)[-MOST_PANELS:]}
        return [record for record in self.unswept if record.id in recent]

    @property
    def passed(self) -> list[Passed]:
        return [one for record in self.records for one in self.rankings[record.id]]

    def engine(self, name: str) -> Cell:
        return Cell(name, look=self.looks[name])

    def row(self, record: Record, case: Case) -> Row:
        """The columns that begin most tables."""
        return {"Workload": self.names[record.id], "Engine": self.engine(case.engine)}

    def legend(self, records: Iterable[Record]) -> dict[str, Look]:
        return {c.engine: self.looks[c.engine] for record in records for c in record.cases if c.status == "ok"}


def read_study(root: Path, paths: list[Path], baseline: str | None) -> Study:
    map_paths = {path for path in paths if path.suffix == store.TILED}
    networks: dict[str, list[LayerFacts]] = {}
    outlines = {
        one.id: (path, _outline(one, networks)) for path in paths if path not in map_paths for one in store.load([path])
    }
    maps = newest_of_each(store.load_as(TiledRecord, map_paths), lambda one: (one.setting(), one.tile_m))[
        -MOST_RECORDS:
    ]
    if not outlines and not maps:
        raise store.all_damaged(root)
    everything = oldest_first(record for _, record in outlines.values())
    latest = current(everything)
    records = store.load(outlines[record.id][0] for record in latest[-MOST_RECORDS:])
    records.sort(key=lambda one: (one.target, hardware(one), one.workload.name, one.sweep or ("", 0), one.precision))
    engines = dict.fromkeys(case.engine for record in records for case in record.cases)
    if baseline is not None and baseline not in engines:
        raise InputError(f"--baseline {baseline} is not in the newest results; choose one of {', '.join(engines)}")
    # By first appearance, so that a later run does not recolour the engines; those still shown choose first.
    seen = dict.fromkeys(case.engine for record in everything for case in record.cases)
    order = sorted(seen, key=lambda engine: engine not in engines)
    order = list(dict.fromkeys([*order, *(case.engine for record in maps for case in record.cases)]))
    asked = set(map(question, records))
    return Study(
        left_out=len(latest) - len(records),
        records=records,
        maps=sorted(maps, key=lambda one: (one.target, one.workload.name, one.map.points, one.voxel_m, one.tile_m)),
        histories=histories(record for record in everything if question(record) in asked),
        baseline=baseline,
        rankings={record.id: ranking(record, baseline) for record in records},
        names=_names(records),
        looks={name: Look(COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]) for i, name in enumerate(order)},
    )


def _outline(record: Record, networks: dict[str, list[LayerFacts]]) -> Record:
    """Without the detail that history does not need, and with equal layers shared: a long one would take gigabytes."""
    record.input.top_down = []
    record.layers = networks.setdefault(repr(record.layers), record.layers)
    for case in record.cases:
        for process in case.processes:
            process.layer_ms, process.map_ms_by_layer = {}, {}
    return record


def _names(records: list[Record]) -> dict[str, str]:
    """As short as tells the records apart."""
    targets, precisions = {record.target for record in records}, {record.precision for record in records}
    names = {}
    for one in records:
        names[one.id] = f"{label(one)} {one.precision}" if len(precisions) > 1 else label(one)
        if len(targets) > 1:
            names[one.id] += f" on {one.target}"
    for distinction in DISTINCTIONS:
        for namesakes in grouped(records, lambda record: names[record.id]):
            if len(set(map(distinction, namesakes))) > 1:
                names.update({record.id: f"{names[record.id]}, {distinction(record)}" for record in namesakes})
    return names
