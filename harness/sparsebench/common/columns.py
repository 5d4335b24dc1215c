"""A cloud's named columns, whether they come from a file or from an application's array."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

SPELLINGS = {
    "x": ("easting", "points:0", "points_m_xyz:0"),
    "y": ("northing", "points:1", "points_m_xyz:1"),
    "z": ("height", "elevation", "altitude", "points:2", "points_m_xyz:2"),
    "intensity": ("i", "reflectance", "remission", "reflectivity", "intensities"),
    "time_lag": ("timelag", "lag"),
    "ring": ("laser_number", "laser_id"),
    "r": ("red", "diffuse_red", "rf"),
    "g": ("green", "diffuse_green", "gf"),
    "b": ("blue", "diffuse_blue", "bf"),
    "elongation": (),
    "label": ("labels",),
}


def respelled(names: Sequence[str]) -> list[str]:
    """Lower-case names, with ours in place of the first spelling of each that is among them."""
    ours = list(names)
    for canonical, others in SPELLINGS.items():
        found = next((name for name in (canonical, *others) if name in ours), None)
        if found is not None:
            ours[ours.index(found)] = canonical
    return ours


def record_columns(records: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of a structured array, with the packed colour of PCL and ROS taken apart."""
    columns = {name: records[name] for name in records.dtype.names or ()}
    for name in ("rgb", "rgba"):
        if name in columns and columns[name].itemsize == 4 and columns[name].ndim == 1:
            packed = columns.pop(name)
            blue, green, red, _ = packed.astype(packed.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 4).T
            columns.update(r=red, g=green, b=blue)
    return columns


def table_names(names: Sequence[str], sample: np.ndarray) -> list[str]:
    """A data set's names, for some finite rows of a table. Merged sweeps have the time lag in the ring's place."""
    names = list(names[: sample.shape[1]])
    if "ring" in names and not is_index(sample[:, names.index("ring")]).all():
        names[names.index("ring")] = "time_lag"
    return names


def is_index(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values))


def spread_rows(values: np.ndarray, count: int) -> np.ndarray:
    """About `count` of them. The step is odd, so that it does not keep to a few of a sensor's beams."""
    step = len(values) // count
    return values[:: step if step % 2 else step + 1]


def positions(columns: Mapping[str, np.ndarray], metres: Sequence[float]) -> tuple[np.ndarray, np.ndarray, int]:
    """Each row's x, y and z in metres, whether it is a measurement, and how many rows stand for no return."""
    total = len(columns["x"])
    xyz = np.empty((total, 3), order="F")  # all that follows works axis by axis
    finite, at_origin = np.ones(total, bool), np.ones(total, bool)
    for values, axis, unit in zip(xyz.T, "xyz", metres):
        values[:] = columns[axis]
        if unit != 1:
            values *= unit
        finite &= np.isfinite(values)
        at_origin &= values == 0
    no_returns = int(np.count_nonzero(at_origin))
    # A model or a survey may well have one point at its origin. It has no ring, and no intensity of 0.
    if no_returns == 1 and "ring" not in columns:
        no_returns = int("intensity" in columns and not columns["intensity"][at_origin].any())
    return xyz, finite & ~at_origin if no_returns else finite, no_returns


def as_feature(values: np.ndarray) -> np.ndarray:
    feature = np.array(values, np.float32)
    # One NaN would spread through a network to every output that it can reach.
    feature[~np.isfinite(feature)] = 0
    return feature
