"""What can be asked of a station. Each public method is a request."""

from __future__ import annotations

import statistics
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable

from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays
from sparsebench.common.frame import batch
from sparsebench.common.stored import RETRIED, identity
from sparsebench.common.voxels import VoxelSpec, voxelise
from sparsebench.station import interpreters, machine
from sparsebench.station.child import WorkerFailed
from sparsebench.station.engine_run import Contestant
from sparsebench.station.scheduler import Contest
from sparsebench.station.tasks import Interpreter, JobTask, Launch, Post
from sparsebench.station.variables import Variables
from sparsebench.station.workers import Worker


class Station:
    def __init__(self, post: Post, say: Callable[[str], None]) -> None:
        self.post, self.say, self.root = post, say, Path(post["root"])
        self.sensors = machine.find_sensors(post)
        self._held = ExitStack()
        self._workers: dict[int, Worker] = {}

    def describe(self) -> dict[str, Any]:
        return machine.describe(self.post, self.sensors)

    def read_sensors(self) -> dict[str, Any]:
        reading = self.sensors.read()
        return {**asdict(reading), **asdict(self.sensors.rivals())} if reading else {}

    def lock(self, exclusive: bool) -> None:
        self._held.enter_context(machine.locked(exclusive, self.say))

    def unlock(self) -> None:
        self._held.close()

    def probe(self, interpreter: Interpreter, code: list[str]) -> dict[str, Any]:
        self.root.mkdir(parents=True, exist_ok=True)  # a launcher may mount it
        return interpreters.probe(interpreter, self.root, code)

    def _start(self, launch: Launch, timeout_s: float | None, variables: Variables) -> Worker:
        """By UUID, since CUDA and NVML may number the cards differently."""
        card = self.sensors.device().uuid
        return Worker(launch, self.root, timeout_s, {**variables, **({"CUDA_VISIBLE_DEVICES": card} if card else {})})

    def open_worker(self, launch: Launch, timeout_s: float | None) -> int:
        with ExitStack() as unless_started:
            worker = unless_started.enter_context(self._start(launch, timeout_s, {}))
            worker.receive()
            unless_started.pop_all()
        self._workers[id(worker)] = worker
        return id(worker)

    def ask(self, worker: int, request: str, arguments: dict[str, Any]) -> Any:
        return self._workers[worker].call(request, **arguments)

    def close_worker(self, worker: int) -> None:
        self._workers.pop(worker).close()

    def _contest(self, job: JobTask) -> Contest:
        contestants = [Contestant(entrant, job, self.sensors, self._start) for entrant in job["entrants"]]
        return Contest(contestants, job, self.sensors, self.post["device"] == "cuda", self.say)

    def still_stands(self, job: JobTask, statuses: list[str]) -> bool:
        """Whether the engines that failed in an earlier record of this job still fail in the same way."""
        failed = [(entrant, status) for entrant, status in zip(job["entrants"], statuses) if status in RETRIED]
        contest = self._contest({**job, "entrants": [entrant for entrant, _ in failed]})
        contest.rehearse()
        if [contestant.case["status"] for contestant in contest.contestants] != [status for _, status in failed]:
            return False
        for entrant, status in failed:
            self.say(f"{job['label']}: {entrant['case']['engine']} is still {status}")
        return True

    def measure(self, job: JobTask) -> dict[str, Any]:
        """A records.Record, but for its id and date: this machine's clock may be wrong. Ask with it locked."""
        host, contest, began_s = self.describe(), self._contest(job), time.time()
        self.say(f"{job['label']}: measuring {', '.join(one['case']['engine'] for one in job['entrants'])}")
        sampling = contest.run()
        if self.describe()["hardware"] != host["hardware"]:
            raise InputError(f"the power mode of {host['name']} changed during {job['label']}; repeat the command")
        for entrant, contestant in zip(job["entrants"], contest.contestants):
            if entrant["launch"] and (stack := contestant.case["stack"]):
                with suppress(WorkerFailed):  # an interpreter that has gone will not be taken for the same one
                    now = interpreters.probe(entrant["launch"]["interpreter"], self.root, contestant.imports, began_s)
                    stack["code"] = now["code"]
        return {
            **job["record"],
            "identity": identity(job["key"], [one.case["stack"] for one in contest.contestants], host),
            "host": host,
            "voxelise_ms": [self._voxelise_ms(paths, VoxelSpec(**job["network"]["voxels"])) for paths in job["points"]],
            "sampling": sampling,
            "cases": [contestant.case for contestant in contest.contestants],
        }

    def _voxelise_ms(self, paths: list[str], spec: VoxelSpec) -> float:
        """From points in memory to voxels in memory: the median of three."""
        clouds, times = [load_arrays(self.root / path) for path in paths], []
        for _ in range(3):
            start = time.perf_counter()
            batch([voxelise(cloud["xyz"], cloud["feats"], spec).frame for cloud in clouds])
            times.append((time.perf_counter() - start) * 1e3)
        return statistics.median(times)
