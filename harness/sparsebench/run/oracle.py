"""What the reference's environment makes for all engines: weights as arrays, and float64 outputs."""

from __future__ import annotations

import json
import os
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sparsebench.cache import entries
from sparsebench.cache.digests import digest, file_digest
from sparsebench.cache.locations import cache_dir
from sparsebench.cache.staging import WORKER_SIDE, code_digest, plugin_digest
from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.records import LayerFacts
from sparsebench.common.task import ORACLE, EngineTask, NetworkTask
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.config.workload import Workload
from sparsebench.station.interpreters import probe
from sparsebench.targets.environments.build import Unavailable, ensure_python
from sparsebench.targets.workers import Worker, WorkerFailed

ARRAYS, FACTS, IMPORTS = "arrays.npz", "facts.json", "imports.json"


@dataclass(frozen=True)
class References:
    paths: list[Path]
    layers: list[list[LayerFacts]]  # for each frame
    parameters: int
    encoder_parameters: int
    network_code: str  # a hash of the backbone's files, and of what they import from elsewhere


def oracle_python() -> Path:
    cpu = load_target("cpu")
    try:
        return ensure_python(load_engine(ORACLE, cpu), cpu)
    except Unavailable as error:
        raise InputError(f"nothing can be checked without the {ORACLE} engine: {error}") from None


def start_oracle(workload: Workload, threads: int) -> Worker:
    task = EngineTask(ORACLE, precision="fp64", threads=threads)
    return Worker(oracle_python(), load_engine(ORACLE, load_target("cpu")), task, workload.plugin)


class _Oracle(ExitStack):
    """Makes entries of the cache. Its worker starts when the first one is missing."""

    def __init__(self, workload: Workload, threads: int) -> None:
        super().__init__()
        self.workload, self.threads = workload, threads
        self._hashes: dict[tuple[str, ...], dict[str, str]] = {}

    @cached_property
    def worker(self) -> Worker:
        oracle_python()
        self._began_s = time.time()
        worker = self.enter_context(start_oracle(self.workload, self.threads))
        worker.receive()
        return worker

    def key(self, *parts: object) -> str:
        code = code_digest(*WORKER_SIDE), plugin_digest(*self.workload.plugin), plugin_digest("adapters", ORACLE)
        return digest(code, self.workload.backbone, self.workload.network, self.workload.voxels, *parts)

    def note_imports(self, folder: Path) -> None:
        """No key can hold what the plug-ins import from elsewhere, since only running them tells what that is."""
        imports = self.worker.call("imports", by_plugins=True)
        (folder / IMPORTS).write_text(json.dumps(_hashes(imports, self._began_s)))

    def is_current(self, folder: Path) -> bool:
        then = json.loads((folder / IMPORTS).read_bytes())
        if tuple(then) not in self._hashes:
            self._hashes[tuple(then)] = _hashes(list(then))
        return self._hashes[tuple(then)] == then


def _hashes(code: list[str], since_s: float | None = None) -> dict[str, str]:
    if not code:
        return {}
    interpreter = load_engine(ORACLE, load_target("cpu")).interpreter(oracle_python())
    return probe(interpreter, cache_dir(), code, since_s)["code"]


def network_task(workload: Workload, weights_digest: str | None, from_points: bool = True) -> NetworkTask:
    """Converts the checkpoint on first use, so that no engine's environment ever opens it."""
    task = NetworkTask(workload.backbone, workload.network, asdict(workload.voxels), None, from_points)
    checkpoint = workload.checkpoint
    if checkpoint.path is None:
        return task
    source = Path(checkpoint.path).expanduser().absolute()

    def convert(folder: Path) -> None:
        try:
            oracle.worker.call(
                "convert_checkpoint",
                network=asdict(task),
                source=str(source),
                output=str(folder / ARRAYS),
                prefix=checkpoint.prefix,
                layout=checkpoint.layout,
            )
        except WorkerFailed as failure:
            raise InputError(f"{checkpoint.path} could not be loaded into {workload.name}: {failure}") from None
        if file_digest(source) != weights_digest:
            raise InputError(f"{checkpoint.path} has changed since this command began; repeat the command")
        oracle.note_imports(folder)

    with _Oracle(workload, threads=1) as oracle:
        key = oracle.key(weights_digest, checkpoint.model_dump(exclude={"path"}), from_points)
        return replace(task, weights=str(entries.ensure("weights", key, convert, oracle.is_current) / ARRAYS))


def ensure_references(
    workload: Workload, network: NetworkTask, frames: list[Path], threads: int | None = None
) -> References:
    """They are kept by the frame's content, so a frame is computed once, whichever runs it is part of."""
    sizes: dict[str, Any] = {}

    def compute(frame: Path, folder: Path) -> None:
        try:
            if not sizes:
                terminal.say(f"{workload.name}: computing the float64 reference outputs")
                sizes.update(oracle.worker.call("load", network=asdict(network)))
            layers = oracle.worker.call("reference_outputs", frame=str(frame), output=str(folder / ARRAYS))
        except WorkerFailed as failure:
            raise InputError(f"{workload.name} does not run on the {ORACLE} engine: {failure}") from None
        except InputError as error:
            raise InputError(f"{workload.name}: {error}") from None
        (folder / FACTS).write_text(json.dumps({**sizes, "layers": layers}))
        oracle.note_imports(folder)

    weights = network.weights and Path(network.weights).parent.name
    with _Oracle(workload, threads or len(os.sched_getaffinity(0))) as oracle:
        keys = [oracle.key(weights, network.from_points, network.training, file_digest(frame)) for frame in frames]
        folders = [
            entries.ensure("references", key, partial(compute, frame), oracle.is_current)
            for key, frame in zip(keys, frames, strict=True)
        ]
    facts = [json.loads((folder / FACTS).read_bytes()) for folder in folders]
    return References(
        paths=[folder / ARRAYS for folder in folders],
        layers=[[LayerFacts(**layer) for layer in frame["layers"]] for frame in facts],
        parameters=facts[0]["parameters"],
        encoder_parameters=facts[0]["encoder_parameters"],
        network_code=digest(plugin_digest(*workload.plugin), json.loads((folders[0] / IMPORTS).read_bytes())),
    )
