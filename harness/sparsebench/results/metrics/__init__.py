"""Each task's published measure of accuracy, gathered one scan at a time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

TITLES = {
    "miou": "mIoU",
    "miou_all_classes": "mIoU, all classes",
    "accuracy": "accuracy",
    "recall_at_1": "recall@1",
    "recall_at_1_percent": "recall@1%",
    "map": "mAP",
    "map_all_classes": "mAP, all classes",
}
TASK_SCORES = {
    "segmentation": ("miou", "miou_all_classes", "accuracy"),
    "retrieval": ("recall_at_1", "recall_at_1_percent"),
    "detection": ("map", "map_all_classes"),
}
MAIN_SCORES = {task: names[0] for task, names in TASK_SCORES.items()}
CLASS_SCORES = {"segmentation": ("iou", "IoU"), "detection": ("ap", "AP")}  # in JSON, and for people


@dataclass(frozen=True)
class Scores:
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    overall: dict[str, float]  # under the names of TITLES
    basis: str  # what was counted
    by_class: list[float | None] = field(default_factory=list)  # None for a class that the labels do not hold


def class_means(name: str, by_class: list[float | None]) -> dict[str, float]:
    """Over the classes that occur; and over all, with 0 for the absent ones, as the data sets' own tools count."""
    present = [score for score in by_class if score is not None]
    return {name: float(np.mean(present)), f"{name}_all_classes": sum(present) / len(by_class)}
