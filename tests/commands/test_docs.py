"""The manual's examples work as they are printed."""

import re
import shlex

import pytest

from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from support.paths import RECORDS, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize(
    "manual", [ROOT / "docs/extending.md", RECORDS / "extending-e764d34.md"], ids=["now", "e764d34"]
)
def test_a_user_adds_an_engine_in_two_files_and_a_backbone_in_one(project, manual):
    files = blocks(manual, "(?:python|yaml)")
    assert len(files) == 3
    for text in files:
        project.write(text.split()[1], text)
    project.write("workloads/suites/quick.yaml", {"frames": 1, "schedule": {"looks": [2], "process_s": 0.05}})
    for line in blocks(manual, "sh")[0].splitlines():
        project.cli(*shlex.split(line)[1:])

    assert [(row["workload"], row["engine"], row["status"]) for row in project.rows()] == [
        ("mynet", "masked", "ok"),
        ("mynet", "spconv", "ok"),
    ]
    page = (project.path / "reports" / "index.html").read_text()
    assert "mynet" in page and "masked" in page


def test_the_example_suite_plans(here):
    here.write("workloads/suites/mine.yaml", blocks(ROOT / "docs/running.md", "yaml")[0])
    assert [job.label for job in make_plan(Request(suite="mine")).jobs][-1] == "voxelnext-near batch=4"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
