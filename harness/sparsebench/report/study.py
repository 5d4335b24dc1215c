"""The records that a report shows, with one name for each and one swatch for each engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from sparsebench.common.errors import InputError
from sparsebench.common.records import Case, LayerFacts, Record
from sparsebench.report.content import MOST_PANELS, Bar, Cell, Row, Swatch
from sparsebench.report.formatting import number, told_apart
from sparsebench.results import store
from sparsebench.results.analysis.accuracy import standing
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.history import History, histories
from sparsebench.results.analysis.newest import current, oldest_first
from sparsebench.results.analysis.questions import label, question, typical_voxels
from sparsebench.results.analysis.results import Result
from sparsebench.results.analysis.standings import Ranked, baseline_of, ranking
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.tiled_records import AnyRecord, TiledRecord

MOST_RECORDS = 300
# Okabe and Ito's palette, then some of Tol's muted one. Markers differ too, and repeat at another period.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#000000")
MARKERS = "osD^vPX"
TAILS = {"p90": Swatch("#1c2430", "o"), "p99": Swatch("#1c2430", "D")}
DISTINCTIONS: tuple[Callable[[Record], str], ...] = (
    lambda record: record.host.hardware.name,
    lambda record: counted(record.threads, "thread"),
    lambda record: f"batch {record.batch}",
    lambda record: record.workload.weights or "untrained",
    lambda record: "simulated" if record.input.simulated else Path(record.input.frames[0].samples[0]).name,
    lambda record: counted(typical_voxels(record), "voxel"),
    lambda record: record.command.removeprefix("sparsebench ").partition(" ")[0],
    lambda record: f"{record.created:%Y-%m-%d %H:%M}",
    lambda record: record.id,
)


@dataclass(frozen=True)
class Study:
    left_out: int  # current, but beyond MOST_RECORDS
    records: list[Record]
    tiled: list[TiledRecord]
    histories: list[History]
    evaluations: list[Evaluation]
    baseline: str | None
    rankings: dict[str, list[Ranked]]  # by record id, as are names
    names: dict[str, str]
    swatches: dict[str, Swatch]

    @property
    def as_configured(self) -> list[Record]:
        """Those that belong to no parameter sweep."""
        return [record for record in self.records if not record.sweep]

    @property
    def charted(self) -> list[Record]:
        """The records that get a panel of their own."""
        recent = {record.id for record in oldest_first(self.as_configured)[-MOST_PANELS:]}
        return [record for record in self.as_configured if record.id in recent]

    @property
    def passed(self) -> list[Ranked]:
        return [one for record in self.records for one in self.rankings[record.id]]

    def engine(self, name: str) -> Cell:
        return Cell(name, swatch=self.swatches[name])

    def row(self, result: Result) -> Row:
        """The columns that begin most tables."""
        return {"Workload": self.names[result.record.id], "Engine": self.engine(result.case.engine)}

    def bar(self, record: Record, case: Case, label: str) -> Bar:
        """Its latency, or else its status."""
        one = next((one for one in self.rankings[record.id] if one.case is case), None)
        if one is None:
            return Bar(label, case.status.replace("_", " "))
        median_ms = one.latency_ms.estimate
        tails = [(ms, swatch) for ms, swatch in zip((one.p90_ms, one.p99_ms), TAILS.values(), strict=True) if ms]
        return Bar(label, f"{number(median_ms)} ms", [(median_ms, self.swatches[case.engine])], one.latency_ms, tails)

    def legend(self, records: Iterable[Record]) -> dict[str, Swatch]:
        return {c.engine: self.swatches[c.engine] for record in records for c in record.cases if c.status == "ok"}


def read_study(root: Path, baseline: str | None) -> Study:
    paths, evaluations = store.own_paths(root, or_evaluations=True), standing(store.load_evaluations(root))
    networks: dict[str, list[LayerFacts]] = {}
    outlines = {path: _outline(record, networks) for path in paths for record in store.load([path])}
    once_each = list({record.id: record for record in outlines.values()}.values())
    if not evaluations:
        store.unless_all_damaged(once_each, root)
    everything = oldest_first(record for record in once_each if isinstance(record, Record))
    tiled = current(record for record in once_each if isinstance(record, TiledRecord))[-MOST_RECORDS:]
    latest = current(everything)
    shown = {record.id for record in latest[-MOST_RECORDS:]}
    whole = store.load(path for path, record in outlines.items() if record.id in shown)
    records = [record for record in whole if isinstance(record, Record)]
    records.sort(key=lambda r: (r.target, r.host.hardware.name, r.workload.name, r.sweep or ("", 0), r.precision))
    engines = dict.fromkeys(case.engine for record in records for case in record.cases)
    if baseline is not None and baseline not in engines:
        raise InputError(f"--baseline {baseline} is not in the newest results; choose one of {', '.join(engines)}")
    # By first appearance, so that a later run does not recolour the engines; those still shown choose first.
    seen = dict.fromkeys(case.engine for record in everything for case in record.cases)
    order = sorted(seen, key=lambda engine: engine not in engines)
    order += [case.engine for record in tiled for case in record.cases] + [one.case.engine for one in evaluations]
    order = list(dict.fromkeys(order))
    asked = set(map(question, records))
    return Study(
        left_out=len(latest) - len(records),
        records=records,
        tiled=sorted(tiled, key=lambda one: (one.target, one.workload.name, one.map.points, one.voxel_m, one.tile_m)),
        histories=histories(record for record in everything if question(record) in asked),
        evaluations=evaluations[-MOST_RECORDS:],
        baseline=baseline,
        rankings={record.id: ranking(record, baseline_of(record, baseline)) for record in records},
        names=_names(records),
        swatches={name: Swatch(COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]) for i, name in enumerate(order)},
    )


def _outline(record: AnyRecord, networks: dict[str, list[LayerFacts]]) -> AnyRecord:
    """Without the detail that history does not need, and with equal layers shared: a long one would take gigabytes."""
    if isinstance(record, TiledRecord):
        return record
    record.input.top_down = []
    record.layers = networks.setdefault(repr(record.layers), record.layers)
    for case in record.cases:
        for process in case.processes:
            process.layer_ms, process.map_ms_by_layer = {}, {}
    return record


def _names(records: list[Record]) -> dict[str, str]:
    """As short as tells the records apart."""
    targets, precisions = {record.target for record in records}, {record.precision for record in records}
    names = [f"{label(record)} {record.precision}" if len(precisions) > 1 else label(record) for record in records]
    if len(targets) > 1:
        names = [f"{name} on {record.target}" for name, record in zip(names, records, strict=True)]
    return {record.id: name for record, name in zip(records, told_apart(records, names, DISTINCTIONS), strict=True)}
