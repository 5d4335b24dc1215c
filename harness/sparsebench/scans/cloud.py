"""A point cloud, as every reader and the simulator return it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from sparsebench.common.fitting import moved

if TYPE_CHECKING:  # the simulator makes clouds on cards where only numpy is installed
    from sparsebench.config.dataset import Dataset, IntensityRange, Range


@dataclass(frozen=True)
class Cloud:
    """Measured points in their file's own frame, with what else is known about each.

    `xyz` is (N, 3) float64, in metres. `attributes` holds (N,) float32 columns, and only those that the source has:
    `intensity` as stored, `time_lag` in seconds, `r`, `g` and `b` within `colour_range`, `elongation`, `ring`, and
    any others under their lower-case names. `labels` is (N,) int32. A range is None while it is unknown.
    """

    xyz: np.ndarray
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    format: str = ""
    dropped: int = 0  # rows that are not finite, or are no-return points
    no_returns: int = 0
    gaps: np.ndarray | None = None  # the rows of the file that were dropped
    intensity_range: IntensityRange | None = None
    colour_range: Range | None = (0, 1)
    dataset: Dataset | None = None  # where the user or the file's layout says so
    labels_are_classes: bool = False  # numbered from 0 already, and not ids for a label map

    def select(self, mask_or_indices: np.ndarray) -> Cloud:
        return replace(
            self,
            xyz=self.xyz[mask_or_indices],
            attributes={name: values[mask_or_indices] for name, values in self.attributes.items()},
            labels=None if self.labels is None else self.labels[mask_or_indices],
        )

    def moved(self, matrix: np.ndarray) -> Cloud:
        return replace(self, xyz=moved(self.xyz, matrix))

    @property
    def drop_notes(self) -> list[str]:
        notes = []
        if self.dropped > self.no_returns:
            notes.append(f"{self.dropped - self.no_returns:,} non-finite points were dropped")
        if self.dropped and self.no_returns:
            notes.append(f"{self.no_returns:,} no-return points at (0, 0, 0) were dropped")
        return notes
