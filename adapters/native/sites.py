"""Sites as 64-bit keys, with a bit field for each axis, so that sorting keys sorts coordinates.

A step between cells is then one number, and adding it keeps sorted keys sorted: each tap of a kernel map is a merge
of two sorted lists (Minuet, arXiv 2401.06145). Each field has spare values above its cells. A step past either
border lands among those, so it can never match another site.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, NamedTuple

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.geometry import Geometry, Level

KEY_BITS = 62
NO_SITE = -(2**KEY_BITS)  # adding it makes any key negative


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
        if shifts[0] + (level.batch_size - 1).bit_length() > KEY_BITS:
            raise Unsupported(f"the sites' bounding box has more cells than a {KEY_BITS}-bit key can number")
        keys = columns[-1] - _step(origin, shifts)
        for column, shift in zip(columns[:-1], shifts):
            keys.add_(column, alpha=1 << shift)
        return cls(keys, shifts, origin)

    def coords(self) -> torch.Tensor:
        fields = [(self.keys & self._mask(axis)) >> self.shifts[axis + 1] for axis in range(len(self.origin))]
        cells = [field + low for field, low in zip(fields, self.origin)]
        return torch.stack([self.keys >> self.shifts[0], *cells], dim=1).int()

    def _mask(self, *axes: int) -> int:
        return sum((1 << self.shifts[axis]) - (1 << self.shifts[axis + 1]) for axis in axes)

    def strided_keys(self, stride: tuple[int, ...]) -> torch.Tensor:
        """The keys with each field multiplied by its axis's stride."""
        keys = self.keys
        for factor in set(stride) - {1}:
            axes = [axis for axis, own in enumerate(stride) if own == factor]
            keys = keys.add(self.keys & self._mask(*axes), alpha=factor - 1)
        return keys

    def columns(self, geometry: Geometry) -> list[int]:
        """A column is a run of taps along the last axis. This is the step from a strided key to each one's first."""
        start = _step(geometry.padding, self.shifts) + self._remainder(geometry)
        return [step - start for step in _column_steps(geometry.kernel, self.shifts)]

    def _remainder(self, geometry: Geometry) -> int:
        return _step([low % stride for low, stride in zip(self.origin, geometry.stride)], self.shifts)

    def after(self, geometry: Geometry, shape: Any, distinct: Callable[[torch.Tensor], torch.Tensor]) -> Sites:
        """What a floor or dilating layer outputs.

        `distinct` sorts, and drops repeated and negative keys. Of a matrix that it is given, each row is in order.
        """
        if geometry.kind == "floor":
            halved = self._mask(*(axis for axis, stride in enumerate(geometry.stride) if stride == 2))
            lowest_bits = _step([stride - 1 for stride in geometry.stride], self.shifts)
            keys = self.keys + self._remainder(geometry)
            keys = distinct((keys & ~halved) | ((keys & (halved - lowest_bits)) >> 1))
        else:  # one axis at a time, so that repeats go before the next axis multiplies them
            keys = self.keys
            for axis in reversed(range(geometry.dims)):
                shift = self.shifts[axis + 1]
                moves = _moves(geometry, shape, axis, shift, keys.device)
                cells = (keys & self._mask(axis)) >> shift
                keys = distinct(moves.gather(1, cells.expand(len(moves), -1)).add_(keys))
        return Sites(keys, self.shifts, tuple(low // stride for low, stride in zip(self.origin, geometry.stride)))


def _step(cells: Any, shifts: tuple[int, ...]) -> int:
    return sum(cell << shift for cell, shift in zip(cells, shifts[1:]))


@functools.lru_cache(maxsize=256)
def _column_steps(kernel: tuple[int, ...], shifts: tuple[int, ...]) -> list[int]:
    return [_step(tap, shifts) for tap in itertools.product(*map(range, kernel[:-1]))]


@functools.lru_cache(maxsize=256)
def _moves(geometry: Geometry, shape: tuple[int, ...], axis: int, shift: int, device: torch.device) -> torch.Tensor:
    """By tap and cell of the grid, the step to the output cell that reads it there. A tap keeps keys in order."""
    kernel, stride, padding = geometry.kernel[axis], geometry.stride[axis], geometry.padding[axis]
    cells = torch.arange(shape[axis])
    corners = cells + padding - torch.arange(kernel)[:, None]
    reached = corners // stride
    valid = (corners % stride == 0) & (reached >= 0) & (reached < geometry.shape_after(shape)[axis])
    return torch.where(valid, (reached - cells) * (1 << shift), NO_SITE).to(device)
