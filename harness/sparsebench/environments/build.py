"""Building an engine's environment with venv and pip. Engines share one copy of torch per version and device."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from sparsebench import terminal
from sparsebench.config.engine import Build, Engine, SourceBuild
from sparsebench.config.target import Target
from sparsebench.digests import digest
from sparsebench.locations import cache_dir

NUMPY = "numpy==2.3.5"
PYTHON = (sys.base_prefix, sys.version_info[:2], platform.machine())


class Unavailable(Exception):
    """The engine cannot be set up on this host. The message says what would mend that."""


def clean_variables() -> dict[str, str]:
    """The user's variables, less those that would bring the driver's packages along."""
    return {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")}


def existing_python(engine: Engine, target: Target) -> Path | None:
    if engine.build is None:
        return Path(engine.python) if engine.python and Path(engine.python).is_file() else None
    directory = _directory(engine.build, target)
    return _python(directory) if _ready(directory) and _ready(_torch_directory(engine.build, target)) else None


def ensure_python(engine: Engine, target: Target) -> Path:
    if python := existing_python(engine, target):
        return python
    if engine.python:
        raise Unavailable(f"there is no interpreter at {engine.python}; correct `python` in the engine's file in envs/")
    build = engine.build
    if build is None:
        raise Unavailable(f"there is no build of it for target {target.name}. {engine.instructions}".strip())
    if build.compile and not _ready(_wheel_directory(build, target)):
        _check_needs(build.compile)
    base, directory = _torch_directory(build, target), _directory(build, target)
    _once(base, f"installing torch {build.torch}", lambda: _make_base(base, build))
    _once(directory, f"installing {engine.name}", lambda: _make_engine(directory, base, build, target))
    return _python(directory)


def _torch_directory(build: Build, target: Target) -> Path:
    return cache_dir() / "envs" / f"torch-{digest(build.torch, target.device, NUMPY, PYTHON)}"


def _directory(build: Build, target: Target) -> Path:
    base = _torch_directory(build, target)
    if not build.requirements and not build.compile:
        return base
    return base.with_name(f"engine-{digest(base.name, build.requirements, _wheel_directory(build, target).name)}")


def _wheel_directory(build: Build, target: Target) -> Path:
    recipe = build.compile and build.compile.model_dump(exclude={"needs"})
    return cache_dir() / "wheels" / digest(recipe, build.torch, target.device, PYTHON)


def _python(directory: Path) -> Path:
    return directory / "bin" / "python"


def _ready(directory: Path) -> bool:
    return (directory / "ready").exists()


def _once(directory: Path, activity: str, make: Callable[[], None]) -> None:
    """The mark comes last, so whatever an interrupted build left is thrown away."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not _ready(directory):
            terminal.say(f"{activity} (once; log: {directory.with_suffix('.log')})")
            shutil.rmtree(directory, ignore_errors=True)
            directory.with_suffix(".log").write_text("")
            make()
            (directory / "ready").touch()


def _make_base(directory: Path, build: Build) -> None:
    venv.create(directory, symlinks=True)
    _pip(directory, directory, "install", f"torch=={build.torch}", NUMPY)


def _make_engine(directory: Path, base: Path, build: Build, target: Target) -> None:
    venv.create(directory, symlinks=True)
    # The engine's own packages come first on the path, so it can pin another numpy.
    packages = [sysconfig.get_path("purelib", "venv", {"base": str(root)}) for root in (directory, base)]
    Path(packages[0], "shared-torch.pth").write_text(packages[1] + "\n")
    if build.requirements:
        _pip(directory, directory, "install", f"torch=={build.torch}", *build.requirements)
    if source := build.compile:
        wheels = _wheel_directory(build, target)
        _once(
            wheels,
            f"compiling {source.package}, which takes minutes",
            lambda: _compile(directory, wheels, source),
        )
        _pip(directory, directory, "install", "--no-deps", *map(str, wheels.glob("*.whl")))


def _compile(environment: Path, wheels: Path, source: SourceBuild) -> None:
    # A setup script may call `pip uninstall`. Without a pip of its own here, that would reach the user's.
    _pip(environment, wheels, "install", "pip")
    options = [f"--config-settings=--global-option={option}" for option in source.setup_options]
    flags = [
        "--verbose",
        "--use-pep517",
        "--no-build-isolation",
        "--no-deps",
        "--no-cache-dir",
        "--wheel-dir",
        str(wheels),
    ]
    _pip(environment, wheels, "wheel", *flags, *options, source.package, variables=source.variables)


def _check_needs(source: SourceBuild) -> None:
    for need in source.needs:
        if subprocess.run(need.check, shell=True, capture_output=True, check=False).returncode:
            raise Unavailable(" ".join(need.fix.split()))


def _pip(environment: Path, log_beside: Path, *arguments: str, variables: dict[str, str] | None = None) -> None:
    """The driver's own pip works on the environment, with the user's pip configuration."""
    command = [sys.executable, "-m", "pip", "--python", str(_python(environment)), "--no-input", *arguments]
    path = os.pathsep.join([str(environment / "bin"), os.environ.get("PATH", os.defpath)])
    log = log_beside.with_suffix(".log")
    errors = []
    with (
        log.open("a", buffering=1) as file,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**clean_variables(), "PATH": path, **(variables or {})},
        ) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            if step := re.match(r"\s*\[(\d+)/(\d+)\]", line):
                terminal.say(f"  compiled {step[1]} of {step[2]} files")
            if re.search(r"\berror:|No module named", line, re.I):
                errors.append(line.strip()[:300])
    if process.returncode:
        raise Unavailable(f"pip {arguments[0]} failed: {errors[0] if errors else 'see its log'} (log: {log})")
