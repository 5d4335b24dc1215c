"""Environments are built once, survive an interruption, and are looked at again on every run."""

import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from sparsebench.common.errors import EngineFailed, Unavailable
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.run.conformance import conformance
from sparsebench.targets.builds import ensure_python
from sparsebench.targets.environments import ensure_stack, existing_stack
from sparsebench.targets.workers import Setup
from support.engines import oracle_python
from support.made_up_devices import Gpu, Nvml

CPU = load_target("cpu")


def wheel(folder, version):
    path = folder / f"toy_engine-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        info = f"toy_engine-{version}.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: toy-engine\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def site_packages(python):
    return next(Path(python).parents[1].glob("lib/*/site-packages"))


@pytest.mark.slow
def test_upgrading_in_the_users_interpreter_leads_to_a_new_measurement(project):
    venv.create(project.path / "my env", symlinks=True)
    python = project.path / "my env" / "bin" / "python"
    (site_packages(python) / "torch.pth").write_text((site_packages(oracle_python()) / "shared-torch.pth").read_text())
    project.write("envs/toy.yaml", {"adapter": "reference", "package": "toy-engine", "python": "my env"})

    def install(version):
        command = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-index"]
        subprocess.run([*command, wheel(project.path, version)], check=True)

    install("1.0")
    project.run(engines=["toy"])
    assert project.cases()["toy"].stack.engine_version == "1.0"
    assert re.search(r"toy .* stored", project.run("--dry-run", engines=["toy"]).stdout)
    install("1.1")
    assert re.search(r"toy .* measure", project.run("--dry-run", engines=["toy"]).stdout)
    assert "has version 1.1, not 1.0" in project.cli("doctor", "--engine", "toy@1.0", code=1).stdout


def test_what_an_interrupted_build_left_is_not_trusted(here):
    here.write(
        "envs/toy.yaml", {"adapter": "reference", "package": "toy-engine", "requirements": str(wheel(here.path, "2.0"))}
    )
    engine = load_engine("toy", CPU)
    directory = ensure_python(engine, CPU).parents[1]
    (directory / "ready").unlink()
    (directory / "half-written").touch()

    assert existing_stack(engine, CPU) is None
    stack = ensure_stack(engine, CPU)
    assert (stack.engine_version, stack.torch.split("+")[0]) == ("2.0", "2.13.0")
    assert not (directory / "half-written").exists()
    assert not (site_packages(directory / "bin" / "python") / "torch").exists()  # it is shared


@pytest.mark.parametrize(("failing", "fix"), [("-fopenmp", "apt-get install g++"), ("-lopenblas", "libopenblas-dev")])
def test_a_missing_compiler_or_blas_is_named_with_the_command_that_mends_it(here, monkeypatch, tmp_path, failing, fix):
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *{failing}*) exit 1;; esac\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("SPARSEBENCH_CACHE", str(tmp_path / "cache"))
    with pytest.raises(Unavailable, match=re.escape(fix)):
        ensure_python(load_engine("minkowski", CPU), CPU)
    assert not (tmp_path / "cache" / "envs").exists()


def test_a_requirement_that_pip_cannot_meet_makes_the_engine_unavailable(here):
    here.write("envs/toy.yaml", {"adapter": "reference", "requirements": "./absent-1.0-py3-none-any.whl"})
    with pytest.raises(Unavailable, match=r"pip install failed: .*absent.*\(log: "):
        ensure_python(load_engine("toy", CPU), CPU)


@pytest.mark.slow
def test_a_source_build_that_calls_pip_reaches_only_its_own_environment(here):
    seen = here.path / "seen"
    here.write(
        "source/setup.py",
        f"import pathlib, setuptools, shutil\npathlib.Path({str(seen)!r}).write_text(shutil.which('pip'))\n"
        "setuptools.setup(name='toy-engine', version='3.0', py_modules=[])\n",
    )
    build = {"requirements": ["setuptools==80.9.0"], "compile": {"package": str(here.path / "source")}}
    here.write("envs/toy.yaml", {"adapter": "reference", "package": "toy-engine", "builds": {"cpu": build}})
    engine = load_engine("toy", CPU)
    assert ensure_stack(engine, CPU).engine_version == "3.0"
    assert Path(seen.read_text()).parent == ensure_python(engine, CPU).parent


@pytest.mark.parametrize(
    ("spec", "target", "requirement"),
    [
        ("spconv", "cpu", "spconv==2.3.8"),
        ("spconv@2.3.7", "cpu", "spconv==2.3.7"),
        ("spconv@2.3.6", "cpu", "numpy==1.26.4"),
        ("spconv", "a100", "spconv-cu126==2.3.8"),
        ("spconv@2.3.6", "cuda", "spconv-cu120==2.3.6"),
    ],
)
def test_the_version_and_the_target_choose_the_build(spec, target, requirement):
    assert requirement in load_engine(spec, load_target(target)).build.requirements


@pytest.mark.slow
def test_versions_and_settings_of_one_engine_run_side_by_side(project):
    project.write("envs/masked.yaml", {"extends": "spconv", "settings": {"algorithm": "MaskImplicitGemm"}})
    project.run(engines=["spconv@2.3.6", "spconv@2.3.8", "minkowski", "masked"])
    found = [(c.status, c.stack.engine_version, c.settings.get("algorithm")) for c in project.cases().values()]
    assert found == [
        ("ok", "2.3.6", "Native"),
        ("ok", "2.3.8", "Native"),
        ("ok", "0.5.4", None),  # its settings act only on CUDA
        ("unsupported", "2.3.8", None),
    ]
    assert project.cases()["minkowski"].composed == ["dilating k3 s2 p1: output sites found in torch"]


SPCONV_FOR_AMPERE = "import spconv.pytorch, spconv.cppconstants as c; print((8, 0) in c.COMPILED_CUDA_ARCHS)"
CUDA_BUILDS = {
    "spconv@2.3.6": SPCONV_FOR_AMPERE,
    "spconv@2.3.8": SPCONV_FOR_AMPERE,
    "spconv-triton": "from spconv_triton.pytorch._impl import gemm; print(gemm._gather_gemm_kernel.cache_results)",
    "native": "import torch, triton; print('sm_80' in torch._C._cuda_getArchFlags())",
    "kdtree": "import scipy.spatial, torch; print('sm_80' in torch._C._cuda_getArchFlags())",
    # It also needs CUDA_HOME, and without a card TORCH_CUDA_ARCH_LIST.
    "minkowski": "import torch, MinkowskiEngineBackend._C as c; print(c.is_cuda_available())",
}


@pytest.mark.slow
@pytest.mark.skipif("SPARSEBENCH_TEST_CUDA_BUILDS" not in os.environ, reason="8 GB; set SPARSEBENCH_TEST_CUDA_BUILDS")
@pytest.mark.parametrize("spec", CUDA_BUILDS)
def test_a_cuda_environment_builds_and_imports_and_says_when_it_has_no_device(spec, monkeypatch):
    Nvml([Gpu("GPU-of-no-host")]).install(monkeypatch)
    target = load_target("a100")
    engine = load_engine(spec, target)
    python = ensure_python(engine, target)

    assert subprocess.check_output([python, "-c", CUDA_BUILDS[spec]], cwd="/", text=True).split() == ["True"]
    assert ensure_stack(engine, target).engine_version == engine.version
    with pytest.raises(EngineFailed, match=r"built for CUDA 12\.8, cannot open the device"):
        next(conformance(Setup(engine, target, "fp32", 1)))


def test_doctor_passes_an_engine_only_if_a_kernel_of_it_ran(project):
    project.write(
        "adapters/unwilling.py",
        "from sparsebench.common.errors import Unsupported\nfrom .reference import Reference\n\n"
        "class Unwilling(Reference):\n    def tensor(self, *_):\n        raise Unsupported('not today')\n",
    )
    project.write("envs/unwilling.yaml", {"adapter": "unwilling"})
    assert "unwilling: FAILED" in project.cli("doctor", "--engine", "unwilling", code=1).stdout


def test_an_interpreter_without_numpy_is_unavailable_and_has_not_crashed(project):
    venv.create(project.path / "bare", symlinks=True)
    project.write("envs/bare.yaml", {"adapter": "reference", "python": "bare"})
    printed = project.cli("doctor", "--engine", "bare", code=1).stdout
    assert "bare: unavailable: ModuleNotFoundError: No module named 'numpy'" in printed
