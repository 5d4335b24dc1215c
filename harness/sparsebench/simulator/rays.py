"""Casts a spinning sensor's rays at a scene.

Rays lie on a grid of beams by azimuths, so each solid is tested only against the window of that grid
which it covers. That is a few tests for each ray, however many solids there are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Sensor:
    """A spinning LiDAR. `elevations_deg` ascend, and `noise_m` is the standard deviation of range."""

    elevations_deg: tuple[float, ...]
    columns: int
    height_m: float
    range_m: float
    noise_m: float

    @cached_property
    def elevations(self) -> np.ndarray:
        return np.radians(self.elevations_deg)


def directions(sensor: Sensor, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors, (3, beams x columns). Each beam fires at a phase of its own within a column."""
    phase = rng.uniform(0.01, 0.99, (len(sensor.elevations), 1))
    azimuth = ((np.arange(sensor.columns) + phase) * (2 * np.pi / sensor.columns)).astype(np.float32)
    elevation = sensor.elevations.astype(np.float32)[:, None]
    flat = np.cos(elevation)
    parts = np.broadcast_arrays(flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation))
    return np.stack(parts).reshape(3, -1)


def cast(
    scene: np.ndarray, sensor: Sensor, origin: np.ndarray, rays: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The distance along each ray to the first solid, infinite for none, and that solid's index."""
    distance = np.full(rays.shape[1], np.inf, np.float32)
    met = np.zeros(rays.shape[1], np.intp)
    for rounded, crossing in ((False, _cross_boxes), (True, _cross_ellipsoids)):
        members = np.flatnonzero(scene["round"] == rounded)
        centre, half = scene["centre"][members] - origin.astype(np.float32), scene["half"][members]
        counts, ray = _candidates(centre, half, sensor)
        # Scaled by its own size, every solid is the unit box or the unit sphere.
        start = np.repeat((-centre / half).T, counts, axis=1)
        enter, leave = crossing(start, rays.take(ray, axis=1) / np.repeat(half.T, counts, axis=1))
        solid = np.repeat(members, counts)
        stop = enter + scene["free_path"][solid] * rng.standard_exponential(len(ray), np.float32)
        hit = np.flatnonzero((enter > 0) & (stop < leave))
        ray, solid, stop = ray[hit], solid[hit], stop[hit]
        np.minimum.at(distance, ray, stop)
        nearest = stop == distance[ray]
        met[ray[nearest]] = solid[nearest]
    return distance, met


def _candidates(centre: np.ndarray, half: np.ndarray, sensor: Sensor) -> tuple[np.ndarray, np.ndarray]:
    """How many rays may touch each solid, and those rays' indices, solid after solid."""
    near = np.hypot(*np.maximum(np.abs(centre[:, :2]) - half[:, :2], 0).T)
    far = np.hypot(*(np.abs(centre[:, :2]) + half[:, :2]).T)
    bottom, top = centre[:, 2] - half[:, 2], centre[:, 2] + half[:, 2]
    first_beam = sensor.elevations.searchsorted(np.arctan2(bottom, np.where(bottom < 0, near, far)))
    beams = sensor.elevations.searchsorted(np.arctan2(top, np.where(top > 0, near, far))) - first_beam
    beams[near > sensor.range_m] = 0

    middle = centre[:, :1] + 1j * centre[:, 1:2]
    corners = middle + half[:, :1] * [-1, -1, 1, 1] + 1j * half[:, 1:2] * [-1, 1, -1, 1]
    azimuths = np.angle(middle) + np.angle(corners * middle.conj())
    corner_columns = np.floor(azimuths * sensor.columns / (2 * np.pi)).astype(np.intp)
    first_column = corner_columns.min(axis=1)
    columns = np.where(near > 0, corner_columns.max(axis=1) - first_column + 1, sensor.columns)

    widths = np.repeat(columns, beams)
    column = _ranges(np.repeat(first_column, beams), widths) % sensor.columns
    return beams * columns, np.repeat(_ranges(first_beam, beams) * sensor.columns, widths) + column


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def _cross_boxes(start: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(divide="ignore", invalid="ignore"):
        middle, reach = -start / step, 1 / np.abs(step)
        return (middle - reach).max(axis=0), (middle + reach).min(axis=0)


def _cross_ellipsoids(start: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    speed_squared = (step * step).sum(axis=0)
    middle = -(start * step).sum(axis=0) / speed_squared
    miss_squared = np.square(start + middle * step).sum(axis=0)
    reach = np.sqrt(np.maximum(1 - miss_squared, 0) / speed_squared)
    return middle - reach, middle + reach
