"""The manual's examples work as they are printed, and what it points at exists."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import typer

from sparsebench.cli import app
from sparsebench.config.engine import load_engine
from sparsebench.config.request import Request
from sparsebench.config.target import load_target
from sparsebench.run.plan import make_plan
from support.clouds import engine_python, street
from support.paths import RECORDS, ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

BRIEF = {"frames": 1, "schedule": {"looks": [2], "process_s": 0.05}}
NEEDS_HARDWARE = "# needs hardware"
# These depend on the host's speed, which no test asserts.
VERDICTS = {"sparsebench recommend": (0, 1), "sparsebench compare": (0, 1, 3)}
RUN_ELSEWHERE = ("make test", "./nightly-gate.sh")  # by .ci/run, and by test_nightly_gate.py
SMALL_UNET = """
import MinkowskiEngine as ME
from torch import nn


class SmallUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = ME.MinkowskiConvolution(4, 8, kernel_size=3, dimension=3)
        self.block1 = nn.Sequential(ME.MinkowskiConvolution(8, 8, kernel_size=3, dimension=3), ME.MinkowskiReLU())
        self.final = ME.MinkowskiConvolution(8, 19, kernel_size=1, dimension=3)

    def forward(self, x):
        return {"logits": self.final(self.block1(self.stem(x)))}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def listed_files(page):
    """A listing whose first line names a file is that file."""
    named = (re.match(r"# (\S+\.\w+)\n", text) for text in blocks(page, r"\w+"))
    return {match[1]: match.string for match in named if match}


def commands(page):
    """The page's shell commands and Python snippets, in order, but for those that need hardware."""
    for language, text in re.findall(r"^```(sh|console|python)\n(.*?)^```", page.read_text(), re.M | re.S):
        if text.startswith(NEEDS_HARDWARE) or text in listed_files(page).values():
            continue
        lines = text.replace("\\\n", "").splitlines()
        if language == "python":
            yield shlex.join(["python", "-c", text])
        elif language == "console":
            yield from (line[2:] for line in lines if line.startswith("$ "))
        else:
            yield from lines


@pytest.fixture
def reader(project):
    """What the tutorial's reader has, in small: a model, its weights, labelled scans and scans to calibrate on."""
    project.write("small_unet.py", SMALL_UNET)
    shapes = {"stem.kernel": (27, 4, 8), "block1.0.kernel": (27, 8, 8), "final.kernel": (8, 19)}
    seeded = torch.Generator().manual_seed(0)
    weights = {name: torch.randn(shape, generator=seeded) / 5 for name, shape in shapes.items()}
    torch.save(weights, project.path / "small_unet.pth")
    for seed in range(2):
        points = street(800, seed)
        project.write(f"scans/velodyne/00000{seed}.bin", points.tobytes())
        project.write(f"scans/labels/00000{seed}.label", np.where(points[:, 0] > 0, 10, 40).astype("<u4").tobytes())
    project.write("calibration/other.bin", street(800, 2).tobytes())
    project.write("sweep.pcd.bin", np.column_stack([street(200), np.arange(200) % 32]).astype("<f4").tobytes())
    project.write("workloads/unet.yaml", listed_files(DOCS / "tutorial.md")["workloads/unet.yaml"])
    project.write("workloads/suites/quick.yaml", {"workloads": ["minkloc3d"], "engines": ["reference"], **BRIEF})

    # As a checkout in which sparsebench is installed already.
    for name in ("Makefile", "Snakefile", "pyproject.toml"):
        shutil.copy(ROOT / name, project.path)
    project.write(".venv/installed", "")
    (project.path / ".venv/bin").symlink_to(Path(sys.executable).parent)
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page)) and page.name != "extending.md"], ids=lambda page: page.name
)
def test_every_command_runs(reader, page):
    for name, text in listed_files(page).items():
        reader.write(name, text)
    if page.name == "reference.md":  # it reads stored results
        reader.measure()
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command in commands(page):
        if command.startswith(RUN_ELSEWHERE):
            continue
        if command.startswith("sparsebench compare"):
            command = command.replace("compare", "compare --max-processes 4", 1)
        if command.startswith("python") and "unet_int8" in command:  # a deployed package, where its engine is installed
            command = command.replace("python", shlex.quote(str(engine_python("native"))), 1)
        done = subprocess.run(["bash", "-c", command], cwd=reader.path, env=variables, capture_output=True, text=True)
        codes = next((codes for start, codes in VERDICTS.items() if start in command), (0,))
        assert done.returncode in codes and "Traceback" not in done.stderr, f"{command}\n{done.stdout}{done.stderr}"

    if any(reader.path.glob("results/*/*/*.json")):
        assert {case.status for record in reader.records() for case in record.cases} == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize("manual", [DOCS / "extending.md", RECORDS / "extending-e764d34.md"], ids=["now", "e764d34"])
def test_a_user_adds_an_engine_in_two_files_and_a_backbone_in_one(project, manual):
    files = listed_files(manual)
    assert len(files) == 3
    for name, text in files.items():
        project.write(name, text)
    project.write("workloads/suites/quick.yaml", BRIEF)
    for command in commands(manual):
        project.cli(*shlex.split(command)[1:])

    assert [(row["workload"], row["engine"], row["status"]) for row in project.rows()] == [
        ("mynet", "masked", "ok"),
        ("mynet", "spconv", "ok"),
    ]
    page = (project.path / "reports" / "index.html").read_text()
    assert "mynet" in page and "masked" in page


def test_the_example_suite_plans(here):
    here.write("workloads/suites/mine.yaml", blocks(DOCS / "running.md", "yaml")[0])
    assert [job.label for job in make_plan(Request(suite="mine")).jobs][-1] == "voxelnext-near batch=4"


def test_the_example_settings_load(reader, here):
    for page in PAGES:
        for name, text in listed_files(page).items():
            here.write(name, text)
    for workload, flags in {"unet-int8": {}, "my-voxelnext": {"dataset": "my-rig", "scan": ["sweep.pcd.bin"]}}.items():
        (job,) = make_plan(Request(workload=[workload], engine=["native"], **flags)).jobs
        assert job.workload.name == workload
    assert load_target("lab").device == "cuda"
    assert {load_engine(name, load_target("cpu")).adapter for name in ("my-spconv", "boxed")} == {"spconv"}


def test_the_reference_lists_every_command():
    table = (DOCS / "reference.md").read_text().split("## Python API")[0]
    assert [name for name in typer.main.get_command(app).commands if f"`{name}`" not in table] == []


@each_page
def test_the_flags_that_a_page_names_exist(page):
    ours = {flag for command in typer.main.get_command(app).commands.values() for flag in flags_of(command)}
    of_other_programs = {"--config", "--snakefile", "--gpus", "--runtime", "--group-add", "--security-opt", "--int8"}
    named = set(re.findall(r"`(--[\w-]+)", page.read_text()))
    assert named - ours - of_other_programs - {"--help", "--version"} == set()


def flags_of(command):
    return [flag for parameter in command.params for flag in [*parameter.opts, *parameter.secondary_opts]]


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "tests/golden/README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_pages_that_messages_and_comments_name_exist():
    folders = ["harness", "adapters", "workloads", "envs", "profiles", "benchmarks", "tests", "docs/examples"]
    endings = {".py", ".j2", ".yaml", ".yml", ".sh"}
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in endings]
    named = {name for path in files for name in re.findall(r"\bdocs/[\w/-]+\.\w+", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
