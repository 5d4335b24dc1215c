"""The ranges of intensity and colour, told from the bulk of their values: no bright point can change the answer."""

from __future__ import annotations

from typing import Literal, Tuple, Union

import numpy as np

Range = Tuple[float, float]
IntensityRange = Union[Range, Literal["unbounded"]]

FRACTION, BYTE, WORD, PTS = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0), (-2048.0, 2047.0)
STRAYS = 0.02  # this share of the values may lie outside their range
TAIL = 0.25  # fractions with up to this share above 1 have no evident range, as with Waymo's
VALUES_PER_CLOUD = 5000


def intensity_range(values: np.ndarray, expected: IntensityRange | None, is_pts: bool = False) -> IntensityRange | None:
    """None where the values leave it open."""
    values = values[values != 0]
    fractions = _share_outside(FRACTION, values) <= TAIL and _share(values != np.floor(values)) > STRAYS
    if isinstance(expected, str):
        if fractions:
            return expected
    elif expected and _holds(expected, values) and (expected[1] < 2 or not fractions):
        return expected
    if fractions:
        return FRACTION if _holds(FRACTION, values) else None
    # Leica defined PTS with signed intensities, but other programs write it with bytes or fractions.
    ranges = (FRACTION, BYTE, PTS, WORD) if is_pts else (FRACTION, BYTE, WORD)
    return next((scale for scale in ranges if _holds(scale, values)), None)


def colour_range(values: np.ndarray) -> Range:
    values = values[values != 0]
    return next((scale for scale in (FRACTION, BYTE) if _holds(scale, values)), WORD)


def as_fractions(colour: np.ndarray, scale: Range) -> np.ndarray:
    low, high = scale
    return np.clip((colour - low) / np.float32(high - low), 0, 1)


def _holds(scale: Range, values: np.ndarray) -> bool:
    return _share_outside(scale, values) <= STRAYS


def _share_outside(scale: Range, values: np.ndarray) -> float:
    return _share((values < scale[0]) | (values > scale[1]))


def _share(marked: np.ndarray) -> float:
    """One value alone is a stray, however small the cloud."""
    count = int(np.count_nonzero(marked))
    if count == 0 or (count == 1 and len(marked) > 2):
        return 0
    return count / len(marked)
