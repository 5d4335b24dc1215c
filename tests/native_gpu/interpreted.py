"""The kernels under Triton's interpreter on a simulated A100, in cases beyond the conformance suite's."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from _sparsebench_plugins.adapters.native import Native, gpu
from triton.runtime.interpreter import InterpreterBuilder

from native_gpu.chains import chain_on, frame_for
from native_gpu.counted import multiplied, unseen
from simulated_card.simulated_card import CARD, simulated_card
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.worker.checks import conformance, geometry_conformance, int8_conformance
from sparsebench.worker.geometry import floor, subm, transposed
from sparsebench.worker.model.network import start_oracle, to_arrays

FLAT_U_NET = (subm((3, 1), 2), subm(3, 2), floor(2), transposed(2))  # the second layer takes a residual


def _outputs(network, sites=70, change=lambda feats: feats):
    frame = frame_for(network, sites, side=12)
    return to_arrays(network.run(replace(frame, feats=change(frame.feats))))


def every_shape(precision, channels):
    """For each tile shape: the error, whether a reduction was split, and the operations done and counted."""
    expected, found = _outputs(chain_on(start_oracle(), FLAT_U_NET, channels)), []
    launch, dot = gpu.Convolution._launch, InterpreterBuilder.create_dot

    def counted_launch(layer, y, x, kernel_map, residual, shape):
        launch(layer, y, x, kernel_map, residual, shape)
        with unseen():
            found[-1]["counted"] += multiplied(layer, kernel_map, shape)

    def counted_dot(builder, a, b, *others):
        found[-1]["multiplied"] += 2 * a.data.size * b.data.shape[1]
        return dot(builder, a, b, *others)

    with (
        patch.object(gpu.Convolution, "_launch", counted_launch),
        patch.object(InterpreterBuilder, "create_dot", counted_dot),
        simulated_card() as card,
    ):
        network = chain_on(Native(CARD, precision, {}), FLAT_U_NET, channels)
        for choice in range(max(len(layer.shapes) for layer in network.adapter.layers)):
            for layer in network.adapter.layers:
                layer.shape = layer.shapes[choice % len(layer.shapes)]
            card.launches.clear()
            found.append({"counted": 0, "multiplied": 0})
            parity = compare(_outputs(network), expected, TOLERANCES[precision])
            found[-1] |= {"fault": parity.fault, "rel_l2": parity.rel_l2, "split": "join_kernel" in card.launches}
    return found


def conformed(precision, cases):
    """Each case's verdict, and whether any reduction was split."""
    suites = [int8_conformance] * 2 if precision == "int8" else [geometry_conformance, conformance]
    with simulated_card() as card:
        found = [
            suites[case not in geometry_conformance.CASES].check(case, Native(CARD, precision, {})) for case in cases
        ]
    return {one.case: f"{one.verdict} {one.detail}".strip() for one in found}, "join_kernel" in card.launches


def tf32_layer(channels):
    """The errors against float64 on rounded operands and on the exact ones, and whether a NaN got through."""

    def rounded(values):
        fractions, exponents = np.frexp(values.detach().numpy())
        nearest = np.sign(fractions) * np.floor(np.abs(fractions) * 2.0**11 + 0.5)  # tf32 has 11 significant bits
        return torch.from_numpy(np.ldexp(nearest, exponents - 11))

    def with_nan(feats):
        feats.view(torch.int32)[0, 0] = 2**31 - 1  # the NaN that CUDA makes
        return feats

    layers = (subm(3, 2),)
    exact = _outputs(chain_on(start_oracle(), layers, channels))
    nearest = _outputs(chain_on(start_oracle(), layers, channels, rounded), change=rounded)
    with simulated_card():
        network = chain_on(Native(CARD, "tf32", {}), layers, channels)
        outputs, spoilt = _outputs(network), _outputs(network, change=with_nan)
    return {
        "from_rounded": compare(outputs, nearest, TOLERANCES["tf32"]).rel_l2,
        "from_exact": compare(outputs, exact, TOLERANCES["tf32"]).rel_l2,
        "keeps_nan": any(bool(np.isnan(array).any()) for array in spoilt.values()),
    }


def tuned():
    """The convolutions launched by tuning and by a later, larger frame, and the shapes then in force."""
    with simulated_card() as card:
        network = chain_on(Native(CARD, "fp16", {}), (subm((1, 3), 2),), (64, 128))
        network.adapter.tune(lambda: _outputs(network, 10))
        tuning = card.launches.pop("convolution_kernel")
        _outputs(network, 100)
    return {"tuning": tuning, "later": card.launches["convolution_kernel"], "shape": network.adapter.layers[0].shape}
