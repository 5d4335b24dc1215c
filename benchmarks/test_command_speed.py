"""How long commands take, start-up included: pytest benchmarks/test_command_speed.py --benchmark-columns=median"""

from __future__ import annotations

import random
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from test_input_speed import save_scan

from sparsebench.cache.locations import BUNDLED
from sparsebench.common.records import Record
from support.made_up_records import LAYERS, case, record, save

WORKLOADS, LAYER_COUNT, SITES, HISTORY_CASES = 5, 40, 1500, 10_000


def full_size(workload: int, engines: int, day: int) -> Record:
    """As large as a real record: 30 kB with two engines."""
    made = record(
        *(
            case(f"engine{i}", 10 * (i + 1) * random.gauss(1, 0.03), version=f"1.{day // 100}", passes=12)
            for i in range(engines)
        ),
        workload=f"net{workload}",
        day=day,
        layers=[replace(LAYERS[0], name=f"backbone.blocks.{i}.conv") for i in range(LAYER_COUNT)],
    )
    made.input.top_down = [(random.randrange(1000), random.randrange(1000)) for _ in range(SITES)]
    for one in made.cases:
        for process in one.processes:
            process.layer_ms = {layer.name: round(random.uniform(0.2, 0.9), 6) for layer in made.layers}
            process.map_ms_by_layer = {layer.name: 0.123456 for layer in made.layers[::4]}
    return made


@pytest.fixture(scope="module")
def history(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Two engines to a record, which makes the most files for a number of cases."""
    folder = tmp_path_factory.mktemp("history")
    for index in range(HISTORY_CASES // 2):
        save(folder / "results" / str(index % WORKLOADS), full_size(index % WORKLOADS, 2, index // WORKLOADS))
    return folder


@pytest.fixture(scope="module")
def after_a_run(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("quick")
    execute(folder, "sparsebench run")
    return folder


def execute(folder: Path, command: str) -> None:
    subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder, check=True, capture_output=True)


def timed(benchmark, folder: Path, command: str, rounds: int = 3) -> None:
    benchmark.pedantic(execute, (folder, command), rounds=rounds)
    if command.endswith(" report"):
        benchmark.extra_info["page_mb"] = (folder / "reports/index.html").stat().st_size / 1e6


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "list",
        "run",
        "run full --dry-run",
        "report",
        "recommend",
        "export",
        "doctor --engine spconv",
        "pack --target cpu",
    ],
)
def test_after_the_quick_suite(benchmark, after_a_run, command):
    timed(benchmark, after_a_run, f"sparsebench {command}", rounds=5)


def test_snakemake_with_nothing_to_do(benchmark, after_a_run):
    timed(benchmark, after_a_run, f"snakemake --cores all --snakefile {shlex.quote(str(BUNDLED / 'Snakefile'))}")


@pytest.mark.parametrize("points", [120_000, 1_200_000])
@pytest.mark.parametrize("command", ["inspect", "infer minkunet18-w16 --engine native --output out.npz --input"])
def test_on_a_scan(benchmark, tmp_path, command, points):
    timed(benchmark, tmp_path, f"sparsebench {command} {save_scan(tmp_path / 'scan.bin', points).name}")


def test_report_of_five_engines(benchmark, tmp_path):
    save(tmp_path / "results", *(full_size(workload, 5, 0) for workload in range(WORKLOADS)))
    timed(benchmark, tmp_path, "sparsebench report")


@pytest.mark.parametrize("command", ["report", "recommend", "export"])
def test_on_10000_cases(benchmark, history, command):
    timed(benchmark, history, f"sparsebench {command}", rounds=3 if command == "recommend" else 1)
