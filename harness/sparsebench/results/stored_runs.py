"""The two sides of an upgrade, found among the stored runs."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from sparsebench.cache.locations import RESULTS, yaml_files
from sparsebench.common.errors import InputError
from sparsebench.config.engine import FOLDER
from sparsebench.config.request import Request
from sparsebench.config.yaml_files import is_path, unknown
from sparsebench.results import store
from sparsebench.results.analysis.gate import Pairing
from sparsebench.results.analysis.pairing import Selection, names, pair_stored
from sparsebench.results.analysis.results import results
from sparsebench.results.tiled_records import AnyRecord

RUN_ID = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}")


def is_stored_run(name: str) -> bool:
    is_engine = name.partition("@")[0] in yaml_files(FOLDER) or is_path(name)
    return not is_engine and (RUN_ID.fullmatch(name) is not None or Path(name).exists())


def stored_pairing(baseline: str, candidate: str, request: Request) -> Pairing:
    targets = [request.target] if "target" in request.model_fields_set else []
    flags = {"target": targets, "workload": request.workload, "precision": request.precision, "engine": request.engine}
    if others := sorted(request.model_dump(exclude_defaults=True).keys() - flags.keys()):
        raise InputError(f"--{others[0]} cannot change runs that are stored")
    selection: Selection = {flag: values for flag, values in flags.items() if values}
    (old, old_damage), (new, new_damage) = _read(baseline), _read(candidate)
    damage = list(dict.fromkeys(old_damage + new_damage))
    if not damage:  # or else the name may be in a damaged record
        _refuse_unknown_names(selection, old + new)
    pairing = pair_stored(old, new, selection)
    return replace(pairing, uncompared=[*pairing.uncompared, *damage])


def _read(name: str) -> tuple[list[AnyRecord], list[str]]:
    """A damaged record counts wherever it lies, since it cannot say which run it belongs to."""
    if not is_stored_run(name):
        raise InputError(f"{name} is not a stored run; compare two engines, or two runs")
    if Path(name).exists():
        return store.read(store.own_paths(Path(name)))
    records, damage = store.read(store.own_paths())
    records = [record for record in records if record.run == name]
    if not records and not damage:
        raise InputError(f"{RESULTS} has no results of the run {name}; `sparsebench export` lists the runs")
    return records, damage


def _refuse_unknown_names(selection: Selection, records: list[AnyRecord]) -> None:
    for flag, asked in selection.items():
        held = {name for record in records for one in results(record) for name in names(one, flag)}
        if absent := [name for name in asked if name not in held]:
            raise InputError(f"neither run holds it: {unknown(flag, absent[0], sorted(held))}")
