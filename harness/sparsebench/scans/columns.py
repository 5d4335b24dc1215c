"""Turns a file's named columns into a Cloud."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import check_point_count
from sparsebench.scans.units import metres_in, per_second, split_unit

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
# Past this width, as in Gaussian splats, unknown columns would cost more memory than the cloud itself.
MAX_COLUMNS_KEPT = 16
BYTE = (0.0, 255.0)


def plain_name(name: str) -> str:
    """`//X`, `"x (m)"`, `Time lag [s]` and CloudCompare's `scalar_Label` become `x`, `x`, `time_lag` and `label`."""
    bare, _ = split_unit(name.strip("#/%\"' \t"))
    return re.sub(r"[\s-]+", "_", bare.strip().lower()).removeprefix("scalar_")


def canonical_names(names: Iterable[str]) -> list[str]:
    plain = [plain_name(name) for name in names]
    for canonical, others in SPELLINGS.items():
        found = next((name for name in (canonical, *others) if name in plain), None)
        if found is not None:
            plain[plain.index(found)] = canonical
    if not {"x", "y", "z"} <= set(plain):
        listed = ", ".join(plain[:12])[:200] or "none"
        raise InputError(f"has no columns named x, y and z (found: {listed}). Rename the coordinates.")
    for axis in "xyz":
        if plain.count(axis) > 1:
            raise InputError(f"has more than one column named {axis}. Rename or remove the others.")
    return plain


def record_columns(records: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of a structured array, with the packed colour of PCL and ROS taken apart."""
    columns = {name: records[name] for name in records.dtype.names or ()}
    for name in ("rgb", "rgba"):
        if name in columns and columns[name].itemsize == 4 and columns[name].ndim == 1:
            packed = columns.pop(name)
            blue, green, red, _ = packed.astype(packed.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 4).T
            columns |= {"r": red, "g": green, "b": blue}
    return columns


def build_cloud(columns: dict[str, np.ndarray], description: str, metres: float = 1) -> Cloud:
    """Copy equally long columns, leaving out the rows that are no measurement.

    `metres` is the coordinates' unit, unless their names state one.
    """
    headings = dict(zip(canonical_names(columns), columns, strict=True))
    named = {name: columns[heading] for name, heading in headings.items()}
    total = len(named["x"])
    check_point_count(total)
    if total == 0:
        raise InputError("holds no points. Export it again.")
    xyz = np.empty((total, 3), order="F")  # all that follows works axis by axis
    finite, at_origin = np.ones(total, bool), np.ones(total, bool)
    for position, axis in enumerate("xyz"):
        xyz[:, position] = named.pop(axis)
        if (unit := metres_in(headings[axis], metres)) != 1:
            xyz[:, position] *= unit
        finite &= np.isfinite(xyz[:, position])
        at_origin &= xyz[:, position] == 0

    numeric = {
        name: values
        for name, values in named.items()
        if values.ndim == 1 and values.dtype.kind in "fiub" and (name in SPELLINGS or len(columns) <= MAX_COLUMNS_KEPT)
    }
    no_returns = _count_no_returns(at_origin, numeric)
    kept = finite & ~at_origin if no_returns else finite
    if not kept.any():
        if no_returns:
            raise InputError(f"is empty: its {no_returns:,} points are all (0, 0, 0), for no return. Leave it out.")
        raise InputError(f"none of its {total:,} points has a finite x, y and z. Export it again.")

    labels = np.nan_to_num(numeric.pop("label"), nan=-1).astype(np.int32) if "label" in numeric else None
    attributes = {name: _as_feature(values) for name, values in numeric.items()}
    if "time_lag" in attributes:
        attributes["time_lag"] /= per_second(headings["time_lag"]) or 1
    # Only a byte states its range. A 16-bit field does not: many writers put 8-bit values in it.
    in_bytes = {name for name, values in numeric.items() if values.dtype == np.uint8}
    cloud = Cloud(
        xyz,
        attributes,
        labels,
        description,
        dropped=total - int(np.count_nonzero(kept)),
        no_returns=no_returns,
        intensity_range=BYTE if "intensity" in in_bytes else None,
        colour_range=BYTE if "r" in in_bytes else None,
    )
    return replace(cloud.select(kept), gaps=np.flatnonzero(~kept)) if cloud.dropped else cloud


def spread_rows(values: np.ndarray, count: int) -> np.ndarray:
    """About `count` of them. The step is odd, so that it does not keep to a few of a sensor's beams."""
    step = len(values) // count
    return values[:: step if step % 2 else step + 1]


def _count_no_returns(at_origin: np.ndarray, columns: dict[str, np.ndarray]) -> int:
    """A model or a survey may well have one point at its origin. It has no ring, and no intensity of 0."""
    count = int(np.count_nonzero(at_origin))
    if count == 1 and "ring" not in columns:
        return int("intensity" in columns and not columns["intensity"][at_origin].any())
    return count


def _as_feature(values: np.ndarray) -> np.ndarray:
    feature = np.array(values, np.float32)
    # One NaN would spread through a network to every output that it can reach.
    feature[~np.isfinite(feature)] = 0
    return feature
