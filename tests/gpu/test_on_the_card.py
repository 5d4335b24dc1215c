"""Each engine is right on this device, and our clocks and meters tell the truth about it."""

import json
import statistics
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

from golden.golden_errors import errors_of
from golden.golden_weights import make_state_dict
from sparsebench.common.errors import EngineFailed
from sparsebench.common.files import load_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.specs import ORACLE, NetworkSpec
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.probes.memory import MB, CudaMemory, HostMemory

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
NETWORKS = json.loads(Path(__file__).with_name("networks.json").read_text())  # there is no YAML reader here
FINER_THAN_TF32 = 2e-5


@pytest.fixture(scope="session")
def golden_case(bench):
    """A case's arrays, its network with the authors' weights, and its frame."""

    def prepared(case):
        golden, task = load_arrays(GOLDEN / f"{case}.npz"), asdict(NetworkSpec(**NETWORKS[case], from_points=False))
        source, weights, frame = (bench.root / f"{case}-{part}.npz" for part in ("theirs", "ours", "frame"))
        if not frame.exists():
            np.savez(source, **make_state_dict(GOLDEN / f"{case}.keys.json", int(golden["seed"])))
            with bench.worker(ORACLE, "fp64", "cpu") as ask:
                files = {"source": str(source), "output": str(weights)}
                ask("convert_checkpoint", network=task, prefix=None, layout=None, **files)
            Frame(golden["input.coords"], golden["input.feats"], golden.get("input.shape")).save(frame)
        return golden, {**task, "weights": str(weights)}, str(frame)

    return prepared


def unless_refused(adapter, ask, request, **arguments):
    try:
        return ask(request, **arguments)
    except EngineFailed as failure:
        if failure.status != "unsupported" or adapter == ORACLE:
            raise
        print(f"refused: {failure}")
        return None


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_conformance(bench, adapter, precision):
    with bench.worker(adapter, precision) as ask:
        found = {case: unless_refused(adapter, ask, "conform", case=case, seed=0) for case in ask("conformance_cases")}
    ran = {case: parity for case, parity in found.items() if parity}
    assert ran
    assert {case: parity["detail"] for case, parity in ran.items() if parity["fault"]} == {}
    if precision == "fp32":
        assert max(parity["rel_l2"] for parity in ran.values()) < FINER_THAN_TF32


@pytest.mark.parametrize("case", NETWORKS)
def test_golden(bench, golden_case, adapter, case, tmp_path):
    with bench.worker(adapter) as ask:
        golden, network, frame = golden_case(case)
        if not unless_refused(adapter, ask, "load", network=network):
            pytest.skip(f"{adapter} lacks a layer of {case}")
        ask("infer", frame=frame, output=str(tmp_path / "outputs.npz"))
    errors = errors_of(load_arrays(tmp_path / "outputs.npz"), golden)
    assert len(errors) >= 9 and max(errors.values()) <= 1e-4, errors


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
def test_a_whole_measurement(bench, golden_case, adapter, training, tmp_path):
    with bench.worker(adapter) as ask:
        _, network, frame = golden_case("minkloc3d")
        network["training"] = training
        if not unless_refused(adapter, ask, "load", network=network):
            pytest.skip(f"{adapter} lacks a layer of minkloc3d, or its backward pass")
    with bench.worker(ORACLE, "fp64", "cpu") as ask:
        ask("load", network=network)
        ask("reference_outputs", frame=frame, output=str(tmp_path / "reference.npz"))
    start = {"engine": adapter, "stack": bench.station.probe(bench.interpreter)}
    job = {
        "key": "",
        "label": "minkloc3d",
        "record": {"precision": "fp32", "threads": 1},
        "entrants": [{"case": start, "launch": bench.launch(adapter, "fp32")}],
        "network": network,
        "frames": [frame],
        "references": [str(tmp_path / "reference.npz")],
        "points": [],
        "typical_frame": 0,
        "largest_frame": 0,
        "task": None,
        "positions": [None],
        "sustain_s": None,
        "energy_s": 2,
        "schedule": {
            "looks": [2],
            "error_rate": 0.05,
            "half_width": 0.03,
            "budget_s": 60,
            "process_s": 0.5,
            "timeout_s": 1800,
        },
        "t_quantiles": [12.7],
        "gate": None,
    }
    record = bench.station.measure(job)
    (case,) = record["cases"]
    assert case["status"] == "ok", case["reason"]
    print(json.dumps({key: case[key] for key in ("memory", "telemetry")}), record["host"])
    assert case["memory"]["peak_mb"] > 0
    if bench.device == "cuda":
        assert case["stack"]["cuda"] and case["memory"]["torch_peak_mb"] > 0
    if record["host"]["power_scope"]:
        for process in case["processes"]:  # an engine that we did not wait for would be far slower without a pause
            energy = process["energy"]
            assert 1 < energy["power_w"] < 2000
            assert 1e3 * energy["seconds"] / energy["passes"] < 3 * statistics.median(process["latency_ms"])


def test_the_clock_counts_all_work_between_its_readings_and_none_from_before(bench):
    device = torch.device(bench.device)
    square = torch.rand((4096, 4096) if device.type == "cuda" else (512, 512), device=device)

    def work():
        return [(square @ square)[0, 0] for _ in range(20)][-1]

    work().item()
    start = now_ms(device)
    last = work()
    clocked_ms = now_ms(device) - start
    begun = time.perf_counter()
    last.item()  # it would wait for whatever the clock had not
    assert (time.perf_counter() - begun) * 1e3 < clocked_ms / 4

    work()
    start = now_ms(device)
    assert now_ms(device) - start < clocked_ms / 4


def test_the_meter_finds_a_known_allocation(bench):
    meter = CudaMemory() if bench.device == "cuda" else HostMemory()
    torch.ones(1, dtype=torch.uint8, device=bench.device)  # a kernel's code is loaded on its first use
    before = meter.held()
    meter.reset_peak()
    torch.ones(int(200 * MB), dtype=torch.uint8, device=bench.device)
    assert (meter.peak() - before) / MB == pytest.approx(200, rel=0.1)
