"""Machines without a network, and interpreters behind a launcher."""

import os
import shutil
import subprocess
import sys
import tarfile

import psutil
import pytest

from support.engines import OLD_PYTHON, oracle_python


@pytest.mark.slow
def test_a_pack_runs_by_itself_and_its_results_give_a_full_report_at_home(project, tmp_path):
    engines = ["--engine", "reference", "--engine", project.faulty("row")]
    project.cli("pack", "brief", "--target", "cpu", *engines, env={"SPARSEBENCH_LOCK": str(tmp_path / "lock")})
    assert str(project.path) not in (project.path / "pack/pack.json").read_text(encoding="unicode_escape")
    away = shutil.move(project.path / "pack", tmp_path / "far away")

    def run_there(*flags):
        bare = {"HOME": str(tmp_path), "SPARSEBENCH_LOCK": os.environ["SPARSEBENCH_LOCK"]}
        command = [OLD_PYTHON or oracle_python(), away, *flags]
        return subprocess.run(command, cwd="/", env=bare, capture_output=True, text=True, check=True).stdout

    printed = run_there()
    assert "tiny: reference: ok, median" in printed and "tiny: row: mismatch: layer stem" in printed
    assert run_there() == printed
    shutil.copytree(away / "results", project.path / "results")

    (record,) = project.records()
    assert record.cases[0].stack.python.startswith("3.8." if OLD_PYTHON else "3.")
    project.cli("report")
    page = (project.path / "reports/index.html").read_text()
    assert "mismatch" in page and (project.path / "reports/figures/latency.png").exists()
    assert [float(row["kernel_map_ms"]) > 0 for row in project.rows() if row["status"] == "ok"] == [True]


def test_a_pack_for_other_hardware_stops_there_and_no_other_folder_is_written_over(project):
    project.write("profiles/targets/mine.yaml", {"extends": "cpu", "device_name": "Abacus"})
    project.cli("pack", "brief", "--target", "mine")
    done = subprocess.run([sys.executable, project.path / "pack"], capture_output=True, text=True, check=False)
    assert done.returncode == 2 and done.stderr.startswith("error: target mine is for Abacus")
    assert not (project.path / "pack/results").exists()
    assert "holds something other than a pack" in project.cli("pack", "brief", "--output", "envs", code=2).stderr


@pytest.mark.slow
def test_after_prepare_an_engine_compiles_without_any_index(project, tmp_path):
    built = tmp_path / "built"
    project.write(
        "toy-3.0/setup.py",
        f"import pathlib, setuptools, sys\nif 'bdist_wheel' in sys.argv: pathlib.Path({str(built)!r}).touch()\n"
        "setuptools.setup(name='toy', version='3.0', py_modules=[])\n",
    )
    archive = tmp_path / "toy-3.0.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(project.path / "toy-3.0", "toy-3.0")
    # The variable makes it a build that no earlier run has cached.
    source = {"package": f"toy @ {archive.as_uri()}", "variables": {"TOY": str(os.getpid())}}
    build = {"requirements": ["setuptools==80.9.0"], "compile": source}
    project.write("envs/toy.yaml", {"adapter": "reference", "package": "toy", "builds": {"cpu": build}})

    assert "toy: downloaded" in project.cli("prepare", "brief", "--engine", "toy").stdout
    assert not built.exists()
    archive.unlink()
    printed = project.cli("doctor", "--engine", "toy", env={"PIP_NO_INDEX": "1"}).stdout
    assert "toy: ok" in printed and "(3.0, torch" in printed and built.exists()


def test_prepare_needs_no_device_and_fails_if_a_download_does(project):
    project.write("profiles/targets/site.yaml", {"extends": "a100", "python": sys.executable})
    assert "reference: nothing to download" in project.cli("prepare", "brief", "--target", "site").stdout
    project.write("envs/toy.yaml", {"adapter": "reference", "requirements": "./absent-1.0-py3-none-any.whl"})
    assert "toy: pip install failed" in project.cli("prepare", "brief", "--engine", "toy", code=1).stdout


@pytest.mark.slow
def test_a_launcher_need_pass_on_neither_variables_nor_the_folder(project):
    launcher = project.write(
        "my launcher",
        '#!/bin/sh\necho "a banner"\ntest -d "$1" || exit 9\nshift\ncd /\nenv -i PATH=/usr/bin:/bin "$@"\n',
    )
    launcher.chmod(0o755)
    behind = {"launcher": f"'{launcher}' {{cache}}", "python": str(oracle_python())}
    project.write(
        "adapters/telling.py",
        "import os\nfrom .reference import Reference\n\nclass Telling(Reference):\n"
        "    def effective_settings(self):\n        return {'seen': dict(os.environ)}\n",
    )
    project.write("envs/boxed.yaml", {"adapter": "telling", "variables": {"MINE": "a $b; 'c'"}, **behind})
    project.write("envs/crashing.yaml", {"extends": project.faulty("segfault"), **behind})
    project.run(engines=["boxed", "crashing"])

    boxed, crashing = project.cases().values()
    assert boxed.status == "ok", boxed.reason
    seen = boxed.settings["seen"]
    assert (seen["MINE"], seen["OMP_NUM_THREADS"], seen["NVIDIA_TF32_OVERRIDE"]) == ("a $b; 'c'", "1", "0")
    assert "HOME" not in seen
    assert crashing.status == "crashed" and "SIGSEGV" in crashing.reason


@pytest.mark.slow
@pytest.mark.skipif(
    subprocess.run("unshare --map-root-user --pid --fork true", shell=True, check=False).returncode != 0,
    reason="needs namespaces",
)
def test_a_hung_worker_in_a_containers_own_namespace_is_ended(project, tmp_path):
    behind = {"launcher": "setsid --fork --wait unshare --map-root-user --pid --fork", "python": str(oracle_python())}
    marked = {"variables": {"BOXED": str(tmp_path)}}
    project.write("envs/boxed.yaml", {"extends": project.faulty("hang"), **behind, **marked})
    project.write("workloads/suites/hasty.yaml", {"extends": "brief", "schedule": {"timeout_s": 20}})
    project.run(suite="hasty", engines=["boxed"])

    assert project.cases()["boxed"].status == "timeout"
    environments = [process.info["environ"] or {} for process in psutil.process_iter(["environ"])]
    assert str(tmp_path) not in [one.get("BOXED") for one in environments]


def test_a_launcher_that_is_missing_or_fails_is_explained(project):
    project.write("envs/absent.yaml", {"extends": "reference", "launcher": "no-such-apptainer exec image.sif"})
    project.write("envs/failing.yaml", {"extends": "reference", "launcher": ["sh", "-c", "echo no image >&2; exit 1"]})
    printed = project.cli("doctor", "--engine", "absent,failing", code=1).stdout
    assert "absent: unavailable: there is no program no-such-apptainer; correct `launcher`" in printed
    assert "failing: unavailable: " in printed and "no image" in printed
    project.write("envs/unclosed.yaml", {"extends": "reference", "launcher": "docker run 'image"})
    assert "launcher" in project.cli("doctor", "--engine", "unclosed", code=2).stderr


@pytest.mark.parametrize("pin", [{"torch": "2.9.1"}, {"version": "2.3.6"}, {"requirements": "spconv==2.3.7"}])
def test_a_pin_is_never_ignored_where_nothing_is_built(project, pin):
    project.write("envs/next.yaml", {"extends": "spconv", **pin})
    project.write("profiles/targets/mine.yaml", {"extends": "cpu", "python": sys.executable})
    message = f"its `{next(iter(pin))}` would have no effect"
    assert message in project.cli("doctor", "--target", "mine", "--engine", "next", code=1).stdout
    assert message in project.cli("pack", "brief", "--engine", "next", code=2).stderr
