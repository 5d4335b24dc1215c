"""The ranges of intensity and colour, for files that do not state them.

A run's files share one answer, and it rests on the bulk of their values: no bright point can change it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparsebench.config.dataset import Dataset, IntensityRange, Range
from sparsebench.config.schema import Strict
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import BYTE, spread_rows

FRACTION, WORD, PTS = (0.0, 1.0), (0.0, 65535.0), (-2048.0, 2047.0)
STRAYS = 0.02  # this share of the values may lie outside their range
TAIL = 0.25  # fractions with up to this share above 1 have no evident range, as with Waymo's
VALUES_PER_FILE = 5000


class Scales(Strict):
    intensity: IntensityRange | None = None  # None where the values leave it open
    colour: Range = FRACTION


def find_scales(clouds: Iterable[Cloud], trained_on: Dataset | None, is_pts: bool) -> Scales:
    intensities, colours, expected = [np.empty(0)], [np.empty(0)], trained_on
    for cloud in clouds:
        sample = {name: spread_rows(values, VALUES_PER_FILE).copy() for name, values in cloud.attributes.items()}
        expected = cloud.dataset or expected
        if "intensity" in sample and cloud.intensity_range is None:
            intensities.append(sample["intensity"])
        if cloud.colour_range is None:
            colours += [sample[name] for name in "rgb" if name in sample]
    intensity, colour = (values[values != 0] for values in map(np.concatenate, (intensities, colours)))
    return Scales(
        intensity=_intensity_range(intensity, expected.intensity if expected else None, is_pts),
        colour=next((scale for scale in (FRACTION, BYTE) if _holds(scale, colour)), WORD),
    )


def with_scales(cloud: Cloud, scales: Scales) -> Cloud:
    """What the file states wins. Colour comes out in 0..1."""
    low, high = cloud.colour_range or scales.colour
    colour = {
        name: np.clip((cloud.attributes[name] - low) / np.float32(high - low), 0, 1)
        for name in "rgb"
        if name in cloud.attributes
    }
    intensity = (cloud.intensity_range or scales.intensity) if "intensity" in cloud.attributes else None
    return replace(cloud, attributes=cloud.attributes | colour, intensity_range=intensity, colour_range=FRACTION)


def _intensity_range(values: np.ndarray, expected: IntensityRange | None, is_pts: bool) -> IntensityRange | None:
    fractions = _share_outside(FRACTION, values) <= TAIL and _share(values % 1 != 0) > STRAYS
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


def _holds(scale: Range, values: np.ndarray) -> bool:
    return _share_outside(scale, values) <= STRAYS


def _share_outside(scale: Range, values: np.ndarray) -> float:
    return _share((values < scale[0]) | (values > scale[1]))


def _share(marked: np.ndarray) -> float:
    """One value alone is a stray, however small the file."""
    count = int(np.count_nonzero(marked))
    if count == 0 or (count == 1 and len(marked) > 2):
        return 0
    return count / len(marked)
