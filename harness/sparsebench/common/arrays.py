"""An application's array of points, read by the rules that a scan's file is read by."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Sequence

import numpy as np

from sparsebench.common import scales
from sparsebench.common.columns import as_feature, positions, record_columns, respelled, spread_rows, table_names
from sparsebench.common.errors import InputError
from sparsebench.common.fitting import Fitting
from sparsebench.common.scales import BYTE, VALUES_PER_CLOUD, WORD, IntensityRange, Range
from sparsebench.common.voxels import VoxelSpec

COMPUTED = ("x", "y", "z", "one", "random")  # features that need no column of their own
COLOUR = ("r", "g", "b")
WIDEST = 64  # a table of more columns has its points along the wrong axis


class CloudError(InputError, ValueError):
    """This cloud cannot be answered. The model is unharmed, and takes the next."""


@dataclass(frozen=True)
class ArrayFormat:
    """What the numbers in an array mean. A range that is None is told from the values, as a scan's is."""

    columns: list[str]  # of a plain array; a structured one names its own
    stated: bool = False  # the user named the columns, so a feature that they leave out is 0 by intent
    intensity: IntensityRange | None = None
    colour: Range | None = None
    metres: float = 1
    flags: dict[str, list[float]] = field(default_factory=dict)  # the only values that such a column holds
    keep_only: dict[str, float] = field(default_factory=dict)

    def changed(self, columns: str | Sequence[str] | None, intensity: Any, colour: Any) -> ArrayFormat:
        """By those arguments of `load` that are not None."""
        changes: dict[str, Any] = {}
        if columns is not None:
            words = columns.replace(",", " ").split() if isinstance(columns, str) else columns
            names = respelled([str(word).lower() for word in words])
            named = [name for name in names if name != "_"]
            if not {"x", "y", "z"} <= set(names) or len(set(named)) < len(named):
                raise InputError(f"columns: {columns!r} must name x, y and z, and none twice; _ skips a column")
            changes.update(columns=names, stated=True, flags={})
        if intensity is not None:
            is_unbounded = isinstance(intensity, str) and intensity == "unbounded"
            changes.update(intensity=intensity if is_unbounded else _range("intensity_range", intensity))
        if colour is not None:
            changes.update(colour=_range("colour_range", colour))
        return replace(self, **changes)


@dataclass(frozen=True)
class Measurements:
    """The rows of an array that are measurements, as `fit` takes them."""

    xyz: np.ndarray
    attributes: dict[str, np.ndarray]
    intensity_range: IntensityRange | None
    rows: np.ndarray  # in the array
    total: int


def needed_columns(voxels: VoxelSpec) -> list[str]:
    """Beside x, y and z."""
    names = [name for name in voxels.features if name not in COMPUTED]
    return list(dict.fromkeys([*names, "time_lag"] if "t" in voxels.axes else names))


def read_array(points: np.ndarray, meaning: ArrayFormat, fitting: Fitting, voxels: VoxelSpec) -> Measurements:
    if not points.size and (points.ndim == 1 or not len(points)):
        return Measurements(np.empty((0, 3)), {}, None, np.empty(0, np.int64), 0)
    needed = needed_columns(voxels)
    columns = _fields(points) if points.dtype.names else _table(points, meaning, wider=not needed)
    used = [name for name in needed if name in columns]
    for name in needed:
        if name in COLOUR and name not in columns and "intensity" in columns:
            used.append("intensity")  # as grey
        elif name not in columns and name != "time_lag" and (name in meaning.columns or not meaning.stated):
            raise CloudError(
                f"the model reads {name}, and these points have only {', '.join(columns)}. Give it, or load the "
                "model with `columns` that leave it out, and 0 is taken for it"
            )
    xyz, kept, _ = positions(columns, [meaning.metres] * 3)
    for name, value in meaning.keep_only.items():
        if name in columns:
            kept &= columns[name] == value
    attributes = {name: as_feature(columns[name]) for name in dict.fromkeys(used)}
    rows = np.arange(len(xyz))
    if not kept.all():
        rows = rows[kept]
        xyz, attributes = xyz.T.take(rows, axis=1).T, {name: values[rows] for name, values in attributes.items()}
    if channels := [name for name in COLOUR if name in attributes]:
        scale = meaning.colour or _colour_range([attributes[name] for name in channels], columns[channels[0]].dtype)
        attributes.update({name: scales.as_fractions(attributes[name], scale) for name in channels})
    intensity = meaning.intensity
    if intensity is None and "intensity" in attributes:
        intensity = _intensity_range(attributes["intensity"], columns["intensity"].dtype, fitting)
    return Measurements(xyz, attributes, intensity, rows, len(kept))


def _fields(points: np.ndarray) -> dict[str, np.ndarray]:
    """An organised cloud is taken row by row."""
    fields = record_columns(points.reshape(-1))
    numeric = {name: values for name, values in fields.items() if values.ndim == 1 and values.dtype.kind in "fiub"}
    columns = dict(zip(respelled([name.lower() for name in numeric]), numeric.values()))
    if not {"x", "y", "z"} <= columns.keys():
        raise CloudError(f"the points need numeric fields named x, y and z, and have {', '.join(fields)}")
    return columns


def _table(points: np.ndarray, meaning: ArrayFormat, wider: bool) -> dict[str, np.ndarray]:
    names = meaning.columns
    wanted = f"the model takes a row for each point, with the columns {', '.join(names)}"
    if points.dtype.kind not in "fiu":
        raise CloudError(f"the points are of type {points.dtype}, not numbers; {wanted}")
    fewest = len(names) if meaning.stated else 1 + max(map(names.index, "xyz"))
    most = WIDEST if wider and not meaning.stated else len(names)
    if points.ndim != 2 or not fewest <= points.shape[1] <= most:
        raise CloudError(f"the points have shape {points.shape}; {wanted}. `columns` of load() names others")
    if not meaning.stated and "ring" in names:
        sample = spread_rows(points, 2000)
        names = table_names(names, sample[np.isfinite(sample).all(axis=1)])
    columns = dict(zip(names, points.T))
    for name, values in meaning.flags.items():
        sample = spread_rows(columns.get(name, np.empty(0)), 2000)
        if not np.isin(sample[np.isfinite(sample)], values).all():
            raise CloudError(f"{name} holds other values than {values}; {wanted}. `columns` of load() names others")
    return columns


def _intensity_range(values: np.ndarray, stored: np.dtype, fitting: Fitting) -> IntensityRange | None:
    """A sensor that exceeds a byte would seem to change its range with every dark frame, so that is not guessed."""
    if stored == np.uint8:
        return BYTE
    expected = fitting.dataset_intensity
    found = scales.intensity_range(spread_rows(values, VALUES_PER_CLOUD), expected)
    if (found is not None and (found != WORD or found == expected)) or fitting.intensity_scale:
        return found
    if expected == "unbounded" and found is None:
        return expected
    low, high = np.percentile(values, [1, 99])
    raise CloudError(
        f"most intensities lie from {low:.4g} to {high:.4g}, which is neither 0 to 1 nor 0 to 255. Give the sensor's "
        "range to load(), as intensity_range=(LOW, HIGH)"
    )


def _colour_range(channels: list[np.ndarray], stored: np.dtype) -> Range:
    if stored == np.uint8:
        return BYTE
    return scales.colour_range(np.concatenate([spread_rows(values, VALUES_PER_CLOUD) for values in channels]))


def _range(argument: str, given: Any) -> Range:
    try:
        low, high = np.asarray(given, float).tolist()
        if -np.inf < low < high < np.inf:
            return low, high
    except (TypeError, ValueError):
        pass
    raise InputError(f"{argument}: give the lowest value and a higher one, as in (0, 255), not {given!r}")
