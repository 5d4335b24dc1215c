"""The two sides of an upgrade, found among the stored runs."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from sparsebench.cache.locations import RESULTS, yaml_files
from sparsebench.common.errors import InputError
from sparsebench.common.records import Record
from sparsebench.config.engine import FOLDER
from sparsebench.config.request import Request
from sparsebench.config.yaml_files import is_path, unknown
from sparsebench.results import store
from sparsebench.results.analysis.gate import Pairing
from sparsebench.results.analysis.pairing import Selection, pair
from sparsebench.results.analysis.standings import family
from sparsebench.results.tiled_records import TiledRecord

RUN_ID = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}")
NARROWING = {"target", "workload", "precision", "engine"}


def is_stored_run(name: str) -> bool:
    is_engine = name.partition("@")[0] in yaml_files(FOLDER) or is_path(name)
    return not is_engine and (RUN_ID.fullmatch(name) is not None or Path(name).exists())


def stored_pairing(baseline: str, candidate: str, request: Request) -> Pairing:
    if flags := sorted(request.model_dump(exclude_defaults=True).keys() - NARROWING):
        raise InputError(f"--{flags[0]} cannot change runs that are stored")
    targets = [request.target] if "target" in request.model_fields_set else []
    selection = Selection(targets, request.workload, request.precision, request.engine)
    (old, old_damage), (new, new_damage) = _read(baseline), _read(candidate)
    damage = store.described(old_damage | new_damage)
    if not damage:  # or else the name may be in a damaged record
        _refuse_unknown_names(selection, old + new)
    pairing = pair(old, new, selection)
    return replace(pairing, uncompared=[*pairing.uncompared, *damage, *_maps(baseline, selection)])


def _read(name: str) -> tuple[list[Record], store.Damage]:
    """A damaged record counts wherever it lies, since it cannot say which run it belongs to."""
    if not is_stored_run(name):
        raise InputError(f"{name} is not a stored run; compare two engines, or two runs")
    if Path(name).exists():
        return store.read(Record, store.own_paths(Path(name)))
    records, damage = store.read(Record, store.own_paths())
    records = [record for record in records if record.run == name]
    if not records and not damage:
        raise InputError(f"{RESULTS} has no results of the run {name}; `sparsebench export` lists the runs")
    return records, damage


def _refuse_unknown_names(selection: Selection, records: list[Record]) -> None:
    engines = {case.engine for record in records for case in record.cases}
    for kind, asked, held in (
        ("target", selection.targets, {record.target for record in records}),
        ("workload", selection.workloads, {record.workload.name for record in records}),
        ("precision", selection.precisions, {record.precision for record in records}),
        ("engine", selection.engines, engines | set(map(family, engines))),
    ):
        for name in asked:
            if name not in held:
                raise InputError(f"neither run holds it: {unknown(kind, name, sorted(held))}")


def _maps(baseline: str, selection: Selection) -> list[str]:
    """The gate has no rule for a tiled map, so it cannot pass one."""
    if not Path(baseline).is_dir():
        return []
    maps, damage = store.read(TiledRecord, store.record_paths(Path(baseline), (store.TILED,)))
    found = [
        f"the map {record.map.name} on {record.workload.name}: only frames are gated; name a run's id to leave it out"
        for record in maps
        if any(selection.takes(record.target, record.workload.name, record.precision, c.engine) for c in record.cases)
    ]
    return [*dict.fromkeys(found), *store.described(damage)]
