"""Runs in native's interpreter: single layers in every form that its CPU kernels have, against the reference's.

`python native_layers.py PRECISION...` prints each precision's instructions and the forms that were wrong, as JSON.
"""

import itertools
import json
import sys
import types
from dataclasses import replace
from pathlib import Path

import torch

from sparsebench.common.calibration import LayerScales, Scale
from sparsebench.common.errors import Unsupported
from sparsebench.common.specs import PLUGIN_PACKAGE
from sparsebench.worker.geometry import DenseLayer, Layer, Level, subm
from sparsebench.worker.model.plugins import adapter_class
from sparsebench.worker.quantisation import Int8, dequantise, dtype_of, quantise

CPU = torch.device("cpu")
UNSIGNED, SIGNED = Scale.spanning(3, signed=False), Scale.spanning(3, signed=True)
# Every width of tile, parts of a panel and of a register left over, and inputs that fill no whole group.
WIDTHS = [(1, 1), (3, 4), (5, 8), (6, 12), (16, 16), (7, 24), (33, 32), (8, 48), (9, 64), (4, 80), (2, 96), (18, 131)]
ROUNDING = {"fp32": 1e-5, "bf16": 2**-8, "int8": 1e-5}


def sites():
    cells = torch.cartesian_prod(torch.arange(2), torch.arange(30), torch.arange(40)).int()
    return cells[torch.rand(len(cells)) < 0.6]  # in key order, so both engines have the same rows


def run(adapter, layer, coords, x, residual=None):
    level = Level("input", 2, (30, 40), (1, 1))
    return adapter.unit(layer)(adapter.tensor(coords, x, level), level, level, residual)


def drawn(shape, scale, dtype):
    if scale is None:
        return torch.randn(shape).to(dtype)
    return torch.randint(scale.low, scale.high + 1, shape, dtype=dtype_of(scale))


def real(values, scale):
    return None if values is None else (values if scale is None else dequantise(values, scale)).double()


def close(found, exact, precision, scale=None):
    """Within half a step of the exact value, or of the end of the range."""
    if scale is not None:
        exact = exact.clamp(scale.low * scale.step, scale.range)
    allowed = ROUNDING[precision] * exact.abs() + 1e-5 * exact.abs().max() + (scale.step / 2 if scale else 0)
    return found.shape == exact.shape and bool(((real(found, scale) - exact).abs() <= allowed).all())


def weights(adapter, shape, scales):
    """A weight and bias, their integers, and the real weight that those stand for."""
    weight = (torch.randn(shape) / (shape[1] * 9) ** 0.5).to(adapter.dtype)
    int8 = scales and Int8.of(weight, scales)
    exact = int8.weight.double() * int8.steps.double().reshape(-1, 1, 1, 1) if int8 else weight.double()
    return weight, torch.randn(shape[0]).to(adapter.dtype), int8, exact


def on_any_threads(compute):
    """Its output, or an empty one if that depends on the number of threads."""
    outputs = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        outputs.append(compute())
    torch.set_num_threads(1)
    return outputs[0] if torch.equal(*outputs) else outputs[0][:0]


def sparse_layers(native, oracle):
    scales = itertools.product([UNSIGNED, SIGNED], [None, UNSIGNED, SIGNED], [None, UNSIGNED, SIGNED])
    forms = [LayerScales(*three) for three in scales] if native.precision == "int8" else [None] * len(WIDTHS)
    for number, (form, (inputs, outputs)) in enumerate(zip(forms, itertools.cycle(WIDTHS))):
        for kernel, relu, adds in (3, number % 2 == 0, True), (1, number % 2 == 1, False):
            coords = sites()
            weight, bias, int8, exact = weights(native, (outputs, inputs, kernel, kernel), form)
            x = drawn((len(coords), inputs), form and form.input, native.dtype)
            residual = drawn((len(coords), outputs), form and form.residual, native.dtype) if adds else None
            layer = Layer("layer", subm(kernel, 2), weight, bias, relu, int8)
            found = on_any_threads(lambda: run(native, layer, coords, x, residual))  # noqa: B023
            wide = replace(layer, weight=exact, bias=bias.double(), int8=None)
            expected = run(oracle, wide, coords, real(x, form and form.input), real(residual, form and form.residual))
            yield f"k{kernel} {inputs}x{outputs} {form}", close(found, expected, native.precision, form and form.output)


def dense_layers(native):
    shapes = [(3, 1, False), (3, 2, False), (1, 1, False), (2, 2, True), (1, 1, True)]
    for (kernel, stride, transposed), scale in zip(shapes, itertools.cycle([SIGNED, UNSIGNED])):
        form = LayerScales(scale) if native.precision == "int8" else None
        weight, bias, int8, exact = weights(native, (70, 37, kernel, kernel), form)
        padding, x = 0 if transposed else kernel // 2, torch.randn(2, 37, 31, 22).to(native.dtype)
        compute = native.dense_convolution(DenseLayer("layer", weight, bias, True, stride, padding, transposed, int8))
        seen = real(quantise(x, scale), scale) if form else x.double()
        if transposed:
            expected = torch.conv_transpose2d(seen, exact.transpose(0, 1), bias.double(), stride)
        else:
            expected = torch.conv2d(seen, exact, bias.double(), stride, padding)
        found = on_any_threads(lambda: compute(x))  # noqa: B023
        yield f"dense k{kernel} s{stride}, transposed {transposed}", close(found, expected.relu(), native.precision)


def extremes(native):
    """The largest products, two of which would saturate 16 bits; and quantising at ties and past the range."""
    coords = sites()
    for scale, value in (UNSIGNED, 255), (SIGNED, 127), (SIGNED, -127):
        weight = torch.tensor([1.0, -1.0]).reshape(2, 1, 1, 1).repeat(1, 256, 1, 1)
        layer = Layer("layer", subm(1, 2), weight, None, False, Int8.of(weight, LayerScales(scale)))
        x, level = torch.full((len(coords), 256), value, dtype=dtype_of(scale)), Level("input", 2, (30, 40), (1, 1))
        sums = native.convolution(layer)(native.tensor(coords, x, level), level, level)
        yield f"sums of {value}", sums.unique(dim=0).tolist() == [[256 * 127 * value, -256 * 127 * value]]
    for scale in Scale(1.0, False), Scale(1.0, True), SIGNED:
        values = torch.cat([torch.arange(-700, 700) / 2, torch.randn(1396), torch.tensor([1e30, -1e30, 3e9, -0.0])])
        values = values.reshape(-1, 35)
        yield f"quantise at {scale}", torch.equal(native.quantise(values, scale), quantise(values, scale))


def check(precision):
    try:
        native = adapter_class("native")(CPU, precision, {})
    except Unsupported as reason:
        return {"unsupported": str(reason)}
    results = [*sparse_layers(native, adapter_class("reference")(CPU, "fp64", {}))]
    results += dense_layers(native) if precision != "fp32" else []
    results += extremes(native) if precision == "int8" else []
    wrong = [name for name, right in results if not right]
    return {"instructions": native.effective_settings()["instructions"], "wrong": wrong}


if __name__ == "__main__":
    sys.modules[PLUGIN_PACKAGE] = types.ModuleType(PLUGIN_PACKAGE)
    sys.modules[PLUGIN_PACKAGE].__path__ = [str(Path(__file__).parents[2])]
    torch.manual_seed(0)
    print(json.dumps({precision: check(precision) for precision in sys.argv[1:]}))
