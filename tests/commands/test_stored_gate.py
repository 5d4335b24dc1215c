"""`sparsebench compare` on stored runs passes only what it compared."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sparsebench.cli import app
from sparsebench.common.errors import InputError
from sparsebench.common.records import Memory, Telemetry
from support.made_up_records import LAYERS, case, failed, record, save
from support.paths import ROOT

BEFORE, AFTER = Path("before"), Path("after")
STEADY = (0.999, 1, 1.001)
SHARED = Telemetry(readings=9, other_processes=1)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ok(engine, ms=10, **fields):
    return case(engine, ms, STEADY, **fields)


def on_host(name, made):
    made.host.name = name
    return made


def gate(*flags, sides=("before", "after")):
    return CliRunner().invoke(app, ["compare", *sides, "--drift=0", *flags], catch_exceptions=False)


def outcome(*flags, **options):
    return json.loads(gate("--json", *flags, **options).stdout)


def pairs(*flags):
    return [(one["baseline"], one["candidate"], one["verdict"]) for one in outcome(*flags)["comparisons"]]


def assert_ends(code, *words, flags=(), **options):
    """In the terminal's form, in JSON and in Markdown."""
    for form in ([], ["--json"], ["--markdown"]):
        result = gate(*flags, *form, **options)
        assert result.exit_code == code, result.output
        assert [word for word in words if word not in result.stdout.replace("\\", "")] == [], result.stdout


def test_a_second_measurement_that_holds_passes():
    first = record(ok("a"), ok("b"))
    save(BEFORE, first)
    save(AFTER, first, record(ok("a"), ok("b", 5), ok("c"), day=1))
    assert_ends(0, "c on net")
    assert pairs() == [("a", "a", "same"), ("b", "b", "faster")]


def test_a_run_is_not_compared_with_itself():
    made = record(ok("a"))
    (path,) = save(BEFORE, made)
    shutil.copytree(BEFORE, AFTER)
    shutil.copytree(BEFORE, "results")
    for sides in [("before", "after"), ("before", "before"), (str(path), "after"), (made.run, "results")]:
        assert_ends(3, "a on net", "compared with itself", sides=sides)


def test_a_candidate_that_is_an_older_copy_of_the_baseline_does_not_pass():
    first = record(ok("a"))
    save(BEFORE, first, record(ok("a"), day=1))
    save(AFTER, first)
    assert_ends(3, "a on net", "the baseline's own")


@pytest.mark.parametrize(
    ("other", "name"),
    [
        (record(ok("b")), "b on net"),
        (record(ok("a"), workload="second"), "a on second"),
        (record(ok("a"), precision="fp16"), "in fp16"),
        (record(ok("a"), sweep=("batch", 2)), "net batch=2"),
        (record(ok("a"), target="orin"), "orin"),
        (on_host("node-2", record(ok("a"))), "node-2"),
        (record(ok("a"), device="GPU"), "a on net"),
        (record(ok("a"), threads=4), "a on net"),
        (record(ok("a"), digest="another scan"), "a on net"),
    ],
)
@pytest.mark.parametrize("copied", [False, True])
def test_whatever_a_killed_run_did_not_reach_is_named(other, name, copied):
    save(BEFORE, other, record(ok("a"), day=1))
    save(AFTER, *([other] if copied else []), record(ok("a"), day=2))
    assert_ends(3, name, other.id, "with itself" if copied else "missing from the candidate")


def test_an_engine_is_compared_with_another_only_when_both_are_named():
    save(BEFORE, record(ok("a")))
    save(AFTER, record(ok("b", 5), day=1))
    assert_ends(3, "a on net", "missing")
    assert pairs("--engine=a", "--engine=b") == [("a", "b", "faster")]


@pytest.mark.parametrize(
    "later",
    [
        record(ok("b"), day=2),
        record(ok("a@1"), ok("b"), day=2),
        on_host("node-2", record(ok("a@2"), ok("b"), day=2)),
        record(ok("a@2"), ok("b"), day=2, target="other"),
    ],
)
def test_a_later_run_does_not_hide_a_wrong_answer(later):
    first = record(ok("a@1"), ok("b"))
    save(BEFORE, first)
    save(AFTER, first, record(failed("a@2", reason="stem diverges"), ok("b"), day=1), later)
    assert_ends(1, "a@2", "stem diverges")


def test_a_failure_on_either_side_of_a_self_comparison_counts():
    save(BEFORE, record(ok("a"), ok("a (candidate)")))
    save(AFTER, record(ok("a"), day=1))
    assert pairs() == [("a", "a", "same")]
    save(AFTER, record(ok("a"), failed("a (candidate)"), day=2))
    assert pairs() == [("a", "a", "wrong")]


def test_versions_follow_each_other_unless_they_were_run_side_by_side():
    history = record(ok("a@1", 5)), record(ok("a@2"), day=1)
    save(BEFORE, *history)
    save(AFTER, *history, record(ok("a@3"), day=2))
    assert (pairs(), gate().exit_code) == ([("a@2", "a@3", "same")], 0)
    save(BEFORE, record(ok("a@2"), ok("a@3"), day=1.5))
    assert_ends(3, "a@2 on net")


def test_another_node_stands_in_for_one_that_was_not_used_again():
    first = on_host("node-1", record(ok("a")))
    save(BEFORE, first)
    save(AFTER, first, on_host("node-2", record(ok("a"), day=1)))
    assert_ends(0, "host: node-1", "node-2")


def test_each_target_has_its_own_verdict():
    save(BEFORE, record(ok("a")), record(ok("a"), target="orin", device="Orin"))
    save(AFTER, record(ok("a", 20), day=1), record(ok("a"), target="orin", device="Orin", day=2))
    assert "net, target cpu: latency is up 100" in gate().stdout
    assert [gate(*flags).exit_code for flags in ([], ["--target=cpu"], ["--target=orin"])] == [1, 1, 0]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--workload=net", "--workload=second"], "--workload second"),
        (["--engine=a", "--engine=b"], "--engine b"),
        (["--precision=fp32", "--precision=fp16"], "--precision fp16"),
        (["--workload=second"], "--workload second"),
    ],
)
def test_what_a_flag_asks_for_must_have_a_baseline(flags, named):
    save(BEFORE, record(ok("a")))
    save(AFTER, record(ok("a"), day=1), record(ok("b"), workload="second", precision="fp16", day=1))
    assert_ends(0)
    assert_ends(3, named, flags=flags)


@pytest.mark.parametrize("flag", ["--workload", "--engine", "--target"])
def test_a_name_that_neither_run_holds_is_refused(flag):
    save(BEFORE, record(ok("a")))
    save(AFTER, record(ok("a"), day=1))
    with pytest.raises(InputError, match=f"unknown {flag[2:]} 'typo'"):
        gate(f"{flag}=typo")


def test_a_failure_with_no_baseline_is_named():
    save(BEFORE, record(ok("a")))
    save(AFTER, record(ok("a"), failed("b", "crashed"), day=1))
    assert_ends(3, "b on net", "crashed")


@pytest.mark.parametrize("side", [BEFORE, AFTER])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-40],
        lambda text: "",
        lambda text: text.replace('"latency_ms":[', '"latency_ms":[0,'),
        lambda text: json.dumps(json.loads(text) | {"cases": []}),
    ],
)
def test_a_damaged_record_is_named_since_it_may_hold_anything(side, damage):
    save(BEFORE, record(ok("a")))
    save(AFTER, record(ok("a"), day=1))
    (path,) = save(side, record(ok("a", 30), day=2))
    path.write_text(damage(path.read_text()))
    assert_ends(3, f"the damaged record {path}")


def test_two_files_that_disagree_about_one_record_are_named():
    made = record(ok("a"), day=1)
    save(BEFORE, record(ok("a")))
    save(AFTER / "one", replace(made, cases=[failed("a")]))
    save(AFTER / "two", made)
    assert gate().exit_code != 0
    assert "with other results" in gate().stdout


def test_a_newer_format_is_refused_and_not_skipped():
    save(BEFORE, record(ok("a")))
    save(AFTER, record(ok("a"), day=1), record(failed("a"), day=2, format_version=99))
    with pytest.raises(InputError, match="upgrade sparsebench"):
        gate()


def test_a_copy_of_the_published_example_is_no_part_of_the_baseline():
    save(BEFORE, record(ok("a")))
    shutil.copytree(ROOT / "results" / "example", BEFORE / "example")
    save(AFTER, record(ok("a"), day=1))
    assert_ends(0)


def test_a_linked_folder_is_part_of_its_run():
    save(BEFORE, record(ok("a")))
    save(Path("mounted"), record(ok("b")))
    (BEFORE / "board").symlink_to(Path("mounted").absolute())
    (BEFORE / "loop").symlink_to(".")
    save(AFTER, record(ok("a"), day=1))
    assert_ends(3, "b on net")


def test_a_rebuild_of_the_same_version_is_a_listed_change():
    rebuilt = ok("a")
    rebuilt.stack.engine_build = "b1"
    save(BEFORE, record(ok("a")))
    save(AFTER, record(rebuilt, day=1))
    assert outcome()["comparisons"][0]["changes"] == ["engine_build: None -> b1"]


def without_maps(made):
    for process in made.processes:
        process.kernel_map_ms = []
    return replace(made, kernel_maps=None)


@pytest.mark.parametrize(
    ("candidate", "figure"),
    [
        (ok("a", memory=None), "memory was not measured for the candidate"),
        (ok("a"), "memory growth was not measured"),
        (without_maps(ok("a")), "kernel-map time was not measured"),
    ],
)
def test_a_failed_probe_keeps_the_verdict_on_latency_but_does_not_pass(candidate, figure):
    memory = Memory(peak_mb=30, weights_mb=4, process_mb=300, growth_mb_per_frame=0)
    save(BEFORE, record(ok("a", memory=memory)))
    save(AFTER, record(candidate, day=1))
    assert_ends(3, figure)
    assert pairs() == [("a", "a", "same")]


@pytest.mark.parametrize(("map_ms", "code"), [(2.1, 0), (4, 3)])
def test_kernel_maps_that_were_timed_in_one_process_are_still_compared(map_ms, code):
    old, new = without_maps(ok("a")), without_maps(ok("a"))
    old.processes[0].kernel_map_ms, new.processes[0].kernel_map_ms = [2], [map_ms]
    save(BEFORE, record(old))
    save(AFTER, record(new, day=1))
    assert_ends(code)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ok("a", 20, telemetry=SHARED), ok("a", 20)),
        (ok("a"), ok("a", 20, telemetry=SHARED)),
        (ok("a"), replace(failed("a", "out_of_memory"), telemetry=SHARED)),
    ],
)
def test_a_result_that_shared_its_device_neither_passes_nor_blames(old, new):
    save(BEFORE, record(old))
    save(AFTER, record(new, day=1))
    assert_ends(3, "device")


def changed(made, **workload):
    return replace(made, workload=replace(made.workload, **workload))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda made: changed(made, code="other"), "network's code"),
        (lambda made: changed(made, voxels={"size": [0.1] * 3}), "voxels.size"),
        (lambda made: changed(made, network={"width": 2}), "network"),
        (lambda made: changed(made, weights_digest="other"), "weights"),
        (lambda made: changed(made, code=None, parameters=9), "parameter count"),
        (lambda made: replace(changed(made, code=None), layers=LAYERS[:1]), "layers"),
        (lambda made: replace(made, input=replace(made.input, digest="other")), "input"),
    ],
)
@pytest.mark.parametrize("new", [ok("a", 20), failed("a", "out_of_memory")])
def test_a_changed_network_is_never_blamed_on_the_engine(edit, named, new):
    save(BEFORE, record(ok("a")))
    save(AFTER, edit(record(new, day=1)))
    with pytest.raises(InputError, match=f"(?s)cannot be compared.*{named}"):
        gate()
    save(BEFORE, record(ok("a"), workload="second"))
    save(AFTER, record(ok("a"), workload="second", day=1))
    assert_ends(3, "a on net", named)


@pytest.mark.parametrize(
    ("new", "fields", "code"),
    [
        (ok("a", 20), {"identity": "same"}, 1),
        (ok("a", 20, version="2.0"), {}, 1),
        (ok("a", 20), {}, 3),  # the identity changed, and nothing that is recorded did
        (ok("a", 20, version="2.0"), {"code": "a later release"}, 3),
        (ok("a"), {"code": "a later release"}, 0),
    ],
)
def test_format_1_blames_an_engine_only_where_the_network_seems_unchanged(new, fields, code):
    save(BEFORE, record(ok("a"), format_version=1, network_code=None, identity="same"))
    save(AFTER, record(new, format_version=1, network_code=None, day=1, **fields))
    assert_ends(code, *(["format 1"] if code == 3 else []))


def test_a_verdict_says_when_its_frames_were_reduced():
    save(BEFORE, changed(record(ok("a")), reduced=True))
    save(AFTER, changed(record(ok("a"), day=1), reduced=True))
    assert gate().stdout.endswith("No regression: a against a, on reduced frames\n")
    assert "on reduced frames" in gate("--markdown").stdout.splitlines()[0]
    assert outcome()["comparisons"][0]["reduced"] is True


def test_records_of_one_instant_are_ordered_by_id_and_not_by_file_name():
    save(BEFORE, record(ok("a")))
    save(AFTER, record(failed("a"), day=1, id="2", identity="a"), record(ok("a"), day=1, id="1", identity="z"))
    assert pairs() == [("a", "a", "wrong")]
