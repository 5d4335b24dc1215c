"""What the golden cases do not cover: seeded weights, the pillar layer, and the tolerances' margins."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sparsebench.common.frame import batch
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import EngineSpec, NetworkSpec
from sparsebench.common.voxels import voxelise
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import voxelise_sample
from sparsebench.run.plan import make_plan
from sparsebench.worker.model.network import Network, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import seed_weights

QUICK = {job.workload.name: job for job in make_plan(Request()).jobs}


def seeded(workload):
    backbone = build_backbone(NetworkSpec(workload.backbone, workload.network, workload.voxels))
    seed_weights(backbone)
    return backbone


def on_reference(workload, precision="fp32"):
    return Network(seeded(workload), start_engine(EngineSpec("reference", precision=precision)))


def frame_of(job, sample=0):
    return voxelise_sample(job.source.samples[sample], job.workload)[1].frame


def outputs(network, frame):
    return to_arrays(network.run(network.upload(frame)))


@pytest.mark.parametrize("name", QUICK)
def test_seeded_weights_keep_every_layer_alive_and_the_output_dependent_on_the_input(name):
    network, frame, sizes = on_reference(QUICK[name].workload), frame_of(QUICK[name]), {}

    def note(unit, inputs, output):
        values = getattr(output, "feats", output)
        sizes[unit.name] = float(values.square().mean().sqrt()), float((values != 0).float().mean())

    with network.watching(note):
        plain = outputs(network, frame)
    assert all(0.02 < rms < 200 and alive > 0.15 for rms, alive in sizes.values()), sizes
    nudged = outputs(network, replace(frame, feats=frame.feats * np.float32(1.1)))
    assert compare(nudged, plain, TOLERANCES["fp32"]).rel_l2 > 3e-3


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_passes_its_own_tolerance_and_not_that_of_fp32(precision):
    job = QUICK["minkloc3d"]
    exact, half = (outputs(on_reference(job.workload, p), frame_of(job)) for p in ("fp64", precision))
    assert compare(half, exact, TOLERANCES[precision]).fault is None
    assert compare(half, exact, TOLERANCES["fp32"]).fault == "values"


def test_each_sample_of_a_batch_gets_the_descriptor_that_it_gets_alone():
    job = QUICK["minkloc3d"]
    network, samples = on_reference(job.workload), [frame_of(job, i) for i in range(3)]
    alone = np.concatenate([outputs(network, sample)["descriptor"] for sample in samples])
    np.testing.assert_allclose(outputs(network, batch(samples))["descriptor"], alone, rtol=1e-4)


def test_pillarnets_neck_has_the_authors_parameters_and_vgg_shares_it():
    networks = [seeded(load_workload(f"pillarnet{depth}-detector")) for depth in ("18", "-vgg")]
    for network in networks:
        neck = torch.nn.ModuleList([network.lateral, network.top, network.fuse])
        assert sum(value.numel() for value in neck.parameters()) == 7_510_528
    assert on_reference(load_workload("pillarnet-vgg-detector")).parameters == 12_985_996


@pytest.mark.parametrize(("version", "parameters"), [("paper", 416), ("lts", 288)])
def test_the_pillar_layer_follows_its_versions_formula(version, parameters):
    workload = load_workload({"extends": "pillarnet18", "network": {"version": version}})
    points = np.random.default_rng(0).uniform([3, -2, -2, 0, 0], [3.4, -1.7, 1, 255, 0.45], (300, 5)).astype(np.float32)
    frame = voxelise(points[:, :3].astype(float), points, workload.voxels).frame
    layer = seeded(workload).point_encoder.linear

    shifted = points[:, :3].astype(float) - [-54, -54, -5]
    cells = np.floor(shifted[:, :2] / 0.075)
    centres = np.column_stack([(cells + 0.5) * 0.075, np.full(300, -1.0)])
    columns = {"paper": [points, shifted, shifted - centres], "lts": [(shifted - centres)[:, :2], points]}
    decorated = torch.tensor(np.hstack(columns[version]))
    per_point = layer.double().norm(decorated @ layer.weight.T).relu().detach().numpy()
    expected = [per_point[(cells == (x, y)).all(1)].max(0) for _, y, x in frame.coords]

    network = on_reference(workload, "fp64")
    uploaded = network.upload(frame)
    pillars = network.backbone.point_encoder(uploaded.feats, uploaded.point_rows, uploaded.coords)
    assert network.encoder_parameters == parameters
    np.testing.assert_allclose(pillars, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["centerpoint", "voxelnext-detector", "pillarnet34"])
def test_a_detector_puts_a_point_on_a_border_where_float32_does(name):
    x = (np.arange(1, 1440) * 0.075 - 54).astype(np.float32)
    cells = np.floor((x + np.float32(54)) / np.float32(0.075))
    assert (cells != np.floor((x.astype(float) + 54) / 0.075)).any()
    xyz = np.column_stack([x, np.zeros((len(x), 2))])
    frame = voxelise(xyz, np.zeros((len(x), 5)), load_workload(name).voxels).frame
    assert frame.coords[frame.point_rows, -1].tolist() == cells.tolist()
