"""Each engine is right on this device, and our clocks and meters tell the truth about it."""

import statistics
import time
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import NETWORKS, network_of

from golden.golden_errors import errors_of
from golden.golden_weights import make_state_dict
from sparsebench.common.errors import EngineFailed
from sparsebench.common.files import load_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.records import Case, FrameFacts, InputFacts, JobFacts
from sparsebench.common.schedule import Schedule
from sparsebench.common.specs import ORACLE, EngineEntry, JobSpec
from sparsebench.worker.checks import point_conformance
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.probes.memory import MB, CudaMemory, HostMemory

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
FINER_THAN_TF32 = 2e-5


@pytest.fixture(scope="session")
def golden_case(bench):
    """A case's arrays, its network with the authors' weights, and its frame."""

    def prepared(case):
        golden, network = load_arrays(GOLDEN / f"{case}.npz"), network_of(case, from_points=False)
        source, weights, frame = (bench.root / f"{case}-{part}.npz" for part in ("theirs", "ours", "frame"))
        if not frame.exists():
            np.savez(source, **make_state_dict(GOLDEN / f"{case}.keys.json", int(golden["seed"])))
            with bench.worker(ORACLE, "fp64", "cpu") as ask:
                ask.convert_checkpoint(network, str(source), str(weights), prefix=None, layout=None)
            Frame(golden["input.coords"], golden["input.feats"], golden.get("input.shape")).save(frame)
        return golden, replace(network, weights=str(weights)), str(frame)

    return prepared


def unless_refused(adapter, request, *arguments):
    try:
        return request(*arguments)
    except EngineFailed as failure:
        if failure.status != "unsupported" or adapter == ORACLE:
            raise
        print(f"refused: {failure}")
        return None


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16", "int8"])
def test_conformance(bench, adapter, precision):
    with bench.worker(adapter, precision) as ask:
        cases = ask.conformance_cases()
        if adapter == ORACLE and precision in ("fp16", "bf16"):  # which would move a point, and so are refused
            cases = [case for case in cases if case not in point_conformance.CASES]
        ran = list(filter(None, (unless_refused(adapter, ask.conform, case, 0) for case in cases)))
    assert ran
    assert {one.case: one.detail for one in ran if one.verdict != "exact"} == {}
    if precision == "fp32":
        assert max(one.rel_l2 for one in ran) < FINER_THAN_TF32


@pytest.mark.parametrize("case", NETWORKS)
def test_golden(bench, golden_case, adapter, case, tmp_path):
    with bench.worker(adapter) as ask:
        golden, network, frame = golden_case(case)
        if not unless_refused(adapter, ask.load, network):
            pytest.skip(f"{adapter} lacks a layer of {case}")
        ask.infer(frame, str(tmp_path / "outputs.npz"))
    errors = errors_of(load_arrays(tmp_path / "outputs.npz"), golden)
    assert len(errors) >= 9 and max(errors.values()) <= 1e-4, errors


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
def test_a_whole_measurement(bench, golden_case, adapter, training, tmp_path):
    with bench.worker(adapter) as ask:
        _, network, frame = golden_case("minkloc3d")
        network = replace(network, training=training)
        if not unless_refused(adapter, ask.load, network):
            pytest.skip(f"{adapter} lacks a layer of minkloc3d, or its backward pass")
    with bench.worker(ORACLE, "fp64", "cpu") as ask:
        sizes = ask.load(network)
        ask.reference_outputs(frame, str(tmp_path / "reference.npz"))
    inputs = InputFacts("", True, [FrameFacts([], 0, 0, 0, 0)], [], [], [])
    unread = dict.fromkeys(field.name for field in fields(JobFacts))  # a station reads only those below
    start = Case(adapter, stack=bench.station.probe(bench.interpreter, []))
    job = JobSpec(
        label="minkloc3d",
        facts=replace(JobFacts(**unread), workload=sizes, input=inputs, precision="fp32", threads=1),
        engines=[EngineEntry(start, bench.worker_spec(adapter, "fp32"))],
        network=network,
        frames=[frame],
        references=[str(tmp_path / "reference.npz")],
        points=[],
        task=None,
        positions=None,
        rate_hz=10,
        sustain_s=None,
        energy_s=2,
        schedule=Schedule(looks=(2,), budget_s=60, process_s=0.5, timeout_s=1800),
        t_quantiles=[12.7],
        gate=None,
    )
    measured = bench.station.measure(job)
    (case,) = measured.cases
    assert case.status == "ok", case.reason
    print(case.memory, case.telemetry, measured.host)
    assert case.memory.peak_mb > 0
    if bench.device == "cuda":
        assert case.stack.cuda and case.memory.torch_peak_mb > 0
    if measured.host.power_scope:
        for process in case.processes:  # an engine that we did not wait for would be far slower without a pause
            energy = process.energy
            assert 1 < energy.power_w < 2000
            assert 1e3 * energy.seconds / energy.passes < 3 * statistics.median(process.latency_ms)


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
