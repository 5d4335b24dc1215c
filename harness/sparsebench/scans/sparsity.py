"""The two figures that set a sparse convolution's cost at each level: voxels and their neighbours."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.records import StrideFacts


def sparsity_by_stride(cells: np.ndarray, strides: Sequence[int] = (1, 2, 4, 8, 16)) -> list[StrideFacts]:
    """Describe (N, 2) or (N, 3) integer cells, which may be negative or repeated, after floor division.

    Neighbours are counted in a 3-wide kernel, centre included.
    """
    if len(cells) == 0:
        return [StrideFacts(stride, 0, 0.0) for stride in strides]
    axes = np.ascontiguousarray(cells.T, dtype=np.int64)
    return [_measure(axes // stride, stride) for stride in strides]


def _measure(axes: np.ndarray, stride: int) -> StrideFacts:
    keys, steps = _pack(axes)
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=len(axes)))) @ steps
    pairs = len(keys)
    # Being neighbours is mutual, so half of the kernel is enough.
    for offset in offsets[offsets > 0]:
        wanted = keys + offset
        pairs += 2 * int(np.count_nonzero(keys.take(keys.searchsorted(wanted), mode="clip") == wanted))
    return StrideFacts(stride, len(keys), pairs / len(keys))


def _pack(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One integer for each cell, and the change in it for one step along each axis."""
    for place in (_shift_to_zero, _close_gaps):
        placed = [place(axis) for axis in axes]
        # One spare cell keeps the end of a row from touching the start of the next.
        sizes = [int(axis.max()) + 2 for axis in placed]
        if math.prod(sizes) < 2**62:
            steps = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
            return np.ravel_multi_index(placed, sizes), steps
    raise InputError("The points are spread over too many voxels to count. Use a larger voxel size.")


def _shift_to_zero(axis: np.ndarray) -> np.ndarray:
    return axis - axis.min()


def _close_gaps(axis: np.ndarray) -> np.ndarray:
    """Shrink every empty stretch to one cell, so that a far outlier cannot overflow the keys."""
    values, index = np.unique(axis, return_inverse=True)
    return np.append(0, np.cumsum(np.where(np.diff(values) == 1, 1, 2)))[index]
