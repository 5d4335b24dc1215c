"""From the tiles' scores to a label for each point, and the files that users get."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement
from scipy.special import softmax

from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.scans.paths import MAP_COMMENT
from sparsebench.tiling.bins import Bins
from sparsebench.tiling.tiles import Tile, around

LABELLED = np.dtype([("label", "<i4"), ("confidence", "<f4")])
VERTEX = np.dtype([("x", "<f8"), ("y", "<f8"), ("z", "<f8"), *LABELLED.descr])
UNTRAINED = "the weights are seeded and untrained, so the labels mean nothing; --weights takes a checkpoint"
OUTPUTS = (".npy", ".ply")


def votes(numbers: np.ndarray, rows: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """What a tile keeps: the labels of points that it decides alone, and weighted scores for those that it shares."""
    scores = softmax(logits, axis=1)
    alone, shared = weights == 1, (weights > 0) & (weights < 1)
    return {
        "alone": numbers[alone],
        "labels": _decide(scores, logits)[rows[alone]],
        "shared": numbers[shared],
        "scores": scores[rows[shared]] * weights[shared, None].astype(np.float32),
    }


def _decide(scores: np.ndarray, ranking: np.ndarray) -> np.ndarray:
    decided = np.empty(len(scores), LABELLED)
    decided["label"] = best = ranking.argmax(1)
    decided["confidence"] = scores[np.arange(len(scores)), best] / scores.sum(1)
    return decided


def merge(tiles: Mapping[Tile, Path], labels: np.ndarray) -> None:
    """Sums are taken in the tiles' own order, so the labels do not depend on when each tile ran."""
    for tile, path in tiles.items():
        with np.load(path) as own:
            labels[own["alone"]] = own["labels"]
            numbers, sums = own["shared"], np.zeros_like(own["scores"])
        for neighbour in filter(tiles.__contains__, around(tile)):
            with np.load(tiles[neighbour]) as other:
                _, ours, theirs = np.intersect1d(numbers, other["shared"], assume_unique=True, return_indices=True)
                sums[ours] += other["scores"][theirs]
        labels[numbers] = _decide(sums, sums)


def check_output(output: Path, inputs: list[Path]) -> None:
    """Before the work starts, and not after hours of it."""
    if output.suffix.lower() not in OUTPUTS:
        raise InputError(f"--output {output} must end in .npy, for labels alone, or .ply, for points with labels")
    if output.is_dir() or output.resolve() in map(Path.resolve, inputs):
        raise InputError(f"--output {output} is a folder, or a file that this command reads")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise InputError(f"--output {output}: its folder is not writable")


def write(output: Path, labels: np.ndarray, bins: Bins, trained: bool) -> None:
    """In the source's order: a label for each of its rows as .npy, or the points with label and confidence as .ply."""
    with whole_file(output) as file:
        if output.suffix.lower() == ".npy":
            np.save(file, np.insert(labels["label"], bins.gaps(), -1))
            return
        vertices = np.memmap(bins.directory / "vertices", VERTEX, "w+", shape=len(labels))
        for tile, _ in bins.index.tiles:
            points = bins.own_points(tile)
            own = labels[points["number"]]
            columns = *(points["xyz"] + bins.index.origin).T, own["label"], own["confidence"]
            vertices[points["number"]] = np.rec.fromarrays(columns, VERTEX)
        PlyData(
            [PlyElement.describe(vertices, "vertex")],
            byte_order="<",
            comments=[MAP_COMMENT] if trained else [MAP_COMMENT, UNTRAINED],
        ).write(file)
