"""`sparsebench.load`: a workload's network on an engine, in the caller's own process."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import re
import sys
import types
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparsebench.cache import staging
from sparsebench.common.deployment import Deployment
from sparsebench.common.errors import InputError
from sparsebench.common.specs import ORACLE, PLUGIN_PACKAGE
from sparsebench.config.engine import Engine
from sparsebench.config.request import Request
from sparsebench.config.schema import validated
from sparsebench.config.workload import load_workload
from sparsebench.run.deployment import describe
from sparsebench.run.plan import setup_for, with_flags
from sparsebench.targets.builds import ensure_python, existing_python
from sparsebench.targets.pythons import DRIVER
from sparsebench.targets.workers import Setup

PathLike = str | os.PathLike[str]


def load(
    workload: PathLike,
    engine: PathLike = "native",
    weights: PathLike | None = None,
    precision: str = "fp32",
    threads: int | None = None,
    device: Any = "cpu",
    *,
    model: str | None = None,
    calibrate: PathLike | None = None,
    dataset: PathLike | None = None,
    columns: str | Sequence[str] | None = None,
    intensity_range: tuple[float, float] | str | None = None,
    colour_range: tuple[float, float] | None = None,
) -> Any:
    """A model to call with a cloud of points: `load("unet.yaml", weights="unet.pth")(points)["labels"]`.

    `threads` is by default torch's count, as far as the engine is right on that many. `device` is cpu, cuda or cuda:N.
    `columns` names a plain array's columns, as in "x y z _ intensity", and the two ranges are those that the sensor
    stores. The other arguments are the flags of `sparsebench deploy`.
    """
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise InputError(f"device must be cpu, cuda or cuda:N, not {device!r}")
    paths = {"weights": weights, "model": model, "calibrate": calibrate, "dataset": dataset}
    given = {name: os.fspath(path) for name, path in paths.items() if path is not None}
    request = validated(Request, {"target": kind, "precision": precision, **given}, "load")
    # The one place where the driver's process becomes a worker, so nothing else of the driver imports torch.
    application = importlib.import_module("sparsebench.worker.model.application")
    with application.guest.TURN:
        staging.forget()
        setup, chosen = setup_for(os.fspath(engine), request), with_flags(load_workload(os.fspath(workload)), request)
        deployment = _with_current_sources(describe(chosen, setup, threads))
        _plug_in(staging.stage(("adapters", ORACLE), setup.engine.plugin, chosen.plugin) / PLUGIN_PACKAGE)

        def started(folders: list[str]) -> Any:
            _check_version(setup.engine, folders)
            ranges = {"intensity_range": intensity_range, "colour_range": colour_range}
            return application.Model(deployment, device=device, columns=columns, folders=folders, **ranges)

        try:
            return started(_built_packages(setup))
        except ModuleNotFoundError:
            if not _shares_torch(setup.engine) or existing_python(setup.engine, setup.target):
                raise
        ensure_python(setup.engine, setup.target)
        return started(_built_packages(setup))


def _with_current_sources(deployment: Deployment) -> Deployment:
    """A process imports a user's model once for each ModelSpec. With its files' hash in that, an edit counts."""
    model = deployment.network.model
    if model is None:
        return deployment
    model = replace(model, files=[str(staging.stage_sources(model.folders, model.files))])
    return replace(deployment, network=replace(deployment.network, model=model))


def _plug_in(staged: Path) -> None:
    """From where workers import them, so that what an engine has compiled there serves this process too."""
    package = sys.modules.setdefault(PLUGIN_PACKAGE, types.ModuleType(PLUGIN_PACKAGE))
    others = [folder for folder in getattr(package, "__path__", []) if folder != str(staged)]
    package.__path__ = [str(staged), *others]
    loaded = {name: module for name, module in list(sys.modules.items()) if name.startswith(f"{PLUGIN_PACKAGE}.")}
    if any(_is_outdated(name, module, staged) for name, module in loaded.items()):
        for name in loaded:  # earlier models keep theirs
            del sys.modules[name]
            vars(package).pop(name.split(".")[1], None)


def _is_outdated(name: str, module: types.ModuleType, staged: Path) -> bool:
    """Whether a plug-in of this name now has other code: it was edited, or belongs to another project."""
    if not getattr(module, "__file__", None):
        return False
    then, path = Path(str(module.__file__)), staged.joinpath(*name.split(".")[1:])
    now = path / "__init__.py" if path.is_dir() else path.with_name(f"{path.name}.py")
    return now.exists() and not (then.exists() and now.read_bytes() == then.read_bytes())


def _shares_torch(engine: Engine) -> bool:
    build, torch = engine.build, importlib.metadata.version("torch").partition("+")[0]
    return build is not None and DRIVER.release in build.pythons and str(build.torch).partition("+")[0] == torch


def _built_packages(setup: Setup) -> list[str]:
    """Those of the engine's environment, if they were installed for this Python, this torch and this numpy."""
    python = existing_python(setup.engine, setup.target) if _shares_torch(setup.engine) else None
    if python is None:
        return []
    folders = [str(python.parents[1] / "lib" / f"python{DRIVER.release}" / "site-packages")]
    ours = importlib.metadata.version("numpy").partition(".")[0]
    pinned = importlib.metadata.distributions(name="numpy", path=folders)
    return folders if all(one.version.partition(".")[0] == ours for one in pinned) else []


def _check_version(engine: Engine, folders: list[str]) -> None:
    """For NAME@VERSION. A process holds one version of a package, and the interpreter's own comes first."""
    if "@" not in engine.name or engine.package is None:
        return
    loaded = [getattr(module, "__file__", None) or "" for name, module in list(sys.modules.items()) if "." not in name]
    homes = [str(Path(file).parents[1]) for file in loaded if file.endswith("__init__.py")]
    for one in importlib.metadata.distributions(path=list(dict.fromkeys([*sys.path, *homes, *folders]))):
        if re.fullmatch(engine.package, one.name or "", re.I):
            if not re.match(rf"{re.escape(str(engine.version))}($|[.+])", one.version):
                raise ImportError(f"{engine.name}: this process has {one.name} {one.version}, and can hold only one")
            return
