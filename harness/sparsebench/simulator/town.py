"""An aggregated cloud of any size: streets side by side, scanned along their length, one stretch at a time."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from sparsebench.scans.cloud import Cloud
from sparsebench.simulator.driving import record_sweep
from sparsebench.simulator.presets import KITTI
from sparsebench.simulator.street import build_street

STRETCH_M = (160, 80)  # along the street, and across it
STRETCHES_IN_A_STREET, SCAN_SPACING_M = 16, 20


def simulate_town(points: int) -> Iterator[Cloud]:
    """Exactly `points` in all, about a million at a time. A larger town holds every smaller one."""
    for number in count():
        stretch = _stretch(number)
        yield stretch.select(np.arange(min(points, len(stretch.xyz))))
        points -= len(stretch.xyz)
        if points <= 0:
            return


def _stretch(number: int) -> Cloud:
    """From its middle outwards, so that the part of it that ends a town is as dense as the whole."""
    rng, half = np.random.default_rng(number), np.array(STRETCH_M) / 2
    scene, places, sweeps = build_street(KITTI.street, rng), [], []
    for x in np.arange(SCAN_SPACING_M / 2 - half[0], half[0], SCAN_SPACING_M):
        pose = np.eye(4)
        pose[:3, 3] = x, 0, KITTI.origin_height_m
        sweeps.append(record_sweep(KITTI, scene, pose, rng))
        places.append(sweeps[-1].xyz + np.array([x, 0, 0]))
    xyz = np.concatenate(places)
    inside = np.flatnonzero((np.abs(xyz[:, :2]) < half).all(1))
    outwards = inside[np.argsort(np.abs(xyz[inside, 0]), kind="stable")]
    street, along = divmod(number, STRETCHES_IN_A_STREET)
    xyz[:, :2] += np.multiply((along, street), STRETCH_M)
    intensity = np.concatenate([sweep.attributes["intensity"] for sweep in sweeps])
    return Cloud(xyz, {"intensity": intensity}, format="simulated map", intensity_range=(0, 1)).select(outwards)
