"""A place-recognition submap: a stretch of street, prepared by PointNetVLAD's recipe."""

from dataclasses import dataclass

import numpy as np

from sparsebench.scans.cloud import Cloud
from sparsebench.scans.sparsity import sparsity_by_stride
from sparsebench.scans.sweeps import merge_sweeps
from sparsebench.simulator.driving import scan_street
from sparsebench.simulator.rays import Sensor
from sparsebench.simulator.street import ROAD, SIDEWALK, TERRAIN, Street, build_street
from sparsebench.simulator.thinning import grid_cells

POINTS = 4096
STOPS = 6
SLOPE_DEG = 6
MAX_DRAWS = 4
MAX_FINE_NEIGHBOURS = 5.2
MAX_COARSE_VOXELS = 318


@dataclass(frozen=True)
class Survey:
    """A sensor carried along `travel_m` of a street. Points within `radius_m` of the middle are kept."""

    sensor: Sensor
    street: Street
    travel_m: float
    radius_m: float


def record_submap(survey: Survey, rng: np.random.Generator) -> Cloud:
    """A submap holds so few objects that some draws are unusually dense or wide. Those are redrawn."""
    for _ in range(MAX_DRAWS):
        cloud = _draw(survey, rng)
        fine, coarse = sparsity_by_stride(np.floor(cloud.xyz / 0.01).astype(np.int64), (1, 8))
        if fine.mean_neighbours <= MAX_FINE_NEIGHBOURS and coarse.voxels <= MAX_COARSE_VOXELS:
            break
    return cloud


def _draw(survey: Survey, rng: np.random.Generator) -> Cloud:
    scene = build_street(survey.street, rng)
    stops = np.linspace(-0.5, 0.5, STOPS) * survey.travel_m
    views = [scan_street(survey.street, scene, survey.sensor, x, 0, rng) for x in stops]
    world = merge_sweeps(views, np.tile(np.eye(4), (STOPS, 1, 1)), np.zeros(STOPS))
    assert world.labels is not None
    keep = ~np.isin(world.labels, (ROAD, SIDEWALK, TERRAIN))
    keep &= np.hypot(world.xyz[:, 0], world.xyz[:, 1]) < survey.radius_m
    xyz = _turn_off_grid(world.xyz[keep], rng)
    return _normalise(_downsample(xyz, world.labels[keep], rng), rng)


def _turn_off_grid(xyz: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Tilt about y, then turn about z, so that no wall lies along the voxel grid.

    One that does fills one layer of voxels or two, by luck, which makes the cost swing between seeds.
    """
    yaw, tilt = np.radians([rng.uniform(20, 70) + 90 * rng.integers(4), SLOPE_DEG])
    x, y, z = xyz.T
    side = (x + 1j * z) * np.exp(1j * tilt)
    plan = (side.real + 1j * y) * np.exp(1j * yaw)
    return np.column_stack([plan.real, plan.imag, side.imag])


def _downsample(xyz: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Cloud:
    """Average over about the finest grid that leaves at most POINTS, then fill up with raw points."""
    size = 0.25
    first, cell = grid_cells(xyz, size)
    while len(first) > POINTS:
        size *= 1.005 * (len(first) / POINTS) ** 0.4
        first, cell = grid_cells(xyz, size)
    means = np.column_stack([np.bincount(cell, axis) for axis in xyz.T]) / np.bincount(cell)[:, None]
    fill = rng.choice(len(xyz), POINTS - len(first), replace=False)
    return Cloud(np.vstack([means, xyz[fill]]), labels=labels[np.append(first, fill)])


def _normalise(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """Centre, scale to a mean radius of 0.5 and negate. Points beyond [-1, 1] give way to repeats."""
    centred = cloud.xyz - cloud.xyz.mean(axis=0)
    xyz = centred * (-0.5 / np.linalg.norm(centred, axis=1).mean())
    inside = np.flatnonzero(np.abs(xyz).max(axis=1) <= 1)
    chosen = np.append(inside, rng.choice(inside, POINTS - len(inside)))
    return Cloud(xyz, labels=cloud.labels).select(chosen)
