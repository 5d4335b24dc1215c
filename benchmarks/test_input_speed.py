"""Reading, voxelising and simulating: pytest benchmarks/test_input_speed.py --benchmark-columns=median"""

import tracemalloc

import numpy as np
import pytest

from sparsebench.common.voxels import voxelise
from sparsebench.config.workload import load_workload
from sparsebench.inputs.points import prepare
from sparsebench.scans.readers import read_scan
from sparsebench.simulator import PRESETS, simulate


def save_scan(path, points):
    """Street scans side by side, so that voxels grow in number with the points."""
    cloud = simulate("street64", 0)
    scan = np.column_stack([cloud.xyz, cloud.attributes["intensity"]]).astype("<f4")
    tiles = [scan + np.float32([i % 10 * 170, i // 10 * 170, 0, 0]) for i in range(points // len(scan) + 1)]
    np.concatenate(tiles)[:points].tofile(path)
    return path


def read_and_voxelise(path, workload):
    points = prepare(read_scan(path), workload)
    return voxelise(points.xyz, points.feats, workload.voxels).frame


@pytest.mark.parametrize("name", ["minkunet34", "voxelnext", "pillarnet18"])
def test_read_and_voxelise_120_000_points(benchmark, tmp_path, name):
    frame = benchmark(read_and_voxelise, save_scan(tmp_path / "scan.bin", 120_000), load_workload(name))
    assert len(frame.coords) > 20_000


@pytest.mark.parametrize("points", [1_000_000, 10_000_000])
def test_read_and_voxelise_a_map(benchmark, tmp_path, points):
    arguments = save_scan(tmp_path / "map.bin", points), load_workload("minkunet34")
    tracemalloc.start()
    read_and_voxelise(*arguments)
    benchmark.extra_info["peak_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"\n{points:,} points: a peak of {benchmark.extra_info['peak_mb']:.0f} MB")
    assert len(benchmark.pedantic(read_and_voxelise, arguments, rounds=5).point_rows) == points


@pytest.mark.parametrize("preset", PRESETS)
def test_simulate(benchmark, preset):
    assert len(benchmark.pedantic(simulate, (preset, 3), rounds=3).xyz) >= 4096
