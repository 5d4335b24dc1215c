"""An OpenPCDet model configuration as a workload: applied whole, or refused by the key that cannot be."""

from __future__ import annotations

from pathlib import Path

from pydantic import NonNegativeInt

from sparsebench.common.errors import InputError
from sparsebench.config.openpcdet.classes import BackboneClass, Head, backbone_classes
from sparsebench.config.openpcdet.data import read_data
from sparsebench.config.openpcdet.detector import read_detector
from sparsebench.config.openpcdet.section import Section, read_config
from sparsebench.config.openpcdet.values import Options
from sparsebench.config.yaml_files import Yaml

# These read the sparse backbone's outputs, or the cameras, and so do not change those outputs.
AFTER_THE_BACKBONE = (
    *("NAME", "MAP_TO_BEV", "BACKBONE_2D", "DENSE_HEAD", "PFE", "POINT_HEAD", "ROI_HEAD", "POST_PROCESSING"),
    *("IMAGE_BACKBONE", "NECK", "VTRANSFORM", "FUSER"),
)


def is_configuration(content: Yaml) -> bool:
    return bool(content.keys() & {"MODEL", "DATA_CONFIG", "DATA_PROCESSOR", "_BASE_CONFIG_"})


def refuse_python(path: Path) -> None:
    if path.suffix == ".py":
        raise InputError(
            f"{path}: this is a Python file, as mmdetection3d's and Det3D's configurations are; only OpenPCDet's YAML "
            "is read. Write a workload file that `extends` one of ours (see `sparsebench list`), and copy the voxel "
            "size and range to its `voxels: {size: ..., range: ...}`. Their checkpoints load with --weights"
        )


def detector_for(path: Path) -> str:
    """The workload that a configuration extends, where the user names none."""
    return _backbone_class(_model_config(path).section("MODEL"), backbone_classes()).detector


def read(path: Path, extended: list[str], own_input: object) -> Yaml:
    """The keys of a workload file that say the same.

    `extended` names the workloads that it overrides, in order. `own_input` is the `input` that the user put beside it.
    """
    config, classes = _model_config(path), backbone_classes()
    model = config.section("MODEL")
    ours = _backbone_class(model, classes)
    known = {name for one in classes.values() for name in (one.workload, one.detector)}
    nearest = next((name for name in reversed(extended) if name in known), None)
    if nearest not in (ours.workload, ours.detector):
        raise model.refusal(
            "BACKBONE_3D.NAME",
            f"its backbone is {model.values['BACKBONE_3D']['NAME']}, which is not that of the workload that you "
            f"extend. Write `extends: {ours.workload}`, or `extends: {ours.detector}` for its boxes",
        )
    workload: Yaml = {"network": _backbone_options(model.section("BACKBONE_3D"), ours)}
    if nearest == ours.detector:
        head = _head(model, ours)
        options = read_detector(head.kind, model, config.get("CLASS_NAMES", list[str]))
        workload["network"] |= head.network | options
        if head.backbone:
            workload["backbone"] = head.backbone
    else:
        model.pass_over(*AFTER_THE_BACKBONE)
    dataset = own_input.get("dataset") if isinstance(own_input, dict) else None
    workload |= read_data(config.section("DATA_CONFIG"), model.section("VFE"), str(dataset) if dataset else None)
    if nearest == ours.detector:  # its boxes' labels count these, in this order
        workload["input"]["classes"] = config.get("CLASS_NAMES", list[str])
    config.pass_over("CLASS_NAMES", "OPTIMIZATION", "HOOK")
    config.refuse_unread()
    return {"title": f"OpenPCDet's {path.stem}", **workload}


def _model_config(path: Path) -> Section:
    refuse_python(path)
    config = read_config(path)
    if "MODEL" not in config.values:
        kind = "a data set's configuration" if "DATA_PROCESSOR" in config.values else "no OpenPCDet configuration"
        raise config.refusal("MODEL", f"this key is missing, so this is {kind}. Give one from tools/cfgs/*_models/")
    return config


def _backbone_class(model: Section, classes: dict[str, BackboneClass]) -> BackboneClass:
    if "BACKBONE_3D" not in model.values:
        raise model.refusal("BACKBONE_3D", "this key is missing, so the model has no sparse convolution to measure")
    return classes[model.section("BACKBONE_3D").expect("NAME", *classes)]


def _backbone_options(backbone: Section, ours: BackboneClass) -> Options:
    for key, value in ours.only.items():
        backbone.expect(key, value, default=value)
    kind = bool | NonNegativeInt | list[NonNegativeInt]
    return ours.network | {name: backbone.get(key, kind, ours.network[name]) for key, name in ours.keys.items()}


def _head(model: Section, ours: BackboneClass) -> Head:
    file = f"`extends: {ours.workload}` and `openpcdet: {model.path}`"
    advice = f"For its sparse backbone alone, write a workload file with {file}"
    head = ours.heads[model.section("DENSE_HEAD").expect("NAME", *ours.heads, advice=advice)]
    model.expect("NAME", head.model, advice=advice)
    return head
