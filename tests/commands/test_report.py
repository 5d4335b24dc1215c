"""What the report says, read from its Markdown twin and its figures, and how it treats its folder."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from sparsebench import report
from sparsebench.cli import app
from sparsebench.common.errors import InputError
from sparsebench.common.records import Memory, Published, Sustained, Telemetry
from sparsebench.common.schedule import Thresholds
from sparsebench.report.console import summary, verdicts
from sparsebench.report.content import Bars, Chart, section
from sparsebench.results.analysis import gate, pairing, standings
from support.made_up_records import case, evaluation, failed, record, save

RESULTS, REPORTS = Path("results"), Path("reports")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rendered(folder: Path, *records, baseline=None) -> Path:
    save(folder / RESULTS, *records)
    return report.render(folder / RESULTS, folder / REPORTS, baseline).parent


def twin(folder: Path) -> str:
    return (folder / "report.md").read_text(encoding="utf-8")


def rows(folder: Path, title: str) -> list[dict[str, str]]:
    text = re.search(rf"(?:### |<summary>){re.escape(title)}.*\n\n((?:\|.*\n)+)", twin(folder))[1]
    headers, _, *lines = (line[2:-2].split(" | ") for line in text.splitlines())
    return [dict(zip(headers, line, strict=True)) for line in lines]


def row(folder: Path, title: str, workload: str, engine: str) -> dict[str, str]:
    (found,) = (one for one in rows(folder, title) if (one["Workload"], one["Engine"]) == (workload, engine))
    return found


def drawn(folder: Path, name: str) -> list[str]:
    return [text.text for text in ElementTree.parse(folder / "figures" / f"{name}.svg").iterfind(".//{*}text")]


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    leak = Memory(peak_mb=8, weights_mb=4, process_mb=250, growth_mb_per_frame=0.5, growth_frames=32)
    paced = Sustained(rate_hz=50, samples_ms=[12] * 17 + [25] * 3)
    quick = case("quick", 10, memory=leak, sustained=paced, fused=["relu"], task={"label_agreement": 0.9987})
    quick.processes[0].tuning_ms = 1500
    theirs = Published(source="a paper", speeds={"A100": {"quick": 1.0, "slow": 0.25, "absent": 0.5}})
    clear = record(case("slow", 20, composed=["stem"]), quick, workload="clear", published=theirs)
    clear.input.notes, clear.input.frames[0].outside, clear.input.frames[1].capped = ["recentred"], 77, 5
    close = record(case("slow", 10.1, spread=(1.05, 1, 0.95), torch="1.12.1"), case("quick", 10), workload="close")
    close.sampling.interleaved, close.workload.reduced = False, True
    blind = case("slow", 30, passes=2, kernel_maps=None, memory=None)
    for process in blind.processes:
        process.kernel_map_ms, process.map_ms_by_layer = [], {}
    partly = record(blind, failed("quick"), workload="partly")
    none = record(failed("slow", "timeout", "no answer"), failed("quick", "crashed", "SIGSEGV"), workload="none")
    return rendered(tmp_path_factory.mktemp("usual"), clear, close, partly, none)


def test_it_opens_with_a_sentence_for_each_workload(usual):
    opening = twin(usual).partition("## Latency")[0]
    for sentence in (
        "**clear**: quick is fastest, at 10.0 ms a frame: 2.00 times as fast as slow",
        "It gains most in convolution.",
        "**close**: quick and slow tie, at 10.0 and 10.1 ms a frame",
        "**partly**: Only slow passed. It takes 30.0 ms a frame. quick computed a wrong answer.",
        "**none**: No engine passed, so there is no speed to show. slow timed out. quick crashed.",
        "4 frames of about 1,000 voxels; 12 passes in 3 processes",
        "simulated input; reduced frames; untrained weights",
        "slow on torch 1.12.1; quick on torch 2.13.0",
        "whole processes took turns",
    ):
        assert sentence in opening


def test_a_wrong_answer_has_no_speed_in_any_file(usual):
    assert "0.777" not in twin(usual) + (usual / "index.html").read_text(encoding="utf-8")
    assert [text for text in drawn(usual, "latency") if text.endswith(" ms")] == [
        f"{ms} ms" for ms in ("10.0", "20.0", "10.0", "10.1", "30.0")
    ]
    for title in ("Latency and speed-up", "Stages", "Memory by engine"):
        assert ("partly", "quick") not in [(one["Workload"], one["Engine"]) for one in rows(usual, title)]
    assert {"Workload": "partly", "slow": "ok 1.0e-06", "quick": "mismatch at stem (values)"} in rows(
        usual, "Parity grid"
    )
    assert {"Engine": "quick", "Status": "crashed", "Why": "SIGSEGV", "On": "none"} in rows(usual, "Reasons")


def test_what_was_not_measured_is_a_dash(usual):
    few = row(usual, "Latency and speed-up", "partly", "slow")
    assert (few["Passes"], few["p90 ms"], few["Tuning ms"], "p99 ms" in few) == ("6", "-", "-", False)
    blind = row(usual, "Stages", "partly", "slow")
    assert (blind["Kernel maps ms"], blind["Maps built"], blind["Convolution ms"]) == ("-", "-", "21.0")


def test_the_geometric_mean_counts_only_workloads_that_all_passed(usual):
    (mean,) = rows(usual, "Geometric mean")
    assert (mean["Engine"], mean["Speed-up"][:5], mean["Over"]) == ("quick", "1.42x", "slow")
    assert (mean["Workloads"], mean["Left out"]) == ("clear, close", "none, partly")
    assert row(usual, "Latency and speed-up", "close", "quick")["Speed-up"].endswith(", tie)")


def test_time_is_split_by_stage_map_and_layer(usual):
    stages = list(row(usual, "Stages", "clear", "quick").values())[2:]
    assert stages == ["1.00", "2.00", "5.00", "2.00", "1.00", "1", "1.11"]
    assert rows(usual, "Kernel maps")[0] == {
        "Workload": "clear",
        "Layer": "stem",
        "quick ms": "2.00",
        "slow ms": "4.00",
    }
    stem = rows(usual, "Layers of clear")[0]
    assert (stem["Pairs"], stem["MFLOP"], stem["quick ms"], stem["quick GFLOP/s"]) == ("9,000", "9.00", "7.00", "1.29")


@pytest.mark.parametrize(
    ("title", "engine", "expected"),
    [
        (
            "Latency and speed-up",
            "quick",
            {"Rank": "1", "p90 ms": "10.1", "First call ms": "30.0", "Tuning ms": "1,500"},
        ),
        ("Sustained runs", "quick", {"Frames": "20", "Missed deadlines": "3", "Worst ms": "25.0"}),
        ("Memory by engine", "quick", {"Peak MB": "8.00", "Growth MB per frame": "0.500, grows"}),
        ("Task-level agreement", "quick", {"Label agreement": "0.9987", "Weights": "untrained"}),
        ("Composed and fused", "quick", {"Fused steps": "relu"}),
        ("Composed and fused", "slow", {"Composed layers": "stem"}),
        ("From a paper", "slow", {"Their speed-up": "0.25x", "Our speed-up": "0.50x (0.50 to 0.50)", "Over": "quick"}),
        ("From a paper", "absent", {"Our speed-up": "not run"}),
    ],
)
def test_a_records_facts_reach_their_tables(usual, title, engine, expected):
    assert row(usual, title, "clear", engine).items() >= expected.items()


def test_inputs_and_other_peoples_figures_are_labelled(usual):
    frames = rows(usual, "Frames")[0]
    assert (frames["Points outside the range"], frames["Voxels beyond the cap"]) == ("77", "5")
    assert frames["Notes"] == "simulated input; untrained weights; recentred"
    assert "another data set and another machine" in twin(usual)
    assert "\n    sparsebench run quick\n" in twin(usual)
    assert "simulated input; untrained weights; reduced frames in part" in " ".join(drawn(usual, "latency"))


def test_sections_without_data_do_not_appear_and_each_figure_has_two_files(usual):
    assert not re.search("## (Scaling|History|Targets)|(?i:energy)", twin(usual))
    names = re.findall(r"\(figures/(\w+)\.svg\)", twin(usual))
    assert names == ["latency", "stages", "layers", "memory", "inputs"]
    assert all((usual / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in names)


def test_an_engine_has_one_colour_throughout(usual):
    page = (usual / "index.html").read_text(encoding="utf-8")
    (colour,) = set(re.findall(r'color:(#\w+)"[^>]*>.</span>quick<', page))
    assert colour not in re.findall(r'color:(#\w+)"[^>]*>.</span>slow<', page)
    assert all(
        colour.lower() in (usual / f"figures/{name}.svg").read_text() for name in ("latency", "layers", "memory")
    )


def test_sweeps_history_and_other_targets_get_their_sections(tmp_path):
    sweep = [
        record(
            case("a", 10 * n), case("b", 30 * n) if n < 4 else failed("b"), sweep=("batch", n), batch=n, digest=str(n)
        )
        for n in (1, 2, 4)
    ]
    runs = [record(case("a", ms, version=name), day=day) for day, (name, ms) in enumerate([("1.0", 10), ("1.1", 16)])]
    folder = rendered(tmp_path, *sweep, *runs, record(case("a", 2), target="orin", device="Orin"))
    assert "By batch size, a is fastest at 1 and 2; only a has a result at 4." in twin(folder)
    assert {"batch size", "1", "2", "4"} <= set(drawn(folder, "scaling"))
    assert "Worse than in the run before (see History): a on net on cpu." in twin(folder)
    (step,) = rows(folder, "Steps")
    assert (step["Step"], step["Version"], step["Time ratio"][:5]) == ("slower", "1.0 to 1.1", "1.60x")
    assert "slower" in drawn(folder, "history")
    assert row(folder, "Latency and speed-up", "net on cpu", "a")["Median ms"] == "16.0"
    assert row(folder, "Median latency by target", "net", "a").items() >= {"cpu ms": "16.0", "orin ms": "2.00"}.items()


def test_records_of_one_workload_are_told_apart_and_never_ranked_together(tmp_path):
    folder = rendered(tmp_path, record(case("a", 10)), record(case("a", 5), case("a (candidate)", 5), threads=4))
    assert "**net, 1 thread**: a passed and takes 10.0 ms a frame." in twin(folder)
    assert "**net, 4 threads**: a and a (candidate) tie" in twin(folder)


def test_users_text_stays_text(tmp_path):
    name = "<img src=x>|$\\frac$ [a](b) *c* 点\x07"
    made = record(case(name), case("_b", 20), failed("c", reason=f"{name}\n\n# {name}"), workload=name, target=name)
    made.command, made.host.name = f"run ```\n{name}", name
    folder = rendered(tmp_path, made)
    page = MarkdownIt("commonmark").enable("table").render(twin(folder))
    assert not re.search("<img src=x|<a |<em>|\x07", page)
    assert (page.count("<h1>"), "<td>&lt;img src=x&gt;|$\\frac$ [a](b) *c* 点?</td>" in page) == (1, True)
    assert "<img" not in (folder / "index.html").read_text(encoding="utf-8")
    assert "<img src=x>|$\\frac$ [a](b) *c* 点" in [text.strip() for text in drawn(folder, "latency")]
    assert "_b" in drawn(folder, "memory")


def test_the_command_takes_folders_and_a_baseline_and_names_a_damaged_record():
    save(Path("in"), record(case("a", 10), case("b", 20)))
    Path("in/cut.json").write_text('{"format')
    command = ["report", "--results", "in", "--output", "out", "--baseline"]
    result = CliRunner().invoke(app, [*command, "b"], catch_exceptions=False)
    assert result.stdout == f"Report: {Path('out/index.html').absolute()}\n"
    assert result.stderr.count("skipping the damaged record in/cut.json") == 1
    assert row(Path("out"), "Latency and speed-up", "net", "a")["Speed-up"].startswith("2.00x")
    with pytest.raises(InputError, match="choose one of a, b"):
        CliRunner().invoke(app, [*command, "z"], catch_exceptions=False)


def test_it_renders_again_only_when_needed_and_removes_only_its_own_figures():
    save(RESULTS / "example", record(case("theirs"), workload="published"))
    assert not report.is_current()
    with pytest.raises(InputError, match="no results"):
        report.ensure()
    others = [REPORTS / "example/index.html", REPORTS / "figures/mine.svg", REPORTS / "figures/scaling.png"]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (first,) = save(RESULTS, record(case("a")))
    written = report.ensure().stat()
    assert "published" not in twin(REPORTS)
    assert report.ensure().stat().st_ino == written.st_ino

    heavy = "{'matplotlib', 'pandas', 'scipy', 'jinja2'} & set(sys.modules)"
    check = f"import sys; sys.path[:] = {sys.path}; from sparsebench import report; print(report.is_current(), {heavy})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "True set()\n"

    save(RESULTS, record(failed("a")))
    first.unlink()
    assert not report.is_current()
    report.ensure()
    assert not (REPORTS / "figures/latency.svg").exists()
    assert [path.read_text() for path in others] == ["mine"] * 3
    (REPORTS / "figures/inputs.png").unlink()
    assert not report.is_current()


def test_energy_and_a_disturbed_device_are_shown(tmp_path):
    hot = Telemetry(readings=40, clock_mhz=1095, temperature_c=86, throttled=["temperature"], other_processes=1)
    wrong = failed("wrong")
    wrong.processes[0].energy = case("any", power_w=1).processes[0].energy
    folder = rendered(tmp_path, record(case("a", 10, power_w=250, telemetry=hot), wrong, device="A100"))
    (only,) = rows(folder, "Energy by engine")
    assert (only["Engine"], only["mJ a frame"], only["Power W"]) == ("a", "2,500", "250")
    assert "2,500 mJ" in drawn(folder, "energy")
    assert row(folder, "Device state", "net", "a")["Throttled"] == "temperature"
    opening = twin(folder).partition("## Latency")[0]
    assert "throttled under a (temperature)" in opening and "Something else was using the device" in opening


def test_our_own_engine_is_marked_and_the_best_other_is_named(tmp_path):
    folder = rendered(tmp_path, record(case("slow", 20), case("ours", 5, own=True), case("theirs", 10)))
    assert "ours (sparsebench's own) is fastest" in twin(folder)
    assert "Of the other engines, theirs is fastest, at 10.0 ms." in twin(folder)
    assert "ours (sparsebench's own)" in drawn(folder, "latency")
    assert "## Energy" not in twin(folder)


def test_a_figure_that_leaves_panels_out_says_so():
    chart = Chart("many", "Bars.", [Bars(str(number), []) for number in range(30)], {})
    (shown,) = section("Many", "", chart).blocks
    assert (len(shown.panels), shown.caption) == (24, "Bars. These are the last 24 of 30 panels.")


@pytest.mark.parametrize(
    ("engines", "expected"),
    [
        ("reference ours theirs other", "theirs"),
        ("reference theirs", "theirs"),
        ("ours reference", "reference"),
        ("reference ours ours-too", "ours"),
        ("reference", "reference"),
    ],
)
def test_the_baseline_is_what_the_user_would_otherwise_run(engines, expected):
    cases = [case(name, own=name.startswith("ours")) for name in engines.split()]
    assert standings.baseline_of(record(failed("first"), *cases)) == expected


def test_the_terminal_and_the_report_give_speed_ups_over_it_and_the_tasks_score(capsys):
    task = {"label_agreement": 0.9926, "miou": 0.3056, "reference_miou": 0.3061}
    made = record(case("reference", 100), case("theirs", 20), case("ours", 5, own=True, task=task))
    save(RESULTS, made)
    summary.conclude([made])
    assert re.search(r"ours .* 4\.00x \(4\.00-4\.00\) +mIoU 0\.3056 +99\.26%", capsys.readouterr().out)
    assert "is fastest, at 5.00 ms a frame: 4.00 times as fast as theirs" in twin(REPORTS)
    assert {one["Over"] for one in rows(REPORTS, "Latency and speed-up")} == {"theirs"}


def test_a_gates_row_gives_the_cause_of_its_verdict(capsys):
    unsure = (1.1, 1, 0.9)
    larger = record(case("a"), case("b", spread=unsure, process_mb=600), workload="larger")
    wrong = record(case("a"), failed("b"), workload="wrong")
    noisy = record(case("a"), case("b", spread=unsure), workload="noisy")
    verdicts.print_markdown(gate.judge(pairing.pair_measured([larger, wrong, noisy]), Thresholds()))
    printed = capsys.readouterr().out
    for cells in (
        "larger | regression | peak memory",
        "wrong | wrong | mismatch",
        "noisy | inconclusive | the interval",
    ):
        assert f"| {cells}" in printed


def test_accuracy_is_set_against_the_latency_of_the_same_network_and_precision(tmp_path):
    full, narrow = record(case("a", 10), case("b", 20)), record(case("a", 3), precision="bf16", day=1)
    untimed = evaluation(narrow, "a", 0.4, precision="fp16")
    scored = evaluation(full, "a", 0.62), evaluation(full, "b", None), evaluation(narrow, "a", 0.59), untimed
    folder = rendered(tmp_path, full, narrow, *scored)
    found = {(one["Engine"], one["Precision"]): one for one in rows(folder, "Scores of net")}
    assert {key: (one["mIoU"], one["Drop from fp32"], one["Median ms"]) for key, one in found.items()} == {
        ("a", "fp32"): ("0.6200", "-", "10.0"),
        ("b", "fp32"): ("-", "-", "-"),
        ("a", "bf16"): ("0.5900", "0.0300", "3.00"),
        ("a", "fp16"): ("0.4000", "0.2200", "-"),
    }
    assert [text for text in drawn(folder, "accuracy") if text.startswith(("a ", "b "))] == ["a fp32", "a bf16"]
    assert rows(folder, "Classes of net")[0].items() >= {"IoU": "car", "a fp32": "0.72000"}.items()
    assert "a scores mIoU 0.6200 on 100 labelled scans. b computed a wrong answer on labelled scans" in twin(folder)


def test_evaluations_alone_make_a_report_and_a_damaged_one_is_named(capsys):
    _, path = save(RESULTS, *(evaluation(record(case("a"), day=day), "a", 0.5 + day / 10) for day in (0, 1)))
    path.write_text(path.read_text().replace('"miou":', '"meow":'))
    assert rows(report.ensure().parent, "Scores of net")[0]["mIoU"] == "0.5000"
    assert f"skipping the damaged record {path}" in capsys.readouterr().err
    save(RESULTS, evaluation(record(case("a"), day=2), "a", 0.7))
    assert not report.is_current()


def test_history_follows_each_host_and_stack_and_shows_memory_and_what_changed(tmp_path):
    runs = []
    for day in range(6):
        upgraded = {"version": "1.1", "process_mb": 600} if day >= 4 else {}
        runs.append(record(case("a", 20 if day % 2 else 10, **upgraded), day=day))
        runs[-1].host.name = "odd" if day % 2 else "even"
    folder = rendered(tmp_path, *runs)
    assert {"a on odd", "a on even", "a 1.1"} <= set(drawn(folder, "history"))
    assert {"peak MB", "larger"} <= set(drawn(folder, "history_memory"))
    assert [(one["Host"], one["Step"], one["After MB"]) for one in rows(folder, "Steps")] == [
        ("odd", "larger", "60.0"),
        ("even", "larger", "60.0"),
        ("odd", "slower", "30.0"),  # than on the other host, where it first ran
    ]
    assert rows(folder, "Changes")[0]["What changed"] == "lib: 1.0 -&gt; 1.1"
    assert len(rows(folder, "Hosts and stacks")) == 4
