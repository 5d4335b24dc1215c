"""A point cloud, as every reader and the simulator return it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Cloud:
    """Finite points in their file's own coordinates, with what else is known about each.

    `xyz` is (N, 3) float64. `attributes` holds (N,) float32 columns, and only those that the source has:
    `intensity` as stored, `time_lag` in seconds, `r`, `g` and `b` in 0..1, `elongation`, `ring`, and any
    others under their lower-case names. `labels` is (N,) int32. `dropped` counts the non-finite points
    that were removed, and `intensity_max` is the full scale of `intensity`: 1, 255 or 65535.
    """

    xyz: np.ndarray
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    format: str = ""
    dropped: int = 0
    intensity_max: float | None = None
    gaps: np.ndarray | None = None  # the rows of the file that were dropped

    def select(self, mask_or_indices: np.ndarray) -> Cloud:
        return replace(
            self,
            xyz=self.xyz[mask_or_indices],
            attributes={name: values[mask_or_indices] for name, values in self.attributes.items()},
            labels=None if self.labels is None else self.labels[mask_or_indices],
        )
