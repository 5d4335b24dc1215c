"""Turns a file's named columns into a Cloud."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparsebench.common.columns import SPELLINGS, as_feature, positions, respelled
from sparsebench.common.errors import InputError
from sparsebench.common.scales import BYTE
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import check_point_count
from sparsebench.scans.units import metres_in, per_second, split_unit

# Past this width, as in Gaussian splats, unknown columns would cost more memory than the cloud itself.
MAX_COLUMNS_KEPT = 16


def plain_name(name: str) -> str:
    """`//X`, `"x (m)"`, `Time lag [s]` and CloudCompare's `scalar_Label` become `x`, `x`, `time_lag` and `label`."""
    bare, _ = split_unit(name.strip("#/%\"' \t"))
    return re.sub(r"[\s-]+", "_", bare.strip().lower()).removeprefix("scalar_")


def canonical_names(names: Iterable[str]) -> list[str]:
    plain = respelled([plain_name(name) for name in names])
    if not {"x", "y", "z"} <= set(plain):
        listed = ", ".join(plain[:12])[:200] or "none"
        raise InputError(f"has no columns named x, y and z (found: {listed}). Rename the coordinates.")
    for axis in "xyz":
        if plain.count(axis) > 1:
            raise InputError(f"has more than one column named {axis}. Rename or remove the others.")
    return plain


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
    axes = {axis: named.pop(axis) for axis in "xyz"}
    numeric = {
        name: values
        for name, values in named.items()
        if values.ndim == 1 and values.dtype.kind in "fiub" and (name in SPELLINGS or len(columns) <= MAX_COLUMNS_KEPT)
    }
    xyz, kept, no_returns = positions(axes | numeric, [metres_in(headings[axis], metres) for axis in axes])
    if not kept.any():
        if no_returns:
            raise InputError(f"is empty: its {no_returns:,} points are all (0, 0, 0), for no return. Leave it out.")
        raise InputError(f"none of its {total:,} points has a finite x, y and z. Export it again.")

    labels = np.nan_to_num(numeric.pop("label"), nan=-1).astype(np.int32) if "label" in numeric else None
    attributes = {name: as_feature(values) for name, values in numeric.items()}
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
