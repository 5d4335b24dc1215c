"""A frame: the input of one pass, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import numpy as np

from sparsebench.common.files import load_arrays, save_arrays


@dataclass(frozen=True)
class Frame:
    coords: np.ndarray  # int32, a distinct row per site, batch index first
    feats: np.ndarray  # float32, a row per site; a row per point if `per_point`
    shape: np.ndarray | None = None  # cells per axis; None for a network without a grid
    point_rows: np.ndarray | None = None  # the site of each point that was kept
    labels: np.ndarray | None = None  # the class of each such point; -1 is unlabelled
    per_point: bool = False

    @property
    def batch_size(self) -> int:
        return int(self.coords[:, 0].max(initial=0)) + 1

    def save(self, path: Path) -> None:
        save_arrays(path, {name: np.asarray(value) for name, value in vars(self).items() if value is not None})

    @classmethod
    def load(cls, path: Path | str) -> Frame:
        arrays = load_arrays(path)
        per_point = bool(arrays.pop("per_point"))
        return cls(per_point=per_point, **arrays)


def batch(samples: Sequence[Frame]) -> Frame:
    """Join voxelised samples into one frame, in order."""
    if len(samples) == 1:
        return samples[0]
    sites = [len(sample.coords) for sample in samples]
    coords = np.concatenate([sample.coords for sample in samples])
    coords[:, 0] = np.repeat(np.arange(len(samples)), sites)
    rows = [np.asarray(sample.point_rows) + sum(sites[:i]) for i, sample in enumerate(samples)]
    labels = [sample.labels for sample in samples if sample.labels is not None]
    return replace(
        samples[0],
        coords=coords,
        feats=np.concatenate([sample.feats for sample in samples]),
        point_rows=np.concatenate(rows),
        labels=np.concatenate(labels) if len(labels) == len(samples) else None,
    )


def thinned(frame: Frame, seed: int) -> Frame:
    """A similar frame that no cache can have seen: about one site in twenty is gone."""
    keep = np.random.RandomState(seed).random_sample(len(frame.coords)) >= 0.05
    keep[-1] = True
    return selected(frame, keep)


def selected(frame: Frame, keep: np.ndarray) -> Frame:
    """The sites that a mask keeps, with their features."""
    if not frame.per_point:
        return Frame(frame.coords[keep], frame.feats[keep], frame.shape, np.arange(np.count_nonzero(keep)))
    points = keep[frame.point_rows]
    rows = (np.cumsum(keep) - 1)[frame.point_rows][points]
    return Frame(frame.coords[keep], frame.feats[points], frame.shape, rows, per_point=True)
