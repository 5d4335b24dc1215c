"""The files of a deployed package."""

from __future__ import annotations

import glob
import json
import keyword
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import jinja2

from sparsebench.cache.digests import digest, file_digest
from sparsebench.cache.staging import stage_sources
from sparsebench.common import channel
from sparsebench.common.agreement import BOX
from sparsebench.common.deployment import DEPLOYMENT, SOURCES, WEIGHTS, Deployment
from sparsebench.common.errors import InputError
from sparsebench.common.specs import ORACLE, ModelSpec

RUNTIME = "runtime"
PROJECT_NAME = re.compile(r"[\w.-]+")  # with which a requirement starts

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["toml"] = lambda text: json.dumps(text, ensure_ascii=False)


def package_name(output: Path, requirements: list[str]) -> str:
    name = output.absolute().name
    if not re.fullmatch(r"_*[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
        better = re.sub(r"^\d|\W", "_", name, flags=re.ASCII).strip("_")
        example = better if better[:1].isalpha() and not keyword.iskeyword(better) else "my_model"
        raise InputError(f"--output {output}: Python cannot import a folder named {name!r}; name it like {example}")
    needed = {"torch", "numpy", "sparsebench", *(_project(one).replace("-", "_") for one in requirements)}
    if name in sys.stdlib_module_names or name.lower() in needed:
        raise InputError(f"--output {output} would hide the module {name}; choose another name")
    return name


def add_model(folder: Path, deployment: Deployment, runtime: Path) -> Deployment:
    """All that `import` needs but the description, which is returned with its paths made the package's.

    The runtime is a link into the cache, so that what an engine compiles there is compiled once.
    """
    (folder / RUNTIME).symlink_to(runtime)
    for name in ("__init__.py", "__main__.py"):
        _render(folder, name, runtime=runtime.name)
    network = deployment.network
    if network.weights:
        shutil.copyfile(network.weights, folder / WEIGHTS)
        network = replace(network, weights=WEIGHTS)
    if network.int8:
        network = replace(network, int8=replace(network.int8, source=""))  # which names the user's scans
    if network.model:
        network = replace(network, model=_add_sources(folder, network.model))
    return replace(deployment, network=network)


def _add_sources(folder: Path, model: ModelSpec) -> ModelSpec:
    staged = stage_sources(model.folders, model.files)
    copies = [Path(SOURCES, str(number)) for number in range(len(model.folders))]
    for copy in copies:
        if (staged / copy.name).is_dir():
            shutil.copytree(staged / copy.name, folder / copy, ignore=shutil.ignore_patterns("__pycache__", ".folder"))
    directory = Path(model.directory or "/")
    places = [
        copy / directory.relative_to(source)
        for copy, source in zip(copies, model.folders, strict=True)
        if directory.is_relative_to(source)
    ]
    place = next((str(one) for one in places if (folder / one).is_dir()), None)
    return replace(model, folders=list(map(str, copies)), directory=place, files=[])


def add_description(folder: Path, deployment: Deployment) -> None:
    (folder / DEPLOYMENT).write_bytes(channel.encode(deployment))


def add_metadata(folder: Path, name: str, deployment: Deployment, engine_pins: list[str], own: list[str]) -> None:
    """For people and for pip, once all else is there. `own` are the requirements of a user's model."""
    kind = deployment.task.kind if deployment.task else None
    _render(folder, "README.md", name=name, spec=deployment, kind=kind, box=BOX, oracle=ORACLE, own_requirements=own)
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
    _render(
        folder,
        "pyproject.toml",
        name=name,
        version=digest([file_digest(path) for path in files])[:8],  # so that pip sees another model as another version
        requirements=["numpy", "torch", *(one for pin in engine_pins for one in _by_python(pin)), *own],
        files=[glob.escape(path.relative_to(folder).as_posix()) for path in files],
    )


def _by_python(pin: str) -> list[str]:
    """The versions that were checked have no wheels for a board's older Python."""
    if ";" in pin or not re.match(r"[\w.-]+\s*==", pin):
        return [pin]
    return [f"{pin}; python_version >= '3.11'", f"{_project(pin)}; python_version < '3.11'"]


def _project(requirement: str) -> str:
    found = PROJECT_NAME.match(requirement)
    return found[0].lower() if found else ""


def _render(folder: Path, file: str, **values: object) -> None:
    (folder / file).write_text(_templates.get_template(f"{file}.j2").render(**values), encoding="utf-8")
