"""`sparsebench recommend` on stored records."""

import json
import re
import shlex
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sparsebench.cache.digests import file_digest
from sparsebench.cli import app
from sparsebench.common.errors import InputError
from sparsebench.common.records import Int8Cost, Int8Facts, Record, Sustained
from sparsebench.config.workload import load_workload
from sparsebench.results import store
from support.made_up_records import case, evaluation, failed, record, save

RESULTS = Path("results")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ask(flags=""):
    return CliRunner().invoke(app, ["recommend", *flags.split()], catch_exceptions=False)


def answers(flags=""):
    return json.loads(ask(f"--json {flags}").stdout)["recommendations"]


def best(flags=""):
    return [[option["engine"] for option in answer["best"]] for answer in answers(flags)]


def reasons(flags=""):
    return {out["engine"]: "; ".join(out["reasons"]) for answer in answers(flags) for out in answer["excluded"]}


def test_it_names_the_engine_its_settings_the_runner_up_and_why_the_rest_are_out():
    engines = case("slow", 20), case("quick", 10, settings={"algorithm": "hash"}), case("last", 40), failed("wrong")
    save(RESULTS, record(*engines))
    result = ask()
    assert result.exit_code == 0
    for line in (
        "net on cpu: use quick 1.0 in fp32",
        "4 frames of about 1,000 voxels, simulated input, untrained weights",
        "p50 11.0 ms and 90.9 fps from points to outputs, over 12 passes",
        "settings: algorithm=hash",
        "2.00 times as fast as the baseline",
        "300 MB in all, 30.0 of it for a pass",
        "The part for a pass is the `peak MB` of `run`",
        "runner-up, baseline: slow 1.0 in fp32",
        "slower: last",
        "excluded: wrong in fp32: mismatch: it went wrong",
        "PyTorch eager mode, and not with TensorRT",
    ):
        assert line in result.stdout
    assert [result.stdout.count(f"{name} 1.0") for name in ("quick", "slow", "last")] == [1, 1, 1]


def test_engines_that_cannot_be_told_apart_tie():
    save(RESULTS, record(case("a", 10), case("b", 10.1, spread=(1.05, 1, 0.95)), case("c", 20)))
    (answer,) = answers()
    assert (answer["outcome"], best(), answer["runner_up"]["engine"]) == ("tie", [["a", "b"]], "c")
    assert re.findall(r"a tie|tied.*?: \w+", ask().stdout) == ["a tie", "tied, baseline: a", "tied: b"]


def test_a_deadline_counts_voxelisation():
    save(RESULTS, record(case("a", 10)))
    assert best("--max-latency-ms 11") == [["a"]]
    assert reasons("--max-latency-ms 10.5") == {"a": "p50 from points to outputs is 11 ms, over the limit of 10.5 ms"}
    result = ask("--max-latency-ms 10.5")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "net on cpu: none fits")


def test_a_deadline_that_is_barely_met_says_so():
    save(RESULTS, record(case("a", 10)))
    assert "by less than the doubt" in answers("--max-latency-ms 11.1")[0]["notes"][0]
    assert "doubt" not in ask("--max-latency-ms 20").stdout


def test_a_sustained_run_decides_the_deadline_and_the_frame_rate():
    throttled = Sustained(rate_hz=10, samples_ms=[12] * 80 + [62] * 20)
    save(RESULTS, record(case("hot", 10, sustained=throttled), case("cool", 15)))
    assert best("--max-latency-ms 20") == [["hot"]]
    assert best("--max-latency-ms 20 --percentile 90") == [["cool"]]
    assert reasons("--min-fps 50") == {"hot": "the frame rate is 45.45 fps, under the limit of 50 fps"}


def test_a_percentile_that_the_samples_do_not_support_decides_nothing():
    save(RESULTS, record(case("a", 10)))
    flags = "--max-latency-ms 100 --percentile 99"
    assert (ask(flags).exit_code, answers(flags)[0]["outcome"]) == (3, "cannot tell")
    assert "needs more passes than the 12 measured" in reasons(flags)["a"]


def test_the_memory_limit_is_on_the_whole_process_and_missing_is_not_zero():
    save(RESULTS, record(case("unknown", 5, memory=None), case("large", 10, process_mb=900), case("small", 20)))
    assert best("--max-memory-mb 500") == [["small"]]
    assert reasons("--max-memory-mb 500") == {
        "unknown": "the whole process was not measured",
        "large": "the whole process is 900 MB, over the limit of 500 MB",
    }


def test_an_energy_limit_is_not_passed_for_want_of_a_measurement():
    save(RESULTS, record(case("a")))
    assert reasons("--max-energy-mj 1000000") == {"a": "energy was not measured"}
    assert ask("--max-energy-mj 1000000").exit_code == 3


def test_an_energy_limit_can_rule_out_the_fastest():
    save(RESULTS, record(case("hungry", 10, power_w=300), case("frugal", 20, power_w=100), device="A100"))
    assert reasons("--max-energy-mj 2500") == {"hungry": "energy is 3000 mJ, over the limit of 2500 mJ"}
    assert best("--max-energy-mj 2500") == [["frugal"]]
    assert "2,000 mJ a frame" in ask("--max-energy-mj 2500").stdout


def test_on_a_gpu_a_memory_limit_is_on_the_device():
    large, unknown = case("large", process_mb=300), case("unknown", process_mb=300)
    large.memory.device_mb = 900
    save(RESULTS, record(large, unknown, device="A100"))
    assert reasons("--max-memory-mb 500") == {
        "large": "device memory is 900 MB, over the limit of 500 MB",
        "unknown": "device memory was not measured",
    }


def test_where_our_own_engine_leads_the_best_other_is_named_too():
    ours = case("ours", 5, own=True), case("ours-too", 6, own=True)
    save(RESULTS, record(*ours, case("theirs", 10, settings={"mode": "fast"}), case("last", 20)))
    assert [option["engine"] for option in answers()[0]["best_other"]] == ["theirs"]
    assert "use ours 1.0 (sparsebench's own) in fp32" in ask().stdout
    assert re.search("best other engine, baseline: theirs 1.0 in fp32: .*\n    settings: mode=fast", ask().stdout)
    assert answers("--max-latency-ms 8")[0]["best_other"] == []
    assert "excluded, baseline: theirs" in ask("--max-latency-ms 8").stdout


def test_precisions_compete_only_under_an_accuracy_budget():
    exact = case("a", 10, task={"label_agreement": 1, "miou": 0.6, "reference_miou": 0.6})
    rough = case("b", 5, rel_l2=2e-3, task={"label_agreement": 0.98, "miou": 0.58, "reference_miou": 0.6})
    save(RESULTS, record(exact), record(rough, precision="fp16", day=1))
    assert best() == [["a"], ["b"]]
    assert best("--precision fp16") == [["b"]]
    for loose, tight in (
        ("--max-rel-l2 1e-2", "--max-rel-l2 1e-3"),
        ("--min-agreement 0.97", "--min-agreement 0.99"),
        ("--max-score-drop 0.03", "--max-score-drop 0.01"),
    ):
        assert (best(loose), best(tight)) == ([["b"]], [["a"]])


def test_a_small_lead_between_precisions_is_a_tie_since_they_ran_apart():
    save(RESULTS, record(case("a", 10)), record(case("b", 9), precision="fp16", day=1))
    (answer,) = answers("--max-rel-l2 1")
    assert answer["outcome"] == "tie"
    assert "separate runs" in answer["notes"][0]


def test_engines_from_different_runs_are_not_ranked_against_each_other():
    save(RESULTS, record(case("a", 10), case("b", 20)), record(case("c", 1), day=1))
    assert best() == [["a"]]
    assert "not measured in the same run" in reasons()["c"]


def test_an_engine_that_has_since_gone_wrong_is_ruled_out():
    save(RESULTS, record(case("a", 10), case("b", 20)), record(failed("a"), day=1))
    assert best() == [["b"]]
    assert reasons() == {"a": "in a later run, mismatch: it went wrong"}


def test_an_engine_that_compare_measured_against_itself_is_one_choice():
    save(RESULTS, record(case("a"), case("a (candidate)")))
    assert best() == [["a"]]


def test_a_ranking_across_torch_versions_says_so():
    save(RESULTS, record(case("a", 10), case("b", 20, torch="1.12.1")))
    assert "a on torch 2.13.0; b on torch 1.12.1" in answers()[0]["notes"][0]


def test_flags_narrow_the_results_and_a_sweep_gives_way_to_the_workload_itself():
    swept = record(case("s"), sweep=("batch", 4), digest="four")
    save(RESULTS, record(case("a")), swept, record(case("b"), target="orin"), record(case("c"), workload="other"))
    assert best("--target cpu --workload net") == [["a"]]
    assert best("--target orin") == [["b"]]
    with pytest.raises(InputError, match="--target a100; choose among cpu, orin"):
        ask("--target a100")


def test_a_training_step_is_considered_only_by_name():
    step = record(case("b", 30), workload="net-training")
    step.workload.training = True
    save(RESULTS, record(case("a")), step)
    assert (best(), best("--workload net-training")) == ([["a"]], [["b"]])


def test_a_limit_that_is_no_number_is_refused():
    save(RESULTS, record(case("a")))
    assert ask("--min-fps -1").exit_code == 2
    with pytest.raises(InputError, match="--max-latency-ms is inf"):
        ask("--max-latency-ms inf")


def test_the_published_example_is_not_the_users_data():
    save(RESULTS / "example", record(case("theirs")))
    with pytest.raises(InputError, match="no results in results"):
        ask()
    assert best("--results results/example") == [["theirs"]]


def test_superseded_records_are_not_parsed_in_full(monkeypatch):
    paths = save(RESULTS, *(record(case(f"a@{day}", 10 + day), case("b", 15), day=day) for day in range(20)))
    parsed, parse = [], store._parse
    monkeypatch.setattr(store, "_parse", lambda kind, path: parsed.append((kind, path)) or parse(kind, path))
    assert best() == [["b"]]
    assert [path for kind, path in parsed if kind is Record] == paths[-1:]


@pytest.mark.parametrize("damage", [lambda text: text[:-40], lambda text: text.replace('"ok"', '"ko"')])
def test_a_damaged_record_is_named_and_the_one_before_it_answers(damage):
    _, path = save(RESULTS, record(case("a", 10), case("b", 20)), record(case("a", 30), case("b", 20), day=1))
    path.write_text(damage(path.read_text()))
    assert f"skipping the damaged record {path}" in ask().stderr
    assert best() == [["a"]]


def test_a_reformatted_record_still_counts_and_a_newer_format_is_refused():
    old, new = save(RESULTS, record(case("a", 10), case("b", 20)), record(case("a", 30), case("b", 20), day=1))
    new.write_text(json.dumps(json.loads(new.read_text()), indent=2))
    assert best() == [["b"]]
    old.write_text(old.read_text().replace('"format_version":2', '"format_version":12'))
    with pytest.raises(InputError, match="upgrade sparsebench"):
        ask()


def test_names_stay_text_in_json_and_cannot_drive_the_terminal():
    name = 'a"\\ \x1b[2J<b>'
    save(RESULTS, record(case(name)))
    assert best() == [[name]]
    assert "\x1b" not in ask().stdout


def test_a_result_for_an_earlier_network_does_not_compete():
    earlier = record(case("a", 1), case("b", 2), network_code="earlier")
    save(RESULTS, earlier, record(case("b", 20), day=1))
    assert best() == [["b"]]


def test_speed_ups_are_over_what_the_user_would_otherwise_run():
    save(RESULTS, record(case("reference", 100), case("ours", 5, own=True), case("theirs", 20)))
    (answer,) = answers()
    assert (answer["best"][0]["speedup"]["estimate"], answer["runner_up"]["baseline"]) == (pytest.approx(4), True)


def test_a_sole_survivor_is_not_called_a_choice():
    save(RESULTS, record(case("a"), failed("b")), record(case("a"), workload="other"))
    printed = ask().stdout
    assert "net on cpu: only a 1.0 in fp32 fits, so there is nothing to choose from" in printed
    assert "other on cpu: only a 1.0 in fp32 was measured" in printed
    assert [answer["uncontested"] for answer in answers()] == [True, True]


def test_an_evaluation_decides_what_a_precision_costs():
    lucky = {"miou": 0.6, "reference_miou": 0.6}  # on the few timed frames
    full, narrow = record(case("a", 10, task=lucky)), record(case("a", 3, task=lucky), precision="bf16", day=1)
    save(RESULTS, full, narrow, evaluation(full, "a", 0.62), evaluation(narrow, "a", 0.59))
    chosen = {
        flags: answers(flags)[0]["best"][0]["precision"] for flags in ("--max-score-drop 0.05", "--min-score 0.6")
    }
    assert chosen == {"--max-score-drop 0.05": "bf16", "--min-score 0.6": "fp32"}
    assert "mIoU 0.5900 (-0.0300 from fp32) on 100 labelled scans" in ask("--max-score-drop 0.05").stdout
    assert reasons("--max-score-drop 0.01") == {
        "a": "the drop in mIoU on 100 labelled scans is 0.03, over the limit of 0.01"
    }


@pytest.mark.parametrize(
    "other", [{"weights_digest": "retrained"}, {"code": "edited"}, {"voxels": {"size": [0.1] * 3}}, "version", "bf16"]
)
def test_a_score_counts_only_for_the_network_weights_precision_and_version_that_earned_it(other):
    timed = record(case("a"))
    scored = record(
        case("a", version="2.0" if other == "version" else "1.0"), precision="bf16" if other == "bf16" else "fp32"
    )
    if isinstance(other, dict):
        scored.workload = replace(scored.workload, **other)
    save(RESULTS, timed, evaluation(scored, "a", 0.9))
    assert answers("--min-score 0.5")[0]["outcome"] == "cannot tell"
    save(RESULTS, evaluation(timed, "a", 0.9))
    assert best("--min-score 0.5") == [["a"]]


def test_a_drop_is_never_taken_between_two_sets_of_scans():
    full, narrow = record(case("a", 10)), record(case("a", 3), precision="bf16", day=1)
    save(RESULTS, full, narrow, evaluation(full, "a", 0.5, scans="hard"), evaluation(narrow, "a", 0.9, scans="easy"))
    assert "was not measured; `sparsebench evaluate`" in reasons("--max-score-drop 0.01")["a"]


def test_an_engine_that_was_wrong_on_labelled_scans_is_out():
    timed = record(case("a", 10), case("b", 20))
    save(RESULTS, timed, evaluation(timed, "a", None))
    assert (best(), reasons()) == ([["b"]], {"a": "on labelled scans, mismatch: it went wrong"})


def measured_from_files(name, weights, *flags, **fields):
    """A record as `run --workload NAME --weights WEIGHTS` makes it."""
    Path(name).write_text("extends: minkloc3d")
    Path(weights).write_text("trained")
    made = record(case("my-engine", 5), case("b", 20), workload=Path(name).stem, **fields)
    made.command = shlex.join(["sparsebench", "run", "quick", "--workload", name, "--weights", weights, *flags])
    made.workload.voxels = asdict(load_workload(name).voxels)
    made.workload.weights, made.workload.weights_digest = weights, file_digest(Path(weights))
    return made


def test_it_names_the_checkpoint_and_ends_with_the_command_that_deploys_its_answer():
    name, weights = "3 nets; $(mine).yaml", "epoch '9'.pth"
    save(RESULTS, measured_from_files(name, weights, "--engine", "envs/my-engine.yaml", threads=4))
    Path("model_3_nets_mine_my_engine_fp32").mkdir()
    printed = ask().stdout
    assert f"weights {weights} with SHA-256 {file_digest(Path(weights))}" in printed
    assert shlex.split(printed.splitlines()[-1]) == [
        *("sparsebench", "deploy", name, "--engine", "envs/my-engine.yaml", "--weights", weights),
        *("--threads", "4", "--output", "model_3_nets_mine_my_engine_fp32_2"),
    ]


@pytest.mark.parametrize(
    ("file", "text", "note"),
    [
        ("w.pth", "retrained", "w.pth does not hold the weights that were measured"),
        ("net.yaml", "{extends: minkloc3d, voxels: {size: 0.5}}", "net.yaml has changed"),
    ],
)
def test_no_command_deploys_another_network_than_was_measured(file, text, note):
    save(RESULTS, measured_from_files("net.yaml", "w.pth"))
    Path(file).write_text(text)
    assert (answers()[0]["deploy"], note in ask().stdout) == (None, True)


def test_a_narrower_precision_is_deployed_only_under_a_budget_or_by_name():
    narrow = measured_from_files("net.yaml", "w.pth", precision="bf16", day=1)
    narrow.cases = [case("my-engine", 1)]
    save(RESULTS, measured_from_files("net.yaml", "w.pth"), narrow)
    assert "--precision" not in ask().stdout
    assert "net on cpu, if bf16 is accurate enough:" in ask().stdout
    for flags in ("--max-rel-l2 0.1", "--precision bf16"):
        assert "--precision bf16" in ask(flags).stdout.splitlines()[-1]


def test_int8_is_judged_by_its_error_against_float64_and_by_a_score_with_the_same_ranges():
    full = measured_from_files("net.yaml", "w.pth")
    narrow = measured_from_files("net.yaml", "w.pth", "--calibrate", "other scans", precision="int8", day=1)
    narrow.cases = [case("my-engine", 1, rel_l2=0, int8=Int8Cost(9e-3, 0.1, True))]
    narrow.workload.int8 = Int8Facts("a.bin", "ranges", ["stem"], {})
    recalibrated = replace(narrow.workload, int8=Int8Facts("b.bin", "others", ["stem"], {}))
    save(
        RESULTS,
        full,
        narrow,
        evaluation(full, "my-engine", 0.6),
        evaluation(narrow, "my-engine", 0.6, workload=recalibrated),
    )
    assert reasons("--max-rel-l2 1e-3") == {"my-engine": "the relative L2 error is 0.009, over the limit of 0.001"}
    assert "with the same --calibrate" in ask("--max-score-drop 0.01").stdout
    save(RESULTS, evaluation(narrow, "my-engine", 0.599))
    assert "--precision int8 --calibrate 'other scans'" in answers("--max-score-drop 0.01")[0]["deploy"]


@pytest.mark.parametrize(("ms", "headline"), [(5, "keep b-as-written"), (10, "a tie, so keep your model as written")])
def test_a_model_as_written_is_the_baseline_and_is_kept_unless_it_is_beaten(ms, headline):
    made = measured_from_files("net.yaml", "w.pth")
    made.cases = [case("b", 10), case("b-as-written", ms, as_written=True)]
    save(RESULTS, made)
    assert (headline in ask().stdout, answers()[0]["deploy"]) == (True, None)
    assert [option["engine"] for option in answers()[0]["best"] if option["baseline"]] == ["b-as-written"]
