"""An engine that keeps work from frame to frame gets no speed, and one that only tunes itself is left alone."""

import pytest

from support.project import Project

OUTCOMES = {
    "maps": ("unsupported", "keeps work from frame to frame"),
    "last-output": ("unsupported", "keeps work from frame to frame"),
    "outputs": ("mismatch", "layer stem is the first to diverge"),
    "maps-by-size": ("mismatch", "missing"),
    "tunings": ("ok", ""),
}


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("remembering"))
    for keeps in OUTCOMES:
        project.write(f"envs/{keeps}.yaml", {"adapter": "remembering", "settings": {"keeps": keeps}})
    project.measure(OUTCOMES, frames=1)
    return project


@pytest.mark.parametrize("keeps", OUTCOMES)
def test_what_an_engine_keeps_decides_its_status(field, keeps):
    case = field.cases()[keeps]
    assert case.status == OUTCOMES[keeps][0]
    assert OUTCOMES[keeps][1] in case.reason
    assert not case.failed_probes


def test_only_the_honest_tuner_has_a_speed_and_a_rank(field):
    assert {row["engine"] for row in field.rows() if row["latency_ms"] or row["rank"]} == {"tunings"}


def test_doctor_finds_it_too(field):
    printed = field.cli("doctor", "--engine", "maps,outputs", code=1).stdout
    maps, outputs = printed.split("\noutputs: ")
    assert "subm after other frames: remembers: it keeps work from frame to frame" in maps
    assert "subm after other frames: wrong: layer 1 (subm k3): relative L2" in outputs
