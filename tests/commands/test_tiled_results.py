"""`export`, `compare`, `recommend` and `report` on the records of tiled maps."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sparsebench.cli import app
from sparsebench.common.errors import InputError
from sparsebench.common.schedule import Thresholds
from sparsebench.results.analysis import gate
from sparsebench.results.analysis.pairing import pair_measured
from sparsebench.results.tiled_records import CloudFacts, TiledCase, TiledMemory, TiledRecord, TiledWorkload
from support.made_up_records import case, record, save
from support.paths import RECORDS

FORMAT_1 = (RECORDS / "tiled-format-1.jsonl").read_text()
WIDE = "--same-within=25"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ok(engine, network_s=9, worker_mb=400, device_mb=None, checked=4, **fields):
    """The other stages take one second, and the driver 100 MB."""
    like = case(engine)
    return TiledCase(
        engine=engine,
        stack=like.stack,
        parity=replace(like.parity, passes=checked),
        voxels=4000,
        checked_voxels=1000 * checked,
        seconds={"binning": 1, "network": network_s},
        memory=TiledMemory(driver_mb=100, worker_mb=worker_mb, device_mb=device_mb),
        **fields,
    )


def failed(engine, status="mismatch"):
    return TiledCase(engine=engine, status=status, reason="tile (0, 0) went wrong")


def tiled(*cases, day=0, device=None, network_code="ne7", **fields):
    """A map of 100,000 points in four tiles."""
    like = vars(record(day=day, device=device))
    shared = "id", "identity", "run", "created", "sparsebench_version", "code", "command", "target", "host", "threads"
    usual = {
        **{name: like[name] for name in shared},
        "precision": "fp32",
        "workload": TiledWorkload(name="seg", weights=None, digest="d", code=network_code),
        "map": CloudFacts(name="town", digest="t", simulated=False, points=100_000, tiles=4, notes=[]),
        "voxel_m": 0.1,
        "tile_m": 25.6,
        "halo_m": 3.2,
        "local_xy": False,
    }
    return TiledRecord(cases=list(cases), **usual | fields)


def keep(folder, *records):
    return [path.rename(path.with_suffix(".jsonl")) for path in save(Path(folder), *records)]


def cli(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


def compared(*flags, sides=("before", "after")):
    return json.loads(cli("compare", *sides, "--json", *flags).stdout)


def answers(*flags):
    return json.loads(cli("recommend", "--json", *flags).stdout)["recommendations"]


def best(*flags):
    return [[(option["engine"], option["tile_m"]) for option in answer["best"]] for answer in answers(*flags)]


def test_export_gives_each_tiled_case_a_row_and_no_speed_to_a_failure():
    keep("results", tiled(ok("a", agreement=0.99, checked=3), failed("b")))
    save(Path("results"), record(case("c"), day=1))
    good, wrong, frames = json.loads(cli("export", "--format=json").stdout)
    expected = {"kind": "tiles", "input": "town", "points_per_s": 10_000, "network_s": 9, "tile_m": 25.6}
    expected |= {"total_memory_mb": 500, "process_memory_mb": 400, "untiled_agreement": 0.99, "tiles_checked": 3}
    expected |= {"parity_rel_l2": 1e-6, "latency_ms": None, "rank": None, "samples_ms": None}
    assert good.items() >= expected.items()
    assert (wrong["status"], wrong["points_per_s"], wrong["total_memory_mb"]) == ("mismatch", None, None)
    assert (frames["kind"], frames["latency_ms"], frames["tile_m"]) == ("frames", pytest.approx(10), None)
    rows = list(csv.DictReader(io.StringIO(cli("export").stdout)))
    assert [(row["points_per_s"], row["rank"]) for row in rows] == [("10000.0", ""), ("", ""), ("", "1")]


def test_a_maps_name_stays_text_in_a_spreadsheet():
    made = tiled(ok("a"))
    made.map.name = "=cmd()"
    keep("results", made)
    assert ",'=cmd()," in cli("export").stdout


def test_pytest_benchmark_gets_no_maps():
    keep("results", tiled(ok("a")))
    with pytest.raises(InputError, match="use csv or json"):
        cli("export", "--format=pytest-benchmark")
    save(Path("results"), record(case("c")))
    benchmarks = json.loads(cli("export", "--format=pytest-benchmark").stdout)["benchmarks"]
    assert [one["name"] for one in benchmarks] == ["net[c]"]


@pytest.mark.parametrize(
    ("new", "flags", "verdict", "code", "words"),
    [
        (ok("a"), [], "inconclusive", 3, "one measurement"),
        (ok("a"), [WIDE], "same", 0, ""),
        (ok("a", 10.5), [WIDE], "inconclusive", 3, ""),
        (ok("a", 13.5), [], "slower", 1, "up 50.0%"),
        (ok("a", 4), [], "faster", 0, ""),
        (ok("a", 4, worker_mb=440), [], "faster", 1, "the worker's memory is up from 400.0 to 440.0 MB"),
        (ok("a", 4, checked=1), [], "faster", 3, "checked 4 tiles before, and 1 now"),
        (ok("a", 4, device_mb=9), [], "faster", 3, "one side only"),
        (failed("a"), [], "wrong", 1, "went wrong"),
        (failed("a", "crashed"), [], "broken", 1, "crashed"),
    ],
)
def test_one_measurement_passes_only_what_the_drift_leaves_certain(new, flags, verdict, code, words):
    keep("before", tiled(ok("a")))
    keep("after", tiled(new, day=1))
    assert [one["verdict"] for one in compared(*flags)["comparisons"]] == [verdict]
    for form in ([], ["--markdown"]):
        done = cli("compare", "before", "after", *flags, *form)
        assert (done.exit_code, words in done.stdout) == (code, True), done.stdout


def test_two_engines_of_one_record_took_no_turns_so_the_drift_still_counts():
    made = tiled(ok("old", device_mb=100), ok("new", 10, device_mb=200), device="GPU")
    (found,) = gate.judge(pair_measured([made]), Thresholds()).comparisons
    assert (found.baseline, found.candidate, found.verdict) == ("old", "new", "inconclusive")
    assert found.latency_ratio.high / found.latency_ratio.estimate == pytest.approx(1.205, abs=1e-3)
    assert found.regressions == ["device memory is up from 100.0 to 200.0 MB"]


def test_each_tile_size_is_paired_with_its_own_newest_result():
    first = tiled(ok("a")), tiled(ok("a", 3), tile_m=51.2)
    keep("before", *first)
    keep("after", *first, tiled(failed("a"), day=1), tiled(ok("a"), day=2))
    found = compared(WIDE)
    assert ([one["verdict"] for one in found["comparisons"]], found["exit_code"]) == (["same"], 3)
    assert ["tile=51.2" in line and "with itself" in line for line in found["uncompared"]] == [True]
    keep("after", tiled(ok("a", 3), tile_m=51.2, day=3))
    assert compared("--same-within=30")["exit_code"] == 0


def test_frames_do_not_stand_in_for_a_missing_map():
    keep("before", tiled(ok("a")))
    save(Path("before"), record(case("a", 20)))
    save(Path("after"), record(case("a", 10), day=1))
    assert "map=town" in compared()["uncompared"][0]
    assert (compared()["exit_code"], compared("--workload=net")["exit_code"]) == (3, 0)


def test_runs_of_maps_can_be_named_by_id():
    old, new = tiled(ok("a")), tiled(failed("a"), day=1)
    keep("results", old, new)
    assert compared(sides=(old.run, new.run))["exit_code"] == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"network_code": "other"}, "network's code"),
        ({"workload": TiledWorkload(name="seg", weights=None, digest="other")}, "network or weights"),
        ({"halo_m": 1.6}, "halo"),
        ({"local_xy": True}, "local x and y"),
        ({"threads": 2}, "threads"),
    ],
)
def test_other_conditions_are_never_blamed_on_the_engine(change, named):
    keep("before", tiled(ok("a")))
    keep("after", tiled(ok("a", 90), day=1, **change))
    with pytest.raises(InputError, match=f"(?s)cannot be compared.*{named}"):
        compared()


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("damage", [{"seconds": {}}, {"memory": None}, {"parity": None}, {"status": "fine"}])
def test_a_damaged_map_is_named_and_keeps_the_gate_from_passing(side, damage):
    keep("before", tiled(ok("a")))
    keep("after", tiled(ok("a", 4), day=1))
    (path,) = keep(side, tiled(replace(ok("a"), **damage), day=2))
    assert (compared()["exit_code"], f"the damaged record {path}" in compared()["uncompared"][0]) == (3, True)
    done = cli("recommend", "--results", side)
    assert (done.exit_code, f"skipping the damaged record {path}" in done.stderr) == (0, True)


def test_recommend_names_an_engine_and_a_tile_size_across_runs():
    keep("results", tiled(ok("a", 19), ok("b", 9)), tiled(ok("b", 4, worker_mb=900), tile_m=51.2, day=1))
    keep("results", tiled(ok("c", 10), day=2))
    assert best() == [[("b", 51.2)]]
    assert best("--max-memory-mb=600") == [[("b", 25.6), ("c", 25.6)]]
    printed = cli("recommend", "--max-memory-mb=600").stdout
    for words in (
        "seg on cpu: a tie",
        "tied: c 1.0 in fp32 with tiles of 25.6 m",
        "map town, 100,000 points",
        "10,000 points a second; 500 MB in all",
        "excluded: b in fp32 with tiles of 51.2 m: the whole process is 1000 MB, over the limit of 600 MB",
        "one measurement",
    ):
        assert words in printed


def test_an_engine_that_is_wrong_in_some_tiles_is_not_recommended_in_others():
    keep("results", tiled(failed("a"), ok("b")), tiled(ok("a", 1, checked=1), tile_m=51.2, day=1))
    assert best() == [[("b", 25.6)]]
    keep("results", tiled(ok("a"), day=2))
    assert best() == [[("a", 51.2)]]
    assert "Only some tiles were checked" in answers()[0]["notes"][0]


@pytest.mark.parametrize("flag", ["--max-latency-ms", "--min-fps", "--max-energy-mj", "--max-score-drop"])
def test_a_limit_on_frames_is_never_met_by_a_map(flag):
    keep("results", tiled(ok("a")))
    done = cli("recommend", f"{flag}=1")
    assert (done.exit_code, f"{flag} does not apply to a tiled map" in done.stdout) == (3, True)
    save(Path("results"), record(case("a"), workload="seg"))
    (answer,) = answers(f"{flag}=1")
    assert (answer["map"], "tiled maps are left out" in answer["notes"][0]) == (None, True)
    assert len(answers()) == 2


def test_agreement_needs_an_untiled_pass_and_a_gpu_its_own_memory():
    keep("results", tiled(ok("a"), device="GPU"))
    assert [cli("recommend", flag).exit_code for flag in ("--min-agreement=0.5", "--max-memory-mb=9999")] == [3, 3]
    keep("results", tiled(ok("a", agreement=0.9, device_mb=50), device="GPU", day=1))
    flags = "--min-agreement=0.5", "--min-agreement=0.95", "--max-memory-mb=60", "--max-rel-l2=1e-9"
    assert [cli("recommend", flag).exit_code for flag in flags] == [0, 1, 0, 1]


def test_a_map_of_format_1_works_in_every_command():
    old = json.loads(FORMAT_1)
    slower = json.loads(FORMAT_1) | {"id": "later"}
    slower["cases"][0]["seconds"]["network"] *= 2
    Path("results").mkdir()
    Path("results/old.jsonl").write_text(FORMAT_1)
    (row,) = json.loads(cli("export", "--format=json").stdout)
    assert row["points_per_s"] == old["map"]["points"] / sum(old["cases"][0]["seconds"].values())
    assert best() == [[(old["cases"][0]["engine"], old["tile_m"])]]
    for fields, code in (({}, 1), ({"identity": "other", "code": "a later release"}, 3)):
        Path("new.jsonl").write_text(json.dumps(slower | fields))
        assert compared(sides=("results", "new.jsonl"))["exit_code"] == code


def test_the_report_shows_the_newest_map_beside_frames():
    keep("results", tiled(ok("a", 19)), tiled(ok("a", 9), day=1))
    save(Path("results"), record(case("c")))
    cli("report")
    page = Path("reports/report.md").read_text()
    assert ("| 10,000 |" in page, "| 5,000 |" in page, "c passed" in page) == (True, False, True)


def test_a_map_does_not_hide_its_workloads_parameter_sweep():
    keep("results", tiled(ok("a")))
    save(Path("results"), record(case("b"), workload="seg", sweep=("batch", 2)))
    assert best() == [[("a", 25.6)], [("b", None)]]
