"""What can be asked of a station. Each public method is a request."""

from __future__ import annotations

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterator, cast

from sparsebench.common.channel import Call
from sparsebench.common.errors import InputError, Unavailable
from sparsebench.common.files import load_arrays
from sparsebench.common.identity import RETRIED
from sparsebench.common.profiles import EngineProfile
from sparsebench.common.records import Host, Measured, Stack, Status
from sparsebench.common.specs import Interpreter, JobSpec, NetworkSpec, StationSpec, WorkerSpec
from sparsebench.common.voxels import VoxelSpec, voxelise_batch
from sparsebench.station import interpreters, machine, profiling
from sparsebench.station.devices.sensors import describe_readings
from sparsebench.station.engine_run import EngineRun
from sparsebench.station.scheduler import Scheduler
from sparsebench.station.variables import Variables
from sparsebench.station.workers import Worker


class Station:
    def __init__(self, spec: StationSpec, say: Callable[[str], None]) -> None:
        self.spec, self.say, self.root = spec, say, Path(spec.root)
        self.sensors = machine.find_sensors(spec)
        self._held = ExitStack()
        self._workers: dict[int, Worker] = {}

    def describe(self) -> Host:
        """Refuses a target that this host is not."""
        return machine.describe(self.spec, self.sensors)

    def read_sensors(self) -> str | None:
        return describe_readings(self.sensors)

    def lock(self, exclusive: bool) -> None:
        self._held.enter_context(machine.locked(exclusive, self.say))

    def unlock(self) -> None:
        self._held.close()

    def probe(self, interpreter: Interpreter, code: list[str]) -> Stack:
        self.root.mkdir(parents=True, exist_ok=True)  # a launcher may mount it
        return interpreters.probe(interpreter, self.root, code)

    def _start(
        self, spec: WorkerSpec, timeout_s: float | None, variables: Variables, network: NetworkSpec | None
    ) -> Worker:
        if card := self.sensors.device().uuid:  # by UUID, since CUDA and NVML may number the cards differently
            variables = {**variables, "CUDA_VISIBLE_DEVICES": card}
        return Worker(spec, self.root, timeout_s, variables, network)

    def open_worker(self, spec: WorkerSpec, timeout_s: float | None) -> int:
        with ExitStack() as unless_started:
            worker = unless_started.enter_context(self._start(spec, timeout_s, {}, None))
            worker.started()
            unless_started.pop_all()
        self._workers[id(worker)] = worker
        return id(worker)

    def ask(self, worker: int, call: Call) -> object:
        return self._workers[worker].call(call)

    def loaded_code(self, worker: int, by_plugins: bool) -> dict[str, str]:
        """A hash of each package, module and library that it has loaded so far."""
        one = self._workers[worker]
        imports = one.requests().imports(by_plugins)
        return interpreters.probe(one.spec.interpreter, self.root, imports, one.began_s).code if imports else {}

    def close_worker(self, worker: int) -> None:
        self._workers.pop(worker).close()

    @contextmanager
    def _scheduler(self, *jobs: JobSpec, kind: type[EngineRun] = EngineRun) -> Iterator[Scheduler]:
        """On the first job's schedule. The folders for tunings are under the root, which a container sees too."""
        (self.root / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root / "scratch") as tunings:
            runs = [
                kind(one, job, self.sensors, self._start, tempfile.mkdtemp(dir=tunings))
                for job in jobs
                for one in job.engines
            ]
            yield Scheduler(runs, jobs[0], self.sensors, self.spec.device == "cuda", self.say)

    def still_fails(self, job: JobSpec, statuses: list[Status]) -> bool:
        """Whether all the engines that failed in an earlier record of this job fail in the same way now."""
        failed = [(entry, status) for entry, status in zip(job.engines, statuses) if status in RETRIED]
        with self._scheduler(replace(job, engines=[entry for entry, _ in failed])) as scheduler:
            scheduler.rehearse()
        if [run.case.status for run in scheduler.runs] != [status for _, status in failed]:
            return False
        for entry, status in failed:
            self.say(f"{job.label}: {entry.case.engine} is still {status}")
        return True

    def profile(self, job: JobSpec, traces: list[str]) -> list[EngineProfile]:
        """Ask with the machine locked. The job has one frame, and `traces` a file for each engine or none."""
        self.say(f"{job.label}: profiling {', '.join(entry.case.engine for entry in job.engines)}")
        with self._scheduler(job, kind=profiling.ProfiledRun) as scheduler:
            return profiling.profile(scheduler, cast("list[profiling.ProfiledRun]", scheduler.runs), traces)

    def measure(self, job: JobSpec) -> Measured:
        """Ask with the machine locked."""
        return self.measure_together([job])[0]

    def measure_together(self, jobs: list[JobSpec]) -> list[Measured]:
        """The engines of all the jobs take turns. The jobs have as many frames, and the same schedule and threads."""
        host, began_s, label = self.describe(), time.time(), " and ".join(dict.fromkeys(job.label for job in jobs))
        self.say(f"{label}: measuring {', '.join(entry.case.engine for job in jobs for entry in job.engines)}")
        with self._scheduler(*jobs) as scheduler:
            sampling = scheduler.measure()
        if self.describe().hardware != host.hardware:
            raise InputError(f"the power mode of {host.name} changed during {label}; repeat the command")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda run: self._hash_loaded_code(run, began_s), scheduler.runs))
        return [
            Measured(
                host,
                [self._voxelise_ms(paths, job.network.voxels) for paths in job.points],
                sampling,
                [run.case for run in scheduler.runs if run.job is job],
            )
            for job in jobs
        ]

    def _hash_loaded_code(self, run: EngineRun, since_s: float) -> None:
        if run.spec and run.case.stack:
            with suppress(Unavailable):  # an interpreter that has gone will not be taken for the same one
                run.case.stack.code = interpreters.probe(run.spec.interpreter, self.root, run.imports, since_s).code

    def _voxelise_ms(self, paths: list[str], spec: VoxelSpec) -> float:
        """From points in memory to voxels in memory: the median of three."""
        clouds, times = [load_arrays(self.root / path) for path in paths], []
        for _ in range(3):
            start = time.perf_counter()
            voxelise_batch(clouds, spec)
            times.append((time.perf_counter() - start) * 1e3)
        return statistics.median(times)
