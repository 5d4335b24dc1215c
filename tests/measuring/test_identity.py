"""Whatever can change a result changes its identity, and a result that may be spoiled is measured again."""

import json
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
import torch

from sparsebench.cache.staging import code_digest
from sparsebench.common.errors import InputError
from sparsebench.common.specs import Interpreter
from sparsebench.config.request import Request
from sparsebench.results import store
from sparsebench.results.tiled_records import TiledRecord
from sparsebench.run.plan import make_plan
from sparsebench.station.interpreters import probe
from support.project import Project
from support.weights import layer_weights

OUTSIDE = """
import sys
sys.path.insert(0, {folder!r})
from .reference import Reference
import my_kernels


class Outside(Reference):
    def tensor(self, coords, feats, level):
        return super().tensor(coords, feats * my_kernels.GAIN, level)
"""
NETWORK = """
import sys
sys.path.insert(0, {folder!r})
import my_layers
from .tiny import Tiny


class Scaled(Tiny):
    def forward(self, x):
        return super().forward(x.with_feats(x.feats * my_layers.GAIN))
"""


def action(project, **options):
    printed = project.run("--dry-run", "--workload=scaled", engines=["outside"], **options).stdout
    return re.search(r" (measure|stored) ", printed)[1]


def measure(project):
    project.measure(["outside"], workload="scaled")
    return project.records()[-1]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """One result of an engine and a network that both import code from outside the project."""
    project = Project(tmp_path_factory.mktemp("identity"))
    folder = project.write("elsewhere/my_kernels/__init__.py", "from .gain import GAIN\n").parents[1]
    project.write("elsewhere/my_kernels/gain.py", "GAIN = 1\n")
    project.write("elsewhere/my_layers.py", "GAIN = 1\n")
    project.write("adapters/outside.py", OUTSIDE.format(folder=str(folder)))
    project.write("envs/outside.yaml", {"adapter": "outside"})
    project.write("workloads/scaled.py", NETWORK.format(folder=str(folder)))
    project.write("workloads/scaled.yaml", {"extends": "tiny", "backbone": "scaled:Scaled"})
    measure(project)
    return project


@pytest.fixture
def copy(stored):
    """Put back afterwards, since the plug-ins name its folder."""
    shutil.copytree(stored.path, stored.path.with_suffix(".before"))
    yield stored
    shutil.rmtree(stored.path)
    stored.path.with_suffix(".before").rename(stored.path)


def test_a_record_shows_the_code_the_allocator_and_the_cores(stored):
    (record,) = stored.records()
    stack = record.cases[0].stack
    assert {"torch", "numpy", "my_kernels", "my_layers.py"} <= {name.rpartition("/")[2] for name in stack.code}
    assert stack.variables["MALLOC_TOP_PAD_"] == str(2**26)
    assert record.host.affinity == sorted(os.sched_getaffinity(0))
    assert action(stored, env={"MY_SHELLS_COLOUR": "red", "OMP_NUM_THREADS": "7"}) == "stored"


@pytest.mark.parametrize("variable", ["NUMBA_CPU_NAME", "MKL_CBWR", "ATEN_CPU_CAPABILITY", "MALLOC_TOP_PAD_"])
def test_a_variable_that_steers_kernels_or_allocators_makes_a_new_measurement(stored, variable):
    assert action(stored, env={variable: "0"}) == "measure"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one choice of cores")
def test_other_cores_make_a_new_measurement(stored):
    assert action(stored, preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})) == "measure"


def test_an_engine_that_was_broken_elsewhere_is_found_wrong_and_once_mended_is_the_newest_result_again(copy):
    copy.write("elsewhere/my_kernels/gain.py", "GAIN = 1.5\n")
    assert measure(copy).cases[0].status == "mismatch"
    copy.write("elsewhere/my_kernels/gain.py", "GAIN = 1\n")
    assert action(copy) == "measure"


def test_a_network_that_was_edited_elsewhere_gets_new_references_and_the_engine_no_blame(copy):
    (before,) = copy.records()
    path = next((copy.path / "results").rglob("*.json"))
    path.write_text(json.dumps({**json.loads(path.read_text()), "created": "2099-01-01T00:00:00Z"}))
    copy.write("elsewhere/my_layers.py", "GAIN = 1.5\n")
    after = measure(copy)
    assert after.cases[0].status == "ok"
    assert after.workload.code != before.workload.code
    assert after.created > datetime(2099, 1, 1, tzinfo=UTC)  # whichever clock was wrong, it is the newest


@pytest.mark.parametrize(
    "spoiled",
    [{"status": "out_of_memory"}, {"telemetry": {"readings": 1, "other_processes": 1}}, {"waiting_share": 0.5}],
    ids=lambda change: next(iter(change)),
)
def test_a_result_that_a_neighbour_spoiled_is_not_final(copy, spoiled):
    path = next((copy.path / "results").rglob("*.json"))
    record = json.loads(path.read_text())
    record["cases"][0].update(spoiled)
    path.write_text(json.dumps(record))
    assert action(copy) == "measure"


@pytest.mark.slow
def test_a_suites_map_is_stored_until_code_that_its_engine_imports_from_elsewhere_is_edited(copy):
    suite = {"engines": ["outside"], "workloads": ["tiny-unet"], "map": {"points": 2000, "tile": 64}}
    copy.write("workloads/suites/tiles.yaml", suite)

    def statuses():
        return [record.cases[0].status for record in store.load_kind(TiledRecord, copy.path / "results")]

    copy.run(suite="tiles")
    assert "Nothing to measure" in copy.run(suite="tiles").stderr
    assert statuses() == ["ok"]
    copy.write("elsewhere/my_kernels/gain.py", "GAIN = 1.5\n")
    copy.run(suite="tiles")
    assert statuses() == ["ok", "mismatch"]


@pytest.mark.slow
def test_a_busy_neighbour_on_the_only_core_is_seen(project):
    def one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    project.write("workloads/suites/longer.yaml", {"extends": "brief", "schedule": {"process_s": 0.5}})
    project.write(
        "workloads/tiny.yaml", project.path.joinpath("workloads/tiny.yaml").read_text() + "network: {width: 256}"
    )
    spin = [sys.executable, "-c", "import time\nend = time.time() + 200\nwhile time.time() < end: pass"]
    with subprocess.Popen(spin, preexec_fn=one_core) as neighbour:
        try:
            printed = project.run(suite="longer", preexec_fn=one_core).stdout
        finally:
            neighbour.kill()
    assert project.cases()["reference"].contended
    assert "Something else was using" in printed


def test_code_that_is_edited_while_it_is_measured_is_not_stored(copy):
    gain = copy.path / "elsewhere/my_kernels/gain.py"
    gain.write_text(f"GAIN = 1\nopen({str(gain)!r}, 'a').write('# edited\\n')\n")
    said = copy.measure(["outside"], workload="scaled", code=2).stderr
    assert said.endswith("gain.py changed while it was in use, so nothing is stored; repeat the command\n")
    assert len(copy.records()) == 1


def test_a_file_that_was_edited_inside_an_installed_package_changes_its_hash(tmp_path):
    (tmp_path / "engine").mkdir()
    (tmp_path / "engine/kernel.py").write_text("GAIN = 1\n")
    (tmp_path / "engine-1.dist-info").mkdir()
    (tmp_path / "engine-1.dist-info/METADATA").write_text("Name: engine\nVersion: 1\n")
    (tmp_path / "engine-1.dist-info/RECORD").write_text(
        "engine/kernel.py,sha256=noted,9\nengine-1.dist-info/RECORD,,\n"
    )
    os.utime(tmp_path / "engine/kernel.py", (1e9, 1e9))
    os.utime(tmp_path / "engine-1.dist-info/RECORD", (1e9, 1e9))
    interpreter = Interpreter(sys.executable, variables={"PYTHONPATH": str(tmp_path)}, package="engine")
    before = probe(interpreter, tmp_path, [str(tmp_path / "engine")])
    (tmp_path / "engine/kernel.py").write_text("GAIN = 2\n")
    after = probe(interpreter, tmp_path, list(before.code))
    assert list(before.code) == list(after.code) == ["engine"]
    assert before.code != after.code and before.engine_build == after.engine_build


def test_a_checkpoint_or_a_scan_that_is_replaced_after_planning_is_never_stored_under_its_old_hash(here):
    def save(value):
        np.save("scan.npy", np.random.default_rng(value).uniform(-1, 1, (300, 3)))
        torch.save(layer_weights(value), "latest.pth")

    save(1)
    here.write("workloads/one.yaml", {"extends": "layer", "voxels": {"features": 16}, "network": {"out_channels": 16}})
    scanned, trained = (
        make_plan(Request(suite="brief", workload="one", frames=1, **flag)).jobs[0]
        for flag in ({"scan": "scan.npy"}, {"weights": "latest.pth"})
    )
    save(2)
    for job, name in ((scanned, "scan.npy"), (trained, "latest.pth")):
        for _ in range(2):
            with pytest.raises(InputError, match=f"{name} has changed since this command began"):
                job.prepared()


def test_a_folder_that_is_not_there_has_no_hash():
    with pytest.raises(FileNotFoundError, match="no moved_away"):
        code_digest("common", "moved_away")
