"""Who runs when. Processes start and load together, since nothing is timed then; after that one runs at a time."""

from __future__ import annotations

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Callable, Iterator, TypeVar

from sparsebench.common.records import Sampling
from sparsebench.common.specs import JobSpec
from sparsebench.station.devices.sensors import Sensors
from sparsebench.station.engine_run import EngineRun
from sparsebench.station.resources import QuietCore, available_memory
from sparsebench.station.stopping import reason_to_stop

MEMORY_HEADROOM = 0.8
STEADY_ALLOCATOR_GROWTH = 1.5  # a timing process keeps freed memory, which the probe's hands back
LOADING_BYTES = 40  # for each parameter: ample for its copy in float64 and an engine's own layouts
# A gate's process has shown its speed after this many passes, which took at least this share of its time.
ENOUGH_PASSES, LEAST_SHARE = 12, 0.4
SLOW_TURN_S = 2  # above this, kernel maps and layers are timed in the first process only
ENERGY_ROUNDS = 3
QUIET_S = 15
Run = TypeVar("Run", bound=EngineRun)


def running(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.ok]


def _shuffled(runs: list[Run]) -> list[Run]:
    return random.sample(running(runs), len(running(runs)))


def turn_orders(runs: list[Run]) -> Iterator[list[Run]]:
    """Shuffled orders in which no engine follows itself, so two engines alternate from a random start.

    A pass that follows its own engine's finds the processor's caches warm, and on a small frame is several percent
    faster for it.
    """
    last = None
    while order := _shuffled(runs):
        if len(order) == 1 or order[0] is not last:
            yield order
            last = order[-1]


@contextmanager
def _launched(group: list[EngineRun], for_memory: bool = False) -> Iterator[None]:
    try:
        for run in group:
            run.launch(for_memory)
        yield
    finally:
        with ThreadPoolExecutor() as pool:  # the kernel takes a while to free each one's memory
            list(pool.map(EngineRun.close, group))


class Scheduler:
    def __init__(
        self, runs: list[EngineRun], job: JobSpec, sensors: Sensors, on_gpu: bool, say: Callable[[str], None]
    ) -> None:
        self.runs, self.job, self.sensors, self.on_gpu, self.say = runs, job, sensors, on_gpu, say
        self.schedule, self.gate, self.device = job.schedule, job.gate, sensors.device()
        self.quiet_core = QuietCore()
        self._energy_s = 0.0  # only the first rounds spend it, so it says nothing of how long the next will take

    def measure(self) -> Sampling:
        """Fills in the engines' cases."""
        if self.device.power_problem and self.job.energy_s and not self.gate:
            self.say(f"  {self.device.power_problem}")
        self._measure_memory(self.runs)
        if again := [run for run in running(self.runs) if run.compiled]:
            self._measure_memory(again)
        sampling = self._take_turns()
        if seconds := self.job.sustain_s:
            for run in running(self.runs):
                self.say(f"  {run.case.engine}: sustained run of {seconds:g} s")
                with self._watched([run]):
                    run.sustain(seconds)
        for run in self.runs:
            run.finish()
        return sampling

    def rehearse(self) -> None:
        for run in self.runs:
            with _launched([run]):
                run.await_start()
                run.rehearse()

    def _measure_memory(self, runs: list[EngineRun]) -> None:
        """One engine at a time: whether their passes fit together is not known yet. On a GPU, also one process."""
        for group in [[one] for one in runs] if self.on_gpu else [runs]:
            before = self.sensors.memory_mb() if self.on_gpu else None
            with _launched(group, for_memory=True):
                for run in group:
                    run.await_start()
                for loading in [group] if self._weights_fit_together() else [[one] for one in group]:
                    self._load_and_measure_memory(loading, before[0] if before else None)

    def _weights_fit_together(self) -> bool:
        workloads = [run.job.facts.workload for run in self.runs]
        parameters = sum(one.parameters + one.encoder_parameters for one in workloads)
        return LOADING_BYTES * parameters < MEMORY_HEADROOM * available_memory()

    def _load_and_measure_memory(self, group: list[EngineRun], used_before_mb: float | None) -> None:
        for run in group:
            run.begin_loading()
        for run in group:
            run.await_loading()
        for run in group:
            run.measure_memory(used_before_mb)
            run.close()

    def _fit_together(self) -> bool:
        runs = running(self.runs)
        known = [run.case.memory for run in runs if run.case.memory]
        if len(runs) < 2 or not known:
            return True
        largest = max(known, key=lambda memory: memory.process_mb)
        memories = [run.case.memory or largest for run in runs]  # which stands for any whose probe failed
        host_bytes = STEADY_ALLOCATOR_GROWTH * sum(memory.process_mb for memory in memories) * 1e6
        if self.device.exclusive or host_bytes >= MEMORY_HEADROOM * available_memory():
            return False
        device = self.sensors.memory_mb()
        return device is None or sum(memory.device_mb or 0 for memory in memories) < MEMORY_HEADROOM * device[1]

    def _take_turns(self) -> Sampling:
        looks, together = self.schedule.looks, self._fit_together()
        if not together:
            self.say(
                "  the engines do not fit on the machine together, so whole processes take turns in place of passes"
            )
        start = spoke = time.monotonic()
        for done in range(1, looks[-1] + 1):
            for group in [running(self.runs)] if together else [[one] for one in _shuffled(self.runs)]:
                self._round(group, done)
            seconds = time.monotonic() - start
            latencies = [one.latencies if one.ok else None for one in self.runs]
            maps = [one.map_times for one in self.runs]
            stopped_by = reason_to_stop(
                latencies, done, seconds - self._energy_s, self.schedule, self.job.t_quantiles, self.gate, maps
            )
            if stopped_by:
                return Sampling(list(looks), self.schedule.error_rate, stopped_by, together, seconds)
            if time.monotonic() - spoke > QUIET_S:
                spoke = time.monotonic()
                self.say(f"  {done} of at most {looks[-1]} processes for each engine, after {seconds:.0f} s")
        raise AssertionError("the last look always stops")

    @contextmanager
    def _watched(self, group: list[EngineRun]) -> Iterator[None]:
        """Fresh processes, loaded; before and after them, whoever else uses the device."""
        rivals = [self.sensors.rivals()]
        with _launched(group):
            for run in group:
                run.await_start()
            yield
        rivals.append(self.sensors.rivals())
        for run in group:
            run.sensor_log.rivals += rivals

    def _timed_enough(self, passes: int, seconds_each: float) -> bool:
        """A gate wants only the ratio, whose doubt soon lies between processes. A run also wants the slowest passes."""
        share = LEAST_SHARE if self.gate and passes >= ENOUGH_PASSES else 1
        return seconds_each >= share * self.schedule.process_s

    @contextmanager
    def warmed_up(self, group: list[EngineRun], first: bool) -> Iterator[None]:
        """A fresh process for each engine, ready to be timed."""
        with self._watched(group):
            if self.job.facts.threads == 1 and not self.on_gpu:
                # On a shared host each core has its own neighbours, whose noise cancels only on one core.
                core = self.quiet_core()
                for run in group:
                    run.pin(core)
            for run in _shuffled(group):
                run.warm_up()
                if first:
                    run.run_decoys()
                if self.on_gpu:
                    run.visit_frames()
            yield

    def _round(self, group: list[EngineRun], number: int) -> None:
        """Every frame is timed equally often."""
        frames = len(self.job.frames)
        with self.warmed_up(group, first=number == 1):
            start, turns = time.monotonic(), 0
            orders = turn_orders(group)
            for turns, order in enumerate(orders, 1):
                for run in order:
                    run.timed_pass()
                if turns % frames == 0 and self._timed_enough(turns, (time.monotonic() - start) / len(group)):
                    break
            slow = time.monotonic() - start >= SLOW_TURN_S * turns
            if number == 1:
                for run in group:
                    run.check_again()
                    run.score()
                    if not self.gate:
                        run.measure_dense_rate()
            if number == 1 or self.gate or not slow:
                for order in itertools.islice(orders, min(max(turns // 5, 1), 10)):
                    for run in order:
                        run.time_kernel_maps()
                for run in next(orders, []):
                    run.time_layers()
            if number == 1:
                for run in group:
                    run.find_remembering()
            if number <= ENERGY_ROUNDS and self.device.power_scope and self.job.energy_s and not self.gate:
                start = time.monotonic()
                for run in _shuffled(group):
                    run.measure_energy()
                self._energy_s += time.monotonic() - start
