"""What a model costs an application: its time over the benchmark's, its start, and its memory over many frames.

python benchmarks/application.py time WORKLOAD ENGINE SCAN.bin [WEIGHTS]
PYTHON benchmarks/application.py start|memory PACKAGE SCAN.bin     (in the engine's interpreter)

A scan is four float32 for each point.
"""

from __future__ import annotations

import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SECONDS, FRAMES, FRAME_POINTS = 12, 2000, (300, 3000)


def read(scan: str) -> np.ndarray:
    return np.fromfile(scan, np.float32).reshape(-1, 4)


def clocked_ms(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def over_the_benchmark(name: str, engine: str, scan: str, weights: str | None = None) -> None:
    """A worker's timed passes take turns with the model's calls in this process, on one thread and one core."""
    import sparsebench
    from sparsebench.common.files import load_arrays
    from sparsebench.common.voxels import voxelise_batch
    from sparsebench.config.request import Request
    from sparsebench.config.workload import load_workload
    from sparsebench.inputs.frames import ensure_frames
    from sparsebench.inputs.source import find_source
    from sparsebench.run.oracle import ensure_references
    from sparsebench.run.plan import setup_for, with_flags
    from sparsebench.targets.workers import open_worker

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    request = Request(scan=[scan], weights=weights, precision=["fp32"])
    workload, points = with_flags(load_workload(name), request), read(scan)
    model = sparsebench.load(name, engine, weights, threads=1)
    frames, network = ensure_frames(workload, find_source(workload, 1, 1)), model.deployment.network
    references, clouds = ensure_references(workload, network, frames.paths, 1, None), frames.point_paths[0]
    prepared, part, rounds = [load_arrays(path) for path in clouds], next(iter(model(points))), []
    with open_worker(setup_for(engine, request), workload.plugin) as worker:
        worker.load(network)
        worker.ask.open_frames(list(map(str, frames.paths)), list(map(str, references.paths)), None)
        worker.ask.timed_pass(0)
        end = time.monotonic() + float(os.environ.get("BENCHMARK_SECONDS", SECONDS))
        while time.monotonic() < end:
            latency_ms = worker.ask.timed_pass(0).ms
            whole_ms = clocked_ms(lambda: model(points)[part])
            voxels_ms = np.median([clocked_ms(lambda: voxelise_batch(prepared, workload.voxels)) for _ in range(3)])
            rounds.append((whole_ms, voxels_ms, latency_ms, whole_ms / (voxels_ms + latency_ms)))
    whole_ms, voxels_ms, latency_ms, ratio = np.median(rounds, axis=0)
    low, high = np.percentile(np.array(rounds)[:, 3], [25, 75])
    print(f"{model}, {len(points):,} points, {len(rounds)} rounds")
    print(f"points to {part} {whole_ms:.1f} ms; voxelisation {voxels_ms:.1f} ms; latency {latency_ms:.1f} ms")
    print(f"ratio {ratio:.3f} (quartiles {low:.3f} to {high:.3f})")


def loaded(package: str) -> Any:
    sys.path.insert(0, str(Path(package).absolute().parent))
    return importlib.import_module(Path(package).name).load(threads=1)


def start(package: str, scan: str) -> None:
    points, models = read(scan), []
    torch_ms = clocked_ms(lambda: importlib.import_module("torch"))
    load_ms = clocked_ms(lambda: models.append(loaded(package)))
    first_ms, second_ms = (clocked_ms(lambda: next(iter(models[0](points).values()))) for _ in range(2))
    print(f"{models[0]}: torch {torch_ms:.0f} ms; import and load {load_ms:.0f} ms")
    print(f"first answer {first_ms:.0f} ms; second {second_ms:.0f} ms")


def memory(package: str, scan: str) -> None:
    """Each frame is another run of the scan's points, of another length, turned and moved."""
    model, points, random = loaded(package), read(scan), np.random.RandomState(0)
    for frame in range(1, FRAMES + 1):
        first, angle = random.randint(len(points) - FRAME_POINTS[1]), random.uniform(0, 2 * np.pi)
        cloud = points[first : first + random.randint(*FRAME_POINTS)].copy()
        cloud[:, :2] = cloud[:, :2] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        cloud[:, :3] += random.uniform(-1, 1, 3)
        dict(model(cloud))
        if frame % (FRAMES // 8) == 0:
            resident_mb = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
            print(f"after {frame} frames: {resident_mb:.1f} MB")


if __name__ == "__main__":
    {"time": over_the_benchmark, "start": start, "memory": memory}[sys.argv[1]](*sys.argv[2:])
