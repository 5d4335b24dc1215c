"""Calibrating a network for int8, for every command that offers it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparsebench.cache.digests import digest
from sparsebench.common import terminal
from sparsebench.common.calibration import Calibration
from sparsebench.common.records import Int8Facts
from sparsebench.common.specs import NetworkSpec
from sparsebench.config.workload import Workload
from sparsebench.inputs.frames import ensure_frames
from sparsebench.inputs.held_out import as_calibrated, held_out
from sparsebench.inputs.source import Source
from sparsebench.run.oracle import ensure_calibration


def calibrated(
    workload: Workload, network: NetworkSpec, calibrate: str | Sequence[str] | None, scored: Source | None
) -> NetworkSpec:
    """`calibrate` is what --calibrate names, in place of the workload's own. `scored` will be timed or scored."""
    if calibrate:
        paths = calibrate if isinstance(calibrate, str) else list(calibrate)
        workload = workload.overridden({"int8": {"calibrate": paths}}, "--calibrate")
    source = held_out(workload, scored)
    if source.available is None and workload.checkpoint.path:
        terminal.say(f"note: int8 is calibrated on {_in_words(workload, source)}")
    return calibrated_on(workload, network, source)


def calibrated_on(workload: Workload, network: NetworkSpec, source: Source, threads: int | None = None) -> NetworkSpec:
    """`source` is what `held_out` found."""
    frames = ensure_frames(as_calibrated(workload), source).paths
    found = ensure_calibration(workload, replace(network, from_points=True), frames, threads)
    return replace(network, int8=replace(found, source=_in_words(workload, source)))


def _in_words(workload: Workload, source: Source) -> str:
    samples, spec = source.samples, as_calibrated(workload).input
    if source.available is None:
        frames = f"simulated {spec.simulate} frame{'s' if len(samples) > 1 else ''}"
        if spec.scans or workload.checkpoint.path:
            return f"{len(samples)} {frames} (--calibrate takes scans of your sensor, which may suit it better)"
        return f"{len(samples)} other {frames}"
    names = ", ".join(sample.name for sample in samples[:4]) + (" and more" if len(samples) > 4 else "")
    unmerged = " (single sweeps: int8.poses would merge them)" if workload.input.poses and not spec.poses else ""
    return names + unmerged


def facts_of(calibration: Calibration) -> Int8Facts:
    return Int8Facts(calibration.source, digest(calibration.layers), list(calibration.layers), calibration.wide)
