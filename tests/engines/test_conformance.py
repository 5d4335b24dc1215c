"""Every adapter computes each layer kind exactly, or refuses it, and shares its kernel maps."""

import re

import pytest

from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from sparsebench.worker.checks import geometry_conformance, point_conformance
from sparsebench.worker.checks.conformance import CASES
from support.engines import EVERY_ENGINE

EMPTY = {"no sites", "dilating to no sites"}
ON_VOXELS = len(CASES) + len(geometry_conformance.CASES)
WITH_POINTS = ON_VOXELS + len(point_conformance.CASES)


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_an_engine_is_exact_wherever_there_are_sites(project, engine):
    printed = project.cli("doctor", "--engine", engine, "--seed", 7).stdout
    refused = set(re.findall(r"^  (.+): refused: .+", printed, re.M))
    assert refused <= (set() if engine == "reference" else EMPTY | ({"4D"} if "torchsparse" in engine else set()))
    cases = WITH_POINTS if engine in ("reference", "python38") else ON_VOXELS
    assert f"{engine}: ok: {cases - len(refused)} exact" in printed


def test_doctor_fails_an_adapter_that_mirrors_a_kernel_and_names_the_layer(project):
    project.faulty("mirrored", layer="layer 2 (subm k3)")
    printed = project.cli("doctor", "--engine", "mirrored", code=1).stdout
    assert "  subm k3: wrong: layer 2 (subm k3): relative L2" in printed
    assert "  subm k5:" not in printed


def test_a_crash_in_one_case_does_not_cost_the_others(project):
    project.faulty("segfault", layer="layer 1 (dilating k5 s2 p2)")
    printed = project.cli("doctor", "--engine", "segfault", code=1).stdout
    assert f"{len(CASES) - 1} exact, 1 crashed" in printed
    assert "dilating k5: crashed: the process was ended by SIGSEGV" in printed


@pytest.mark.parametrize("engine", EVERY_ENGINE[1:])
def test_an_engine_builds_only_the_kernel_maps_that_its_experts_would(here, workers, engine):
    narrow = {"stem": 4, "widths": [4] * 8}
    corner = {"range": [6, -2.4, -5, 10.8, 2.4, 3]}
    workloads = [
        {"extends": "minkunet34", "network": narrow, "input": {"max_points": 600}},
        {"extends": "voxelnext", "network": {"widths": [4] * 5, "out_channels": 4}, "voxels": corner},
        {"extends": "pillarnet18", "network": {"widths": [4] * 5}, "voxels": corner},
    ]
    chosen = workloads if engine != "spconv" else workloads[:1]  # the rest of it is spconv@2.3.6's code too
    here.write("workloads/suites/maps.yaml", {"extends": "brief", "workloads": chosen, "frames": 1})
    maps = {}
    for job in make_plan(Request(suite="maps")).jobs:
        prepared = job.prepared(threads=1)
        with workers.of(engine) as worker:
            worker.load(prepared.network)
            worker.ask.open_frames([str(prepared.frames.paths[0])], [str(prepared.references.paths[0])], None)
            worker.ask.warm_up(tuning_folder=".")
            worker.ask.run_decoys(0)
            timed = worker.ask.timed_pass(0)
            assert timed.parity.fault is None, timed.parity.detail
            assert worker.ask.find_remembering(0, timed.ms, maps=True) is None
            maps[job.label] = worker.ask.kernel_maps(0).count
    expected = {"minkunet34": 10, "voxelnext": 13, "pillarnet18": 7}
    assert maps == {entry["extends"]: expected[entry["extends"]] for entry in chosen}
