"""Which of our networks stands for which of OpenPCDet's classes, from the files in workloads/openpcdet/."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from sparsebench.cache.locations import yaml_files
from sparsebench.config.openpcdet.values import Options
from sparsebench.config.schema import Strict, validated
from sparsebench.config.yaml_files import Yaml, flattened, lineage

FOLDER = "workloads/openpcdet"


class Head(Strict):
    kind: Literal["dense", "sparse", "anchors", "anchor-groups"]  # which keys it has
    model: str  # the MODEL.NAME whose boxes are this head's
    backbone: str | None = None  # our class for the whole detector, if it is not that of `detector`
    network: Options = Field(default_factory=dict)


class BackboneClass(Strict):
    """A file that is named after a BACKBONE_3D.NAME."""

    workload: str  # runs the backbone alone
    detector: str  # runs it through to boxes
    network: Options  # our arguments that give OpenPCDet's defaults
    keys: dict[str, str] = Field(default_factory=dict)  # its keys, and the arguments that they set
    only: Yaml = Field(default_factory=dict)  # its keys of which only the default is built
    heads: dict[str, Head]  # by DENSE_HEAD.NAME


def backbone_classes() -> dict[str, BackboneClass]:
    files = yaml_files(FOLDER)
    chains = {name: lineage("OpenPCDet backbone", FOLDER, name, files=files) for name in files}
    return {name: validated(BackboneClass, flattened(chain), chain[-1][0]) for name, chain in chains.items()}
