"""What the native engine promises beyond conformance and the golden cases, which every engine runs."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.targets.builds import ensure_python
from sparsebench.worker.checks import conformance, geometry_conformance

HERE = Path(__file__).parent
ARM_PYTHON = os.environ.get("SPARSEBENCH_TEST_ARM_PYTHON")  # runs an aarch64 Python, with torch and numba, under QEMU
# Odd widths, in several panels with a part of one left over, on enough sites for several blocks.
ODD_WIDTHS = {
    "extends": "minkunet34",
    "network": {"classes": 1, "stem": 7, "widths": [17, 33, 70, 130, 65, 48, 31, 15], "blocks": [1] * 8},
    "input": {"max_points": 2000},  # to calibrate on
}


def outputs(project, engine, threads, *flags):
    project.write("workloads/odd.yaml", ODD_WIDTHS)
    random = np.random.default_rng(0)
    coords = random.permutation(np.unique(random.integers((0, -20, -20, -4), (2, 20, 20, 4), (4000, 4)), axis=0))
    np.savez(project.path / "in.npz", coords=coords, feats=random.normal(size=(len(coords), 3)).astype(np.float32))
    files = "--input", "in.npz", "--output", "out.npz"
    project.cli("infer", "odd", "--engine", engine, "--threads", threads, *files, *flags)
    return dict(np.load(project.path / "out.npz"))


def test_any_channel_count_is_exact_and_the_same_to_the_bit_on_any_number_of_threads(project):
    one, three = outputs(project, "native", 1), outputs(project, "native", 3)
    assert compare(one, outputs(project, "reference", 1), TOLERANCES["fp32"]).fault is None
    assert {name: value.tobytes() for name, value in one.items()} == {n: v.tobytes() for n, v in three.items()}


@pytest.mark.slow
def test_a_network_in_int8_passes_its_check_and_is_the_same_to_the_bit_on_any_number_of_threads(project):
    one = outputs(project, "native", 1, "--precision", "int8")
    three = outputs(project, "native", 3, "--precision", "int8", "--check")
    assert one["logits.feats"].std() > 0
    assert {name: value.tobytes() for name, value in one.items()} == {n: v.tobytes() for n, v in three.items()}


def layers_on(python, variables, precisions=("fp32", "bf16", "int8")):
    """Each precision's instructions, or None where it is unsupported. Every form of layer must be right."""
    with tempfile.TemporaryDirectory() as compiled:  # numba would not notice a change to a file that a kernel calls
        variables = {"PYTHONPATH": str(HERE.parents[1] / "harness"), "NUMBA_CACHE_DIR": compiled, **variables}
        printed = subprocess.check_output([python, HERE / "native_layers.py", *precisions], env=os.environ | variables)
    found = json.loads(printed)
    assert {precision: one["wrong"] for precision, one in found.items() if one.get("wrong")} == {}
    return [one.get("instructions") for one in found.values()]


def native_python():
    target = load_target("cpu")
    return ensure_python(load_engine("native", target), target)


def test_every_form_of_layer_is_right_in_each_precision_and_on_any_number_of_threads():
    fp32, _, int8 = layers_on(native_python(), {})
    assert fp32 and int8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "flag", "features", "instructions"),
    [
        ("skylake-avx512", "avx512bw", "+avx2,+fma,+avx512f,+avx512bw", ["avx512f", None, "avx512bw"]),
        ("alderlake", "avx_vnni", "+avx2,+fma,+avxvnni", ["avx2", None, "avxvnni"]),
        ("haswell", "avx2", "+avx2,+fma", ["avx2", None, "avx2"]),
        ("x86-64", "sse2", "+sse2", ["baseline", None, "baseline"]),
    ],
)
def test_they_are_right_on_older_processors_which_lack_bf16(cpu, flag, features, instructions):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {flag}")
    assert layers_on(native_python(), {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}) == instructions


@pytest.mark.slow
@pytest.mark.skipif(not ARM_PYTHON, reason="SPARSEBENCH_TEST_ARM_PYTHON names no interpreter")
@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ("cortex-a76", {"fp32": "neon", "bf16": None, "int8": "dotprod"}),  # the vector instructions of an Orin's cores
        ("cortex-a72", {"int8": "baseline"}),
        ("max,sve=off", {"bf16": "bf16"}),
    ],
)
def test_they_are_right_on_arm_under_emulation(cpu, expected):
    assert layers_on(ARM_PYTHON, {"QEMU_CPU": cpu}, list(expected)) == list(expected.values())


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_gpu_kernels_conform_under_tritons_interpreter(project, precision):
    project.write("profiles/targets/one.yaml", {"extends": "cpu", "precisions": [precision]})
    printed = project.cli("doctor", "--engine", "interpreted-native", "--target", "one").stdout
    assert f"interpreted-native: ok: {len(conformance.CASES) + len(geometry_conformance.CASES)} exact" in printed
