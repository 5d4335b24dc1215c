"""Which Python an environment is built on, and edits to a source package. Tiny packages stand in for torch."""

import io
import os
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace

import pytest

from sparsebench.common.errors import InputError, Unavailable
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.targets import builds, pythons

CPU = load_target("cpu")
RELEASE = pythons.DRIVER.release
BACKEND = """
import zipfile

def build_wheel(folder, *_, **__):
    name = "toy-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("toy.py", open("toy.py").read())
        wheel.writestr("toy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 1.0\\n")
        wheel.writestr("toy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("toy-1.0.dist-info/RECORD", "")
    return name
"""
SOURCE = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BACKEND,
    "toy.py": "print('as released')\n",
}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    index = tmp_path / "index"
    index.mkdir()
    for name, version in [("torch", "0.1"), builds.NUMPY.split("=="), ("pip", "0.1")]:
        with zipfile.ZipFile(index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
            if module := {"torch": "torch.py", "numpy": "numpy/random.py"}.get(name):  # which a build imports
                wheel.writestr(module, "")
    with tarfile.open(index / "toy-1.0.tar.gz", "w:gz") as archive:
        for name, text in SOURCE.items():
            entry = tarfile.TarInfo(f"toy-1.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.setenv("SPARSEBENCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """The driver is too new for every build, and PATH holds only the shell scripts that a test puts there."""
    monkeypatch.setattr(pythons, "DRIVER", replace(pythons.DRIVER, executable="/absent", version=(3, 99)))
    monkeypatch.delenv("MAMBA_EXE", raising=False)
    monkeypatch.setenv("PATH", os.pathsep.join(str(tmp_path / folder) for folder in ("shims", "bin")))

    def put(name, script):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return put


def toy(here, **keys):
    here.write("envs/toy.yaml", {"adapter": "reference", "torch": "0.1", "pythons": RELEASE, **keys})
    return load_engine("toy", CPU)


def output(python, script):
    return subprocess.check_output([python, "-c", script], cwd="/", text=True).strip()


def test_a_python_on_the_path_stands_in_for_a_driver_that_is_too_new(here, on_path):
    on_path(f"shims/python{RELEASE}", "exit 127")  # as pyenv's does for a release that is not selected
    on_path(f"bin/python{RELEASE}", f'exec {sys.executable} "$@"')
    on_path("bin/micromamba", "exit 1")
    engine = toy(here, requirements="pip")
    python = builds.ensure_python(engine, CPU)

    assert output(python, "import importlib.metadata as m; print(m.version('torch'))") == "0.1"
    assert builds.existing_python(engine, CPU) == python


def test_micromamba_makes_a_python_once_where_there_is_none(here, on_path, tmp_path):
    asked = tmp_path / "asked"
    on_path("bin/micromamba", f'echo "$@" >> {asked}; mkdir -p "$4/bin"; ln -s {sys.executable} "$4/bin/python"')
    engine = toy(here)
    assert builds.existing_python(engine, CPU) is None and not asked.exists()

    builds.download(engine, CPU)
    assert builds.existing_python(engine, CPU) == builds.ensure_python(engine, CPU)
    (call,) = asked.read_text().splitlines()
    assert call.endswith(f"--channel conda-forge python={RELEASE}")


def test_micromambas_failure_is_told_and_leaves_nothing_that_counts(here, on_path):
    on_path("bin/micromamba", 'mkdir -p "$4/bin"; echo "critical libmamba Download failed"; exit 1')
    with pytest.raises(Unavailable, match=r"micromamba create failed: .*Download failed \(log: "):
        builds.ensure_python(toy(here), CPU)
    assert builds.existing_python(toy(here), CPU) is None


@pytest.mark.parametrize("target", ["cpu", "a100"])
@pytest.mark.parametrize(("spec", "takes"), [("spconv@2.3.6", "3.11"), ("spconv", "3.11 or 3.12 or 3.13")])
def test_without_a_fitting_python_the_message_says_what_to_install(on_path, spec, takes, target):
    advice = rf"takes Python {takes}, and sparsebench runs on 3\.99\. Put python3\.11 on PATH, or install micromamba"
    with pytest.raises(Unavailable, match=advice):
        builds.ensure_python(load_engine(spec, load_target(target)), load_target(target))


@pytest.mark.parametrize("wrong", ["3.10", "3.12.1", "python3", []])
def test_a_python_that_we_cannot_build_on_is_refused_by_key(here, wrong):
    with pytest.raises(InputError, match=r"toy\.yaml: pythons"):
        toy(here, pythons=wrong)


def test_the_cuda_engines_share_one_torch():
    a100 = load_target("a100")
    names = ["reference", "native", "spconv", "spconv@2.3.6", "spconv-triton", "minkowski", "kdtree"]
    assert {load_engine(name, a100).build.torch for name in names} == {a100.torch}


def edited(here, old):
    edits = [{"file": "toy.py", "old": old, "new": "edited"}]
    return toy(here, builds={"cpu": {"compile": {"package": "toy==1.0", "edits": edits}}})


@pytest.mark.slow
def test_a_source_package_is_edited_before_it_is_compiled(here):
    assert output(builds.ensure_python(edited(here, "released"), CPU), "import toy") == "as edited"
    with pytest.raises(Unavailable, match=r"toy\.py of toy==1\.0 does not hold `elsewhere`"):
        builds.ensure_python(edited(here, "elsewhere"), CPU)
