"""The `sparsebench deploy` command for a stored result, from the command that measured it."""

from __future__ import annotations

import itertools
import re
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sparsebench.cache.digests import digest, file_digest
from sparsebench.common.errors import InputError
from sparsebench.common.precisions import INT8
from sparsebench.common.records import Record
from sparsebench.config.workload import Workload, load_workload
from sparsebench.config.yaml_files import is_path

READING = ("--dataset", "--columns", "--dtype", "--topic")


class NotDeployable(Exception):
    """The command would package another network than was measured. The message says why."""


@dataclass(frozen=True)
class DeployCommand:
    line: str  # quoted for a POSIX shell
    notes: list[str]


class _Command:
    """The one that made a record."""

    def __init__(self, line: str) -> None:
        self.words = shlex.split(line)

    def values(self, flag: str) -> list[str]:
        return [value for word, value in itertools.pairwise(self.words) if word == flag]

    def flags(self, *flags: str) -> list[str]:
        return [word for flag in flags for value in self.values(flag) for word in (flag, value)]


def deploy_command(record: Record, engine: str) -> DeployCommand:
    """Its files may be absent, as when the results come from another machine. Those that are here must fit."""
    if record.workload.training:
        raise NotDeployable("this is a training step")
    if record.sweep:
        raise NotDeployable(f"{record.sweep[0]} was swept; set it in a workload file, and measure that")
    measured = _Command(record.command)
    typed, workload = _workload(record, measured)
    missing = _missing_weights(record, measured, workload) + ([] if workload else [typed])
    notes = [f"Deploying it needs {name}, which is not here." for name in missing]

    command = ["sparsebench", "deploy", f"./{typed}" if typed.startswith("-") else typed]
    if typed not in measured.values("--model"):
        command += measured.flags("--model")
    command += ["--engine", next((word for word in measured.words if _engine_file_name(word) == engine), engine)]
    command += measured.flags("--weights")
    if record.precision != "fp32":
        command += ["--precision", record.precision]
    if record.precision == INT8:
        scans = measured.values("--calibrate")
        if not scans and not (workload and workload.int8.calibrate):
            scans = measured.values("--scan") or (workload.input.scans if workload else [])
            if scans:
                notes.append("Deploying calibrates anew; measure with --calibrate to deploy the very same ranges.")
            elif record.workload.weights:
                raise NotDeployable("it was calibrated on simulated frames; measure it with --calibrate PATH")
        command += [word for scan in scans for word in ("--calibrate", scan)]
        command += measured.flags(*READING) if scans else []
    if not record.host.hardware.device:  # an engine may be right on one thread and wrong on two
        command += ["--threads", str(record.threads)]
    command += [*measured.flags("--target"), "--output", _package_name(record, engine)]
    return DeployCommand(shlex.join(command), notes)


def _workload(record: Record, measured: _Command) -> tuple[str, Workload | None]:
    """As the user named it, and its definition if that is here."""
    facts, models = record.workload, measured.values("--model")
    typed = measured.values("--workload") or models
    for name in [*typed, facts.name]:
        with suppress(InputError):
            workload = load_workload(name).with_model(models[0]) if models else load_workload(name)
            if workload.name != facts.name:
                continue
            # A suite that shrinks simulated frames does so by their range.
            voxels = asdict(workload.voxels) | ({"range": facts.voxels.get("range")} if facts.reduced else {})
            if digest(workload.network, voxels) != digest(facts.network, voxels | facts.voxels):
                raise NotDeployable(f"{name} has changed, or the suite {record.suite} overrides its keys")
            return name, workload
    if not typed:
        raise NotDeployable(f"the suite {record.suite} defines {facts.name}; save that entry as a workload file")
    return next((name for name in typed if Path(name).stem == facts.name or len(typed) == 1), facts.name), None


def _missing_weights(record: Record, measured: _Command, workload: Workload | None) -> list[str]:
    paths = measured.values("--weights")
    if not paths and workload:
        paths = [workload.checkpoint.path] if workload.checkpoint.path else []
        if record.workload.weights and not paths:
            raise NotDeployable(f"{workload.name} no longer names {record.workload.weights}")
    for path in paths:
        if not Path(path).expanduser().is_file():
            return [path]
        if file_digest(Path(path).expanduser()) != record.workload.weights_digest:
            raise NotDeployable(f"{path} does not hold the weights that were measured; measure it again")
    return []


def _engine_file_name(word: str) -> str | None:
    """The name of the engine whose file this is."""
    path, at, version = word.partition("@")
    return Path(path).stem + at + version if is_path(path) else None


def _package_name(record: Record, engine: str) -> str:
    """One that Python can import, and that no file has yet."""
    name = re.sub(r"[^a-z0-9]+", "_", f"{record.workload.name} {engine} {record.precision}".lower()).strip("_")
    name = name if name.isidentifier() else f"model_{name}"
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(one for one in candidates if not Path(one).exists())
