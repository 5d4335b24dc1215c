"""A profile: one process for each engine, on one frame, under the checks of any other job."""

from __future__ import annotations

from sparsebench.common.profiles import EngineProfile, HostLimits, Span
from sparsebench.station.engine_run import EngineRun, probe, while_ok
from sparsebench.station.scheduler import Scheduler, turn_orders

FEWEST_TURNS, MOST_TURNS = 3, 40


class ProfiledRun(EngineRun):
    passes: tuple[list[Span], ...] = ()
    host_limits: HostLimits | None = None

    @while_ok
    def profiled_pass(self) -> None:
        checked, spans = self._ask().profiled_pass(0)
        self.passes += (spans,)
        self._judge([checked])

    @probe("limits")
    def measure_limits(self) -> None:
        self.host_limits = self._ask().host_limits()

    def trace(self, output: str) -> None:
        probe("trace")(lambda _: self._judge([self._ask().traced_pass(0, output)]))(self)


def profile(scheduler: Scheduler, runs: list[ProfiledRun], traces: list[str]) -> list[EngineProfile]:
    """`traces` holds a file for each engine, or nothing."""
    if scheduler.device.exclusive and len(runs) > 1:
        scheduler.say("  the device takes one process at a time, so the engines cannot take turns")
    for group in [[run] for run in runs] if scheduler.device.exclusive else [runs]:
        with scheduler.warmed_up([*group], first=True):
            _take_turns(group, scheduler.schedule.process_s * len(group))
            for run in group:
                run.check_again()
                run.time_kernel_maps()
                run.find_remembering()
                run.measure_limits()
                if traces:
                    run.trace(traces[runs.index(run)])
    for run in runs:
        run.finish()
    return [EngineProfile(run.case, list(run.passes) if run.ok else [], run.host_limits) for run in runs]


def _take_turns(group: list[ProfiledRun], seconds: float) -> None:
    """Until the plain passes, which show what the clocks of the others cost, have taken that long."""
    for turns, order in enumerate(turn_orders(group), 1):
        for run in order:
            run.timed_pass()
        for run in order:
            run.profiled_pass()
        timed_ms = sum(sum(process) for run in group for process in run.latencies)
        if turns == MOST_TURNS or (turns >= FEWEST_TURNS and timed_ms > 1e3 * seconds):
            return
