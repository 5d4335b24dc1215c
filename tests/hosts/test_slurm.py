"""Whole runs through a real one-node Slurm, with the shipped profile."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.paths import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmd") or os.geteuid() != 0, reason="needs root, slurm-wlm and munge"),
]
THEN_LIST_JOBS = '"$@"; code=$?; scontrol show job --oneliner > jobs; exit $code'


def submit(project, *flags, gpu_model=False):
    """The finished command, and the jobs that Slurm saw as (rule, its facts)."""
    profile = (ROOT / "profiles/slurm/profile.yaml").read_text()
    if gpu_model:  # as the manual says
        profile = re.sub(r"# (.*gpu_model: )", r"\1", profile)
    project.write("profiles/site/profile.yaml", profile + "slurm-init-seconds-before-status-checks: 2\n")
    run = [sys.executable, "-m", "sparsebench", "run", "brief", "--profile", "site", *flags]
    command = [ROOT / "tests/with-slurm", "sh", "-c", THEN_LIST_JOBS, "sh", *run]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=False)
    assert (project.path / "jobs").exists(), done.stderr
    lines = (project.path / "jobs").read_text().splitlines()
    return done, [(re.search(r"Comment=rule_([a-z]+)", line)[1], line) for line in lines]


def test_all_engines_are_measured_in_one_exclusive_job(project):
    done, jobs = submit(project, "--engine", "reference,spconv")
    assert done.returncode == 0, done.stderr

    assert sorted(rule for rule, _ in jobs) == ["environment", "environment", "measure", "reference"]
    assert [rule for rule, facts in jobs if "OverSubscribe=NO" in facts] == ["measure"]
    assert not any("gpu" in re.search(r" TRES=\S+", facts)[0] for _, facts in jobs)
    (record,) = project.records()
    assert [(case.engine, case.status) for case in record.cases] == [("reference", "ok"), ("spconv", "ok")]
    assert re.search(r"tiny +spconv +ok", done.stdout)
    assert "spconv" in (project.path / "reports/index.html").read_text()


def test_the_device_is_asked_for_and_checked_inside_the_allocation(project):
    project.write("profiles/targets/a100.yaml", {"python": sys.executable, "card": "GPU-of-no-host"})
    done, jobs = submit(project, "--target", "a100", "--precision", "fp32")

    assert done.returncode == 2
    assert "error: target a100 needs an NVIDIA GPU" in done.stderr
    assert re.search(r"TresPerJob=gres.gpu.1", dict(jobs)["environment"])
    assert "measure" not in dict(jobs) and project.records() == []


def test_a_login_node_needs_no_gpu_and_the_measuring_job_has_one(project, monkeypatch):
    project.write(
        "driver/sitecustomize.py",
        "import os\nif 'SLURM_JOB_ID' in os.environ:\n    import pynvml\n"
        "    from support.made_up_devices import Gpu, Nvml\n"
        "    pynvml.nvmlLib = Nvml([Gpu('GPU-first'), Gpu('GPU-second')])\n",
    )
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(map(str, [project.path / "driver", ROOT / "tests", ROOT / "harness"]))
    )
    project.write("profiles/targets/a100.yaml", {"python": sys.executable})
    done, jobs = submit(project, "--target", "a100", "--precision", "fp32", gpu_model=True)
    assert done.returncode == 0, done.stderr

    assert re.search(r"OverSubscribe=NO.*TresPerJob=gres.gpu.a100.1", dict(jobs)["measure"])
    assert all(re.search(r"TresPerJob=gres.gpu.a100.1", facts) for _, facts in jobs)
    (record,) = project.records()
    assert (record.target, record.host.card) == ("a100", "GPU-first")
    assert record.cases[0].status == "unavailable"  # no kernel runs on a made-up card
