"""docs/examples/nightly-gate.sh, night after night."""

import json
import os
import subprocess
import sysconfig
import zipfile

import pytest

from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.targets.builds import ensure_python
from support.paths import ROOT
from support.small_model import small_model, small_weights

# Prints the two stacks that it is given, and ends as it is told.
STAND_IN = '#!/bin/sh\ncat "$(dirname "$2")/stack.yaml" "$(dirname "$3")/stack.yaml"\nexit "$4"\n'
STATE = "the team's gate"


def night(project, programs, *arguments, **variables):
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    return subprocess.run(
        [ROOT / "docs/examples/nightly-gate.sh", "spconv", *map(str, arguments)],
        cwd=project.path,
        env=os.environ | {"PATH": path, "GATE_STATE": STATE, **variables},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture
def compared(project):
    """Runs a night whose comparison ends with that code, and returns the two stacks."""
    project.write("bin/sparsebench", STAND_IN).chmod(0o755)

    def run(stack, code):
        done = night(project, project.path / "bin", project.write("stack.yaml", f"{stack}\n"), code)
        assert done.returncode == code, done.stderr
        return done.stdout.split()

    return run


@pytest.mark.parametrize("failure", [1, 2, 3])
def test_only_a_stack_that_passed_becomes_the_baseline(compared, failure):
    assert compared("broken", failure) == ["broken", "broken"]
    assert compared("monday", 0) == ["monday", "monday"]
    assert compared("tuesday", failure) == ["monday", "tuesday"]
    assert compared("wednesday", 0) == ["monday", "wednesday"]
    assert compared("thursday", 0) == ["wednesday", "thursday"]


def test_a_regression_can_be_accepted_and_only_the_gates_own_old_stacks_are_deleted(project, compared):
    notes = project.write(f"{STATE}/night-notes/why.txt", "mine")
    compared("monday", 0)
    compared("tuesday", 1)
    subprocess.run(["cp", "-PT", "latest", "baseline"], cwd=project.path / STATE, check=True)
    assert compared("wednesday", 1) == ["tuesday", "wednesday"]
    kept = {path.read_text() for path in (project.path / STATE).glob("night-*/stack.yaml")}
    assert kept == {"tuesday\n", "wednesday\n"}
    assert notes.exists()


def test_a_stack_that_cannot_be_installed_fails_the_night_and_leaves_the_baseline(project, compared):
    compared("monday", 0)
    requirements = project.write("requirements.txt", "")
    assert night(project, project.path / "bin", requirements, 0, GATE_PYTHON="false").returncode == 2
    assert compared("wednesday", 0) == ["monday", "wednesday"]


def stack_wheel(project, version, start_up=""):
    """Stands for torch and spconv without a download: it puts the tests' own on the path."""
    python = ensure_python(load_engine("spconv", load_target("cpu")), load_target("cpu"))
    packages = next(python.parents[1].glob("lib/*/site-packages"))
    name, about = f"stack-{version}-py3-none-any.whl", f"stack-{version}.dist-info"
    with zipfile.ZipFile(project.path / name, "w") as wheel:
        wheel.writestr("stack.pth", f"import site; site.addsitedir({str(packages)!r}); {start_up}\n")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: stack\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return project.write("requirements.txt", f"./{name}\n")


@pytest.mark.slow
def test_a_slower_stack_is_caught_on_the_night_that_the_checkpoint_is_retrained(here):
    small_model(here)
    flags = ["--suite=brief", "--workload=small", "--weights=best.npz", "--max-processes=4", "--json"]
    noise = ["--min-change=100", "--same-within=1000", "--kernel-map-change=1000", "--memory-change=100"]
    scripts = sysconfig.get_path("scripts")

    small_weights(here, "best.npz", seed=1)
    first = night(here, scripts, stack_wheel(here, "1.0"), *flags, *noise)
    assert first.returncode == 0, first.stdout + first.stderr
    baseline = (here.path / STATE / "baseline").resolve()

    small_weights(here, "best.npz", seed=2)
    second = night(here, scripts, stack_wheel(here, "2.0", "import os; os.environ['NAP'] = '0.3'"), *flags, *noise)
    assert second.returncode == 1, second.stdout + second.stderr
    (found,) = json.loads(second.stdout)["comparisons"]
    assert (found["verdict"], found["baseline"]) == ("slower", "spconv-baseline-as-written")
    assert "stack: 1.0 -> 2.0" in found["changes"]
    assert (here.path / STATE / "baseline").resolve() == baseline
    assert len({record.workload.weights_digest for record in here.records()}) == 2
