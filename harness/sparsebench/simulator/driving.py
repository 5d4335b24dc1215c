"""Drives a sensor down a street and records its sweeps."""

from dataclasses import dataclass, replace

import numpy as np

from sparsebench.scans.cloud import Cloud
from sparsebench.scans.sweeps import merge_sweeps
from sparsebench.simulator import street as streets
from sparsebench.simulator.rays import Sensor, cast, directions
from sparsebench.simulator.street import Street, build_street, ground

REFLECTIVITY = np.full(streets.SIGN + 1, 0.3)
REFLECTIVITY[[streets.CAR, streets.ROAD, streets.VEGETATION, streets.SIGN]] = 0.15, 0.2, 0.4, 0.85


@dataclass(frozen=True)
class Drive:
    """A vehicle, its street and its data set's conventions.

    `origin_height_m` is the height of the frame's origin above the road, and `heading_deg` the direction
    of travel in that frame. `extras` names the attributes that are recorded beside intensity. The vehicle's
    own body hides an ellipse with half-axes `blind_m`, and `lost_share` of the other rays do not return.
    """

    sensor: Sensor
    street: Street
    origin_height_m: float
    blind_m: tuple[float, float] = (2.5, 1)
    lost_share: float = 0.04
    heading_deg: float = 0
    intensity_max: float = 1
    extras: tuple[str, ...] = ()
    sweeps: int = 1
    period_s: float = 0.1
    speed_m_s: float = 8


def record_drive(drive: Drive, rng: np.random.Generator) -> Cloud:
    scene = build_street(drive.street, rng)
    yaw = np.radians(rng.uniform(-12, 12) - drive.heading_deg)
    lane = rng.uniform(-0.5, 0.5)
    times = drive.period_s * np.arange(1 - drive.sweeps, 1)
    poses = np.tile(np.eye(4), (drive.sweeps, 1, 1))
    poses[:, :2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    poses[:, :3, 3] = 0, lane, drive.origin_height_m
    poses[:, 0, 3] = drive.speed_m_s * times
    # The newest sweep draws first, so that it is the same whatever number of sweeps precede it.
    sweeps = [record_sweep(drive, scene, pose, rng) for pose in poses[::-1]][::-1]
    if "time_lag" not in drive.extras:
        return sweeps[-1]
    return merge_sweeps(sweeps, poses, times)


def scan_street(
    street: Street, scene: np.ndarray, sensor: Sensor, x: float, y: float, rng: np.random.Generator
) -> Cloud:
    """One turn of a sensor that stands at (x, y), in world coordinates."""
    origin = np.array([x, y, sensor.height_m], np.float32)
    rays = directions(sensor, rng)
    distance, met = cast(scene, sensor, origin, rays, rng)
    labels = scene["label"][met]

    # The ground is nearly level, so its height is taken where the ray would meet a level plane.
    down = np.flatnonzero(rays[2] < -0.005)
    level = sensor.height_m / -rays[2, down]
    height, surface = ground(street, x + level * rays[0, down], y + level * rays[1, down], rng)
    to_ground = level * (1 - height / sensor.height_m)
    first = to_ground < distance[down]
    distance[down[first]], labels[down[first]] = to_ground[first], surface[first]

    seen = np.flatnonzero(distance < sensor.range_m)
    measured = distance[seen] + rng.normal(0, sensor.noise_m, len(seen))
    return Cloud(origin + (rays.take(seen, axis=1) * measured).T, labels=labels[seen])


def record_sweep(drive: Drive, scene: np.ndarray, pose: np.ndarray, rng: np.random.Generator) -> Cloud:
    world = scan_street(drive.street, scene, drive.sensor, pose[0, 3], pose[1, 3], rng)
    visible = np.hypot(*((world.xyz[:, :2] - pose[:2, 3]) / drive.blind_m).T) > 1
    world = world.select(np.flatnonzero(visible & (rng.random(len(visible)) >= drive.lost_share)))
    count = len(world.xyz)
    intensity = np.clip(REFLECTIVITY[world.labels] + rng.normal(0, 0.08, count), 0, 1)
    attributes = {"intensity": np.round(intensity * 255) * (drive.intensity_max / 255)}
    if "elongation" in drive.extras:
        # Foliage stretches a pulse far more than a hard surface does.
        attributes["elongation"] = np.where(world.labels == streets.VEGETATION, 0.8, 0.1) * rng.random(count)
    return replace(
        world,
        xyz=(world.xyz - pose[:3, 3]) @ pose[:3, :3],
        attributes={name: values.astype(np.float32) for name, values in attributes.items()},
        intensity_range=(0, drive.intensity_max),
    )
