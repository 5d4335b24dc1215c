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
from sparsebench.common.records import Record
from sparsebench.config.workload import Workload, load_workload
from sparsebench.config.yaml_files import is_path

REPEATED = ("--model", "--weights")


class NotDeployable(Exception):
    """The command would package another network than was measured. The message says why."""


@dataclass(frozen=True)
class DeployCommand:
    line: str  # quoted for a POSIX shell
    missing: list[str]  # what it names that is not here, as when the results come from another machine


def deploy_command(record: Record, engine: str) -> DeployCommand:
    if record.workload.training:
        raise NotDeployable("this is a training step")
    if record.sweep:
        raise NotDeployable(f"{record.sweep[0]} was swept; set it in a workload file, and measure that")
    words = shlex.split(record.command)

    def given(flag: str) -> list[str]:
        return [value for word, value in itertools.pairwise(words) if word == flag]

    typed, workload = _workload(record, given("--workload"))
    weights = next(iter(given("--weights")), workload.checkpoint.path if workload else None)
    missing = [] if workload else [typed]
    if weights and not Path(weights).expanduser().is_file():
        missing.append(weights)
    elif workload or weights:
        if (weights and file_digest(Path(weights).expanduser())) != record.workload.weights_digest:
            raise NotDeployable(f"{weights or typed} does not hold the weights that were measured; measure it again")
    elif record.workload.weights:
        raise NotDeployable(f"nothing says where {record.workload.weights} is")

    command = ["sparsebench", "deploy", f"./{typed}" if typed.startswith("-") else typed]
    command += ["--engine", next((word for word in words if _engine_file_name(word) == engine), engine)]
    command += [word for flag in REPEATED for value in given(flag) for word in (flag, value)]
    if record.precision != "fp32":
        command += ["--precision", record.precision]
    if record.threads != 1:
        command += ["--threads", str(record.threads)]
    command += [word for value in given("--target") for word in ("--target", value)]
    return DeployCommand(shlex.join([*command, "--output", _package_name(record, engine)]), missing)


def _workload(record: Record, typed: list[str]) -> tuple[str, Workload | None]:
    """As the user named it, and its definition if that is here."""
    facts = record.workload
    for name in [*typed, facts.name]:
        with suppress(InputError):
            if (workload := load_workload(name)).name != facts.name:
                continue
            # A suite that shrinks simulated frames does so by their range.
            voxels = asdict(workload.voxels) | ({"range": facts.voxels.get("range")} if facts.reduced else {})
            if digest(workload.network, voxels) != digest(facts.network, voxels | facts.voxels):
                raise NotDeployable(f"{name} has changed, or the suite {record.suite} overrides its keys")
            return name, workload
    named = [name for name in typed if Path(name).stem == facts.name]
    if not named and not typed:
        raise NotDeployable(f"the suite {record.suite} defines {facts.name}; save that entry as a workload file")
    return next(iter(named), facts.name), None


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
