"""docs/examples/upgrade-gate.yml as a required check."""

import os
import subprocess
import sysconfig
import tomllib

import pytest
import yaml
from packaging.specifiers import SpecifierSet

from support.paths import ROOT

WORKFLOW = yaml.safe_load((ROOT / "docs/examples/upgrade-gate.yml").read_text())
STEPS = WORKFLOW["jobs"]["compare"]["steps"]


def check(project, before, after, programs):
    """The job's exit code and summary. As on a runner, it ends at the first step that fails. It installs nothing."""

    def git(*words):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", *words], cwd=project.path, check=True)

    git("init", "--quiet")
    if before is not None:
        git("add", project.write("spconv-version.txt", before))
    git("commit", "--quiet", "--allow-empty", "--message", "Pin spconv")
    project.write("spconv-version.txt", after)
    summary, exported = project.write("summary.md", ""), project.write("exported", "")
    variables = os.environ | {
        "BASE_COMMIT": "HEAD",
        "GATE_FLAGS": "--suite brief --max-processes 4",
        "GITHUB_STEP_SUMMARY": str(summary),
        "GITHUB_ENV": str(exported),
        "PATH": os.pathsep.join([str(programs), os.environ["PATH"]]),
    }
    shell = {"bash": ["bash", "-eo", "pipefail"], None: ["bash", "-e"]}
    for step in STEPS:
        variables |= dict(line.split("=", 1) for line in exported.read_text().splitlines())
        assert step.get("if", "env.BEFORE != env.AFTER") == "env.BEFORE != env.AFTER"
        if (
            "run" not in step
            or step["name"] == "Install"
            or ("if" in step and variables["BEFORE"] == variables["AFTER"])
        ):
            continue
        command = [*shell[WORKFLOW.get("defaults", {}).get("run", {}).get("shell")], "-c", step["run"]]
        if code := subprocess.run(command, cwd=project.path, env=variables, check=False).returncode:
            return code, summary.read_text()
    return 0, summary.read_text()


def gate_that_exits_with(project, code):
    program = project.write("bin/sparsebench", f'#!/bin/sh\necho "$@"\nexit {code}\n')
    program.chmod(0o755)
    return program.parent


def test_it_starts_for_every_pull_request_on_a_python_that_is_new_enough():
    assert WORKFLOW[True]["pull_request"] is None  # YAML reads `on` as true
    (version,) = [step["with"]["python-version"] for step in STEPS if "setup-python" in step.get("uses", "")]
    assert version in SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])


def test_it_uploads_no_records():
    assert [step for step in STEPS if "upload" in step.get("uses", "")] == []


@pytest.mark.parametrize("code", [0, 1, 2, 3])
def test_the_check_ends_as_the_gate_does(project, code):
    assert check(project, "2.3.6\r\n", "2.3.8\n", gate_that_exits_with(project, code)) == (
        code,
        "compare spconv@2.3.6 spconv@2.3.8 --suite brief --max-processes 4 --markdown\n",
    )


def test_a_pull_request_that_leaves_the_version_alone_passes_without_measuring(project):
    assert check(project, "2.3.8\r\n", "2.3.8\n", gate_that_exits_with(project, 1)) == (0, "")


def test_a_baseline_that_cannot_be_read_fails_the_check(project):
    code, summary = check(project, None, "", gate_that_exits_with(project, 0))
    assert code != 0
    assert summary == ""


@pytest.mark.slow
def test_it_compares_two_real_versions(project):
    code, summary = check(project, "2.3.6\r\n", "2.3.8\n", sysconfig.get_path("scripts"))
    headline = {0: "No regression", 1: "Regression", 3: "Inconclusive"}[code]
    assert summary.startswith(f"### {headline}: spconv@2.3.8 against spconv@2.3.6")
    assert [case.status for case in project.cases().values()] == ["ok", "ok"]
