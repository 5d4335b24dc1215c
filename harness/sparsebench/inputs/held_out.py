"""The frames that int8 is calibrated on. None of them is ever timed or scored."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

from sparsebench.cache.digests import file_digest
from sparsebench.common.errors import InputError
from sparsebench.config.workload import Workload
from sparsebench.inputs.recording import Scan, find_recording
from sparsebench.inputs.source import Source, candidates, chosen, simulated, spread
from sparsebench.scans.bags import message_bytes
from sparsebench.scans.paths import find_scans, is_bag

FIRST_SEED = 1_000_000  # past those of the most frames of the largest batch


def as_calibrated(workload: Workload) -> Workload:
    """The workload whose `input` is what calibration reads: the scans of `int8.calibrate`, if it names any."""
    scans = workload.int8.calibrate
    if not scans:
        return workload
    topic = workload.input.topic if any(map(is_bag, find_scans(scans))) else None
    keys = {"scans": scans, "poses": workload.int8.poses, "positions": None, "topic": topic}
    return workload.model_copy(update={"input": workload.input.model_copy(update=keys)})


def held_out(workload: Workload, scored: Source | None) -> Source:
    """The scans of `int8.calibrate`. Without it, what `scored` leaves over of the input's scans, or else new seeds."""
    spec, count, given = as_calibrated(workload).input, workload.int8.frames, workload.int8.calibrate
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    if not spec.scans:
        return simulated(workload, seeds, batch=1)
    recording = find_recording(spec)
    used = {_place(scan): scan for sample in (scored.samples if scored else []) for scan in sample.files}
    if given and (both := [scan for scan in recording.scans if _place(scan) in used]):
        raise InputError(f"--calibrate holds {both[0].name}, which is also timed or scored. Calibrate on other scans")
    free = [one for one in candidates(recording, spec) if not any(_place(scan) in used for scan in one.files)]
    picked, content = [], cache(_content)
    for sample in (free[pick] for pick in spread(len(free), min(count, len(free)))):
        alike = [(scan, other) for scan in sample.files for other in used.values() if _size(scan) == _size(other)]
        copies = [(scan, other) for scan, other in alike if content(scan) == content(other)]
        if not copies:
            picked.append(sample)
        elif given:
            ours, theirs = (scan.path for scan in copies[0])
            raise InputError(f"--calibrate: {ours} is a copy of {theirs}, which is timed or scored. Use other scans")
    return chosen(recording, picked, spec, batch=1) if picked else simulated(workload, seeds, batch=1)


def _place(scan: Scan) -> tuple[Path, int | None]:
    return Path(scan.path).resolve(), scan.message.number if scan.message else None


def _size(scan: Scan) -> int | None:
    return None if scan.message else Path(scan.path).stat().st_size


def _content(scan: Scan) -> str:
    """Of the points alone: a copy may lack the labels."""
    if scan.message:
        return hashlib.sha256(message_bytes(Path(scan.path), scan.message)).hexdigest()
    return file_digest(Path(scan.path))
