"""What can be shown of the native engine's GPU path without a GPU."""

import json

import pytest

from native_gpu.driver import call
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import ensure_frames
from sparsebench.inputs.source import find_source
from sparsebench.run.oracle import network_spec

CORNER = {"voxels": {"range": [6, -1.2, -5, 8.4, 1.2, 3]}, "input": {"usual_voxels": None}}
SMALL = {
    "minkunet34": {"input": {"max_points": 100}, "network": {"widths": [16] * 8, "blocks": [1] * 8}},
    "voxelnext": CORNER,
    "pillarnet18": CORNER,
}
PRODUCTS = {"fp32": [], "tf32": ["tf32"], "fp16": ["f16"], "bf16": ["bf16"], "int8": ["s8"]}
SHARED_BYTES = 99 * 1024  # the least that a card since Ampere gives a block


@pytest.mark.parametrize("name", SMALL)
def test_a_pass_waits_for_the_device_at_most_once_for_each_set_of_sites(name):
    workload = load_workload(name).overridden(SMALL[name], "the test")
    (frame,) = ensure_frames(workload, find_source(workload, frames=1, batch=1)).paths
    found = call("counted", "count_pass", network_spec(workload, None), str(frame))
    assert found["useful"] > 0
    assert 0 < sum(found["waits"].values()) <= found["site_sets"], found["waits"]


@pytest.mark.parametrize(
    "precision", [pytest.param(one, marks=pytest.mark.slow) if one == "bf16" else one for one in PRODUCTS]
)
@pytest.mark.parametrize("capability", [80, *(pytest.param(one, marks=pytest.mark.slow) for one in (87, 90))])
def test_the_largest_tiles_are_pipelined_in_their_own_arithmetic_and_nothing_spills(capability, precision):
    built = call("compiled", "resources", capability, precision, [(16, 96), (64, 96), (64, 256)], precision == "fp16")
    assert [one for one in built if one["spilled_bytes"] or one["shared_bytes"] > SHARED_BYTES] == []
    tiles = [one for one in built if one["kernel"] == "convolution_kernel" and not one["constants"]["THIN"]]
    assert len(tiles) >= 4
    assert all(one["pipelined"] and one["tensor_cores"] == PRODUCTS[precision] for one in tiles)


def test_no_frame_after_the_first_compiles_a_kernel():
    first, *later = call("compiled", "kernels_after_each", [1000, 1, 16, 17, 64, 0, 1024])
    assert first > 0 and set(later) == {first}


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "channels"), [("fp32", (5, 125)), ("tf32", (20, 96)), ("fp16", (64, 192))])
def test_every_tile_shape_is_right_and_multiplies_what_the_benchmark_counts(precision, channels):
    found = call("interpreted", "every_shape", precision, channels)
    assert len(found) > 1
    assert all(one["fault"] is None and one["rel_l2"] < 1e-3 for one in found), found
    assert all(one["multiplied"] == one["counted"] > 0 for one in found), found
    assert all(one["split"] == (channels[1] > 96) for one in found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "cases"),
    [
        (
            "int8",
            ["int8 every kind of tensor", "int8 largest sums", "int8 ties", "2D floor and transposed", "no sites"],
        ),
        ("bf16", ["subm wide channels", "subm 1x1", "2D floor and transposed"]),
        ("fp32", ["inverse of an uneven layer", "dilation, strided", "floor with a stride of 3", "max pooling"]),
    ],
)
def test_narrow_arithmetic_and_unusual_geometries_conform_on_a_simulated_card(precision, cases):
    verdicts, split = call("interpreted", "conformed", precision, cases)
    assert verdicts == dict.fromkeys(cases, "exact")
    assert split


@pytest.mark.parametrize("channels", [(3, 16), (32, 16)])
def test_tf32_operands_are_rounded_to_the_nearest(channels):
    found = call("interpreted", "tf32_layer", channels)
    assert found["from_rounded"] < 1e-6 < 1e-4 < found["from_exact"]
    assert found["keeps_nan"]


def test_tuning_is_paid_once_and_a_damaged_record_of_it_only_costs_that_again(tmp_path):
    first = call("interpreted", "tuned", cache=tmp_path)
    assert first["tuning"] > 1 and first["later"] == 1

    (file,) = tmp_path.rglob("*.json")
    ((layer, shape),) = json.loads(file.read_text()).items()
    assert shape == first["shape"]
    other = [64, 64, 4, 4, None] if shape[0] != 64 else [128, 64, 4, 3, None]
    file.write_text(json.dumps({layer: other}))
    assert call("interpreted", "tuned", cache=tmp_path) == {"tuning": 1, "later": 1, "shape": other}

    file.write_text("{")
    assert call("interpreted", "tuned", cache=tmp_path)["tuning"] > 1
