"""Intersection over union, counted over the points of all scans together, as SemanticKITTI and ScanNet do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sparsebench.results.metrics import Scores, class_means


@dataclass(frozen=True)
class PointClasses:
    """Of one scan. -1 is an unlabelled point, which counts for nothing."""

    kept: np.ndarray  # of the points that the network receives
    everywhere: np.ndarray  # of all its points. One that gets no label is a miss


class IntersectionOverUnion:
    def __init__(self, classes: int) -> None:
        self._true, self._predicted, self._both = np.zeros((3, classes), np.int64)
        self._unanswered = 0

    def _counts(self, labels: np.ndarray) -> np.ndarray:
        """A network may have outputs beyond the classes. They are wrong, and count against no other class."""
        return np.bincount(labels, minlength=len(self._true))[: len(self._true)]

    def add(self, truth: PointClasses, labels: np.ndarray) -> None:
        counted, everywhere = (truth.kept >= 0) & (labels >= 0), truth.everywhere[truth.everywhere >= 0]
        true, predicted = truth.kept[counted], labels[counted]
        self._true += self._counts(everywhere)
        self._predicted += self._counts(predicted)
        self._both += self._counts(true[true == predicted])
        self._unanswered += len(everywhere) - len(true)

    def scores(self) -> Scores:
        unions = self._true + self._predicted - self._both
        by_class = [float(self._both[c] / unions[c]) if self._true[c] else None for c in range(len(unions))]
        points = int(self._true.sum())
        basis = f"{points:,} labelled points"
        if self._unanswered:
            basis += f", of which {self._unanswered:,} got no label, as beyond the range, and count as missed"
        return Scores({**class_means("miou", by_class), "accuracy": int(self._both.sum()) / points}, basis, by_class)
