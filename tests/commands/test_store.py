"""Stored results: they open whole, merge by copying, and export."""

import csv
import io
import json
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic import TypeAdapter
from pytest_benchmark.stats import Stats

from sparsebench.common.errors import InputError
from sparsebench.common.records import Record
from sparsebench.results import store
from sparsebench.results.export import WRITERS
from support.made_up_records import case, failed, record
from support.paths import RECORDS, ROOT

# Measured by the release that introduced the format. Never edit or regenerate it.
FORMAT_1 = (RECORDS / "format-1.json").read_text()


def format_1():
    return TypeAdapter(Record).validate_json(FORMAT_1)


def within(now, then):
    """`now`, without the fields that were added since."""
    if isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in then}
    if isinstance(then, list):
        return [within(ours, theirs) for ours, theirs in zip(now, then, strict=True)]
    return now


def assert_whole(opened, text):
    now, then = TypeAdapter(type(opened)).dump_python(opened, mode="json"), json.loads(text)
    assert within(now, then) == then


def changed(**fields):
    return json.dumps(json.loads(FORMAT_1) | fields)


def exported(form, records):
    WRITERS[form](records, out := io.StringIO())
    return out.getvalue()


def assert_holds(now, then):
    """All that was exported then is exported now. More may be."""
    if isinstance(then, dict):
        for key in then.keys() - {"version"}:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for ours, theirs in zip(now, then, strict=True):
            assert_holds(ours, theirs)
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then)


def csv_rows(text):
    def parsed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [{key: parsed(cell) for key, cell in row.items()} for row in csv.DictReader(io.StringIO(text))]


@pytest.mark.parametrize("form", WRITERS)
def test_a_record_of_format_1_exports_what_its_own_release_did(form):
    parse = csv_rows if form == "csv" else json.loads
    then = (RECORDS / f"format-1.{form}.export").read_text()
    assert_holds(parse(exported(form, [format_1()])), parse(then))


def test_the_published_example_opens_whole():
    paths = store.record_paths(ROOT / "results" / "example")
    assert len(paths) >= 6
    for path in paths:
        (opened,) = store.load([path])
        assert_whole(opened, path.read_text())


def test_a_tiled_maps_record_of_format_1_opens_whole_and_is_reported(project):
    text = (RECORDS / "tiled-format-1.jsonl").read_text()  # written by e764d34. Never edit or regenerate it
    (opened,) = store.load([project.write("results/cpu/tiny-unet/old.jsonl", text)])
    assert_whole(opened, text)
    project.cli("report")
    assert f"| {opened.cases[0].agreement:.2%} |" in (project.path / "reports/report.md").read_text()


def test_a_record_of_format_1_opens_whole(project):
    project.write("results/old.json", FORMAT_1)
    assert_whole(project.records()[0], FORMAT_1)
    assert [(row["workload"], row["engine"], row["rank"]) for row in project.rows()] == [
        ("minkloc3d", "reference", "2"),
        ("minkloc3d", "spconv", "1"),
    ]


def test_folders_merge_by_copying_and_a_damaged_record_is_named_and_skipped(project):
    project.write("results/one/a.json", FORMAT_1)
    project.write("results/two/a copy.json", FORMAT_1)
    project.write("results/two/b.json", changed(id="other"))
    project.write("results/two/cut.json", FORMAT_1[:999])
    project.write("results/two/list.json", "[]")
    done = project.cli("export")
    assert len(done.stdout.splitlines()) == 1 + 2 * 2
    assert "skipping the damaged record results/two/cut.json" in done.stderr
    assert "list.json" in done.stderr


@pytest.mark.parametrize("text", [changed(format_version=99), '{"format_version": 99}'])
def test_a_newer_format_is_refused(project, text):
    with pytest.raises(InputError, match=r"has result format 99.*upgrade"):
        store.load([project.write("results/new.json", text)])


def test_a_record_is_never_overwritten(here):
    record = format_1()
    path = store.add(record)
    with pytest.raises(FileExistsError):
        store.add(replace(record, threads=9))
    assert store.load([path]) == [record]


def test_a_write_that_runs_out_of_room_leaves_nothing_behind_and_loses_nothing(here):
    record = format_1()
    path = store.add(record)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            store.add(replace(record, id="next"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(path.parent.iterdir()) == [path]
    assert store.load([path]) == [record]


def test_names_stay_text_in_a_spreadsheet(project):
    project.write("results/a.json", FORMAT_1.replace('"engine":"spconv"', '"engine":"=SUM(1,2)"'))
    assert project.rows()[1]["engine"] == "'=SUM(1,2)"


def test_the_real_pytest_benchmark_reads_the_export(project):
    project.write("results/a.json", FORMAT_1)
    exported = project.write("now.json", project.cli("export", "--format", "pytest-benchmark").stdout)
    command = [sys.executable, "-m", "pytest_benchmark", "compare", exported, "--columns=median", "--sort=name"]
    printed = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=True).stdout
    line = next(line for line in printed.splitlines() if line.startswith("minkloc3d[spconv]"))
    assert f"{float(project.rows()[1]['latency_ms']):.4f}" in line


def test_the_export_has_every_statistic_that_pytest_benchmark_would_compute():
    made = record(case("a", spread=(0.2, 0.98, 0.99, 1, 1, 1, 1.01, 1.02, 5), passes=1))
    (benchmark,) = json.loads(exported("pytest-benchmark", [made]))["benchmarks"]
    theirs = Stats()
    for seconds in benchmark["stats"]["data"]:
        theirs.update(seconds)
    assert benchmark["stats"].keys() >= set(Stats.fields)
    for name in ("ld15iqr", "hd15iqr", "iqr_outliers", "stddev_outliers", "median"):
        assert benchmark["stats"][name] == pytest.approx(getattr(theirs, name))


def test_the_real_pytest_benchmark_draws_a_histogram_of_the_export(tmp_path):
    pytest.importorskip("pygal")
    (tmp_path / "now.json").write_text(exported("pytest-benchmark", [format_1()]))
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "now.json", "--histogram=boxes"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    (picture,) = tmp_path.glob("boxes*.svg")
    assert "minkloc3d[spconv]" in picture.read_text()


def test_a_speed_is_not_exported_as_the_newest_once_its_engine_has_failed():
    runs = [record(case("a"), case("b")), record(failed("a"), day=1)]
    assert [one["name"] for one in json.loads(exported("pytest-benchmark", runs))["benchmarks"]] == ["net[b]"]


def test_stored_runs_are_compared_with_wider_doubt_and_other_hardware_is_refused(project):
    later = json.loads(changed(id="later", run="20270103T000000-00000000"))
    later["host"].update(name="node-2", driver="560.35")
    for process in later["cases"][1]["processes"]:
        process["latency_ms"] = [ms * 1.5 for ms in process["latency_ms"]]
    project.write("results/before.json", FORMAT_1)
    project.write("results/after.json", json.dumps(later))

    same, slower = project.json("compare", "results/before.json", later["run"], code=1)["comparisons"]
    assert (same["verdict"], slower["verdict"]) == ("inconclusive", "slower")
    assert slower["latency_ratio"]["estimate"] == pytest.approx(1.5)
    assert slower["latency_ratio"]["low"] < 1.3
    assert "driver: None -> 560.35" in slower["changes"]
    printed = project.cli("compare", "results/before.json", "results/after.json", "--engine=reference", code=3).stdout
    assert "Inconclusive: reference against reference" in printed

    for name, change in {
        "hardware": {"host": later["host"] | {"hardware": later["host"]["hardware"] | {"device": "Orin"}}},
        "input": {"input": later["input"] | {"digest": "other"}},
        "precision": {"precision": "fp16"},
    }.items():
        project.write("other.json", json.dumps(later | change))
        assert name in project.cli("compare", "results/before.json", "other.json", code=2).stderr
