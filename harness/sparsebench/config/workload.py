"""A workload: a backbone, how points become its voxels, and where its points come from."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ModelSpec, Task
from sparsebench.common.voxels import VoxelSpec
from sparsebench.config import model, openpcdet
from sparsebench.config.input import Input
from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.yaml_files import Chain, Yaml, lineage, merged

FOLDER = "workloads"
MODEL_KEYS = ("sources", "requirements", "written_for")


class Checkpoint(Strict):
    path: Text | None = None
    prefix: str | None = None
    layout: Literal["KRSC", "RSCK", "RSKC"] | None = None


class Int8(Strict):
    calibrate: OneOrMore[Text] = Field(default_factory=list)  # scans; none: what the input has to spare
    poses: Text | None = None  # of those scans
    frames: Annotated[int, Field(ge=1, le=1000)] = 4  # the most to calibrate on
    keep_wide: OneOrMore[Text] = Field(default_factory=list)  # names of layers, with * for any text
    wide_ends: bool = True  # the first and last layers stay wide


class Workload(Strict):
    name: Text
    title: Text | None = None
    backbone: Annotated[str, Field(pattern=r"^[\w-]+:\w+$")] | None = None
    model: Text | None = None  # a user's own, in place of a backbone
    sources: OneOrMore[Text] = Field(default_factory=list)  # folders that it imports from
    requirements: OneOrMore[Text] = Field(default_factory=list)  # what pip installs for it
    written_for: Text | None = None  # its engine, as NAME or NAME@VERSION
    network: dict[str, Any] = Field(default_factory=dict)  # the backbone's own arguments
    voxels: VoxelSpec
    input: Input = Input()
    task: Task | None = None
    checkpoint: Checkpoint = Checkpoint()
    int8: Int8 = Int8()

    @field_validator("voxels", mode="before")
    @classmethod
    def _shorthands(cls, voxels: Any) -> Any:
        if isinstance(voxels, dict):
            if isinstance(voxels.get("size"), int | float | str):
                voxels = {**voxels, "size": [voxels["size"]] * 3}
            if isinstance(voxels.get("features"), int) and voxels["features"] <= 4096:
                voxels = {**voxels, "features": ["random"] * voxels["features"]}
        return voxels

    @model_validator(mode="after")
    def _one_network(self) -> Workload:
        if (self.backbone is None) == (self.model is None):
            raise ValueError(f"it needs either `backbone` (FILE:CLASS, in our layers) or `model` ({model.FORMS})")
        if self.model is not None and not model.is_model(self.model):
            raise ValueError(f"model: {self.model!r} must be {model.FORMS}")
        for key in MODEL_KEYS:
            if self.model is None and getattr(self, key):
                raise ValueError(f"`{key}` belongs to a `model`, and this workload has a `backbone`")
        return self

    @property
    def definition(self) -> str:
        """What its network is called, wherever the files lie."""
        return self.backbone or Path(str(self.model)).name

    @property
    def plugin(self) -> tuple[str, str] | None:
        """A user's own model is no plug-in: it is imported from where it is."""
        return (FOLDER, self.backbone.partition(":")[0]) if self.backbone else None

    def model_spec(self) -> ModelSpec | None:
        return model.model_spec(self.model, self.sources, self.written_for) if self.model else None

    def with_model(self, own: str) -> Workload:
        """On the same voxels and input."""
        changes = model.anchored({"name": model.name_for(own), "model": own}, Path())
        return validated(Workload, _extended(self.model_dump(), changes), "--model")

    def overridden(self, changes: Yaml, where: object) -> Workload:
        return validated(Workload, merged(self.model_dump(), changes), where)


def load_workload(entry: str | Yaml, origin: Path = Path("suite")) -> Workload:
    """By name or path, or from a suite's entry with `extends` and overrides. A bare model gets usual LiDAR voxels."""
    if isinstance(entry, str) and model.is_model(entry):
        entry = {"name": model.name_for(entry), "model": entry, **model.QUICK_TRY}
        origin = Path("the command line")
    own = dict(entry) if isinstance(entry, dict) else {"extends": entry}
    base = own.pop("extends", None)
    if base is None and "name" not in own:
        raise InputError(f"{origin}: workloads: an entry needs `extends`, or a `name` and a whole definition")
    chain = _lineage(str(base), origin.parent) if base is not None else []
    name = chain[-1][0].stem if chain else ""
    if own:
        chain.append((origin, own))
    definition = _definition(chain)
    usual = {"voxels": model.QUICK_TRY["voxels"]} if definition.get("model") else {}
    return validated(Workload, {"name": name, **usual, **definition}, chain[-1][0])


def _lineage(name: str, beside: Path = Path()) -> Chain:
    if (beside / name).is_file():
        openpcdet.refuse_python(beside / name)
    return lineage("workload", FOLDER, name, beside)


def _definition(chain: Chain) -> Yaml:
    """A file's OpenPCDet configuration overrides the files before it, and yields to the file's own keys."""
    data: Yaml = {}
    extended: list[str] = []
    for path, content in chain:
        if openpcdet.is_configuration(content):
            content = {"openpcdet": path}
        if "openpcdet" in content:
            config = Path(str(content.pop("openpcdet"))).expanduser()
            if not extended:
                detector = openpcdet.detector_for(config)
                data, extended = _definition(_lineage(detector)), [detector]
            data = merged(data, openpcdet.read(config, extended, content.get("input")))
        data = _extended(data, model.anchored(content, path.parent))
        extended.append(path.stem)
    return data


def _extended(base: Yaml, changes: Yaml) -> Yaml:
    """A model in place of a backbone, or the reverse, takes over the voxels, input and task, and nothing else."""
    for own, other in (("model", "backbone"), ("backbone", "model")):
        if changes.get(own) and base.get(other):
            base = {key: value for key, value in base.items() if key in ("name", "voxels", "input", "task")}
    return merged(base, changes)
