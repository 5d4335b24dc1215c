"""How long `report` and `recommend` take as commands, start-up included: pytest benchmarks/test_report_speed.py"""

from __future__ import annotations

import random
import subprocess
import sys
from pathlib import Path

import pytest

from sparsebench.records import Record

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made_up_records import LAYERS, case, record, save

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
        layers=[LAYERS[0].model_copy(update={"name": f"backbone.blocks.{i}.conv"}) for i in range(LAYER_COUNT)],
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


def timed(benchmark, folder: Path, command: str, rounds: int) -> None:
    arguments = [sys.executable, "-m", "sparsebench", command]
    options = {"cwd": folder, "check": True, "capture_output": True}
    benchmark.pedantic(subprocess.run, (arguments,), options, rounds=rounds)
    if command == "report":
        benchmark.extra_info["page_mb"] = (folder / "reports/index.html").stat().st_size / 1e6


@pytest.mark.parametrize("engines", [2, 5])
def test_report_of_a_usual_run(benchmark, tmp_path, engines):
    save(tmp_path / "results", *(full_size(workload, engines, 0) for workload in range(WORKLOADS)))
    timed(benchmark, tmp_path, "report", rounds=3)


def test_report_of_10000_cases(benchmark, history):
    timed(benchmark, history, "report", rounds=1)


def test_recommend_from_10000_cases(benchmark, history):
    timed(benchmark, history, "recommend", rounds=3)
