"""Building an engine's environment with venv and pip. Engines on the same torch share one copy of it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from sparsebench.cache.digests import digest
from sparsebench.cache.locations import cache_dir
from sparsebench.common import eviction, terminal
from sparsebench.common.errors import Unavailable
from sparsebench.config.engine import Build, Edit, Engine, SourceBuild
from sparsebench.config.target import Target
from sparsebench.station.variables import inherited
from sparsebench.targets import pythons
from sparsebench.targets.pythons import Python

NUMPY = "numpy==2.3.5"


@dataclass(frozen=True)
class Folders:
    """Where the parts of one build lie in the cache."""

    torch: Path
    engine: Path
    wheels: Path
    source: Path

    @classmethod
    def of(cls, build: Build, target: Target, python: Python) -> Folders:
        recipe = build.compile and build.compile.model_dump(exclude={"needs"}, exclude_defaults=True)
        compiled = digest(recipe, build.torch, target.device, python.key)
        torch = engine = cache_dir() / "envs" / f"torch-{digest(build.torch, target.device, NUMPY, python.key)}"
        if build.requirements or build.compile:
            engine = torch.with_name(f"engine-{digest(torch.name, build.requirements, compiled)}")
        return cls(torch, engine, cache_dir() / "wheels" / compiled, cache_dir() / "sources" / compiled)


def existing_python(engine: Engine, target: Target) -> Path | None:
    if engine.build is None:
        return Path(engine.python) if engine.python else None
    if not (base := _existing_base(engine.build)):
        return None
    folders = Folders.of(engine.build, target, base)
    return _python(folders.engine) if _ready(folders.engine) and _ready(folders.torch) else None


def ensure_python(engine: Engine, target: Target) -> Path:
    eviction.lease(cache_dir())
    if python := existing_python(engine, target):
        return python
    build = engine.build
    if build is None:
        raise Unavailable(f"there is no build of it for target {target.name}. {engine.instructions}".strip())
    base = _ensure_base(build)
    folders = Folders.of(build, target, base)
    if build.compile and not _ready(folders.wheels):
        _check_needs(build.compile)
    _install(engine.name, build, base, folders)
    if source := build.compile:
        _once(folders.wheels, f"compiling {source.package}, which takes minutes", lambda: _compile(source, folders))
        with FileLock(folders.engine.with_suffix(".lock")):
            if not _ready(folders.engine):
                files = map(str, folders.wheels.glob("*.whl"))
                _pip(folders.engine, folders.engine, "install", "--no-index", "--no-deps", "--force-reinstall", *files)
                (folders.engine / "ready").touch()
    return _python(folders.engine)


def ensure_packages(name: str, requirements: list[str], beside: Engine, target: Target) -> Path:
    """The folder of a model's requirements, installed against the torch of an engine. Every engine can add it."""
    base = beside.build or Build(torch=target.torch)
    build = Build(requirements=requirements, torch=base.torch, pythons=base.pythons)
    python = ensure_python(beside.model_copy(update={"name": name, "build": build, "python": None}), target)
    return next(python.parents[1].glob("lib/python*/site-packages"))


def download(engine: Engine, target: Target) -> None:
    """After this, `ensure_python` needs no network. It compiles nothing, since a CUDA build must see the device."""
    if (build := engine.build) is None or existing_python(engine, target):
        return
    base = _ensure_base(build)
    folders = Folders.of(build, target, base)
    _install(engine.name, build, base, folders)
    if build.compile and not _ready(folders.wheels):
        _ensure_source(build.compile, folders)


def _existing_base(build: Build) -> Python | None:
    """The Python to build on."""
    made = [_python(folder) for folder in map(_made_python, build.pythons) if _ready(folder)]
    return pythons.find_python(build.pythons, made)


def _ensure_base(build: Build) -> Python:
    micromamba = shutil.which(os.environ.get("MAMBA_EXE") or "micromamba")
    if micromamba and not _existing_base(build):
        release, folder = build.pythons[0], _made_python(build.pythons[0])
        options = ["--yes", "--prefix", str(folder), "--override-channels", "--channel", "conda-forge"]
        command = [micromamba, "create", *options, f"python={release}"]
        _once(folder, f"installing Python {release}", lambda: _run("micromamba create", command, folder))
    if base := _existing_base(build):
        return base
    raise Unavailable(
        f"it takes Python {' or '.join(build.pythons)}, and sparsebench runs on {pythons.DRIVER.release}. Put "
        f"python{build.pythons[0]} on PATH, or install micromamba, with which sparsebench fetches one itself"
    )


def _made_python(release: str) -> Path:
    return cache_dir() / "envs" / f"python-{release.replace('.', '')}"


def _install(name: str, build: Build, base: Python, folders: Folders) -> None:
    """The engine's environment, but for what has to be compiled."""
    _once(folders.torch, f"installing torch {build.torch}", lambda: _make_torch(build, base, folders.torch))
    mark = "installed" if build.compile else "ready"
    _once(folders.engine, f"installing {name}", lambda: _make_engine(build, base, folders), mark)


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


def _make_venv(base: Python, directory: Path) -> None:
    _run("venv", [base.executable, "-I", "-m", "venv", "--without-pip", str(directory)], directory)


def _make_torch(build: Build, base: Python, directory: Path) -> None:
    """Compiling all of it would take most of the time, and few of its modules are ever imported."""
    _make_venv(base, directory)
    _pip(directory, directory, "install", "--no-compile", f"torch=={build.torch}", NUMPY)
    # Those few are compiled now, since a cache that is prepared ahead may be read-only later.
    _run("import torch", [str(_python(directory)), "-I", "-c", "import numpy.random, torch"], directory)


def _make_engine(build: Build, base: Python, folders: Folders) -> None:
    directory, packages = folders.engine, f"lib/python{base.release}/site-packages"
    _make_venv(base, directory)
    # The engine's own packages come first on the path, so it can pin another numpy.
    (directory / packages / "shared-torch.pth").write_text(f"{folders.torch / packages}\n")
    if build.requirements:
        _pip(directory, directory, "install", f"torch=={build.torch}", *build.requirements)
    if build.compile:  # A setup script may call `pip uninstall`. Without a pip of its own, that would reach the user's.
        _pip(directory, directory, "install", "pip")


def _build_flags(source: SourceBuild) -> list[str]:
    options = [f"--config-settings=--global-option={option}" for option in source.setup_options]
    return ["--use-pep517", "--no-build-isolation", "--no-deps", "--no-cache-dir", *options]


def _ensure_source(source: SourceBuild, folders: Folders) -> None:
    _once(folders.source, f"downloading {source.package}", lambda: _unpack(source, folders))


def _unpack(source: SourceBuild, folders: Folders) -> None:
    """Not by `pip download`, which runs the setup script too but cannot give it its options."""
    folders.source.mkdir()
    flags = ["--dry-run", "--ignore-installed", "--no-clean", *_build_flags(source)]
    variables = {**source.variables, "TMPDIR": str(folders.source)}
    _pip(folders.engine, folders.source, "install", *flags, source.package, variables=variables)
    for edit in source.edits:
        _apply(edit, _unpacked(folders), source.package)


def _unpacked(folders: Folders) -> Path | None:
    """None for a package that is a folder already."""
    return next(folders.source.glob("pip-install-*/*"), None)


def _apply(edit: Edit, root: Path | None, package: str) -> None:
    if root is None:
        raise Unavailable(f"`edits` are for a package that pip downloads, as NAME==VERSION; edit {package} yourself")
    file = root / edit.file
    text = file.read_bytes() if file.is_file() else b""
    if edit.old.encode() not in text:
        raise Unavailable(f"{edit.file} of {package} does not hold `{edit.old}`; correct `edits` in the engine's file")
    file.write_bytes(text.replace(edit.old.encode(), edit.new.encode()))


def _compile(source: SourceBuild, folders: Folders) -> None:
    if source.edits:
        _ensure_source(source, folders)
    unpacked = _unpacked(folders) if _ready(folders.source) else None
    flags = ["--verbose", "--wheel-dir", str(folders.wheels), *_build_flags(source)]
    _pip(folders.engine, folders.wheels, "wheel", *flags, str(unpacked or source.package), variables=source.variables)
    shutil.rmtree(folders.source, ignore_errors=True)


def _check_needs(source: SourceBuild) -> None:
    for need in source.needs:
        if subprocess.run(need.check, shell=True, capture_output=True, check=False).returncode:
            raise Unavailable(" ".join(need.fix.split()))


def _pip(environment: Path, log_beside: Path, *arguments: str, variables: dict[str, str] | None = None) -> None:
    """The driver's own pip works on the environment, with the user's pip configuration."""
    command = [sys.executable, "-m", "pip", "--python", str(_python(environment)), "--no-input", *arguments]
    path = os.pathsep.join([str(environment / "bin"), os.environ.get("PATH", os.defpath)])
    _run(f"pip {arguments[0]}", command, log_beside, {"PATH": path, **(variables or {})})


def _run(name: str, command: list[str], log_beside: Path, variables: dict[str, str] | None = None) -> None:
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
            env={**inherited(), **(variables or {})},
        ) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            if step := re.match(r"\s*\[(\d+)/(\d+)\]", line):
                terminal.say(f"  compiled {step[1]} of {step[2]} files")
            if re.search(r"\berror:|^(error|critical) +libmamba|No module named", line, re.I):
                errors.append(line.strip()[:300])
    if process.returncode:
        raise Unavailable(f"{name} failed: {errors[0] if errors else 'see its log'} (log: {log})")
