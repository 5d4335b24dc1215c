"""Turns a file's columns, named or not, into a Cloud."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import check_point_count

SPELLINGS = {
    "x": ("easting", "points:0", "points_m_xyz:0"),
    "y": ("northing", "points:1", "points_m_xyz:1"),
    "z": ("height", "elevation", "altitude", "points:2", "points_m_xyz:2"),
    "intensity": ("i", "scalar_intensity", "reflectance", "remission", "reflectivity"),
    "time_lag": ("timelag", "lag"),
    "ring": ("laser_number", "laser_id"),
    "r": ("red", "diffuse_red"),
    "g": ("green", "diffuse_green"),
    "b": ("blue", "diffuse_blue"),
    "elongation": (),
    "label": ("labels", "scalar_label"),
}
# Past this width, as in Gaussian splats, unknown columns would cost more memory than the cloud itself.
MAX_COLUMNS_KEPT = 16


def plain_name(name: str) -> str:
    """`//X`, `"x (m)"` and `Time lag [s]` become `x`, `x` and `time_lag`."""
    return re.sub(r"[\s-]+", "_", re.sub(r"[(\[].*[)\]]", "", name).strip("#/%\"' \t").lower())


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


def name_columns(table: np.ndarray, has_ring: bool = False) -> dict[str, np.ndarray]:
    """Name the columns of an (N, 3 or more) table that has no header, by what they hold."""
    extra = table[:: len(table) // 2000 | 1, 3:].astype(np.float64)
    names = ["x", "y", "z", *_name_extras(extra[np.isfinite(extra).all(axis=1)], has_ring)]
    names += [f"column{number + 1}" for number in range(len(names), table.shape[1])]
    return dict(zip(names, table.T, strict=True))


def _name_extras(extra: np.ndarray, has_ring: bool) -> list[str]:
    width = extra.shape[1]
    if width < 2 or len(extra) == 0:
        return ["intensity"][:width]
    if width == 2:
        fifth = extra[:, 1]
        if is_index(fifth).all() and (has_ring or fifth.max() > 1):
            return ["intensity", "ring"]
        one_for_each_sweep = len(np.unique(fifth)) <= 64 and np.abs(fifth).max() <= 10
        return ["intensity", "time_lag"] if one_for_each_sweep else ["intensity"]
    if np.allclose(np.linalg.norm(extra[:, :3], axis=1), 1, atol=0.01) and extra[:, :3].min() < 0:
        return ["nx", "ny", "nz"]
    # Colour may follow the coordinates or an intensity. Its channels agree more than other columns do.
    triples = {start: extra[:, start : start + 3] for start in range(min(width - 2, 2))}
    colours = {start: np.ptp(rgb, axis=1).mean() for start, rgb in triples.items() if _is_colour(rgb)}
    if not colours:
        return ["intensity"]
    return ["intensity"] * min(colours, key=colours.__getitem__) + ["r", "g", "b"]


def is_index(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values))


def _is_colour(rgb: np.ndarray) -> bool:
    return bool(((rgb >= 0) & (rgb <= 1)).all() or (is_index(rgb) & (rgb <= 65535)).all())


def build_cloud(columns: dict[str, np.ndarray], description: str) -> Cloud:
    """Copy equally long columns, leaving out the points whose x, y or z is not finite."""
    named = dict(zip(canonical_names(columns), columns.values(), strict=True))
    total = len(named["x"])
    check_point_count(total)
    if total == 0:
        raise InputError("holds no points. Export it again.")
    xyz = np.empty((total, 3), order="F")  # all that follows works axis by axis
    finite = np.ones(total, bool)
    for position, axis in enumerate("xyz"):
        xyz[:, position] = named.pop(axis)
        finite &= np.isfinite(xyz[:, position])
    kept = int(np.count_nonzero(finite))
    if kept == 0:
        raise InputError(f"none of its {total:,} points has a finite x, y and z. Export it again.")

    numeric = {
        name: values
        for name, values in named.items()
        if values.ndim == 1 and values.dtype.kind in "fiub" and (name in SPELLINGS or len(columns) <= MAX_COLUMNS_KEPT)
    }
    labels = np.nan_to_num(numeric.pop("label")).astype(np.int32) if "label" in numeric else None
    attributes = {name: _as_feature(values) for name, values in numeric.items()}
    colour = [name for name in "rgb" if name in numeric]
    if colour:
        scale = max(_full_scale(attributes[name], numeric[name].dtype) for name in colour)
        attributes |= {name: np.clip(attributes[name] / np.float32(scale), 0, 1) for name in colour}
    intensity_max = None
    if "intensity" in numeric:
        intensity_max = _full_scale(attributes["intensity"], numeric["intensity"].dtype)
    cloud = Cloud(xyz, attributes, labels, description, total - kept, intensity_max)
    return cloud if kept == total else replace(cloud.select(finite), gaps=np.flatnonzero(~finite))


def _as_feature(values: np.ndarray) -> np.ndarray:
    feature = np.array(values, np.float32)
    # One NaN would spread through a network to every output that it can reach.
    feature[~np.isfinite(feature)] = 0
    return feature


def _full_scale(values: np.ndarray, stored_as: np.dtype) -> float:
    # A 16-bit field says nothing: many writers put 8-bit values in it.
    largest = 255 if stored_as == np.uint8 else values.max()
    return 1.0 if largest <= 1 else 255.0 if largest <= 255 else 65535.0
