"""Fitting any cloud to any workload, with a note for each thing that had to be done."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.config.workload import Workload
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
    spec, notes = workload.input, list[str]()
    if cloud.dropped:
        notes.append(f"{cloud.dropped:,} non-finite points were dropped")
    if spec.transform is not None:
        matrix = np.array(spec.transform)
        cloud = replace(cloud, xyz=cloud.xyz @ matrix[:3, :3].T + matrix[:3, 3])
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
    return Points(xyz, feats, _classes(cloud.labels, spec), list(dict.fromkeys(notes)))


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
    notes.append(f"recentred on ({', '.join(f'{value:.0f}' for value in centre)}) in float64")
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
            return have["intensity"] / (cloud.intensity_max or 1) - 0.5
    if name == "intensity" and name in have:
        scale = spec.intensity_scale or spec.intensity_max / (cloud.intensity_max or spec.intensity_max)
        if scale != 1:
            notes.append(f"intensity multiplied by {scale:.4g}")
        return have[name] * scale
    if name in have:
        return have[name]
    if name not in FILLABLE:
        offered = ", ".join(dict.fromkeys(("x", "y", "z", "one", "random", *FILLABLE, *have)))
        raise InputError(f"voxels.features: the scan has no {name!r}; choose from {offered}")
    notes.append(f"no {'colour' if name in 'rgb' else name} in the scan: filled with 0")
    return 0.0


def _classes(labels: np.ndarray | None, spec: Input) -> np.ndarray | None:
    if labels is None or spec.label_map is None:
        return labels
    ids, places = np.unique(labels, return_inverse=True)
    return np.array([spec.label_map.get(int(raw), -1) for raw in ids], np.int32)[places]
