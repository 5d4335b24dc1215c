"""`sparsebench profile` on real workers. Times are only compared with waits that the tests plant."""

import json
import sys

import pytest

from sparsebench.common.profiles import EngineProfile, HostLimits, Span
from sparsebench.common.records import Int8Facts, LayerFacts
from sparsebench.report.console import profile as printing
from sparsebench.results.analysis.profile import Profile
from support import made_up_records
from support.paths import ROOT
from support.small_model import small_model

BRIEF = ["--suite", "brief"]


def ranges(path):
    """By process, the names of the trace's ranges."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {one["pid"]: one["args"]["name"].split()[0] for one in events if one["name"] == "process_name"}
    marked = [one for one in events if one.get("cat") == "user_annotation"]
    return {name: {one["name"] for one in marked if one["pid"] == pid} for pid, name in names.items()}


def test_a_users_layers_maps_and_code_are_named_alike_as_written_and_on_another_engine(project):
    small_model(project, nap_s=0.1)
    engines = ["--engine=spconv", "--engine=reference"]
    found = project.json("profile", "small", *BRIEF, *engines, "--trace", "trace.json")

    assert [one["engine"] for one in found["engines"]] == ["spconv-as-written", "reference"]
    for one in found["engines"]:
        costs = one["costs"]
        assert (costs[0]["kind"], costs[0]["name"]) == ("between", "after stem.0")
        assert costs[0]["ms"] >= 100
        assert {cost["name"] for cost in costs if cost["limit"]} == {"stem.0", "down", "head"}
        assert {cost["name"] for cost in costs if cost["kind"] == "map"} == {"stem.0", "down"}
        assert sum(cost["share"] for cost in costs) == pytest.approx(1)
    marked = {"pass", "stem.0", "down", "head", "kernel map: stem.0", "kernel map: down"}
    assert ranges(project.path / "trace.json") == {"spconv-as-written": marked, "reference": marked}
    assert not (project.path / "results").exists()


def test_a_wrong_engine_has_no_speed_and_no_trace(project):
    engines = ["--engine=reference", "--engine", project.faulty("mirrored")]
    printed = project.cli("profile", "tiny", *BRIEF, *engines, "--trace=trace.json", "--top=2", code=1).stdout
    assert "mirrored is mismatch, so it has no speed: layer stem is the first to diverge" in printed
    assert "reference ms" in printed
    assert "mirrored ms" not in printed
    assert list(ranges(project.path / "trace.json")) == ["reference"]


@pytest.mark.slow
def test_an_engine_that_is_wrong_only_while_it_is_watched_has_no_speed(project):
    project.write(
        "adapters/shy.py",
        "from .reference import Reference\n\n"
        "class Shy(Reference):\n"
        "    def tensor(self, coords, feats, level):\n"
        "        return super().tensor(coords, feats if self.clock is None else 2 * feats, level)\n",
    )
    project.write("envs/shy.yaml", {"extends": "reference", "adapter": "shy"})
    (found,) = project.json("profile", "tiny", *BRIEF, "--engine=shy", code=1)["engines"]
    assert (found["status"], found["latency_ms"], found["costs"]) == ("mismatch", None, [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "say with --engine"),
        (["--engine=reference", "--precision=fp32,bf16"], "one precision"),
        (["--engine=reference", "--trace=notes.json"], "is no trace"),
        (["--engine=reference", "--trace=nowhere/trace.json"], "no folder"),
    ],
)
def test_bad_usage_is_refused_and_overwrites_nothing(project, flags, message):
    notes = project.write("notes.json", "{}")
    assert message in project.cli("profile", "tiny", *BRIEF, *flags, code=2).stderr
    assert notes.read_text() == "{}"


def test_each_layer_is_held_to_the_limit_that_binds_it_in_its_own_precision(capsys):
    facts = made_up_records.record(made_up_records.case("fast"))
    facts.precision, facts.workload.int8 = "int8", Int8Facts("", "", ["narrow", "swift", "thin"], {"wide": "first"})
    facts.input.frames = facts.input.frames[:1]
    facts.layers = [LayerFacts(name, "subm k3", 100, 100, 1, 50_000, 1000) for name in ("wide", "narrow", "swift")]
    facts.layers.append(LayerFacts("thin", "linear", 1, 1, 1, 1, 50_000_000))
    limits = HostLimits({"fp32": 100, "int8": 400}, [(1000, 100), (10_000_000, 10), (100_000_000, 5)])
    spans = [Span("layer", name, ms) for name, ms in {"wide": 20, "narrow": 10, "swift": 1, "thin": 50}.items()]
    profile = Profile.of(facts, facts.host, [EngineProfile(facts.cases[0], [spans], limits)])

    printing.print_terminal(profile, top=4)
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if " sites " in line}
    assert {name: (row[-5], row[-1]) for name, row in rows.items()} == {
        "wide": ("arithmetic", "50%"),
        "narrow": ("arithmetic", "25%"),
        "swift": ("arithmetic", "above"),
        "thin": ("memory", "10%"),
    }


def test_the_report_opens_with_the_fastest_engines_costliest_places(project):
    made_up_records.save(project.path / "results", made_up_records.record(made_up_records.case("fast")))
    project.cli("report")
    opening = (project.path / "reports/report.md").read_text().partition("\n## ")[2].partition("\n## ")[0]
    assert "fast spends" in opening
    assert "Costliest: stem (" in opening


NOTING_RANGES = """
import torch
from .reference import Reference


def note(line):
    with open({log!r}, "a") as log:
        print(line, file=log)


torch.cuda.nvtx.range_push = note
torch.cuda.nvtx.range_pop = lambda: note("end")


class Noting(Reference):
    pass
"""


@pytest.mark.slow
def test_on_a_simulated_card_each_layer_and_map_has_an_nvtx_range(project, own_cache):
    card, log = ROOT / "tests/simulated_card", project.path / "ranges"
    python = project.write("python", f'#!/bin/sh\nPYTHONPATH="{card}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    project.write("profiles/targets/a100.yaml", {"python": str(python)})
    project.write("adapters/noting.py", NOTING_RANGES.format(log=str(log)))
    project.write("envs/noting.yaml", {"adapter": "noting"})
    flags = ["--target=a100", "--precision=fp16", "--engine=noting", "--trace=trace.json"]
    printed = project.cli(
        "profile", "tiny", *BRIEF, *flags, env={"PYTHONPATH": f"{card}:{ROOT / 'harness'}"}, errors="strict"
    ).stdout

    assert "GFLOP/s in fp16" in printed
    noted = log.read_text().splitlines()
    assert noted[:5] == ["pass", "stem", "kernel map: stem", "end", "end"]
    assert noted.count("end") == len(noted) / 2
    assert ranges(project.path / "trace.json")["noting"] == set(noted) - {"end"}
