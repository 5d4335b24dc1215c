"""The simulator's frames are repeatable, labelled, and as sparse as real scans."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from sparsebench.common.errors import InputError
from sparsebench.scans.sparsity import sparsity_by_stride
from sparsebench.simulator import PRESETS, simulate
from sparsebench.simulator.rays import Sensor, cast, directions
from sparsebench.simulator.scene import solids

frame = cache(simulate)


@dataclass(frozen=True)
class Grid:
    voxel: tuple[float, ...]
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None

    def cells(self, xyz):
        if self.low is not None:
            xyz = xyz[((xyz >= self.low) & (xyz < self.high)).all(axis=1)] - self.low
        return np.floor(xyz[:, : len(self.voxel)] / self.voxel).astype(np.int64)

    def floored(self, xyz):
        return [(level.voxels, level.mean_neighbours) for level in sparsity_by_stride(self.cells(xyz))]

    def dilated(self, xyz):
        """Strides 2 to 16 under kernel 3, stride 2, padding 1."""
        cells, levels = self.cells(xyz), []
        shape = np.rint(np.subtract(self.high, self.low)[: len(self.voxel)] / self.voxel).astype(int)
        for _ in range(4):
            shape = (shape + 1) // 2
            occupied = np.zeros(shape + 1, bool)
            for reached in itertools.product(*[(axis // 2, (axis + 1) // 2) for axis in cells.T]):
                occupied[reached] = True
            cells = np.column_stack(np.unravel_index(np.flatnonzero(occupied), occupied.shape))
            cells = cells[(cells < shape).all(axis=1)]
            (level,) = sparsity_by_stride(cells, (1,))
            levels.append((level.voxels, level.mean_neighbours))
        return levels


NUSCENES = Grid((0.075, 0.075, 0.2), (-54, -54, -5), (54, 54, 3))
PILLARS = Grid((0.075, 0.075), (-54, -54, -5), (54, 54, 3))
WAYMO = Grid((0.1, 0.1, 0.15), (-75.2, -75.2, -2), (75.2, 75.2, 4))

# Preset, measurement, and for each real scan its (voxels, mean neighbours) at each stride.
# fmt: off
REAL = {
    "street64": ("street64", Grid((0.05,) * 3).floored, [
        [(94444, 3.01), (68642, 4.45), (42024, 6.35), (21311, 7.68), (9483, 8.68)],
        [(91767, 3.77), (60152, 6.05), (31833, 7.46), (14467, 8.43), (5925, 9.25)],
        [(79931, 4.97), (47758, 7.49), (22595, 9.19), (9117, 9.72), (3504, 9.83)]]),
    "street32": ("street32", NUSCENES.floored, [
        [(17508, 3.17), (11902, 4.46), (6884, 5.58), (3450, 6.16), (1687, 7.07)]]),
    "street32 pillars": ("street32", PILLARS.floored, [
        [(15163, 3.18), (9834, 3.86), (5654, 4.62), (2859, 5.02), (1364, 5.39)]]),
    "street32 dilated": ("street32", NUSCENES.dilated, [
        [(29062, 9.61), (20422, 12.17), (10271, 13.21), (4780, 14.29)]]),
    "street32 dilated pillars": ("street32", PILLARS.dilated, [
        [(16282, 5.52), (10159, 6.43), (5200, 6.78), (2406, 7.20)]]),
    "street32x10": ("street32x10", NUSCENES.floored, [
        [(105127, 6.14), (53043, 7.25), (22139, 7.80), (8373, 8.10), (3124, 8.67)]]),
    "street32x10 pillars": ("street32x10", PILLARS.floored, [
        [(84441, 5.08), (42502, 6.07), (17860, 6.61), (6842, 6.83), (2508, 6.88)]]),
    "street32x10 dilated": ("street32x10", NUSCENES.dilated, [
        [(110192, 12.67), (52403, 14.55), (20375, 15.40), (7531, 15.83)]]),
    "street32x10 dilated pillars": ("street32x10", PILLARS.dilated, [
        [(58965, 7.09), (25339, 7.55), (9753, 7.71), (3604, 7.77)]]),
    "waymo": ("waymo", WAYMO.floored, [
        [(74902, 6.01), (39573, 7.47), (17142, 8.47), (6618, 8.82), (2707, 9.99)]]),
    "waymo dilated": ("waymo", WAYMO.dilated, [
        [(83072, 12.61), (41199, 14.55), (16952, 15.74), (6536, 17.04)]]),
    "submap": ("submap", Grid((0.01,) * 3).floored, [
        [(3894, 4.41), (2307, 8.94), (851, 10.49), (269, 12.42), (90, 11.89)]]),
    "room": ("room", Grid((0.02,) * 3).floored, [
        [(38613, 6.38), (18289, 9.92), (5180, 10.82), (1406, 11.30), (401, 11.77)],
        [(40348, 1.80), (36248, 4.89), (21327, 10.26), (6813, 13.41), (1676, 14.47)]]),
}
# fmt: on


def deviation(case, seed):
    """How far each figure lies outside the real scans' range, as a share of the nearer end."""
    preset, measure, real = REAL[case]
    figures = np.array(measure(frame(preset, seed).xyz))
    return figures / np.clip(figures, np.min(real, axis=0), np.max(real, axis=0)) - 1


@pytest.mark.parametrize("case", REAL)
def test_voxels_and_neighbours_lie_within_a_fifth_of_the_real_range(case):
    for seed in range(8):
        assert np.abs(deviation(case, seed)).max() <= 0.2, f"seed {seed}"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_seed_always_gives_the_same_frame_and_another_seed_another(preset):
    first, again = frame(preset, 0), simulate(preset, 0)
    assert np.array_equal(first.xyz, again.xyz)
    assert np.array_equal(first.labels, again.labels)
    assert all(np.array_equal(values, again.attributes[name]) for name, values in first.attributes.items())
    assert not np.array_equal(first.xyz[:100], frame(preset, 1).xyz[:100])


@pytest.mark.parametrize(
    ("preset", "attributes", "intensity_max"),
    [
        ("street64", {"intensity"}, 1),
        ("street32", {"intensity", "time_lag"}, 255),
        ("street32x10", {"intensity", "time_lag"}, 255),
        ("waymo", {"intensity", "elongation", "time_lag"}, 1),
        ("room", {"r", "g", "b"}, None),
        ("submap", set(), None),
    ],
)
def test_a_frame_has_its_data_sets_attributes(preset, attributes, intensity_max):
    cloud = frame(preset, 0)
    assert set(cloud.attributes) == attributes
    assert cloud.intensity_range == (intensity_max and (0, intensity_max))
    assert (cloud.xyz.dtype, cloud.labels.dtype) == (np.float64, np.int32)
    assert np.isfinite(cloud.xyz).all()
    assert cloud.labels.shape == (len(cloud.xyz),)
    for name, values in cloud.attributes.items():
        assert (values.dtype, values.shape) == (np.float32, cloud.labels.shape)
        assert 0 <= values.min() <= values.max() <= (intensity_max if name == "intensity" else 1)


@pytest.mark.parametrize(
    ("preset", "sweeps", "period"),
    [("street32", 1, 0), ("street32x3", 3, 0.05), ("street32x10", 10, 0.05), ("waymox3", 3, 0.1)],
)
def test_merged_sweeps_come_newest_first_with_their_lags(preset, sweeps, period):
    lags = frame(preset, 0).attributes["time_lag"]
    assert np.unique(lags) == pytest.approx(period * np.arange(sweeps))
    assert (np.diff(lags) >= 0).all()


@pytest.mark.parametrize(("preset", "road_z"), [("street64", -1.73), ("street32", -1.84), ("waymo", 0)])
def test_the_road_lies_where_the_data_set_has_it(preset, road_z):
    cloud = frame(preset, 0)
    assert np.median(cloud.xyz[cloud.labels == 40, 2]) == pytest.approx(road_z, abs=0.1)


def test_a_64_beam_frame_is_a_full_scan_with_semantickitti_ids():
    cloud = frame("street64", 0)
    assert 115_000 < len(cloud.xyz) < 125_000
    assert set(np.unique(cloud.labels)) == {10, 30, 40, 48, 50, 51, 70, 71, 72, 80, 81}


def test_a_room_has_scannet_indices_and_a_floor_at_zero():
    cloud = frame("room", 0)
    assert set(np.unique(cloud.labels)) == set(range(11))
    assert np.abs(cloud.xyz[cloud.labels == 1, 2]).max() < 0.03


def test_a_submap_is_4096_points_at_a_mean_radius_of_a_half():
    xyz = frame("submap", 0).xyz
    assert xyz.shape == (4096, 3)
    assert np.abs(xyz).max() <= 1
    assert np.linalg.norm(xyz, axis=1).mean() == pytest.approx(0.5, abs=0.02)


def test_rays_stop_on_the_nearest_surface_and_none_is_lost_to_culling():
    rng = np.random.default_rng(0)
    sensor = Sensor(tuple(np.linspace(-40, 40, 30)), columns=720, height_m=0, range_m=50, noise_m=0)
    wall = solids(1, (10.5, 0, -5), (1, 20, 10))
    ball = solids(2, (5, 0, -1), (2, 2, 2), rounded=True)
    rays = directions(sensor, rng)
    distance, met = cast(np.concatenate([wall, ball]), sensor, np.zeros(3), rays, rng)
    x, y, z = rays
    on_ball = x > np.sqrt(1 - 1 / 25)
    on_wall = (np.abs(y) < x) & (np.abs(z) < x / 2) & ~on_ball
    assert np.array_equal(np.isfinite(distance), on_ball | on_wall)
    assert np.array_equal(met == 1, on_ball)
    assert (x * distance)[on_wall] == pytest.approx(10, abs=1e-3)
    assert np.linalg.norm((rays * distance).T[on_ball] - (5, 0, 0), axis=1) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("preset", "seed", "says"), [("street16", 0, "street64"), ("room", -1, "from 0 up")])
def test_a_bad_preset_or_seed_is_refused_with_the_choices(preset, seed, says):
    with pytest.raises(InputError, match=says):
        simulate(preset, seed)
