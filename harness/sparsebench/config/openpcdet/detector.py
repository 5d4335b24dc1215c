"""What follows the sparse backbone in MODEL, as the arguments of our detectors."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from sparsebench.config.openpcdet.anchor_heads import read_anchor_head
from sparsebench.config.openpcdet.centre_heads import read_dense_head, read_sparse_head
from sparsebench.config.openpcdet.section import Section
from sparsebench.config.openpcdet.values import Options, list_of


def read_detector(kind: str, model: Section, classes: list[str]) -> Options:
    head, post = model.section("DENSE_HEAD"), model.section("POST_PROCESSING", {})
    head.pass_over("LOSS_CONFIG")
    post.pass_over("RECALL_THRESH_LIST", "EVAL_METRIC", "MULTI_CLASSES_NMS")  # the last is read from NMS_CONFIG only
    if kind in ("anchors", "anchor-groups"):
        return {"neck": _neck(model), "head": read_anchor_head(head, post, classes, multi=kind == "anchor-groups")}
    post.pass_over("SCORE_THRESH", "OUTPUT_RAW_SCORE", "NMS_CONFIG")  # a centre head has post-processing of its own
    if kind == "dense":
        return {"neck": _neck(model), **read_dense_head(head, classes)}
    return read_sparse_head(head, classes)


def _neck(model: Section) -> Options:
    to_bev, neck = model.section("MAP_TO_BEV"), model.section("BACKBONE_2D")
    to_bev.expect("NAME", "HeightCompression")
    neck.expect("NAME", "BaseBEVBackbone")
    options: Options = {"layers": neck.get("LAYER_NUMS", Annotated[list[NonNegativeInt], Field(min_length=1)])}
    lists = {
        "strides": "LAYER_STRIDES",
        "widths": "NUM_FILTERS",
        "up_strides": "UPSAMPLE_STRIDES",
        "up_widths": "NUM_UPSAMPLE_FILTERS",
    }
    for name, key in lists.items():
        options[name] = neck.get(key, list_of(PositiveInt, len(options["layers"])))
    to_bev.pass_over("NUM_BEV_FEATURES")  # OpenPCDet fails unless it is what the backbone gives
    return {**options, "plain_1x1": neck.get("USE_CONV_FOR_NO_STRIDE", bool, False)}
