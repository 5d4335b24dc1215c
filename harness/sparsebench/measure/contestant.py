"""One engine's part in a job. A failure ends its part and nobody else's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Concatenate, ParamSpec

from sparsebench.common.parity import TOLERANCES, Parity, worst
from sparsebench.common.task import NetworkTask
from sparsebench.config.engine import Engine
from sparsebench.environments.build import Unavailable
from sparsebench.environments.probe import Environment
from sparsebench.inputs.frames import Frames
from sparsebench.oracle import References
from sparsebench.plan import Job
from sparsebench.process import Worker, WorkerFailed
from sparsebench.records import Case, Diagnosis, Memory, ParityFacts, Process, Sustained

# Freed blocks go straight back to the kernel, so that the resident size follows the live data.
EXACT_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": "16384",
    "MALLOC_TRIM_THRESHOLD_": "0",
    "NUMPY_MADVISE_HUGEPAGE": "0",
}


@dataclass(frozen=True)
class Setup:
    """What every engine of a job receives."""

    job: Job
    network: NetworkTask
    frames: Frames
    references: References


Arguments = ParamSpec("Arguments")


def _while_in(
    step: Callable[Concatenate[Contestant, Arguments], None],
) -> Callable[Concatenate[Contestant, Arguments], None]:
    @functools.wraps(step)
    def guarded(self: Contestant, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            if self.case.status == "ok":
                step(self, *args, **kwargs)
        except WorkerFailed as failure:
            self.close()
            if self.case.status == "ok":  # a mismatch stands, even if explaining it crashes
                self.case.status, self.case.reason = failure.status, failure.reason

    return guarded


class Contestant:
    def __init__(self, engine: Engine, environment: Environment | Unavailable, setup: Setup) -> None:
        self.engine, self.environment, self.setup = engine, environment, setup
        self.case = Case(engine=engine.name, adapter=engine.adapter)
        self._worker: Worker | None = None
        self._worst, self._checked = Parity(0.0, 0.0), 0
        if isinstance(environment, Unavailable):
            self.case.status, self.case.reason = "unavailable", str(environment)
        else:
            self.case.stack = environment.stack.model_copy()

    @property
    def worker(self) -> Worker:
        assert self._worker is not None
        return self._worker

    @_while_in
    def launch(self, for_memory: bool = False) -> None:
        """Start a fresh process, without waiting for it."""
        assert isinstance(self.environment, Environment)
        job = self.setup.job
        task = self.engine.task(job.target, job.precision, job.threads)
        variables = EXACT_MEMORY if for_memory else None
        python, backbone = self.environment.python, job.workload.plugin
        self._worker = Worker(python, self.engine, task, backbone, job.schedule.timeout_s, variables)

    @_while_in
    def begin_loading(self) -> None:
        setup, task = self.setup, self.setup.job.workload.task
        frames, references = ([str(path) for path in paths] for paths in (setup.frames.paths, setup.references.paths))
        self.worker.send("load", network=asdict(setup.network))
        self.worker.send("open_frames", frames=frames, references=references, task=task and task.model_dump())

    @_while_in
    def await_loading(self) -> None:
        found, self._sizes, _ = (self.worker.receive() for _ in range(3))
        assert self.case.stack is not None
        self.case.stack.torch, self.case.stack.cuda = found["torch"], found["cuda"]

    @_while_in
    def measure_memory(self, insist: bool) -> None:
        frame, budget_s = self.setup.frames.facts.largest_frame, self.setup.job.schedule.process_s
        figures = self.worker.call("measure_memory", frame=frame, budget_s=budget_s, insist=insist)
        self.case.memory = Memory(weights_mb=self._sizes["weights_mb"], **figures)

    @_while_in
    def warm_up(self) -> None:
        found = self.worker.call("warm_up")
        self.case.settings, self.case.composed, self.case.fused = map(found.pop, ("settings", "composed", "fused"))
        self.case.processes.append(Process(**found))

    @_while_in
    def timed_pass(self) -> None:
        samples = self.case.processes[-1].latency_ms
        frame = len(samples) % len(self.setup.frames.paths)
        found = self.worker.call("timed_pass", frame=frame)
        samples.append(found["ms"])
        self._judge(frame, found["parity"])

    def _judge(self, frame: int, found: dict[str, Any]) -> None:
        parity, limits = Parity(**found), TOLERANCES[self.setup.job.precision]
        self._worst, self._checked = worst([self._worst, parity]), self._checked + 1
        self.case.parity = ParityFacts(
            passes=self._checked,
            rel_l2=self._worst.rel_l2,
            worst_row=self._worst.worst_row,
            rel_l2_limit=limits.rel_l2,
            worst_row_limit=limits.worst_row,
        )
        if parity.fault:
            self.case.status, self.case.reason = "mismatch", parity.detail
            self.case.diagnosis = Diagnosis(**self.worker.call("explain", frame=frame))
            self.case.reason = f"{describe(self.case.diagnosis)}. {parity.detail}"
            self.close()

    @_while_in
    def time_kernel_maps(self) -> None:
        if found := self.worker.call("kernel_maps", frame=self.setup.frames.facts.typical_frame):
            process = self.case.processes[-1]
            self.case.kernel_maps, process.map_ms_by_layer = found["maps"], found["by_layer_ms"]
            process.kernel_map_ms.append(sum(found["by_layer_ms"].values()))

    @_while_in
    def time_layers(self) -> None:
        self.case.processes[-1].layer_ms = self.worker.call("layer_times", frame=self.setup.frames.facts.typical_frame)

    @_while_in
    def score(self) -> None:
        """Task-level agreement and the host's dense rate: once is enough."""
        positions = [sample.position for sample in self.setup.job.source.samples]
        self.case.task = self.worker.call("task_scores", positions=positions if all(positions) else None)
        self.case.dense_gflops = self.worker.call("dense_gflops")

    @_while_in
    def sustain(self, seconds: float) -> None:
        rate_hz = self.setup.job.workload.input.rate_hz
        points = [[str(path) for path in paths] for paths in self.setup.frames.point_paths]
        self.worker.call("warm_up")
        self.worker.send("sustain", points=points, rate_hz=rate_hz, seconds=seconds)
        found = self.worker.receive(extra_s=seconds)
        self.case.sustained = Sustained(rate_hz=rate_hz, samples_ms=found["samples_ms"])
        for check in found["checks"]:
            if self.case.status == "ok":
                self._judge(check["frame"], check["parity"])

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()


def describe(diagnosis: Diagnosis) -> str:
    faults = {"sites": "wrong sites", "values": "wrong values", "non-finite": "non-finite numbers"}
    where = "no single layer is past the tolerance"
    if diagnosis.fault:
        where = f"layer {diagnosis.layer} is the first to diverge, with {faults[diagnosis.fault]}"
    return f"{where}; the engine {'differs from itself between passes' if diagnosis.unstable else 'repeats itself'}"
