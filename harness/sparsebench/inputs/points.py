"""Fitting any cloud to any workload, with a note for each thing that had to be done."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.config.workload import Workload
from sparsebench.inputs.labels import NoScore, classes_of
from sparsebench.scans.cloud import Cloud

FAR_M = 10_000  # no sensor sees this far, and float32 steps by a millimetre here
MOST_PERIODS = 1000
FILLABLE = ("intensity", "time_lag", "elongation", "r", "g", "b")


@dataclass(frozen=True)
class Points:
    xyz: np.ndarray  # for a workload with a time axis, the number of each point's sweep too
    feats: np.ndarray
    labels: np.ndarray | None
    notes: list[str]


def prepare(cloud: Cloud, workload: Workload) -> Points:
    spec, notes = workload.input, cloud.drop_notes
    if spec.transform is not None:
        cloud = cloud.moved(np.array(spec.transform))
    cloud = recentred(cloud, notes)
    if spec.submap_points and np.abs(cloud.xyz).max() > 1:
        cloud = _as_submap(cloud, spec.submap_points, notes)
    if spec.max_points and len(cloud.xyz) > spec.max_points:
        # A sector keeps the density that thinning would destroy.
        azimuth = np.arctan2(cloud.xyz[:, 1], cloud.xyz[:, 0]) % (2 * np.pi)
        cloud = cloud.select(np.sort(np.argsort(azimuth, kind="stable")[: spec.max_points]))
        notes.append(f"cut to a sector of {spec.max_points:,} points")
    feats = np.empty((len(cloud.xyz), len(workload.voxels.features)), np.float32, order="F")
    for column, name in enumerate(workload.voxels.features):
        feats[:, column] = _feature(cloud, name, column, spec, notes)
    xyz = np.column_stack([cloud.xyz, _sweeps(cloud, spec, notes)]) if "t" in workload.voxels.axes else cloud.xyz
    return Points(xyz, feats, _classes(cloud, workload, notes), list(dict.fromkeys(notes)))


def _sweeps(cloud: Cloud, spec: Input, notes: list[str]) -> np.ndarray:
    """Counted from the oldest, in periods of the sensor."""
    lags = cloud.attributes.get("time_lag", np.zeros(len(cloud.xyz)))
    periods = np.rint(lags.astype(np.float64) * spec.rate_hz)
    if not np.abs(periods).max() <= MOST_PERIODS:
        raise InputError(
            f"its time lags are not all within {MOST_PERIODS:,} periods of input.rate_hz; are they seconds?"
        )
    if periods.min() == periods.max():
        notes.append("the scan holds one sweep, so the time axis has one cell (see --poses)")
    return periods.max() - periods


def recentred(cloud: Cloud, notes: list[str]) -> Cloud:
    centre = np.median(cloud.xyz[:: len(cloud.xyz) // 1000 + 1], axis=0).round()
    if np.abs(centre).max() < FAR_M:
        return cloud
    notes.append("georeferenced, so recentred on its median point in float64")  # records must not say where that is
    return replace(cloud, xyz=cloud.xyz - centre)


def _as_submap(cloud: Cloud, count: int, notes: list[str]) -> Cloud:
    xyz = cloud.xyz - cloud.xyz.mean(axis=0)
    xyz *= 0.5 / (np.linalg.norm(xyz, axis=1).mean() or 1)
    inside = np.flatnonzero((np.abs(xyz) <= 1).all(axis=1))
    kept = np.sort(np.random.RandomState(0).permutation(inside)[:count])
    notes.append(
        f"made into a submap: centred, scaled to a mean radius of 0.5, cropped to ±1, at most {count:,} points"
    )
    return replace(cloud, xyz=xyz).select(kept)


def _feature(cloud: Cloud, name: str, column: int, spec: Input, notes: list[str]) -> np.ndarray | float:
    have = cloud.attributes
    if name in ("x", "y", "z"):
        return cloud.xyz[:, "xyz".index(name)]
    if name == "one":
        return 1.0
    if name == "random":
        return np.random.RandomState(column).standard_normal(len(cloud.xyz))
    if name in ("r", "g", "b"):  # centred on zero, as the colour networks are trained
        if name in have:
            return have[name] - 0.5
        if "intensity" in have:
            notes.append("no colour in the scan: r, g and b are its intensity as grey")
            return _intensity_within(cloud, 1, []) - 0.5
    if name == "intensity" and name in have:
        return _intensity(cloud, spec, notes)
    if name in have:
        return _as_loaded(have[name], name, spec, notes)
    if name not in FILLABLE:
        offered = ", ".join(dict.fromkeys(("x", "y", "z", "one", "random", *FILLABLE, *have)))
        raise InputError(f"voxels.features: the scan has no {name!r}; choose from {offered}")
    notes.append(f"no {'colour' if name in ('r', 'g', 'b') else name} in the scan: filled with 0")
    return 0.0


def _intensity(cloud: Cloud, spec: Input, notes: list[str]) -> np.ndarray:
    stored, network = cloud.attributes["intensity"], spec.trained_on
    if spec.intensity_scale:
        return _multiplied(stored, spec.intensity_scale, notes)
    expected = network.intensity if network else None
    if expected is None or (expected == "unbounded" and cloud.intensity_range != "unbounded"):
        return _intensity_within(cloud, spec.intensity_max, notes)
    if isinstance(expected, str):
        return _multiplied(_as_loaded(stored, "intensity", spec, notes), spec.intensity_max, notes)
    low = expected[0] if spec.intensity_max == expected[1] else 0
    return _as_loaded(low + _intensity_within(cloud, spec.intensity_max - low, notes), "intensity", spec, notes)


def _intensity_within(cloud: Cloud, highest: float, notes: list[str]) -> np.ndarray:
    """From the scan's range to one from 0 to `highest`."""
    stored, scale = cloud.attributes["intensity"], cloud.intensity_range
    if scale is None:
        low, middle, high = np.percentile(stored, [1, 50, 99])
        raise InputError(
            f"its intensities show no known range: most lie from {low:.4g} to {high:.4g}, around {middle:.4g}. Give "
            "their data set with --dataset (`sparsebench list datasets`), or a YAML file with `intensity: [LOW, HIGH]`"
        )
    if isinstance(scale, str):
        notes.append("intensity has no upper bound: its tanh is used")
        return _multiplied(np.tanh(stored), highest, notes)
    if scale[0]:
        notes.append(f"intensity counted from {scale[0]:g}")
        stored = stored - scale[0]
    return _multiplied(stored, highest / (scale[1] - scale[0]), notes)


def _multiplied(intensity: np.ndarray, factor: float, notes: list[str]) -> np.ndarray:
    if factor != 1:
        notes.append(f"intensity multiplied by {factor:.4g}")
    return intensity * factor


def _as_loaded(values: np.ndarray, name: str, spec: Input, notes: list[str]) -> np.ndarray:
    """As the loader of the network's data set passes a column on."""
    network = spec.trained_on
    if network is None or name not in network.tanh:
        return values
    notes.append(f"the feature is tanh({name}), as for {network.name}")
    return np.tanh(values)


def _classes(cloud: Cloud, workload: Workload, notes: list[str]) -> np.ndarray | None:
    if cloud.labels is None:
        return None
    try:
        return classes_of(cloud, cloud.labels, workload)
    except NoScore as reason:
        if workload.task and workload.task.kind == "segmentation":
            notes.append(f"no mIoU: {reason}")
        return None
