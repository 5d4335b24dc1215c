"""How large a tensor's values get, and the int8 scale that suits them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from sparsebench.common.calibration import Scale
from sparsebench.common.errors import InputError

SHIFT = 16  # a bin is a float32's leading bits, so it is under 1% wide and no range need be known beforehand
BINS = 2 ** (31 - SHIFT)
EDGES = (np.arange(BINS, dtype=np.int32) << SHIFT).view(np.float32)
FIRST_BIN, LAST_BIN = np.searchsorted(EDGES[np.isfinite(EDGES)], [1e-20, 1e20])
CANDIDATES = 4 * 128  # ranges to try: the bins of four octaves below the largest value
# Of the error that is made least. The usual 2 clips rare large values too readily, and can double a network's error.
POWER = 3


@dataclass(frozen=True)
class Histogram:
    counts: np.ndarray  # of magnitudes
    signed: bool

    @classmethod
    def of(cls, values: torch.Tensor) -> Histogram:
        values = values.detach().float()
        bins = (values.abs().view(torch.int32) >> SHIFT).flatten()
        counts = torch.bincount(bins, minlength=BINS).cpu().numpy()
        if counts[LAST_BIN:].any():
            raise InputError("the network's activations are not finite: check the weights and the input features")
        return cls(counts, bool((values < 0).any()))

    def __add__(self, other: Histogram) -> Histogram:
        return Histogram(self.counts + other.counts, self.signed or other.signed)

    def scale(self) -> Scale | None:
        """The one with the least error from rounding and clipping together. None if all values were 0."""
        bins = FIRST_BIN + np.flatnonzero(self.counts[FIRST_BIN:])
        if not len(bins):
            return None
        sizes = (EDGES[bins].astype(np.float64) + EDGES[bins + 1]) / 2
        ranges = EDGES[bins[-1] + 1 - np.arange(CANDIDATES), None].astype(np.float64)
        half_steps = ranges / Scale(1.0, self.signed).high / 2
        rounding = np.minimum(sizes**POWER, half_steps**POWER / (POWER + 1))
        clipping = np.maximum(sizes - ranges, 0) ** POWER
        errors = (rounding + clipping) @ self.counts[bins]
        return Scale.spanning(float(ranges[errors.argmin(), 0]), self.signed)
