"""A place-recognition submap: a stretch of street, prepared by PointNetVLAD's recipe."""

from dataclasses import dataclass

import numpy as np

from sparsebench.scans.cloud import Cloud
from sparsebench.scans.sweeps import merge_sweeps
from sparsebench.simulator.driving import scan_street
from sparsebench.simulator.rays import Sensor
from sparsebench.simulator.street import ROAD, SIDEWALK, TERRAIN, Street, build_street
from sparsebench.simulator.thinning import grid_cells

POINTS = 4096
STOPS = 6


@dataclass(frozen=True)
class Survey:
    """A sensor carried along `travel_m` of a street. Points within `radius_m` of the middle are kept."""

    sensor: Sensor
    street: Street
    travel_m: float
    radius_m: float


def record_submap(survey: Survey, rng: np.random.Generator) -> Cloud:
    scene = build_street(survey.street, rng)
    stops = np.linspace(-0.5, 0.5, STOPS) * survey.travel_m
    views = [scan_street(survey.street, scene, survey.sensor, x, 0, rng) for x in stops]
    world = merge_sweeps(views, np.tile(np.eye(4), (STOPS, 1, 1)), np.zeros(STOPS))
    assert world.labels is not None
    keep = ~np.isin(world.labels, (ROAD, SIDEWALK, TERRAIN))
    keep &= np.hypot(world.xyz[:, 0], world.xyz[:, 1]) < survey.radius_m
    yaw = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    return _normalise(_downsample(world.xyz[keep] @ turn, world.labels[keep], rng), rng)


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
