"""What the reference's environment makes for all engines: weights as arrays, and float64 outputs."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from sparsebench import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.common.task import ORACLE, EngineTask, NetworkTask
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.config.workload import Workload
from sparsebench.digests import digest
from sparsebench.environments.build import Unavailable, ensure_python
from sparsebench.inputs.frames import Frames
from sparsebench.locations import cache_dir
from sparsebench.process import Worker, WorkerFailed
from sparsebench.records import LayerFacts
from sparsebench.sources import WORKER_SIDE, code_digest, plugin_digest


@dataclass(frozen=True)
class References:
    paths: list[Path]
    layers: list[list[LayerFacts]]  # for each frame
    parameters: int
    encoder_parameters: int


def oracle_python() -> Path:
    cpu = load_target("cpu")
    try:
        return ensure_python(load_engine(ORACLE, cpu), cpu)
    except Unavailable as error:
        raise InputError(f"nothing can be checked without the {ORACLE} engine: {error}") from None


def start_oracle(workload: Workload, threads: int) -> Worker:
    task = EngineTask(ORACLE, precision="fp64", threads=threads)
    return Worker(oracle_python(), load_engine(ORACLE, load_target("cpu")), task, workload.plugin)


def _network_digest(workload: Workload) -> str:
    code = code_digest(*WORKER_SIDE), plugin_digest(*workload.plugin)
    return digest(code, workload.backbone, workload.network, workload.voxels)


def network_task(workload: Workload, weights_digest: str | None, from_points: bool = True) -> NetworkTask:
    """Converts the checkpoint on first use, so that no engine's environment ever opens it."""
    task = NetworkTask(workload.backbone, workload.network, asdict(workload.voxels), None, from_points)
    checkpoint = workload.checkpoint
    if checkpoint.path is None:
        return task
    key = digest(_network_digest(workload), weights_digest, checkpoint.prefix, checkpoint.layout, from_points)
    arrays = cache_dir() / "weights" / f"{key}.npz"
    if not arrays.exists():
        with start_oracle(workload, threads=1) as worker:
            try:
                worker.receive()
                worker.call(
                    "convert_checkpoint",
                    network=asdict(task),
                    source=str(Path(checkpoint.path).expanduser().absolute()),
                    output=str(arrays),
                    prefix=checkpoint.prefix,
                    layout=checkpoint.layout,
                )
            except WorkerFailed as failure:
                raise InputError(f"{checkpoint.path} could not be loaded into {workload.name}: {failure}") from None
    return replace(task, weights=str(arrays))


def ensure_references(
    workload: Workload, network: NetworkTask, frames: Frames, threads: int | None = None
) -> References:
    key = digest(_network_digest(workload), network.weights, network.training, plugin_digest("adapters", ORACLE))
    directory = cache_dir() / "references" / key
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{frames.directory.name}-{frame.name}" for frame in frames.paths]
    with FileLock(paths[0].with_suffix(".lock")):
        missing = [pair for pair in zip(frames.paths, paths, strict=True) if not pair[1].with_suffix(".json").exists()]
        if missing:
            terminal.say(
                f"{workload.name}: float64 reference outputs for {len(missing)} frame{'s' * (len(missing) > 1)}"
            )
            _compute(workload, network, missing, threads or len(os.sched_getaffinity(0)))
    facts = [json.loads(path.with_suffix(".json").read_bytes()) for path in paths]
    layers = [[LayerFacts(**layer) for layer in frame["layers"]] for frame in facts]
    return References(paths, layers, facts[0]["parameters"], facts[0]["encoder_parameters"])


def _compute(workload: Workload, network: NetworkTask, missing: list[tuple[Path, Path]], threads: int) -> None:
    with start_oracle(workload, threads) as worker:
        try:
            worker.receive()
            sizes = worker.call("load", network=asdict(network))
            for frame, output in missing:
                layers = worker.call("reference_outputs", frame=str(frame), output=str(output))
                with whole_file(output.with_suffix(".json")) as file:
                    file.write(json.dumps({**sizes, "layers": layers}).encode())
        except WorkerFailed as failure:
            raise InputError(f"{workload.name} does not run on the {ORACLE} engine: {failure}") from None
        except InputError as error:
            raise InputError(f"{workload.name}: {error}") from None
