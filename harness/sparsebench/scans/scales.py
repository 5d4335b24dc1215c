"""The ranges of intensity and colour, for files that do not state them.

A run's files share one answer, and it rests on the bulk of their values: no bright point can change it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparsebench.common.columns import spread_rows
from sparsebench.common.scales import FRACTION, VALUES_PER_CLOUD, as_fractions, colour_range, intensity_range
from sparsebench.config.dataset import Dataset, IntensityRange, Range
from sparsebench.config.schema import Strict
from sparsebench.scans.cloud import Cloud


class Scales(Strict):
    intensity: IntensityRange | None = None  # None where the values leave it open
    colour: Range = FRACTION


def find_scales(clouds: Iterable[Cloud], trained_on: Dataset | None, is_pts: bool) -> Scales:
    intensities, colours, expected = [np.empty(0)], [np.empty(0)], trained_on
    for cloud in clouds:
        sample = {name: spread_rows(values, VALUES_PER_CLOUD).copy() for name, values in cloud.attributes.items()}
        expected = cloud.dataset or expected
        if "intensity" in sample and cloud.intensity_range is None:
            intensities.append(sample["intensity"])
        if cloud.colour_range is None:
            colours += [sample[name] for name in "rgb" if name in sample]
    return Scales(
        intensity=intensity_range(np.concatenate(intensities), expected.intensity if expected else None, is_pts),
        colour=colour_range(np.concatenate(colours)),
    )


def with_scales(cloud: Cloud, scales: Scales) -> Cloud:
    """What the file states wins. Colour comes out in 0..1."""
    scale = cloud.colour_range or scales.colour
    colour = {name: as_fractions(cloud.attributes[name], scale) for name in "rgb" if name in cloud.attributes}
    intensity = (cloud.intensity_range or scales.intensity) if "intensity" in cloud.attributes else None
    return replace(cloud, attributes=cloud.attributes | colour, intensity_range=intensity, colour_range=FRACTION)
