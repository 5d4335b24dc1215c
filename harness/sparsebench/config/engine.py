"""An engine: its adapter, its settings, and the environment that it runs in."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from sparsebench import __version__
from sparsebench.common.errors import InputError
from sparsebench.common.specs import OWN_PYTHON, Interpreter, locate
from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.target import Target
from sparsebench.config.yaml_files import flattened, is_path, lineage

FOLDER = "envs"
AS_WRITTEN = "-as-written"  # after an engine's name: a user's model on that engine itself
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]  # those with wheels of our numpy and of the targets' torch


def _release(text: str) -> str:
    if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", text):
        raise ValueError("must be a release from 3.11 on, such as 3.12; for an older one, give `python` an interpreter")
    return text


Pythons = Annotated[OneOrMore[Annotated[Text, AfterValidator(_release)]], Field(min_length=1)]


class Need(Strict):
    check: str  # a shell command that fails while the need is unmet
    fix: str


class Edit(Strict):
    file: str  # in the source package
    old: Annotated[str, Field(min_length=1)]
    new: str


class SourceBuild(Strict):
    package: str
    edits: list[Edit] = Field(default_factory=list)
    setup_options: list[str] = Field(default_factory=list)
    variables: dict[str, Text] = Field(default_factory=dict)
    needs: list[Need] = Field(default_factory=list)


class Build(Strict):
    requirements: OneOrMore[str] = Field(default_factory=list)
    torch: Text | None = None
    pythons: Pythons = PYTHONS  # the releases that it can be built on, the preferred one first
    compile: SourceBuild | None = None


class EngineFile(Strict):
    description: Text | None = None
    adapter: Annotated[str, Field(pattern=r"^[\w-]+$")]
    own: bool = False  # this project's own engine
    package: str | None = None  # a pattern for the distribution that carries the engine's version
    version: Text | None = None
    builds: dict[str, Build] | None = None
    releases: dict[Text, dict[str, Build]] = Field(default_factory=dict)  # builds that differ for one version
    requirements: OneOrMore[str] | None = None  # in place of the builds' own
    torch: Text | None = None
    pythons: Pythons | None = None
    python: Text | None = None
    launcher: list[Text] = Field(default_factory=list)  # words in front of `python`, such as a container's
    instructions: str = ""  # what to do where there is no build for the target
    settings: dict[str, Any] = Field(default_factory=dict)
    variables: dict[str, Text] = Field(default_factory=dict)
    extra_timeout_s: Annotated[float, Field(ge=0, le=86400)] = 0  # for an engine whose first pass compiles at length

    @field_validator("launcher", mode="before")
    @classmethod
    def _words(cls, launcher: Any) -> Any:
        return shlex.split(launcher) if isinstance(launcher, str) else launcher


class Engine(Strict):
    """An engine file, resolved for one version and one target."""

    name: str
    adapter: str
    own: bool
    package: str | None
    version: str | None  # with `python`, only a version that the user asked for
    python: str | None
    launcher: list[str]
    build: Build | None  # None where `python` is given, or nothing can be built for the target
    instructions: str
    settings: dict[str, Any]
    variables: dict[str, str]
    extra_timeout_s: float
    as_written: bool = False

    @property
    def plugin(self) -> tuple[str, str]:
        return "adapters", self.adapter

    def interpreter(self, python: Path) -> Interpreter:
        version = __version__ if self.own else self.version if self.python and self.package else None
        return Interpreter(str(python), self.launcher, self.variables, self.package, version)


def read_engine_file(name: str) -> EngineFile:
    chain = lineage("engine", FOLDER, name)
    return validated(EngineFile, flattened(chain), chain[-1][0])


def load_engine(spec: str, target: Target) -> Engine:
    """`spec` is NAME or NAME@VERSION, either of which may end in -as-written."""
    name, at, asked = spec.removesuffix(AS_WRITTEN).partition("@")
    file = read_engine_file(name)
    if at and not re.fullmatch(r"\d[\w.+!-]*", asked):
        raise InputError(f"{spec}: write a version after the @, as in {name}@{file.version or '1.0'}")
    python, instructions = _python(file, target), file.instructions
    if python and not (file.python or file.launcher) and (pin := _own_pin(name)):
        # Or a comparison with the engine that it extends would quietly be of one install with itself.
        python, file = None, file.model_copy(update={"builds": {}, "releases": {}, "requirements": None})
        instructions = f"Nothing is installed there, so its `{pin}` would have no effect; give its file a `python`."
    version = asked or (None if python else file.version)
    if asked and not python and asked != file.version and asked not in file.releases:
        pins = str(file.requirements or file.builds)
        if "{version}" not in pins and file.builds != {}:
            raise InputError(
                f"{spec}: this engine's file has no requirement with {{version}} in it, so it has one version"
            )
    return Engine(
        name=Path(name).stem + spec[len(name) :] if is_path(name) else spec,
        adapter=file.adapter,
        own=file.own,
        package=file.package,
        version=version,
        python=python,
        launcher=file.launcher,
        build=None if python else _build(file, version or "", target),
        instructions=" ".join(instructions.split()),
        settings=file.settings,
        variables=file.variables,
        extra_timeout_s=file.extra_timeout_s,
        as_written=spec.endswith(AS_WRITTEN),
    )


def _own_pin(name: str) -> str | None:
    """A key by which it asks for other packages than the engine that it extends."""
    changed = [key for _, content in lineage("engine", FOLDER, name)[1:] for key in content]
    return next((key for key in changed if key in ("torch", "pythons", "version", "requirements")), None)


def _python(file: EngineFile, target: Target) -> str | None:
    """None where we build the environment. One that is not on this machine, or is behind a launcher, stays as typed."""
    if file.launcher:
        return file.python or "python3"
    if target.ssh or target.python == OWN_PYTHON:
        return file.python or OWN_PYTHON
    typed = file.python or target.python
    return typed and locate(typed)


def _build(file: EngineFile, version: str, target: Target) -> Build | None:
    builds = {target.build: Build()} if file.builds is None else {**file.builds, **file.releases.get(version, {})}
    build = builds.get(target.build) if file.requirements is None else Build(requirements=file.requirements)
    if build is None:
        return None
    pins = {"torch": file.torch or build.torch or target.torch, "pythons": file.pythons or build.pythons}
    build = build.model_copy(update=pins)
    return Build.model_validate_json(build.model_dump_json().replace("{version}", version))
