"""What a sample of a headerless file says about its number type and its row length.

File size cannot settle either: a third of all KITTI scans also divide into rows of three numbers.
"""

from dataclasses import dataclass

import numpy as np

COLUMN_COUNTS = range(3, 17)
SAMPLE_SIZE = 3000

# Disorder is the mean deviation of log2 |coordinate|. Measured coordinates stay under ORDERLY. Reading too
# wide a type multiplies it by eight, and too narrow a type takes exponents from mantissa bits.
ORDERLY = 3.0
SPLIT = 5.0
NOISE = 5.5


@dataclass(frozen=True)
class Reading:
    """A file taken as one number type. `period` is its row length, where the values show one."""

    dtype: str
    period: int | None
    disorder: float
    fault: str | None


def examine(values: np.ndarray, columns: int | None) -> Reading:
    """Judge a flat array of floats. `columns` is the row length that the user gave, if any."""
    places = np.arange(min(len(values), SAMPLE_SIZE))
    if len(values) > SAMPLE_SIZE:
        # Evenly spaced places could fall in step with the rows.
        places = np.random.default_rng(0).choice(len(values), SAMPLE_SIZE, replace=False, shuffle=False)
    sample = values[places].astype(np.float64)
    finite = np.isfinite(sample)
    places, sample = places[finite], sample[finite]
    period = _period(places, sample, sorted({*COLUMN_COUNTS, columns or 3}))
    column = places % (columns or period or 4)
    axes = [sample[column == axis] for axis in range(3)]
    sizes = [np.abs(axis[axis != 0]) for axis in axes if axis.any()]
    disorder = max(SPLIT if _is_split(axes, values.itemsize) else ORDERLY, _spread(sizes))
    return Reading(values.dtype.name, period, disorder, _fault(axes, sizes, disorder))


def _period(places: np.ndarray, sample: np.ndarray, lengths: list[int]) -> int | None:
    """The row length at which columns differ from one another. Any other length mixes them up.

    This needs no order among the points and no particular scale in any column.
    """
    if len(sample) < 12:
        return None
    bins = int(np.clip(len(sample) // 24, 3, 12))
    edges = np.sort(sample)[np.arange(1, bins) * len(sample) // bins]
    rank = (sample > edges[:, None]).sum(axis=0)
    evidence = _g_tests(places, rank, bins, np.array(lengths))
    # Multiples of the true length do as well, or a little better where high and low beams alternate.
    return lengths[np.argmax(evidence >= 0.75 * evidence.max())] if evidence.max() > 0 else None


def _g_tests(places: np.ndarray, rank: np.ndarray, bins: int, lengths: np.ndarray) -> np.ndarray:
    """For each length, how far the dependence of rank on column exceeds what chance could give."""
    # Floor division by one number is several times faster than the remainder.
    tables = [np.bincount((places - places // n * n) * bins + rank, minlength=n * bins) for n in lengths]
    seen = np.concatenate(tables).reshape(-1, bins)
    expected = np.outer(seen.sum(axis=1), np.bincount(rank, minlength=bins)) / len(rank)
    terms = 2 * seen * np.log(np.divide(seen, expected, out=np.ones(seen.shape), where=seen > 0))
    statistic = np.add.reduceat(terms.sum(axis=1), np.cumsum(lengths) - lengths)
    freedom = (lengths - 1) * (bins - 1)
    return statistic - freedom - 5 * np.sqrt(2 * freedom) - 8


def _spread(sizes: list[np.ndarray]) -> float:
    spreads = sorted(float(np.abs(octave - octave.mean()).mean()) for octave in map(np.log2, sizes))
    return spreads[len(spreads) // 2] if spreads else 0


def _is_split(axes: list[np.ndarray], itemsize: int) -> bool:
    """Whether x, y and z look like the low, high and low halves of wider numbers, though orderly."""
    # Map coordinates all share a high half, and round numbers leave no mantissa bits in the low one.
    if itemsize == 2 and np.count_nonzero(np.diff(np.sort(axes[1]))) < 3:
        return True
    x, y, z = (np.count_nonzero(np.abs(np.frexp(axis)[0]) > 0.5) for axis in axes)
    return bool(max(x, z) <= y / 2)


def _fault(axes: list[np.ndarray], sizes: list[np.ndarray], disorder: float) -> str | None:
    if not any(len(axis) for axis in axes):
        return "no coordinate is finite"
    if not sizes:
        return "every coordinate is zero"
    pooled = np.concatenate(sizes)
    if np.mean(pooled > 1e9) > 0.02:
        return f"coordinates reach {pooled.max():.0e}"
    if np.mean(pooled < 1e-9) > 0.6:
        return f"most coordinates are as small as {np.median(pooled):.0e}"
    if disorder > NOISE:
        return f"coordinates are scattered from {pooled.min():.0e} to {pooled.max():.0e}"
    return None
