"""The cache mends itself, keeps within its limit, and never takes anything from a running job."""

import itertools
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from sparsebench.common.files import load_arrays, save_arrays, with_zeros, without_zeros
from sparsebench.config.request import Request
from sparsebench.inputs.source import find_source
from sparsebench.run.plan import make_plan
from support.weights import layer_weights

FILL = """
import os, sys
from sparsebench.cache import entries
for name in sys.argv[1:]:
    entries.ensure("frames", name, lambda folder: (folder / "data").write_bytes(bytes(1_000_000)))
print(flush=True)
sys.stdin.read()
"""


def job(**flags):
    return make_plan(Request(suite="brief", **flags)).jobs[0]


def files(cache, *kinds):
    return {path: path.stat().st_mtime_ns for kind in kinds for path in (cache / kind).glob("*/*.npz")}


def test_damaged_entries_are_made_again(here, own_cache):
    here.write("workloads/one.yaml", {"extends": "layer", "voxels": {"features": 16}, "network": {"out_channels": 16}})
    np.save("scan.npy", np.random.default_rng(0).uniform(-1, 1, (300, 3)))
    torch.save(layer_weights(1), "weights.pth")
    one = job(workload="one", weights="weights.pth", scan="scan.npy")
    one.prepared()
    paths = [
        *files(own_cache, "frames", "references", "weights"),
        *own_cache.glob("code/*/sparsebench/worker/layers.py"),
    ]
    whole = {path: path.read_bytes() for path in paths}
    assert len(whole) == 5
    for i, (path, content) in enumerate(whole.items()):
        damaged = [content[:100], None, content[:-400] + bytes(400)][i % 3]
        path.unlink() if damaged is None else path.write_bytes(damaged)
    one.prepared()
    assert {path: path.read_bytes() for path in paths} == whole


def test_more_frames_keep_those_that_are_there(here, own_cache):
    job(frames=2).prepared()
    before = files(own_cache, "frames", "references")
    job(frames=3).prepared()
    after = files(own_cache, "frames", "references")
    assert before.items() < after.items() and len(after) == 3 * len(before) // 2


@pytest.mark.parametrize("scans", [3, 5, 37])
def test_more_frames_of_a_drive_hold_every_scan_of_fewer(here, scans):
    for i in range(scans):
        np.save(here.write(f"drive/{i:02}.npy", ""), np.random.default_rng(i).uniform(-1, 1, (20, 3)))
    workload = job(scan="drive").workload
    picks = [{sample.name for sample in find_source(workload, count, 1).samples} for count in range(1, 10)]
    assert [len(names) for names in picks] == [min(count, scans) for count in range(1, 10)]
    assert all(fewer <= more for fewer, more in itertools.pairwise(picks))
    assert picks[3] == {f"{round(i):02}.npy" for i in np.linspace(0, scans - 1, 4)}


def test_a_nearly_empty_dense_output_takes_little_room_and_comes_back_exactly(here, own_cache, tmp_path):
    np.save("two.npy", np.array([[1, 1, 0, 9], [9, 9, 0, 9]], np.float32))
    (reference,) = job(workload="centerpoint", scan="two.npy").prepared().references.paths
    assert reference.stat().st_size < 1e6
    random = np.random.default_rng(0)
    arrays = {"relu": random.normal(size=(7, 5, 3)).clip(0).T, "full": random.normal(size=9), "zero": np.zeros(())}
    save_arrays(tmp_path / "packed.npz", without_zeros(arrays))
    np.testing.assert_equal(with_zeros(load_arrays(tmp_path / "packed.npz")), arrays)


def fill(*names, limit_mb):
    """A process that has used these entries of 1 MB each, and runs until its input is closed."""
    variables = {**os.environ, "SPARSEBENCH_CACHE_GB": str(limit_mb / 1000)}
    process = subprocess.Popen([sys.executable, "-c", FILL, *names], stdin=-1, stdout=-1, env=variables)
    process.stdout.readline()
    return process


def held(cache):
    return {path.name for path in (cache / "frames").glob("[!.]*")}


def test_the_longest_unused_entries_go_first_and_never_those_of_a_running_job(project, own_cache):
    fill("a", "b", "c", limit_mb=9).communicate()
    fill("a", "d", limit_mb=3.5).communicate()
    assert held(own_cache) == {"a", "c", "d"}
    with fill("c", limit_mb=9) as running:
        assert "What a running command uses was kept" in project.cli("cache", "--clear").stdout
        assert held(own_cache) == {"c"}
        assert "another sparsebench command" in project.cli("cache", "--clear", "--environments", code=2).stderr
        running.kill()
    assert re.search(r"frames +0.0\n", project.cli("cache", "--clear").stdout)
    assert held(own_cache) == set() and (own_cache / "envs").exists()
