"""Who runs when. Processes start and load together, since nothing is timed then; after that one runs at a time."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sparsebench import terminal
from sparsebench.analysis import stats
from sparsebench.analysis.results import latencies
from sparsebench.measure.contestant import Contestant
from sparsebench.measure.resources import QuietCore, available_memory
from sparsebench.plan import Job
from sparsebench.records import Case, Sampling

MEMORY_HEADROOM = 0.8
SLOW_TURN_S = 2  # above this, kernel maps and layers are timed in the first process only
QUIET_S = 15


@dataclass(frozen=True)
class Goal:
    """When a job has measured enough."""

    settled: Callable[[list[Case], float], bool]  # given the cases still in, and each look's error rate
    gating: bool = False  # it takes every metric from every process, and one side's failure settles it


def narrow_intervals(half_width: float) -> Goal:
    def settled(cases: list[Case], error_rate: float) -> bool:
        first, *others = map(latencies, cases)
        intervals = [stats.paired_ratio(other, first, error_rate) for other in others]
        return all(one.half_width <= half_width for one in intervals or [stats.median_interval(first, error_rate)])

    return Goal(settled)


def still_in(contestants: list[Contestant]) -> list[Contestant]:
    return [contestant for contestant in contestants if contestant.case.status == "ok"]


def _shuffled(contestants: list[Contestant]) -> list[Contestant]:
    return random.sample(still_in(contestants), len(still_in(contestants)))


@contextmanager
def _launched(group: list[Contestant], for_memory: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        for contestant in group:
            stack.callback(contestant.close)
            contestant.launch(for_memory)
        yield


def _load(group: list[Contestant]) -> None:
    for contestant in group:
        contestant.begin_loading()
    for contestant in group:
        contestant.await_loading()


def measure_memory(contestants: list[Contestant], insist: bool) -> None:
    """One model in memory at a time: whether they fit together is not known yet."""
    with _launched(contestants, for_memory=True):
        for contestant in contestants:
            _load([contestant])
            contestant.measure_memory(insist)
            contestant.close()


def sustain(contestants: list[Contestant], seconds: float) -> None:
    for contestant in still_in(contestants):
        terminal.say(f"  {contestant.case.engine}: sustained run of {seconds:g} s")
        with _launched([contestant]):
            _load([contestant])
            contestant.sustain(seconds)


def fit_together(contestants: list[Contestant]) -> bool:
    memories = [contestant.case.memory for contestant in still_in(contestants)]
    needed_mb = sum(memory.process_mb for memory in memories if memory)
    return len(memories) < 2 or needed_mb * 1e6 < MEMORY_HEADROOM * available_memory()


def take_turns(contestants: list[Contestant], job: Job, goal: Goal) -> Sampling:
    schedule, looks, together = job.schedule, job.schedule.looks, fit_together(contestants)
    quiet_core = QuietCore()
    if not together:
        terminal.say("  the engines do not fit in memory together, so whole processes take turns in place of passes")
    start = spoke = time.monotonic()
    sampling = Sampling(
        looks=looks, error_rate=schedule.error_rate, stopped_by="last look", interleaved=together, seconds=0
    )
    for done in range(1, looks[-1] + 1):
        for group in [still_in(contestants)] if together else [[one] for one in _shuffled(contestants)]:
            _round(group, job, quiet_core, first=done == 1, gating=goal.gating)
        sampling.seconds = time.monotonic() - start
        cases = [contestant.case for contestant in still_in(contestants)]
        if not cases:
            sampling.stopped_by = "no engine left"
        elif goal.gating and len(cases) < len(contestants):
            if done >= 2:  # the fewest that give the other side an interval
                sampling.stopped_by = "settled"
        elif done in looks and goal.settled(cases, schedule.error_rate / len(looks)):
            sampling.stopped_by = "settled"
        elif done in looks[:-1] and sampling.seconds / done * looks[looks.index(done) + 1] > schedule.budget_s:
            sampling.stopped_by = "budget"
        if sampling.stopped_by != "last look":
            break
        if done < looks[-1] and time.monotonic() - spoke > QUIET_S:
            spoke = time.monotonic()
            terminal.say(f"  {done} of at most {looks[-1]} processes for each engine, after {sampling.seconds:.0f} s")
    return sampling


def _round(group: list[Contestant], job: Job, quiet_core: QuietCore, first: bool, gating: bool) -> None:
    """A fresh process for each engine. Every frame is timed equally often."""
    schedule, frames = job.schedule, len(job.source.frames)
    with _launched(group):
        _load(group)
        if job.threads == 1 and job.target.device == "cpu":
            # On a shared host each core has its own neighbours, whose noise cancels only between passes on one core.
            core = quiet_core()
            for contestant in still_in(group):
                contestant.worker.pin(core)
        for contestant in _shuffled(group):
            contestant.warm_up()
        start, turns = time.monotonic(), 0
        while still_in(group) and (
            not turns or turns % frames or time.monotonic() - start < schedule.process_s * len(group)
        ):
            for contestant in _shuffled(group):
                contestant.timed_pass()
            turns += 1
        if first or gating or time.monotonic() - start < SLOW_TURN_S * turns:
            for _ in range(min(max(turns // 5, 1), 10)):
                for contestant in _shuffled(group):
                    contestant.time_kernel_maps()
            for contestant in _shuffled(group):
                contestant.time_layers()
        if first:
            for contestant in group:
                contestant.score()
