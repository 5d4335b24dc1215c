"""The main job, through the command line and through plain Snakemake."""

import itertools
import re

import numpy as np
import pytest

from support.paths import ROOT

PLAIN = ["-s", ROOT / "Snakefile", "--cores", "all", "--config", "suite=brief", "engine=reference,spconv"]


def test_a_run_measures_once_and_then_finds_its_results_stored(project):
    printed = project.run(engines=["reference", "spconv"], module="sparsebench").stdout
    assert re.search(r"tiny +spconv +ok +[\d.]+ .* baseline", printed)
    assert re.search(r"tiny +reference +ok +[\d.]+ .* [\d.]+x", printed)
    assert f"Report: {project.path / 'reports' / 'index.html'}" in printed
    for row in project.rows():
        assert row["status"] == "ok"
        assert float(row["latency_ms"]) > 0 < float(row["kernel_map_ms"])
        assert float(row["peak_memory_mb"]) > 0.1
        assert int(row["kernel_maps"]) > 0
        assert 0 < float(row["parity_rel_l2"]) < 1e-5
    (record,) = project.records()
    spconv = record.cases[1]
    assert (spconv.stack.engine_version, spconv.stack.packages["cumm"], spconv.kernel_maps) == ("2.3.8", "0.7.11", 3)
    assert spconv.parity.passes == sum(len(process.latency_ms) for process in spconv.processes)
    assert "snakemake" not in spconv.stack.packages
    assert "Nothing to measure" in project.run(engines=["reference", "spconv"]).stderr
    assert "Nothing to be done" in project.cli(*PLAIN, module="snakemake").stderr
    assert len(project.records()) == 1

    dry = ["--dry-run", "--engine=reference", "--engine=spconv"]
    assert re.search(r"tiny .* stored", project.run(*dry).stdout)
    backbone = project.path / "workloads" / "tiny.py"
    backbone.write_text(backbone.read_text().replace("width=8", "width=9"))
    assert re.search(r"tiny .* measure", project.run(*dry).stdout)


@pytest.mark.slow
def test_measuring_again_only_adds(project):
    project.run(engines=["reference", "spconv"])
    (record,), (path,) = project.records(), (project.path / "results").rglob("*.json")
    stored = path.read_bytes()
    project.cli(*PLAIN, "again=true", module="snakemake")
    assert [again.identity for again in project.records()] == [record.identity] * 2
    assert path.read_bytes() == stored


@pytest.mark.slow
def test_timing_jobs_are_alone_despite_resources_and_a_second_run(project):
    project.write(
        "adapters/clocked.py",
        "import os, time\nfrom .reference import Reference\n\n"
        "class Clocked(Reference):\n"
        "    def tensor(self, *arguments):\n"
        f"        with open({str(project.path / 'passes')!r}, 'a') as log:\n"
        "            print(time.time(), os.getppid(), file=log)\n"
        "        return super().tensor(*arguments)\n",
    )
    project.write("envs/clocked.yaml", {"adapter": "clocked"})
    project.write("workloads/other.yaml", {"extends": "tiny"})
    plain = ["-s", ROOT / "Snakefile", "--cores", 4, "--set-threads", "measure=1", "--resources", "mem_mb=9999"]
    first = project.start(
        *plain, "--config", "suite=brief", "engine=clocked", "workload=tiny,other", module="snakemake"
    )
    project.run("--frames", 1, engines=["clocked"])
    assert first.communicate() and first.returncode == 0

    jobs = [line.split()[1] for line in sorted((project.path / "passes").read_text().splitlines())]
    assert len(list(itertools.groupby(jobs))) == len(set(jobs)) == len(project.records()) == 3


@pytest.mark.slow
def test_users_scans_give_task_scores_and_a_sustained_run(project):
    random = np.random.default_rng(0)
    rows = ["file,x,y"]
    for i in range(4):
        cloud = np.random.default_rng(i // 2).uniform(-0.3, 0.3, (400, 3)) * [1, 1, 0.02 + i // 2]
        np.save(project.write(f"my scans/{i}.npy", ""), cloud + random.normal(0, 1e-4, cloud.shape))
        rows.append(f"{i}.npy,{i // 2 * 100 + i},0")
    project.write("positions.csv", "\n".join(rows))
    flags = ["--scan", "my scans", "--positions", "positions.csv", "--batch", 2, "--sustain", 0.5]
    printed = project.run("--workload", "minkloc3d", *flags, engines=["spconv"]).stdout

    case = project.cases()["spconv"]
    assert case.task == pytest.approx(
        {"descriptor_cosine": 1, "neighbour_agreement": 1, "recall_at_1": 1, "reference_recall_at_1": 1}
    )
    assert 2 <= len(case.sustained.samples_ms) <= 5  # ten ticks a second
    assert "deadlines at 10 Hz" in printed
    assert "untrained" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--engine", "spcnov"], "unknown engine 'spcnov'. Did you mean spconv?"),
        (["--workload", "pillarnet"], "unknown workload 'pillarnet'"),
        (["--scan", "absent.bin"], "absent.bin: there is no such file"),
        (["--scan", "empty.bin"], "empty.bin: the file is empty"),
        (["--scan", "far.xyz"], "no point is in range"),
        (["--weights", "absent.pth"], "cannot read the weights absent.pth"),
        (["--threads", "0"], "threads: Input should be greater than 0"),
        (["--precision", "int4"], "precision"),
        (["--target", "a100"], "target a100"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(project, tmp_path, arguments, message):
    project.write("empty.bin", "")
    project.write("far.xyz", "50 0 0\n51 1 0\n52 1 1\n")
    done = project.run(
        *arguments, code=2, env={"SPARSEBENCH_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    )
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert not (tmp_path / "cache" / "envs").exists()


def test_an_unknown_key_of_snakemakes_config_is_named(project):
    done = project.cli("-s", ROOT / "Snakefile", "--cores", 1, "--config", "tagret=cpu", module="snakemake", code=2)
    assert "error: --config: unknown key tagret; did you mean target?" in done.stderr


def test_an_unknown_setting_stops_the_run_before_anything_is_measured(project):
    project.write("envs/tuned.yaml", {"extends": "reference", "settings": {"algoritm": "fast"}})
    assert "engine tuned: settings.algoritm" in project.run(engines=["tuned"], code=2).stderr
    assert project.records() == []


def test_list_shows_ours_and_the_users(project):
    printed = project.cli("list").stdout
    assert {"spconv", "voxelnext", "tiny", "quick", "brief", "a100"} <= set(printed.split())
    assert "unusable" not in printed
