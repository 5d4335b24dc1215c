"""Records without measuring: `record(case("quick", 10), case("slow", 20), failed("wrong"))`."""

from __future__ import annotations

import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from sparsebench.common import records
from sparsebench.common.records import Case, Record
from sparsebench.results.evaluations import EvaluatedCase, Evaluation, LabelledScans
from sparsebench.results.metrics import Scores

SPREAD = (0.99, 1.0, 1.01)
LAYERS = [
    records.LayerFacts(name="stem", kind="subm k3", in_channels=10, out_channels=50, sites=1000, pairs=9000),
    records.LayerFacts(name="head", kind="dense", in_channels=50, out_channels=10, sites=1000, pairs=1000),
]


def case(
    engine: str,
    ms: float = 10,
    spread: tuple[float, ...] = SPREAD,
    passes: int = 4,
    version: str = "1.0",
    torch: str = "2.13.0",
    process_mb: float = 300,
    rel_l2: float = 1e-6,
    power_w: float | None = None,
    **fields: Any,
) -> Case:
    """A process for each factor of `spread`. Of `ms`, 20% is kernel maps, 50% convolution and 20% dense."""
    processes = [
        records.Process(
            first_call_ms=3 * ms,
            warm_up_ms=[ms],
            latency_ms=[ms * factor] * passes,
            kernel_map_ms=[0.2 * ms],
            map_ms_by_layer={"stem": 0.2 * ms},
            layer_ms={"stem": 0.7 * ms, "head": 0.2 * ms, "(other)": 0.1 * ms},
            energy=power_w and records.Energy(seconds=ms * factor / 10, passes=100, power_w=power_w),
        )
        for factor in spread
    ]
    limits = {"rel_l2_limit": 1e-4, "worst_row_limit": 1e-3}
    usual = {
        "adapter": "made_up",
        "stack": records.Stack(engine_version=version, python="3.11.7", torch=torch, packages={"lib": version}),
        "processes": processes,
        "kernel_maps": 1,
        "memory": records.Memory(peak_mb=process_mb / 10, weights_mb=4, process_mb=process_mb),
        "parity": records.ParityFacts(passes=passes * len(spread), rel_l2=rel_l2, worst_row=rel_l2, **limits),
    }
    return Case(engine=engine, **usual | fields)


def failed(engine: str, status: records.Status = "mismatch", reason: str = "it went wrong", ms: float = 0.777) -> Case:
    """A mismatch keeps the timing that it had, as in a real record."""
    if status != "mismatch":
        return Case(engine=engine, adapter="made_up", status=status, reason=reason)
    diagnosis = records.Diagnosis(layer="stem", fault="values", unstable=True)
    return case(engine, ms, (1,), 1, rel_l2=0.36, status=status, reason=reason, diagnosis=diagnosis)


def record(
    *cases: Case,
    workload: str = "net",
    day: float = 0,
    device: str | None = None,
    digest: str = "",
    network_code: str | None = "ne7",
    **fields: Any,
) -> Record:
    """Four simulated frames that take 1 ms to voxelise, measured `day` days into 2026."""
    created = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
    name = f"{created:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
    hardware = records.Hardware(cpu="Made-up CPU", architecture="x86_64", cores=8, device=device)
    frames = [
        records.FrameFacts(samples=[f"seed {i}"], points=2000, outside=0, voxels=1000, capped=0) for i in range(4)
    ]
    usual = {
        "id": name,
        "identity": uuid.uuid4().hex[:16],
        "run": name,
        "created": created,
        "sparsebench_version": "0.1.0",
        "code": "c0de",
        "command": "sparsebench run quick",
        "suite": "quick",
        "target": "cpu",
        "host": records.Host(name="bench", hardware=hardware, memory_gb=32, system="Linux"),
        "workload": records.WorkloadFacts(
            name=workload,
            title=workload,
            backbone=f"{workload}:Net",
            network={},
            voxels={"size": [0.05] * 3},
            parameters=1000,
            encoder_parameters=0,
            weights=None,
            weights_digest=None,
            reduced=False,
            code=network_code,
        ),
        "input": records.InputFacts(
            digest=digest or workload,
            simulated=True,
            frames=frames,
            notes=[],
            sparsity=[records.StrideFacts(stride=1, voxels=1000, mean_neighbours=9)],
            top_down=[(0, 0), (5, 3)],
        ),
        "precision": "fp32",
        "threads": 1,
        "batch": 1,
        "sweep": None,
        "published": None,
        "voxelise_ms": [1.0] * 4,
        "layers": LAYERS,
        "sampling": records.Sampling(looks=[3], error_rate=0.05, stopped_by="settled", interleaved=True, seconds=5),
        "cases": list(cases),
    }
    return Record(**usual | fields)


def evaluation(timed: Record, engine: str, miou: float | None, scans: str = "val", **fields: Any) -> Evaluation:
    """Of that record's network and engine, on 100 scans. Without an mIoU, it is a mismatch."""
    own = next(one for one in timed.cases if one.engine == engine)
    scored = EvaluatedCase(engine=engine, stack=own.stack, status="mismatch", reason="it went wrong")
    if miou is not None:
        overall = {"miou": miou, "miou_all_classes": miou * 2 / 3, "accuracy": 0.9}
        scores = Scores(overall, "1,000 labelled points", [miou + 0.1, None, miou - 0.1])
        scored = EvaluatedCase(engine=engine, stack=own.stack, scores=scores, scans=100)
    shared = "created", "run", "sparsebench_version", "code", "target", "host", "workload", "precision", "threads"
    usual = {name: getattr(timed, name) for name in shared} | {
        "id": f"{timed.created:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}",
        "identity": uuid.uuid4().hex[:16],
        "command": "sparsebench evaluate net",
        "task": "segmentation",
        "scans": LabelledScans(digest=scans, first=f"{scans}.bin", found=100, classes=["car", "bus", "road"]),
    }
    return Evaluation(case=scored, **usual | fields)


def save(folder: Path, *made: Record | Evaluation) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{one.identity}-{one.id}.{'json' if isinstance(one, Record) else 'eval'}" for one in made]
    for path, one in zip(paths, made, strict=True):
        path.write_bytes(one.to_json())
    return paths
