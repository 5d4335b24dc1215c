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

from sparsebench.cache.digests import digest
from sparsebench.cache.locations import cache_dir
from sparsebench.common import eviction, terminal
from sparsebench.common.errors import Unavailable
from sparsebench.config.engine import Build, Engine, SourceBuild
from sparsebench.config.target import Target
from sparsebench.station.variables import inherited

NUMPY = "numpy==2.3.5"
PYTHON = (sys.base_prefix, sys.version_info[:2], platform.machine())


def existing_python(engine: Engine, target: Target) -> Path | None:
    if engine.build is None:
        return Path(engine.python) if engine.python else None
    directory = _directory(engine.build, target)
    return _python(directory) if _ready(directory) and _ready(_torch_directory(engine.build, target)) else None


def ensure_python(engine: Engine, target: Target) -> Path:
    eviction.lease(cache_dir())
    if python := existing_python(engine, target):
        return python
    build = engine.build
    if build is None:
        raise Unavailable(f"there is no build of it for target {target.name}. {engine.instructions}".strip())
    if build.compile and not _ready(_wheel_directory(build, target)):
        _check_needs(build.compile)
    directory = _install(engine, build, target)
    if source := build.compile:
        wheels = _wheel_directory(build, target)
        activity = f"compiling {source.package}, which takes minutes"
        _once(wheels, activity, lambda: _compile(directory, wheels, source))
        with FileLock(directory.with_suffix(".lock")):
            if not _ready(directory):
                files = map(str, wheels.glob("*.whl"))
                _pip(directory, directory, "install", "--no-index", "--no-deps", "--force-reinstall", *files)
                (directory / "ready").touch()
    return _python(directory)


def download(engine: Engine, target: Target) -> None:
    """After this, `ensure_python` needs no network. It compiles nothing, since a CUDA build must see the device."""
    if (build := engine.build) is None or existing_python(engine, target):
        return
    directory, wheels = _install(engine, build, target), _wheel_directory(build, target)
    if (source := build.compile) and not _ready(wheels):
        folder = _source_directory(wheels)
        _once(folder, f"downloading {source.package}", lambda: _unpack(directory, folder, source))


def _install(engine: Engine, build: Build, target: Target) -> Path:
    """The engine's environment, but for what has to be compiled."""
    base, directory = _torch_directory(build, target), _directory(build, target)
    _once(base, f"installing torch {build.torch}", lambda: _make_base(base, build))
    mark = "installed" if build.compile else "ready"
    _once(directory, f"installing {engine.name}", lambda: _make_engine(directory, base, build), mark)
    return directory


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


def _source_directory(wheels: Path) -> Path:
    return cache_dir() / "sources" / wheels.name


def _python(directory: Path) -> Path:
    return directory / "bin" / "python"


def _ready(directory: Path) -> bool:
    return (directory / "ready").exists()


def _once(directory: Path, activity: str, make: Callable[[], None], mark: str = "ready") -> None:
    """The mark comes last, so whatever an interrupted build left is thrown away."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / mark).exists():
            terminal.say(f"{activity} (once; log: {directory.with_suffix('.log')})")
            shutil.rmtree(directory, ignore_errors=True)
            directory.with_suffix(".log").write_text("")
            make()
            (directory / mark).touch()


def _make_base(directory: Path, build: Build) -> None:
    venv.create(directory, symlinks=True)
    _pip(directory, directory, "install", f"torch=={build.torch}", NUMPY)


def _make_engine(directory: Path, base: Path, build: Build) -> None:
    venv.create(directory, symlinks=True)
    # The engine's own packages come first on the path, so it can pin another numpy.
    packages = [sysconfig.get_path("purelib", "venv", {"base": str(root)}) for root in (directory, base)]
    Path(packages[0], "shared-torch.pth").write_text(packages[1] + "\n")
    if build.requirements:
        _pip(directory, directory, "install", f"torch=={build.torch}", *build.requirements)
    if build.compile:  # A setup script may call `pip uninstall`. Without a pip of its own, that would reach the user's.
        _pip(directory, directory, "install", "pip")


def _build_flags(source: SourceBuild) -> list[str]:
    options = [f"--config-settings=--global-option={option}" for option in source.setup_options]
    return ["--use-pep517", "--no-build-isolation", "--no-deps", "--no-cache-dir", *options]


def _unpack(environment: Path, folder: Path, source: SourceBuild) -> None:
    """Not by `pip download`, which runs the setup script too but cannot give it its options."""
    folder.mkdir()
    flags = ["--dry-run", "--ignore-installed", "--no-clean", *_build_flags(source)]
    _pip(environment, folder, "install", *flags, source.package, variables={**source.variables, "TMPDIR": str(folder)})


def _compile(environment: Path, wheels: Path, source: SourceBuild) -> None:
    folder = _source_directory(wheels)
    unpacked = [str(path) for path in folder.glob("pip-install-*/*") if _ready(folder)]
    flags = ["--verbose", "--wheel-dir", str(wheels), *_build_flags(source)]
    _pip(environment, wheels, "wheel", *flags, *(unpacked or [source.package]), variables=source.variables)
    shutil.rmtree(folder, ignore_errors=True)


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
            env={**inherited(), "PATH": path, **(variables or {})},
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
