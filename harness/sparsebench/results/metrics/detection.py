"""nuScenes' mean average precision, which matches boxes by the distance between their centres on the ground."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sparsebench.common.agreement import CENTRE, LABEL, SCORE
from sparsebench.results.metrics import Scores, class_means

MATCH_WITHIN_M = (0.5, 1.0, 2.0, 4.0)
MOST_BOXES = 500  # in one scan
RECALLS = np.linspace(0, 1, 101)[11:]  # those above 10%
LEAST_PRECISION = 0.1


class AveragePrecision:
    """Boxes are matched scan by scan, so of a detection only its score and its four outcomes are kept."""

    def __init__(self, ranges_m: Sequence[float]) -> None:
        """By class, how far from the sensor its boxes count."""
        self._ranges_m = ranges_m
        self._objects = [0] * len(ranges_m)
        self._scores: list[list[np.ndarray]] = [[] for _ in ranges_m]
        self._hits: list[list[np.ndarray]] = [[] for _ in ranges_m]

    def add(self, objects: np.ndarray, boxes: np.ndarray) -> None:
        """`objects` has a row of class, x and y for each true box, and `boxes` the columns of agreement.BOX."""
        boxes = boxes[np.argsort(boxes[:, SCORE], kind="stable")[-MOST_BOXES:]]
        centres = boxes[:, CENTRE][:, :2]
        for label, range_m in enumerate(self._ranges_m):
            true = objects[(objects[:, 0] == label) & (np.hypot(*objects[:, 1:].T) < range_m), 1:]
            ours = (boxes[:, LABEL] == label) & (np.hypot(*centres.T) < range_m)
            distances = np.linalg.norm(centres[ours, None] - true, axis=2)
            self._objects[label] += len(true)
            self._scores[label].append(boxes[ours, SCORE])
            self._hits[label].append(np.column_stack([_hits(distances, limit) for limit in MATCH_WITHIN_M]))

    def scores(self) -> Scores:
        by_class = [self._of_class(label) if objects else None for label, objects in enumerate(self._objects)]
        return Scores(class_means("map", by_class), f"{sum(self._objects):,} labelled boxes", by_class)

    def _of_class(self, label: int) -> float:
        best_first = np.argsort(np.concatenate(self._scores[label]), kind="stable")[::-1]
        hits = np.concatenate(self._hits[label])[best_first]
        return float(np.mean([_average_precision(column, self._objects[label]) for column in hits.T]))


def _hits(distances: np.ndarray, limit_m: float) -> np.ndarray:
    """The rows are detections by rising score. From the best down, each takes the nearest object that is free."""
    hits, free = np.zeros(len(distances), bool), distances.copy()
    for row in np.flatnonzero((distances < limit_m).any(axis=1))[::-1]:
        nearest = free[row].argmin()
        if free[row, nearest] < limit_m:
            hits[row], free[:, nearest] = True, np.inf
    return hits


def _average_precision(hits: np.ndarray, objects: int) -> float:
    if not hits.any():
        return 0.0
    found = np.cumsum(hits)
    precisions = np.interp(RECALLS, found / objects, found / np.arange(1, len(hits) + 1), right=0)
    return float(np.mean(np.maximum(precisions - LEAST_PRECISION, 0))) / (1 - LEAST_PRECISION)
