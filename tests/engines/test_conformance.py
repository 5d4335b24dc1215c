"""Every adapter computes each layer kind exactly, or refuses it, and shares its kernel maps."""

import re

import pytest

from sparsebench.worker.checks import point_conformance
from sparsebench.worker.checks.conformance import CASES
from support.engines import EVERY_ENGINE

EMPTY = {"no sites", "dilating to no sites"}
WITH_POINTS = len(CASES) + len(point_conformance.CASES)  # for the reference adapter, and those made from it


@pytest.mark.parametrize("engine", EVERY_ENGINE)
def test_an_engine_is_exact_wherever_there_are_sites(project, engine):
    printed = project.cli("doctor", "--engine", engine, "--seed", 7).stdout
    refused = set(re.findall(r"^  (.+): refused: .+", printed, re.M))
    assert refused <= (set() if engine == "reference" else EMPTY | ({"4D"} if "torchsparse" in engine else set()))
    cases = WITH_POINTS if engine in ("reference", "python38") else len(CASES)
    assert f"{engine}: ok: {cases - len(refused)} exact" in printed


def test_doctor_fails_an_adapter_that_mirrors_a_kernel_and_names_the_layer(project):
    project.faulty("mirrored", layer="layer 2 (subm k3)")
    printed = project.cli("doctor", "--engine", "mirrored", code=1).stdout
    assert "  subm k3: wrong: layer 2 (subm k3): relative L2" in printed
    assert "  subm k5:" not in printed


def test_a_crash_in_one_case_does_not_cost_the_others(project):
    project.faulty("segfault", layer="layer 1 (dilating k5 s2 p2)")
    printed = project.cli("doctor", "--engine", "segfault", code=1).stdout
    assert f"{WITH_POINTS - 1} exact, 1 crashed" in printed
    assert "dilating k5: crashed: the process was ended by SIGSEGV" in printed


@pytest.mark.parametrize("engine", EVERY_ENGINE[1:])
def test_an_engine_builds_only_the_kernel_maps_that_its_experts_would(project, engine):
    narrow = {"stem": 4, "widths": [4] * 8}
    corner = {"range": [6, -2.4, -5, 10.8, 2.4, 3]}
    workloads = [
        {"extends": "minkunet34", "network": narrow, "input": {"max_points": 600}},
        {"extends": "voxelnext", "network": {"widths": [4] * 5, "out_channels": 4}, "voxels": corner},
        {"extends": "pillarnet18", "network": {"widths": [4] * 5}, "voxels": corner},
    ]
    chosen = workloads if engine != "spconv" else workloads[:1]  # the rest of it is spconv@2.3.6's code too
    project.write("workloads/suites/maps.yaml", {"extends": "brief", "workloads": chosen, "frames": 1})
    project.measure([engine], suite="maps")

    maps = {row["workload"]: (row["status"], int(row["kernel_maps"])) for row in project.rows()}
    expected = {"minkunet34": ("ok", 10), "voxelnext": ("ok", 13), "pillarnet18": ("ok", 7)}
    assert maps == {entry["extends"]: expected[entry["extends"]] for entry in chosen}
