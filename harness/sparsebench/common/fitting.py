"""Fitting any cloud to a network's input, with a note for each thing that had to be done.

Measured frames and deployed models both come through here.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.scales import IntensityRange
from sparsebench.common.voxels import VoxelSpec

FAR_M = 10_000  # no sensor sees this far, and float32 steps by a millimetre here
MOST_PERIODS = 1000
FILLABLE = ("intensity", "time_lag", "elongation", "r", "g", "b")
RECENTRED = "georeferenced, so recentred on its median point in float64"  # records must not say where that is


@dataclass(frozen=True)
class Fitting:
    """The keys of a workload's `input` that change points, and the conventions of the data set that it names."""

    transform: list[list[float]] | None = None
    submap_points: int | None = None
    max_points: int | None = None
    rate_hz: float = 10
    intensity_max: float = 1
    intensity_scale: float | None = None
    dataset: str | None = None
    dataset_intensity: IntensityRange | None = None
    tanh: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Fitted:
    xyz: np.ndarray  # for a workload with a time axis, the number of each point's sweep too
    feats: np.ndarray
    kept: np.ndarray | slice  # which of the given points these are
    centre: np.ndarray | None  # that was subtracted from a georeferenced cloud
    notes: list[str]


def fit(
    xyz: np.ndarray,
    attributes: Mapping[str, np.ndarray],
    intensity_range: IntensityRange | None,
    spec: Fitting,
    voxels: VoxelSpec,
) -> Fitted:
    """`xyz` is float64, in metres. Intensity is as stored, and colour from 0 to 1."""
    notes: list[str] = []
    kept: np.ndarray | slice = slice(None)
    if spec.transform is not None:
        xyz = moved(xyz, np.array(spec.transform))
    centre = far_centre(xyz)
    if centre is not None:
        xyz = xyz - centre
        notes.append(RECENTRED)
    if spec.submap_points and np.abs(xyz).max() > 1:
        xyz, kept = _as_submap(xyz, spec.submap_points, notes)
    if spec.max_points and len(xyz) > spec.max_points:
        within = sector(xyz, spec.max_points)
        xyz, kept = xyz[within], within if isinstance(kept, slice) else kept[within]
        notes.append(f"cut to a sector of {spec.max_points:,} points")
    features = _Features(xyz, {name: values[kept] for name, values in attributes.items()}, intensity_range, spec, notes)
    feats = np.empty((len(xyz), len(voxels.features)), np.float32, order="F")
    for column, name in enumerate(voxels.features):
        feats[:, column] = features.named(name, column)
    if "t" in voxels.axes:
        xyz = np.column_stack([xyz, features.sweeps()])
    return Fitted(xyz, feats, kept, centre, notes)


def moved(xyz: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return xyz @ matrix[:3, :3].T + matrix[:3, 3]


def far_centre(xyz: np.ndarray) -> np.ndarray | None:
    """Of a georeferenced cloud."""
    centre = np.median(xyz[:: len(xyz) // 1000 + 1], axis=0).round()
    return None if np.abs(centre).max() < FAR_M else centre


def sector(xyz: np.ndarray, count: int) -> np.ndarray:
    """The rows of so many points, which keep the density that thinning would destroy."""
    azimuth = np.arctan2(xyz[:, 1], xyz[:, 0]) % (2 * np.pi)
    return np.sort(np.argsort(azimuth, kind="stable")[:count])


def _as_submap(xyz: np.ndarray, count: int, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    xyz = xyz - xyz.mean(axis=0)
    xyz *= 0.5 / (np.linalg.norm(xyz, axis=1).mean() or 1)
    inside = np.flatnonzero((np.abs(xyz) <= 1).all(axis=1))
    kept = np.sort(np.random.RandomState(0).permutation(inside)[:count])
    notes.append(
        f"made into a submap: centred, scaled to a mean radius of 0.5, cropped to ±1, at most {count:,} points"
    )
    return xyz[kept], kept


@dataclass(frozen=True)
class _Features:
    xyz: np.ndarray
    have: dict[str, np.ndarray]
    intensity_range: IntensityRange | None
    spec: Fitting
    notes: list[str]

    def sweeps(self) -> np.ndarray:
        """Counted from the oldest, in periods of the sensor."""
        lags = self.have.get("time_lag", np.zeros(len(self.xyz)))
        periods = np.rint(lags.astype(np.float64) * self.spec.rate_hz)
        if not np.abs(periods).max() <= MOST_PERIODS:
            raise InputError(
                f"its time lags are not all within {MOST_PERIODS:,} periods of input.rate_hz; are they seconds?"
            )
        if periods.min() == periods.max():
            self.notes.append("the scan holds one sweep, so the time axis has one cell (see --poses)")
        return periods.max() - periods

    def named(self, name: str, column: int) -> np.ndarray | float:
        have = self.have
        if name in ("x", "y", "z"):
            return self.xyz[:, "xyz".index(name)]
        if name == "one":
            return 1.0
        if name == "random":
            return np.random.RandomState(column).standard_normal(len(self.xyz))
        if name in ("r", "g", "b"):  # centred on zero, as the colour networks are trained
            if name in have:
                return have[name] - 0.5
            if "intensity" in have:
                self.notes.append("no colour in the scan: r, g and b are its intensity as grey")
                return self._intensity_within(1, []) - 0.5
        if name == "intensity" and name in have:
            return self._intensity()
        if name in have:
            return self._as_loaded(have[name], name)
        if name not in FILLABLE:
            offered = ", ".join(dict.fromkeys(("x", "y", "z", "one", "random", *FILLABLE, *have)))
            raise InputError(f"voxels.features: the scan has no {name!r}; choose from {offered}")
        self.notes.append(f"no {'colour' if name in ('r', 'g', 'b') else name} in the scan: filled with 0")
        return 0.0

    def _intensity(self) -> np.ndarray:
        stored, spec, expected = self.have["intensity"], self.spec, self.spec.dataset_intensity
        if spec.intensity_scale:
            return _multiplied(stored, spec.intensity_scale, self.notes)
        if expected is None or (expected == "unbounded" and self.intensity_range != "unbounded"):
            return self._intensity_within(spec.intensity_max, self.notes)
        if isinstance(expected, str):
            return _multiplied(self._as_loaded(stored, "intensity"), spec.intensity_max, self.notes)
        low = expected[0] if spec.intensity_max == expected[1] else 0
        return self._as_loaded(low + self._intensity_within(spec.intensity_max - low, self.notes), "intensity")

    def _intensity_within(self, highest: float, notes: list[str]) -> np.ndarray:
        """From the scan's range to one from 0 to `highest`."""
        stored, scale = self.have["intensity"], self.intensity_range
        if scale is None:
            low, middle, high = np.percentile(stored, [1, 50, 99])
            raise InputError(
                f"its intensities show no known range: most lie from {low:.4g} to {high:.4g}, around {middle:.4g}. "
                "Give their data set with --dataset (`sparsebench list datasets`), or a YAML file with "
                "`intensity: [LOW, HIGH]`"
            )
        if isinstance(scale, str):
            notes.append("intensity has no upper bound: its tanh is used")
            return _multiplied(np.tanh(stored), highest, notes)
        if scale[0]:
            notes.append(f"intensity counted from {scale[0]:g}")
            stored = stored - scale[0]
        return _multiplied(stored, highest / (scale[1] - scale[0]), notes)

    def _as_loaded(self, values: np.ndarray, name: str) -> np.ndarray:
        """As the loader of the network's data set passes a column on."""
        if name not in self.spec.tanh:
            return values
        self.notes.append(f"the feature is tanh({name}), as for {self.spec.dataset}")
        return np.tanh(values)


def _multiplied(intensity: np.ndarray, factor: float, notes: list[str]) -> np.ndarray:
    if factor != 1:
        notes.append(f"intensity multiplied by {factor:.4g}")
    return intensity * factor
