"""What a record asked of its engines, and so which records belong together."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from sparsebench.common.records import Record
from sparsebench.results.heads import RecordHead
from sparsebench.results.tiled_records import AnyRecord, TiledRecord

CANDIDATE = " (candidate)"
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def family(engine: str) -> str:
    """The name that an engine keeps across versions."""
    return engine.removesuffix(CANDIDATE).partition("@")[0]


def label(record: AnyRecord) -> str:
    if isinstance(record, TiledRecord):
        return f"{record.workload.name} map={record.map.name} voxel_size={record.voxel_m:g} tile={record.tile_m:g}"
    return f"{record.workload.name} {swept_parameter(record)}" if record.sweep else record.workload.name


def swept_parameter(record: AnyRecord) -> str | None:
    return f"{record.sweep[0]}={record.sweep[1]:g}" if record.sweep else None


def typical_voxels(record: Record) -> int:
    return record.input.frames[record.input.typical_frame].voxels


def conditions(record: AnyRecord | RecordHead) -> dict[str, object]:
    """What must be equal before the timings of two records can be compared at all."""
    found: dict[str, object] = {"hardware": tuple(vars(record.host.hardware).values())}
    if isinstance(record, TiledRecord):
        found |= {"network or weights": record.workload.digest, "input": record.map.digest}
        found |= {"voxel size": record.voxel_m, "tile": record.tile_m, "halo": record.halo_m}
        found["local x and y"] = record.local_xy
    else:
        workload = record.workload
        found["network"] = workload.backbone, json.dumps(workload.network, sort_keys=True), workload.training
        found |= {"weights": workload.weights_digest, "input": record.input.digest}
    return found | {"precision": record.precision, "threads": record.threads}


def question(record: AnyRecord | RecordHead, *ignoring: str) -> Hashable:
    """What a record asked of its engines, apart from the conditions named."""
    asked = {"target": record.target, "workload": (record.workload.name, record.sweep), **conditions(record)}
    return tuple(value for name, value in asked.items() if name not in ignoring)


def machine(record: Record) -> Hashable:
    return record.target, conditions(record)["hardware"]
