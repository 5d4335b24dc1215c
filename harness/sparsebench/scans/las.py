"""LAS and LAZ files, in the units that their coordinate system states."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import build_cloud
from sparsebench.scans.layouts import Layout
from sparsebench.scans.limits import check_complete, check_point_count

if TYPE_CHECKING:
    from laspy import LasHeader
    from pyproj import CRS

# GeoTIFF's keys. Their values are EPSG codes.
MODEL_TYPE, PROJECTED_UNIT, VERTICAL_CRS, VERTICAL_UNIT = 1024, 3076, 4096, 4099
PROJECTED_MODEL = 1


def read_las(path: Path, layout: Layout) -> Cloud:
    import laspy

    with laspy.open(path) as file:
        header, declared = file.header, file.header.point_count
        check_point_count(declared)
        points = file.read_points(declared)
    check_complete(len(points), declared)
    stored = set(header.point_format.dimension_names)
    extras = [name for name in ("intensity", "red", "green", "blue", "classification") if name in stored]
    columns = {name: np.asarray(points[name]) for name in ("x", "y", "z", *extras)}
    horizontal, vertical = _stated_units(header)
    horizontal = horizontal or layout.metres
    for axis, metres in zip("xyz", (horizontal, horizontal, vertical or horizontal), strict=True):
        columns[axis] *= metres
    kind = "LAZ" if header.are_points_compressed else "LAS"
    return build_cloud(columns, f"{kind} {header.version}, point format {header.point_format.id}")


def _stated_units(header: LasHeader) -> tuple[float | None, float | None]:
    """Metres in a horizontal and in a vertical unit."""
    from pyproj import database

    keys = {key.id: key.value_offset for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys}
    linear = database.get_units_map("EPSG", "linear").values() if keys else ()
    by_code = {int(unit.code): unit.conv_factor for unit in linear}
    horizontal, vertical = (by_code.get(keys.get(key, 0)) for key in (PROJECTED_UNIT, VERTICAL_UNIT))
    for crs in _coordinate_systems(header, keys.get(VERTICAL_CRS)):
        if crs.is_geographic:
            # A projection of the writer's own leaves only its geographic base with a code.
            if horizontal or keys.get(MODEL_TYPE) == PROJECTED_MODEL or np.abs(header.maxs[:2]).max() > 360:
                continue
            raise InputError(f"its x and y are degrees ({crs.name}). Project it to metres first, as to UTM.")
        for axis in crs.axis_info:
            if axis.direction == "up":
                vertical = vertical or axis.unit_conversion_factor
            else:
                horizontal = horizontal or axis.unit_conversion_factor
    return horizontal, vertical


def _coordinate_systems(header: LasHeader, vertical_code: int | None) -> list[CRS]:
    """Those that can be understood: writers leave empty text and private codes here."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    found = []
    with suppress(CRSError):
        found.append(header.parse_crs())
    with suppress(CRSError):
        found.append(CRS.from_epsg(vertical_code) if vertical_code else None)
    return [crs for crs in found if crs is not None]
