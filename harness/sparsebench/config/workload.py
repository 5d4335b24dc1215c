"""A workload: a backbone, how points become its voxels, and where its points come from."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from sparsebench.common.errors import InputError
from sparsebench.common.specs import Task
from sparsebench.common.voxels import VoxelSpec
from sparsebench.config import openpcdet
from sparsebench.config.input import Input
from sparsebench.config.schema import Strict, Text, validated
from sparsebench.config.yaml_files import Chain, Yaml, lineage, merged

FOLDER = "workloads"


class Checkpoint(Strict):
    path: Text | None = None
    prefix: str | None = None
    layout: Literal["KRSC", "RSCK", "RSKC"] | None = None


class Workload(Strict):
    name: Text
    title: Text | None = None
    backbone: Annotated[str, Field(pattern=r"^[\w-]+:\w+$")]
    network: dict[str, Any] = Field(default_factory=dict)  # the backbone's own arguments
    voxels: VoxelSpec
    input: Input = Input()
    task: Task | None = None
    checkpoint: Checkpoint = Checkpoint()

    @field_validator("voxels", mode="before")
    @classmethod
    def _shorthands(cls, voxels: Any) -> Any:
        if isinstance(voxels, dict):
            if isinstance(voxels.get("size"), int | float | str):
                voxels = {**voxels, "size": [voxels["size"]] * 3}
            if isinstance(voxels.get("features"), int) and voxels["features"] <= 4096:
                voxels = {**voxels, "features": ["random"] * voxels["features"]}
        return voxels

    @property
    def plugin(self) -> tuple[str, str]:
        return FOLDER, self.backbone.partition(":")[0]

    def overridden(self, changes: Yaml, where: object) -> Workload:
        return validated(Workload, merged(self.model_dump(), changes), where)


def load_workload(entry: str | Yaml, origin: Path = Path("suite")) -> Workload:
    """By name or path, or from a suite's entry with `extends` and overrides."""
    own = dict(entry) if isinstance(entry, dict) else {"extends": entry}
    base = own.pop("extends", None)
    if base is None and "name" not in own:
        raise InputError(f"{origin}: workloads: an entry needs `extends`, or a `name` and a whole definition")
    chain = _lineage(str(base), origin.parent) if base is not None else []
    name = chain[-1][0].stem if chain else ""
    if own:
        chain.append((origin, own))
    return validated(Workload, {"name": name, **_definition(chain)}, chain[-1][0])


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
        data = merged(data, content)
        extended.append(path.stem)
    return data
