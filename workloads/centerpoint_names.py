"""CenterPoint in its authors' code (det3d) and in mmdetection3d, from the names that OpenPCDet gives it."""

from __future__ import annotations

import re
from typing import Callable, Sequence, Tuple, Union

import numpy as np

Rule = Tuple[str, Union[str, Callable[["re.Match[str]"], str]]]
QUANTITIES: list[Rule] = [(r"\.center\.", ".reg."), (r"\.center_z\.", ".height.")]
BRANCH = r"^dense_head\.heads_list\.(\d+\.\w+)\.(\d+)"


def _renamed(name: str, rules: Sequence[Rule]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def det3d_name(name: str) -> str:
    """Its sequences are flat: a convolution, a norm and a ReLU take three places."""
    rules: list[Rule] = [
        (r"\b(conv[234])\.([12])\.(?=conv|bn)", lambda found: f"{found[1]}.{int(found[2]) + 2}."),
        (r"\b(conv[234])\.0\.([01])$", r"\1.\2"),
        (r"\bconv_out\.", "extra_conv."),
        (BRANCH + r"(?:\.([01]))?$", lambda found: f"bbox_head.tasks.{found[1]}.{_flat(found[2], found[3])}"),
        (r"^backbone_3d\.", "backbone."),
        (r"^backbone_2d\.", "neck."),
        (r"^dense_head\.", "bbox_head."),
    ]
    return _renamed(name, [*rules, *QUANTITIES])


def _flat(layer: str, part: str | None) -> int:
    return 3 * int(layer) + int(part or 0)


def mmdetection3d_name(residual: bool, name: str) -> str:
    """With residual blocks, a stage ends with its downsampling layer, where the others begin the next with it."""
    layer = "encoder_layers.encoder_layer"
    stages: list[Rule] = [
        (r"\bconv([234])\.0\.([01])$", lambda found: f"{layer}{int(found[1]) - 1}.2.{found[2]}"),
        (r"\bconv([234])\.([12])\.", lambda found: f"{layer}{found[1]}.{int(found[2]) - 1}."),
    ]
    rules: list[Rule] = [
        (r"\bconv([1-4])\.(?=\d)", rf"{layer}\1."),
        (r"^backbone_3d\.", "pts_middle_encoder."),
        (r"^backbone_2d\.blocks\.(\d+)\.(\d+)$", lambda found: f"pts_backbone.blocks.{found[1]}.{int(found[2]) - 1}"),
        (r"^backbone_2d\.", "pts_neck."),
        (r"^(dense_head\.(shared_conv|heads_list\.\d+\.\w+\.\d+))\.0$", r"\1.conv"),
        (r"^(dense_head\.(shared_conv|heads_list\.\d+\.\w+\.\d+))\.1$", r"\1.bn"),
        (r"^dense_head\.", "pts_bbox_head."),
        (r"\.heads_list\.", ".task_heads."),
        (r"\.hm\.", ".heatmap."),
    ]
    return _renamed(name, [*(stages if residual else []), *rules, *QUANTITIES])


def _last_layer_of(name: str) -> str | None:
    """The quantity, if this is the weight or the bias of a branch's last layer."""
    found = re.fullmatch(BRANCH + r"\.(weight|bias)", name)
    return found[1].partition(".")[2] if found else None


def det3d_head(name: str, array: np.ndarray) -> np.ndarray:
    """It gives the width before the length, and sine before cosine of an angle from the -y axis, clockwise."""
    quantity = _last_layer_of(name)
    if quantity == "dim":
        return np.concatenate([array[1:2], array[:1], array[2:]])
    return -array if quantity == "rot" else array


def mmdetection3d_head(name: str, array: np.ndarray) -> np.ndarray:
    """It gives the heading's sine before its cosine."""
    return array[::-1] if _last_layer_of(name) == "rot" else array
