"""What differs between two results, and whether a change in their figures can be put down to the engine."""

from __future__ import annotations

from typing import TypeVar

from sparsebench.common.records import Case, Record
from sparsebench.results.analysis.newest import recency
from sparsebench.results.analysis.questions import conditions
from sparsebench.results.analysis.results import Result
from sparsebench.results.tiled_records import AnyRecord

SameKind = TypeVar("SameKind", bound=AnyRecord)


def differences(old: AnyRecord, new: AnyRecord) -> list[str]:
    """Why two records cannot be compared at all; empty if they can."""
    before, after = conditions(old), conditions(new)
    found = [f"the {name} ({was} and {after.get(name)})" for name, was in before.items() if was != after.get(name)]
    if not found and (change := network_change(old, new)):
        found.append(change)
    return found


def network_change(old: AnyRecord, new: AnyRecord) -> str | None:
    """Of two records that were put the same question: what shows that they ran different networks all the same."""
    if old.workload.code and new.workload.code and old.workload.code != new.workload.code:
        return f"the network's code ({old.workload.code} and {new.workload.code})"
    if not (isinstance(old, Record) and isinstance(new, Record)):
        return None
    before, after = old.workload, new.workload
    for key, value in before.voxels.items():
        if after.voxels.get(key, value) != value:
            return f"the network's voxels.{key} ({value} and {after.voxels[key]})"
    if before.int8 and after.int8 and before.int8.layers != after.int8.layers:
        return f"the layers that are in int8 ({len(before.int8.layers)} and {len(after.int8.layers)})"
    if before.parameters != after.parameters:
        return f"the network's parameter count ({before.parameters:,} and {after.parameters:,})"
    return "the network's layers" if old.layers != new.layers else None


def model_changes(old: AnyRecord, new: AnyRecord) -> list[str]:
    """What two models that were compared on purpose differ in."""
    assert isinstance(old, Record) and isinstance(new, Record)
    return _changes(_model_facts(old), _model_facts(new))


def _model_facts(record: Record) -> dict[str, object]:
    workload, voxels = record.workload, sum(frame.voxels for frame in record.input.frames)
    return {
        "network": workload.backbone,
        "network's code": workload.code,
        **{f"network.{key}": value for key, value in workload.network.items()},
        **{f"voxels.{key}": value for key, value in workload.voxels.items()},
        "parameters": f"{workload.parameters:,}",
        "layers": len(record.layers),
        "weights": f"{workload.weights} ({workload.weights_digest[:8]})" if workload.weights_digest else "seeded",
        "input": f"{voxels:,} voxels ({record.input.digest[:8]})",
    }


def _changes(old: dict[str, object], new: dict[str, object]) -> list[str]:
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return [f"{key}: {old.get(key, 'absent')} -> {new.get(key, 'absent')}" for key in changed]


def of_the_newest_network(records: list[SameKind]) -> list[SameKind]:
    """Of records that were put the same question, those that ran the network of the newest."""
    newest = max(records, key=recency)
    return [record for record in records if not network_change(record, newest)]


def network_in_doubt(old: AnyRecord, new: AnyRecord) -> bool:
    """Whether the network's code may have changed unseen, since format 1 holds no hash of it.

    It is part of the identity, so equal identities settle it. Between two records of one release, it is taken to be
    unchanged if an engine or the host accounts for the new identity.
    """
    if (old.workload.code and new.workload.code) or old.identity == new.identity:
        return False
    before, after = ([(case.engine, case.stack, case.settings) for case in record.cases] for record in (old, new))
    return old.code != new.code or (before == after and old.host == new.host)


def contended(result: Result, paired: bool = False) -> bool:
    """Engines that took turns on one core shared its neighbours, whose effect cancels in their ratio."""
    seen = result.case.telemetry if isinstance(result.case, Case) else None
    return (seen is not None and seen.contended) or (result.case.contended and not paired)


def stack_changes(baseline: Result, candidate: Result) -> list[str]:
    old, new = _stack_facts(baseline), _stack_facts(candidate)
    # What one side never reported did not change.
    if not all(case.processes if isinstance(case, Case) else case.seconds for case in (baseline.case, candidate.case)):
        old, new = ({key: side[key] for key in old if key in new} for side in (old, new))
    before, after = (side.case.stack.code if side.case.stack else {} for side in (baseline, candidate))
    edited = [
        name for name in before if after.get(name, before[name]) != before[name] and old.get(name) == new.get(name)
    ]
    return _changes(old, new) + [f"{name}: its code differs" for name in edited]


def _stack_facts(result: Result) -> dict[str, object]:
    """All that is recorded of the host and the stack, but for the hardware and what the packages' versions repeat."""
    record, case = result.record, result.case
    facts: dict[str, object] = {"target": record.target, "host": record.host.name}
    facts |= {name: value for name, value in vars(record.host).items() if name not in ("name", "hardware")}
    facts |= {"sparsebench code": record.code, "adapter": case.adapter}
    if stack := case.stack:
        facts |= {"python": stack.python, "CUDA": stack.cuda, "engine_build": stack.engine_build}
        facts |= stack.packages | stack.variables
    return facts | {f"setting {key}": value for key, value in case.settings.items()}
