"""KP-FCNN, and the layers on points that it is made of."""

from dataclasses import replace

import numpy as np
import pytest

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES
from sparsebench.common.specs import EngineSpec, NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.worker.checks import diagnosis, point_conformance
from sparsebench.worker.model.network import Network, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import seed_weights
from support.paths import GOLDEN

SMALL = {"extends": "kpfcnn-deformable", "network": {"width": 8}, "input": {"max_points": 1500}}


def task_of(entry):
    workload = load_workload(entry)
    return NetworkSpec(workload.backbone, workload.network, workload.voxels)


def built(entry):
    return build_backbone(task_of(entry))


def bound(entry, adapter="kdtree", precision="fp32"):
    backbone = built(entry)
    seed_weights(backbone)
    return Network(backbone, start_engine(EngineSpec(adapter, precision=precision)))


def golden_frame():
    golden = np.load(GOLDEN / "kpfcnn.npz")
    return Frame(golden["input.coords"], golden["input.feats"])


@pytest.mark.parametrize(
    ("name", "trainable", "fixed"),
    [("kpfcnn", 18_340_371, 585), ("kpfcnn-s3dis", 24_377_933, 630), ("kpfcnn-s3dis-deformable", 25_587_758, 855)],
)
def test_the_parameter_counts_are_the_authors(name, trainable, fixed):
    backbone = built(name)
    assert sum(value.numel() for value in backbone.parameters()) == trainable
    assert sum(value.numel() for key, value in backbone.named_buffers() if key.endswith("kernel_points")) == fixed


@pytest.mark.parametrize(("adapter", "precision"), [("reference", "fp64"), ("kdtree", "fp32")])
@pytest.mark.parametrize("case", point_conformance.CASES)
def test_each_layer_matches_its_formula_over_all_pairs(case, adapter, precision):
    found = point_conformance.check(case, start_engine(EngineSpec(adapter, precision=precision)))
    assert found.verdict == "exact", found.detail


def test_a_run_judges_the_point_engine_and_each_kind_of_engine_refuses_the_others_network(project):
    workloads = [{**SMALL, "input": {"max_points": 400}}, "tiny"]
    project.write("workloads/suites/both.yaml", {"extends": "brief", "workloads": workloads, "frames": 1})
    project.measure(["kdtree", "spconv"], suite="both", report=True)

    cases = {(record.workload.name, case.engine): case for record in project.records() for case in record.cases}
    points = cases["kpfcnn-deformable", "kdtree"]
    assert (points.status, points.kernel_maps, points.task["label_agreement"]) == ("ok", 13, 1)
    assert all(ms > 0 for process in points.processes for ms in process.kernel_map_ms)
    assert cases["kpfcnn-deformable", "spconv"].status == cases["tiny", "kdtree"].status == "unsupported"
    assert "works on points" in cases["kpfcnn-deformable", "spconv"].reason
    assert "deformed k15" in (project.path / "reports" / "report.md").read_text()


def test_seeded_weights_keep_every_layer_near_unit_size():
    network, sizes = bound("kpfcnn-deformable"), {}
    with network.watching(lambda unit, _, output: sizes.update({unit.name: float(output.square().mean().sqrt())})):
        network.run(network.upload(golden_frame()))
    assert all(0.02 < size < 200 for size in sizes.values()), sizes


@pytest.mark.parametrize(
    ("method", "spoil", "layer", "fault"),
    [
        ("search", lambda real, search: real(replace(search, limit=3)), "encoder_blocks.0.KPConv", "values"),
        (
            "subsample",
            lambda real, fine: replace(real(fine), positions=real(fine).positions + 20_000),
            "encoder_blocks.2.KPConv",
            "sites",
        ),
    ],
)
def test_a_wrong_search_or_subsampling_is_traced_to_its_layer(method, spoil, layer, fault):
    network = bound(SMALL)
    real = getattr(network.adapter, method)
    setattr(network.adapter, method, lambda argument: spoil(real, argument))
    found = diagnosis.explain(network, task_of(SMALL), network.upload(golden_frame()), TOLERANCES["fp32"])
    assert (found.layer, found.fault) == (layer, fault)


def test_a_range_moves_the_grid_and_not_the_answer():
    frame, box = golden_frame(), [-3.84] * 3 + [3.84] * 3
    shifted = replace(frame, coords=frame.coords + np.int32([0, 64, 64, 64]), shape=np.array([128] * 3))
    free, boxed = bound(SMALL), bound({**SMALL, "voxels": {"range": box}})
    ours, theirs = (to_arrays(net.run(net.upload(one))) for net, one in ((boxed, shifted), (free, frame)))
    np.testing.assert_allclose(ours["logits.feats"], theirs["logits.feats"], atol=1e-4)


def test_what_would_give_a_quietly_wrong_answer_is_refused():
    with pytest.raises(Unsupported, match="fp16 would move them"):
        bound(SMALL, "reference", "fp16")
    with pytest.raises(InputError, match="features that begin x, y, z"):
        built({**SMALL, "voxels": {"features": ["one", "x", "y", "z"]}})
    network, frame = bound(SMALL), golden_frame()
    with pytest.raises(InputError, match="inside its own cell"):
        network.run(network.upload(replace(frame, feats=frame.feats * 2)))
    finer = built({**SMALL, "voxels": {"size": 0.03}})
    finer.load_state_dict(built(SMALL).state_dict())
    with pytest.raises(InputError, match="2 times as far apart"):
        Network(finer, network.adapter)
