"""Task-level parity: whether an engine's outputs lead to the same decisions as the oracle's."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from sparsebench.common.frame import Frame
from sparsebench.common.parity import row_order

SAME_PLACE_M = 25.0  # PointNetVLAD's threshold for a correct retrieval
# The array that each task reads.
KEYS = {"retrieval": "{}", "classification": "{}", "segmentation": "{}.feats", "detection": "{}.boxes"}

BOX = ("sample", "class", "score", "x", "y", "z", "length", "width", "height", "heading", "vx", "vy")
LABEL, SCORE, CENTRE, SIZE, HEADING = 1, 2, slice(3, 6), slice(6, 9), 9
# Two boxes are the same within these. The distance is half of nuScenes' strictest, and under half of a head's cell.
SAME_CENTRE_M, SAME_SIZE, SAME_HEADING, SAME_SCORE = 0.25, 0.1, 0.1, 0.05


def decisions(kind: str, output: str, outputs: Mapping[str, np.ndarray], frame: Frame) -> np.ndarray:
    """A frame's label for each point, its descriptor or logits for each sample, or its boxes."""
    if kind != "segmentation":
        return outputs[KEYS[kind].format(output)].astype(np.float64)
    labels = np.empty(len(frame.coords), np.int32)
    labels[row_order(frame.coords)] = outputs[f"{output}.feats"].argmax(1)[row_order(outputs[f"{output}.coords"])]
    return labels[frame.point_rows]


def segmentation(ours: np.ndarray, oracle: np.ndarray, truth: np.ndarray | None) -> dict[str, float]:
    scores = {"label_agreement": float(np.mean(ours == oracle))}
    if truth is not None and (truth >= 0).any():
        scores.update(miou=_miou(ours, truth), reference_miou=_miou(oracle, truth))
    return scores


def classification(ours: np.ndarray, oracle: np.ndarray) -> dict[str, float]:
    """Given each sample's logits."""
    return {"label_agreement": float(np.mean(ours.argmax(1) == oracle.argmax(1)))}


def _miou(predicted: np.ndarray, truth: np.ndarray) -> float:
    """The mean over the classes that occur among the labelled points."""
    predicted, truth = predicted[truth >= 0], truth[truth >= 0]
    ious = [np.sum((predicted == c) & (truth == c)) / np.sum((predicted == c) | (truth == c)) for c in np.unique(truth)]
    return float(np.mean(ious))


def detection(ours: Sequence[np.ndarray], oracle: Sequence[np.ndarray]) -> dict[str, float]:
    """Given each frame's boxes. Agreement is the share of both sides' boxes that have their like on the other."""
    distances = np.concatenate([_matches(*frame) for frame in zip(ours, oracle)])
    found, expected = (sum(map(len, side)) for side in (ours, oracle))
    scores = {"oracle_boxes": float(expected)}
    if found + expected:
        scores["box_agreement"] = 2 * len(distances) / (found + expected)
    if len(distances):
        scores["centre_error_m"] = float(distances.max())
    return scores


def _matches(ours: np.ndarray, oracle: np.ndarray) -> np.ndarray:
    """The distances between the centres of pairs of like boxes. No box is in two pairs."""
    distances, free = [], np.ones(len(oracle), bool)
    for box in ours:
        gaps = np.abs(oracle - box)
        apart = np.linalg.norm(gaps[:, CENTRE], axis=1)
        alike = free & ~gaps[:, :SCORE].any(1) & (gaps[:, SCORE] <= SAME_SCORE) & (apart <= SAME_CENTRE_M)
        alike &= (gaps[:, SIZE] <= SAME_SIZE * oracle[:, SIZE]).all(1) & (
            np.cos(gaps[:, HEADING]) >= np.cos(SAME_HEADING)
        )
        if alike.any():
            nearest = np.where(alike, apart, np.inf).argmin()
            free[nearest] = False
            distances.append(apart[nearest])
    return np.array(distances)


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
