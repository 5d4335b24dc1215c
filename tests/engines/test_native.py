"""What the native engine promises beyond conformance and the golden cases, which every engine runs."""

import platform

import numpy as np
import pytest

from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.worker.checks.conformance import CASES

# Odd widths, in several panels with a part of one left over, on enough sites for several blocks.
ODD_WIDTHS = {
    "extends": "minkunet34",
    "network": {"classes": 1, "stem": 7, "widths": [17, 33, 70, 130, 65, 48, 31, 15], "blocks": [1] * 8},
}


def outputs(project, engine, threads):
    project.write("workloads/odd.yaml", ODD_WIDTHS)
    random = np.random.default_rng(0)
    coords = random.permutation(np.unique(random.integers((0, -20, -20, -4), (2, 20, 20, 4), (4000, 4)), axis=0))
    np.savez(project.path / "in.npz", coords=coords, feats=random.normal(size=(len(coords), 3)).astype(np.float32))
    project.cli("infer", "odd", "--engine", engine, "--threads", threads, "--input", "in.npz", "--output", "out.npz")
    return dict(np.load(project.path / "out.npz"))


def test_any_channel_count_is_exact_and_the_same_to_the_bit_on_any_number_of_threads(project):
    one, three = outputs(project, "native", 1), outputs(project, "native", 3)
    assert compare(one, outputs(project, "reference", 1), TOLERANCES["fp32"]).fault is None
    assert {name: value.tobytes() for name, value in one.items()} == {n: v.tobytes() for n, v in three.items()}


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instruction sets")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("x86-64", "+sse2")])
def test_narrower_vectors_are_exact_too(project, cpu, features):
    variables = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    project.write("envs/narrow.yaml", {"extends": "native", "variables": variables})
    assert compare(outputs(project, "narrow", 2), outputs(project, "reference", 1), TOLERANCES["fp32"]).fault is None


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_gpu_kernels_conform_under_tritons_interpreter(project, precision):
    project.write("profiles/targets/one.yaml", {"extends": "cpu", "precisions": [precision]})
    printed = project.cli("doctor", "--engine", "interpreted-native", "--target", "one").stdout
    assert f"interpreted-native: ok: {len(CASES)} exact" in printed
