"""The sensors, and the streets that make their frames as sparse as real ones (docs/scans.md)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sparsebench.scans.cloud import Cloud
from sparsebench.simulator.driving import Drive, record_drive
from sparsebench.simulator.rays import Sensor
from sparsebench.simulator.room import record_room
from sparsebench.simulator.street import Street
from sparsebench.simulator.submap import Survey, record_submap

KITTI = Drive(
    Sensor(
        (*np.linspace(-24.33, -8.83, 32), *np.linspace(-8.33, 2, 32)),
        columns=1980,
        height_m=1.73,
        range_m=80,
        noise_m=0.015,
    ),
    Street(
        kerb_m=5.5,
        facade_m=16,
        built_share=0.6,
        building_height_m=7,
        car_spacing_m=14,
        tree_spacing_m=12,
        bush_spacing_m=6,
        foliage_free_path_m=0.3,
        grass_m=0.05,
        swell_m=0.08,
    ),
    origin_height_m=1.73,
)

NUSCENES = Drive(
    Sensor(tuple(np.linspace(-30.67, 10.67, 32)), columns=1084, height_m=1.84, range_m=100, noise_m=0.011),
    Street(
        kerb_m=5.11,
        facade_m=27.7,
        built_share=0.488,
        building_height_m=8.15,
        car_spacing_m=17.4,
        tree_spacing_m=20,
        bush_spacing_m=6.03,
        foliage_free_path_m=0.069,
        grass_m=0.034,
        swell_m=0.254,
    ),
    origin_height_m=1.84,
    blind_m=(5, 3.05),
    lost_share=0.094,
    heading_deg=90,
    intensity_max=255,
    extras=("time_lag",),
    period_s=0.05,
    speed_m_s=12.8,
)

WAYMO = Drive(
    # The beams crowd towards the horizon.
    Sensor(
        tuple(2.4 - 20 * np.linspace(1, 0, 64) * np.linspace(1, 0.45, 64)),
        columns=2650,
        height_m=2.18,
        range_m=75,
        noise_m=0.009,
    ),
    Street(
        kerb_m=7.16,
        facade_m=15.7,
        built_share=0.522,
        building_height_m=7.22,
        car_spacing_m=12.8,
        tree_spacing_m=7.74,
        bush_spacing_m=7.31,
        foliage_free_path_m=0.945,
        grass_m=0.026,
        swell_m=0.082,
    ),
    origin_height_m=0,
    extras=("elongation", "time_lag"),
    lost_share=0.088,
)

LONG_RANGE = Drive(
    # Two stacked sensors of 32 beams, as Argoverse 2 has, with half of the beams within 4 degrees of the horizon.
    Sensor(
        tuple(np.interp(np.arange(64), (0, 6, 16, 47, 57, 63), (-25, -11, -4, 4, 11, 25))),
        columns=1800,
        height_m=1.9,
        range_m=220,
        noise_m=0.015,
    ),
    replace(WAYMO.street, half_length_m=230),
    origin_height_m=0.3,
    intensity_max=255,
    extras=("time_lag",),
)

OXFORD = Survey(
    Sensor(tuple(np.linspace(-20, 60, 64)), columns=360, height_m=1.5, range_m=30, noise_m=0.025),
    Street(
        kerb_m=9.13,
        facade_m=16.2,
        built_share=0.595,
        building_height_m=8.58,
        car_spacing_m=19.8,
        tree_spacing_m=12.7,
        bush_spacing_m=7.03,
        foliage_free_path_m=0.058,
        grass_m=0.031,
        swell_m=0.133,
    ),
    travel_m=21.9,
    radius_m=25.3,
)

RECORDERS: dict[str, Callable[[np.random.Generator], Cloud]] = {
    "street64": partial(record_drive, KITTI),
    "street32": partial(record_drive, NUSCENES),
    "street32x3": partial(record_drive, replace(NUSCENES, sweeps=3)),
    "street32x10": partial(record_drive, replace(NUSCENES, sweeps=10)),
    "waymo": partial(record_drive, WAYMO),
    "waymox3": partial(record_drive, replace(WAYMO, sweeps=3)),
    "far64": partial(record_drive, LONG_RANGE),
    "room": record_room,
    "submap": partial(record_submap, OXFORD),
}
