"""Below fp32 each layer is checked alone: a card's honest rounding passes, and a small fault is traced."""

import importlib
from dataclasses import replace
from functools import cache

import pytest
import torch

from simulated_card.simulated_card import simulated_card
from sparsebench.common.parity import compare, tolerance_of
from sparsebench.common.precisions import PRECISIONS
from sparsebench.common.specs import PLUGIN_PACKAGE, EngineSpec, NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.run.infer import frame_from_scan
from sparsebench.worker.checks import diagnosis, forward
from sparsebench.worker.checks.layer_errors import judge_layer
from sparsebench.worker.checks.twins import Twins
from sparsebench.worker.layers import units
from sparsebench.worker.model.network import Network, start_engine, start_oracle
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.training import bound
from sparsebench.worker.model.weights import seed_weights

emulated = importlib.import_module(f"{PLUGIN_PACKAGE}.adapters.emulated")

CPU = torch.device("cpu")
CORNER = {"input": {"simulate": "street32"}, "voxels": {"size": [0.2, 0.2, 8], "range": [0, -6.4, -5, 12.8, 6.4, 3]}}
NARROW = {
    "pillarnet18": {"network": {"widths": [16] * 5, "blocks": [1] * 4}, **CORNER},  # linear, sparse and dense layers
    "minkloc3d": {"network": {"widths": [16, 16, 32], "descriptor": 32}, "input": {"max_points": 800}},
}


@cache
def case(name, training=False):
    workload = load_workload({"extends": name, **NARROW[name]})
    spec = NetworkSpec(workload.backbone, workload.network, workload.voxels, training=training)
    return spec, frame_from_scan(workload)


def spoilt(spec, precision, spoil):
    backbone = build_backbone(spec)
    seed_weights(backbone)
    for unit in units(backbone):
        spoil(unit)
    return Network(backbone, emulated.Emulated(CPU, precision, {}))


def blamed(network, spec, frame):
    weights = forward.folded_weights(spec, network.adapter.dtype)
    found = forward.findings(network, network.upload(frame), weights, CPU, stop=False)
    return {one.layer for one in found if one.parity.fault}


@pytest.fixture
def dense_layers():
    with emulated.DenseLayers():
        yield


@pytest.mark.parametrize("training", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_a_cards_honest_rounding_passes_as_a_whole_and_layer_by_layer(dense_layers, precision, training):
    spec, frame = case("pillarnet18", training)
    network, oracle = bound(spec, emulated.Emulated(CPU, precision, {})), bound(spec, start_oracle())
    ours, exact = (one.arrays(one.run(one.upload(frame))) for one in (network, oracle))
    assert compare(ours, exact, tolerance_of(precision, training)).fault is None
    alone = diagnosis.check_layers(network, spec, network.upload(frame))
    assert alone.layer is None and alone.parity.rel_l2 > 3e-4
    # Cutting bits off shrinks a layer, and rounding to the nearest does not.
    assert 6e-4 < alone.gain < 1e-3 if precision == "tf32" else alone.gain < 1e-4


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("name", NARROW)
def test_a_gain_of_half_a_percent_is_found_in_every_layer(dense_layers, name, precision):
    spec, frame = case(name)
    network = spoilt(spec, precision, lambda unit: unit.weight.data.mul_(1.005))
    assert blamed(network, spec, frame) == {unit.name for unit in units(network.backbone)}


def test_one_wrong_epsilon_passes_as_a_whole_in_fp16_and_is_traced_to_its_layer(dense_layers):
    def spoil(unit):
        if unit.name == "conv2.3.conv1.0":
            unit.norm.eps = 1e-5

    spec, frame = case("pillarnet18")
    network, oracle = spoilt(spec, "fp16", spoil), bound(spec, start_oracle())
    ours, exact = (one.arrays(one.run(one.upload(frame))) for one in (network, oracle))
    assert compare(ours, exact, tolerance_of("fp16", False)).fault is None
    assert blamed(network, spec, frame) == {"conv2.3.conv1.0"}


@pytest.mark.parametrize("layer", ["reader.pfn_layers.shared_mlps.0", "conv3.0", "conv5.3.0"])
def test_a_gain_in_one_weights_gradient_is_traced_in_fp16(dense_layers, layer):
    spec, frame = case("pillarnet18", training=True)
    network = bound(spec, emulated.Emulated(CPU, "fp16", {}))
    (unit,) = (unit for unit in network.learning if unit.name == layer)
    unit.learned.register_hook(lambda gradient: gradient * 1.005)
    found = diagnosis.check_layers(network, spec, network.upload(frame))
    assert found.layer == layer and found.parity.detail.startswith("its weight's gradient: gain 1.0")


def test_a_residual_may_be_given_by_name_and_rows_of_a_new_level_in_any_order():
    class Rolled(emulated.Emulated):
        def kernel_map(self, geometry, fine, coarse):
            if "sites" not in coarse.state:
                super().kernel_map(geometry, fine, coarse)
                coarse.state["sites"] = coarse.state["sites"].roll(1, 0)
            return super().kernel_map(geometry, fine, coarse)

    spec, frame = case("minkloc3d")
    network = bound(spec, Rolled(CPU, "fp16", {}))
    block = network.backbone.stages[0][1][0]
    block.forward = lambda x: block.second(block.first(x), residual=x)
    assert blamed(network, spec, frame) == set()


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True])
def test_the_oracle_runs_on_the_engines_card(monkeypatch, training):
    def run(*arguments):
        result = real(*arguments)
        devices.append(result.values.device.type)
        return result

    (spec, frame), real, devices = case("pillarnet18", training), Twins.run, []
    monkeypatch.setattr(Twins, "run", run)
    with simulated_card():
        network = bound(spec, start_engine(EngineSpec("reference", device="cuda", precision="fp16")))
        found = diagnosis.check_layers(network, spec, network.upload(frame))
    assert found.layer is None and found.parity.rel_l2 > 1e-4
    assert set(devices) == {"cuda"}


@pytest.mark.slow
def test_a_run_in_fp16_gives_no_speed_to_an_engine_with_a_small_gain_in_one_layer(project):
    project.write("envs/emulated.yaml", {"adapter": "emulated"})
    project.run("--precision", "fp16", "--frames", 1, engines=["emulated", project.faulty("gain", "up", amount=1.005)])
    honest, scaled = project.cases().values()
    assert honest.status == "ok" and 1e-4 < honest.layer_rel_l2 < 2e-3 and honest.layer_gain < 1e-4
    assert (scaled.status, scaled.diagnosis.layer) == ("mismatch", "up")
    assert scaled.parity.rel_l2 < scaled.parity.rel_l2_limit and scaled.layer_gain == pytest.approx(0.005, rel=0.1)
    assert [bool(row["latency_ms"]) for row in project.rows()] == [True, False]


def test_the_oracle_moves_to_the_host_when_the_card_has_no_room_for_it(monkeypatch):
    def findings(network, spec, frame, device):
        if device.type == "cuda":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return real(network, spec, frame, device)

    spec, frame = case("minkloc3d")
    network, real = spoilt(spec, "fp16", lambda unit: unit.weight.data.mul_(1.005)), diagnosis.checked_on
    uploaded, network.adapter.device = network.upload(frame), torch.device("cuda")
    monkeypatch.setattr(diagnosis, "checked_on", findings)
    assert diagnosis.check_layers(network, spec, uploaded).layer == "backbone.conv0"


@pytest.mark.parametrize("shape", ["one value everywhere", "dwarfed by its residual", "cancelled by its bias", "tiny"])
def test_rounding_that_does_not_average_out_is_no_fault(shape):
    noise = torch.randn((20_000, 8), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    product, added = {
        "one value everywhere": (torch.full_like(noise, 0.0507), -2.19),
        "dwarfed by its residual": (noise * 1e-4, noise.flip(0).half().double()),
        "cancelled by its bias": (noise + 50, -50),
        "tiny": (noise * 1e-6, 0),
    }[shape]
    ours = (product.half().double() + added).half()
    assert judge_layer("layer", "output", ours, product + added, product, PRECISIONS["fp16"].layer).parity.fault is None


def test_one_wrong_row_is_found_after_the_longest_sum():
    exact = torch.randn((20_000, 8), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ours, limits = exact.half(), PRECISIONS["fp16"].layer.for_sums_of(27, 384)
    ours[7] *= 0.8
    assert "1 of 20,000 rows" in judge_layer("layer", "output", ours, exact, exact, limits).parity.detail
    assert judge_layer("layer", "output", ours, exact, exact, replace(limits, worst_row=1)).parity.fault is None
