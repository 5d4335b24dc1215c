"""With --save: each engine's tuner, and a comparison of all engines, on full-size simulated frames."""

import hashlib
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from networks import NETWORKS, network_of

from sparsebench import __version__
from sparsebench.common import identity
from sparsebench.common.errors import EngineFailed
from sparsebench.common.records import Case, FrameFacts, InputFacts, JobFacts, Record, WorkloadFacts
from sparsebench.common.schedule import Schedule
from sparsebench.common.specs import ORACLE, EngineEntry, JobSpec
from sparsebench.common.voxels import voxelise

BY_WORTH = ["minkunet34c", "voxelnext", "pillarnet18", "centerpoint", "minkloc3d", "pillarnet34"]
SCHEDULE, T_QUANTILE = Schedule(looks=(2,), process_s=0.5, timeout_s=300), 12.706


@pytest.fixture(scope="session")
def saved(pytestconfig):
    return pytestconfig.getoption("save") or pytest.skip("this measures, and needs --save")


@pytest.fixture(scope="session")
def full_size(bench, pytestconfig):
    """A case's frame and its float64 reference, as files, with what a record says of them."""
    from sparsebench.simulator import simulate

    made = {}

    def prepared(case):
        if case not in made:
            network, cloud = network_of(case), simulate(NETWORKS[case]["simulate"], seed=0)
            nearest = np.argsort(np.linalg.norm(cloud.xyz, axis=1))[: pytestconfig.getoption("points")]
            cloud = cloud.select(np.sort(nearest))
            columns = {**dict(zip("xyz", cloud.xyz.T)), **cloud.attributes}
            feats = np.column_stack([columns.get(name, np.ones(len(cloud.xyz))) for name in network.voxels.features])
            points = {"xyz": cloud.xyz, "feats": feats.astype(np.float32)}
            voxels = voxelise(points["xyz"], points["feats"], network.voxels)
            paths = [bench.root / f"{case}-full-{part}.npz" for part in ("points", "frame", "reference")]
            np.savez(paths[0], **points)
            voxels.frame.save(paths[1])
            with bench.worker(ORACLE, "fp64") as ask:
                sizes, layers = ask.load(network), ask.reference_outputs(*map(str, paths[1:]))
            counts = FrameFacts(["seed 0"], len(cloud.xyz), voxels.outside, len(voxels.frame.coords), voxels.capped)
            facts = InputFacts(hashlib.sha256(paths[1].read_bytes()).hexdigest()[:16], True, [counts], [], [], [])
            made[case] = list(map(str, paths)), facts, sizes, layers
        return made[case]

    return prepared


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("case", BY_WORTH[:3])
def test_tuning(saved, bench, full_size, adapter, case, precision):
    if adapter == ORACLE:
        pytest.skip("it is never tuned")
    folder = saved / "tuning" / f"{adapter}-{case}-{precision}"
    with bench.worker(adapter, precision) as ask:
        (_, frame, reference), *_ = full_size(case)
        try:
            ask.load(network_of(case))
        except EngineFailed as failure:
            if failure.status != "unsupported":
                raise
            pytest.skip(f"{adapter}: {failure}")
        folder.mkdir(parents=True, exist_ok=True)
        ask.open_frames([frame], [reference], None)
        found, (checked,) = ask.warm_up(str(folder)), ask.visit_frames()
        (folder / "found.json").write_text(json.dumps({**asdict(found), "layer_ms": ask.layer_times(0)}, indent=1))
    assert not checked.parity.fault, checked.parity.detail


@pytest.mark.parametrize("case", BY_WORTH)
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_comparison(saved, bench, full_size, case, precision, pytestconfig):
    network, ((points, frame, reference), inputs, sizes, layers) = network_of(case), full_size(case)
    name, stack, run = NETWORKS[case]["workload"], bench.station.probe(bench.interpreter, []), identity.new_id()
    reduced = pytestconfig.getoption("points") is not None
    described = network.backbone, network.options, asdict(network.voxels), sizes.parameters, sizes.encoder_parameters
    facts = JobFacts(
        run=run,
        sparsebench_version=__version__,
        code="",
        command="make ten-minutes",
        suite="",
        target=bench.device,
        workload=WorkloadFacts(name, name, *described, weights=None, weights_digest=None, reduced=reduced),
        input=inputs,
        precision=precision,
        threads=1,
        batch=1,
        sweep=None,
        published=None,
        layers=layers,
    )
    engines = [
        EngineEntry(
            Case(one, own=one == "native", stack=replace(stack), adapter=one), bench.worker_spec(one, precision)
        )
        for one in bench.present
    ]
    job = JobSpec(
        label=f"{name} {precision}",
        facts=facts,
        engines=engines,
        network=network,
        frames=[frame],
        references=[reference],
        points=[[points]],
        task=None,
        positions=None,
        rate_hz=10,
        sustain_s=None,
        energy_s=0,
        schedule=SCHEDULE,
        t_quantiles=[T_QUANTILE],
        gate=None,
    )
    found = bench.station.measure(job)
    record = Record(**vars(facts), **vars(found), **vars(identity.stamp(run, run, found.cases, found.host, [])))
    (saved / "results" / name).mkdir(parents=True, exist_ok=True)
    (saved / "results" / name / f"{record.identity}-{record.id}.json").write_bytes(record.to_json())
    assert {one.engine: one.reason for one in found.cases if one.status not in ("ok", "unsupported")} == {}
