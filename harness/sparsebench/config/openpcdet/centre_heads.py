"""A centre head's keys, dense or sparse, with its post-processing."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from sparsebench.config.openpcdet.section import Section
from sparsebench.config.openpcdet.values import Fraction, Options, Range, list_of, read_nms

BRANCHES = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "vel": 2, "iou": 1}
HEAD_ORDER = ["center", "center_z", "dim", "rot"]


def read_dense_head(head: Section, classes: list[str]) -> Options:
    options, post, nms = _centre_head(head, classes)
    options["head_width"] = head.get("SHARED_CONV_CHANNEL", PositiveInt)
    options["head"]["eps"] = head.get("BN_EPS", PositiveFloat, 1e-5)
    head.pass_over("BN_MOM", "IOU_REG_LOSS")
    decoding = options["decoding"]
    post.pass_over("IOU_RECTIFIER")
    if post.get("USE_IOU_TO_RECTIFY_SCORE", bool, False) and options["head"]["iou"]:
        decoding["rectifier"] = post.get("IOU_RECTIFIER", list_of(Fraction, len(classes)))
    if nms.expect("NMS_TYPE", "nms_gpu", "class_specific_nms") == "nms_gpu":
        decoding |= read_nms(nms)
    else:
        decoding |= read_nms(nms, len(classes))
        decoding["nms_kept"] = decoding["nms_candidates"]  # OpenPCDet passes NMS_POST_MAXSIZE to nothing here
    return options


def read_sparse_head(head: Section, classes: list[str]) -> Options:
    options, _, nms = _centre_head(head, classes)
    options["head_kernel"] = head.get("KERNEL_SIZE_HEAD", PositiveInt, 3)
    head.expect("DOUBLE_FLIP", False, default=False)
    # OpenPCDet fails unless the two widths are the backbone's.
    head.pass_over("INPUT_FEATURES", "SHARED_CONV_CHANNEL", "GAUSSIAN_RATIO", "GAUSSIAN_TYPE", "RECTIFIER")
    nms.expect("NMS_TYPE", "nms_gpu")
    if not head.get("IOU_BRANCH", bool, False):
        options["decoding"] |= read_nms(nms)
    elif options["head"]["iou"]:
        rectifier = head.get("RECTIFIER", list_of(Fraction, len(classes)))
        options["decoding"] |= {"rectifier": rectifier, **read_nms(nms, len(classes))}
    else:
        raise head.refusal("IOU_BRANCH", "it needs an `iou` in SEPARATE_HEAD_CFG.HEAD_DICT")
    return options


def _centre_head(head: Section, classes: list[str]) -> tuple[Options, Section, Section]:
    """What the dense and the sparse head have in common, and the sections of their post-processing and its NMS."""
    listed = head.get("CLASS_NAMES_EACH_HEAD", list[list[str]])
    groups = [[classes.index(name) for name in group if name in classes] for group in listed]
    labels = [label for group in groups for label in group]
    if sorted(labels) != list(range(len(classes))) or not all(groups):
        raise head.refusal("CLASS_NAMES_EACH_HEAD", "each of CLASS_NAMES must be in one group, and each group have one")
    head.expect("CLASS_AGNOSTIC", False, default=False)
    layers, branches = _branches(head.section("SEPARATE_HEAD_CFG"))
    targets, post = head.section("TARGET_ASSIGNER_CONFIG"), head.section("POST_PROCESSING")
    targets.pass_over("NUM_MAX_OBJS", "GAUSSIAN_OVERLAP", "MIN_RADIUS", "DENSE_REG")
    nms = post.section("NMS_CONFIG")
    nms.pass_over("MULTI_CLASSES_NMS")  # only anchor heads read it
    options = {
        "groups": [len(group) for group in groups],
        "velocity": "vel" in branches,
        "score_threshold": post.get("SCORE_THRESH", Annotated[float, Field(ge=0, lt=1)], 0.0),
        "head": {
            "layers": layers,
            "heatmap_layers": head.get("NUM_HM_CONV", PositiveInt),
            "bias": head.get("USE_BIAS_BEFORE_NORM", bool, False),
            "iou": "iou" in branches,
        },
        "decoding": {
            "stride": targets.get("FEATURE_MAP_STRIDE", PositiveInt),
            "candidates": post.get("MAX_OBJ_PER_SAMPLE", PositiveInt),
            "centre_range": post.get("POST_CENTER_LIMIT_RANGE", Range),
            "labels": labels,
            "rectifier": None,
        },
    }
    return options, post, nms


def _branches(separate: Section) -> tuple[int, list[str]]:
    """The number of layers in each branch of the regression, and the branches' names."""
    listed = separate.section("HEAD_DICT")
    names = [name for name in BRANCHES if name in HEAD_ORDER or name in listed.values]
    separate.expect("HEAD_ORDER", [name for name in names if name != "iou"])
    branches = {name: listed.section(name) for name in names}
    layers = branches["center"].get("num_conv", PositiveInt)
    for name, branch in branches.items():
        branch.expect("out_channels", BRANCHES[name])
        branch.expect("num_conv", layers, advice="All branches but the heatmap's have one depth")
    return layers, names
