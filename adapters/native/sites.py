"""Sites as 64-bit keys, with a bit field for each axis, so that sorting keys sorts coordinates.

A step between cells is then one number, and adding it keeps sorted keys sorted: each tap of a kernel map is a merge
of two sorted lists (Minuet, arXiv 2401.06145). Each field has spare values above its cells. A step past either
border lands among those, so it can never match another site.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.geometry import Geometry, Level

KEY_BITS = 62


class Sites(NamedTuple):
    keys: torch.Tensor
    shifts: tuple[int, ...]  # where each field starts: the batch index's, then each axis's
    origin: tuple[int, ...]  # the cell whose fields are zero

    @classmethod
    def of(cls, coords: torch.Tensor, level: Level, margin: int) -> Sites:
        """In the order of `coords`."""
        columns = coords.T.to(torch.int64, memory_format=torch.contiguous_format)
        origin, extent = (0,) * len(level.stride), level.shape or (1,) * len(level.stride)
        if level.shape is None and len(coords):
            origin, top = map(tuple, torch.stack([columns[1:].amin(1), columns[1:].amax(1)]).tolist())
            extent = tuple(high - low + 1 for low, high in zip(origin, top))
        bits = [(cells + margin).bit_length() for cells in extent]
        shifts = tuple(sum(bits[axis:]) for axis in range(len(bits) + 1))
        if _bits(shifts, level.batch_size) > KEY_BITS:
            raise Unsupported(f"the sites' bounding box has more cells than a {KEY_BITS}-bit key can number")
        keys = columns[-1] - key_step(origin, shifts)
        for column, shift in zip(columns[:-1], shifts):
            keys.add_(column, alpha=1 << shift)
        return cls(keys, shifts, origin)

    def coords(self) -> torch.Tensor:
        fields = [(self.keys & self.mask(axis)) >> self.shifts[axis + 1] for axis in range(len(self.origin))]
        cells = [field + low for field, low in zip(fields, self.origin)]
        return torch.stack([self.keys >> self.shifts[0], *cells], dim=1).int()

    def mask(self, *axes: int) -> int:
        return sum((1 << self.shifts[axis]) - (1 << self.shifts[axis + 1]) for axis in axes)

    def bits(self, batch_size: int) -> int:
        return _bits(self.shifts, batch_size)

    def step(self, cells: Sequence[int]) -> int:
        """What moving by so many cells along each axis adds to a key."""
        return key_step(cells, self.shifts)

    def remainders(self, geometry: Geometry) -> list[int]:
        """How far the origin lies past a multiple of the layer's stride."""
        return [low % stride for low, stride in zip(self.origin, geometry.stride)]

    def after(self, geometry: Geometry, keys: torch.Tensor) -> Sites:
        """The sites that a floor or dilating layer outputs, given their keys."""
        return Sites(keys, self.shifts, tuple(low // stride for low, stride in zip(self.origin, geometry.stride)))


def _bits(shifts: tuple[int, ...], batch_size: int) -> int:
    return shifts[0] + (batch_size - 1).bit_length()


def key_step(cells: Sequence[int], shifts: tuple[int, ...]) -> int:
    return sum(cell << shift for cell, shift in zip(cells, shifts[1:]))


def run_length(geometry: Geometry) -> int:
    """How many taps in a row have consecutive keys, so that one search finds them all."""
    return geometry.kernel[-1] if geometry.spacing[-1] == 1 else 1
