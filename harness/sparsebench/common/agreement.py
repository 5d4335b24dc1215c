"""Task-level parity: whether an engine's outputs lead to the same decisions as the oracle's."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from sparsebench.common.frame import Frame
from sparsebench.common.parity import row_order

SAME_PLACE_M = 25.0  # PointNetVLAD's threshold for a correct retrieval


def decisions(kind: str, output: str, outputs: Mapping[str, np.ndarray], frame: Frame) -> np.ndarray:
    """A frame's label for each point, or its descriptor for each sample."""
    if kind == "retrieval":
        return outputs[output].astype(np.float64)
    labels = np.empty(len(frame.coords), np.int32)
    labels[row_order(frame.coords)] = outputs[f"{output}.feats"].argmax(1)[row_order(outputs[f"{output}.coords"])]
    return labels[frame.point_rows]


def segmentation(ours: np.ndarray, oracle: np.ndarray, truth: np.ndarray | None) -> dict[str, float]:
    scores = {"label_agreement": float(np.mean(ours == oracle))}
    if truth is not None and (truth >= 0).any():
        scores.update(miou=_miou(ours, truth), reference_miou=_miou(oracle, truth))
    return scores


def _miou(predicted: np.ndarray, truth: np.ndarray) -> float:
    """The mean over the classes that occur among the labelled points."""
    predicted, truth = predicted[truth >= 0], truth[truth >= 0]
    ious = [np.sum((predicted == c) & (truth == c)) / np.sum((predicted == c) | (truth == c)) for c in np.unique(truth)]
    return float(np.mean(ious))


def retrieval(ours: np.ndarray, oracle: np.ndarray, positions: np.ndarray | None) -> dict[str, float]:
    """Each sample queries all the others."""
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(oracle, axis=1)
    scores = {"descriptor_cosine": float(np.min(np.sum(ours * oracle, axis=1) / lengths))}
    if len(ours) < 3:  # with two samples there is no choice to agree on
        return scores
    nearest, oracle_nearest = _distances(ours).argmin(1), _distances(oracle).argmin(1)
    scores["neighbour_agreement"] = float(np.mean(nearest == oracle_nearest))
    if positions is not None:
        same_place = _distances(positions) <= SAME_PLACE_M
        queries = np.flatnonzero(same_place.any(1))
        if len(queries):
            scores["recall_at_1"] = float(same_place[queries, nearest[queries]].mean())
            scores["reference_recall_at_1"] = float(same_place[queries, oracle_nearest[queries]].mean())
    return scores


def _distances(rows: np.ndarray) -> np.ndarray:
    distances = np.array([np.linalg.norm(rows - row, axis=1) for row in rows])
    np.fill_diagonal(distances, np.inf)
    return distances
