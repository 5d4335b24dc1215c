"""A card's least accurate honest arithmetic, on a CPU. It is for checking tolerances, and its speed means nothing.

tf32  Both operands lose their low 13 bits, as when raw fp32 is handed to a tensor core. Sums are in fp32.
fp16  The running sum is rounded to fp16 after every 8 terms, through all the taps, as in spconv's fastest kernels.
bf16  The running sum is rounded to bf16 after every tap, as in a gather-scatter engine.

A weight's gradient is summed in fp32 and rounded once.
"""

from typing import ClassVar

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .reference import Reference

TERMS = {torch.float16: 8}  # between two roundings; otherwise a whole tap's
BLOCK = 2**16  # sums that are worked on together, so that they stay in the cache


def operand(values):
    if values.dtype == torch.float32:
        return (values.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)
    return values.float()


def accumulate(sums, x, weight):
    """Adds x @ weight to `sums`, in place."""
    x, weight = operand(x), operand(weight)
    terms, rows = TERMS.get(sums.dtype, len(weight)), max(BLOCK // weight.shape[1], 1)
    for rounded, part in zip(sums.split(rows), x.split(rows)):
        wide = rounded.float()
        for left, right in zip(part.split(terms, 1), weight.split(terms)):
            wide.copy_(rounded.copy_(wide.addmm_(left, right)))
    return sums


def over_taps(x, weights, pairs, rows):
    y = x.new_zeros((rows, weights.shape[2]))
    for weight, (reads, writes) in zip(weights, pairs):
        y[writes] = accumulate(y[writes], x[reads], weight)
    return y


class Convolution(torch.autograd.Function):
    """`weights` is (tap, in, out), and `pairs` has the rows that each tap reads and writes."""

    @staticmethod
    def forward(ctx, x, weights, pairs, rows):
        ctx.pairs = pairs
        ctx.save_for_backward(x, weights)
        return over_taps(x, weights, pairs, rows)

    @staticmethod
    def backward(ctx, dy):
        x, weights = ctx.saved_tensors
        dx = over_taps(dy, weights.transpose(1, 2), [pair[::-1] for pair in ctx.pairs], len(x))
        dw = torch.stack([operand(x[reads]).T @ operand(dy[writes]) for reads, writes in ctx.pairs])
        return dx, dw.to(weights.dtype), None, None


def product(x, weight):
    return Convolution.apply(x, weight[None], [(slice(None), slice(None))], len(x))


class Emulated(Reference):
    offers: ClassVar = ("voxels",)
    precisions: ClassVar = {"cpu": ("tf32", "fp16", "bf16")}

    def convolution(self, layer):
        geometry, backwards = layer.geometry, layer.geometry.kind == "transposed"
        weights = self.parameter(layer.weight.flatten(2).permute(2, 1, 0).contiguous())
        if geometry.pointwise:
            return lambda x, source, target: product(x, weights[0])

        def convolve(x, source, target):
            fine, coarse = (target, source) if backwards else (source, target)
            if geometry not in coarse.state:
                coarse.state[geometry] = self.kernel_map(geometry, fine, coarse)
            pairs = [pair[::-1] if backwards else pair for pair in coarse.state[geometry]]
            return Convolution.apply(x, weights, pairs, len(target.state["sites"]))

        return convolve


def linear(x, weight, bias=None):
    y = product(x, weight.T)
    return y if bias is None else y + bias


def conv2d(x, weight, bias, stride, padding):
    height = (x.shape[2] + 2 * padding - weight.shape[2]) // stride + 1
    windows = functional.unfold(x, weight.shape[2:], padding=padding, stride=stride).transpose(1, 2)
    y = linear(windows.flatten(0, 1), weight.flatten(1), bias)
    return y.view(len(x), height, -1, len(weight)).movedim(-1, 1).contiguous()


def conv_transpose2d(x, weight, bias, stride):
    y = product(x.movedim(1, -1).flatten(0, 2), weight.flatten(1)).view(len(x), *x.shape[2:], -1)
    y = functional.pixel_shuffle(y.movedim(-1, 1), stride)
    return y if bias is None else y + bias[:, None, None]


class DenseLayers(TorchFunctionMode):
    """Dense layers pass no adapter. Inside this context they get the same arithmetic, unless they are in float64."""

    EMULATED: ClassVar = {
        functional.linear: linear,
        functional.conv2d: conv2d,
        functional.conv_transpose2d: conv_transpose2d,
    }

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in self.EMULATED and args[0].dtype != torch.float64:
            function = self.EMULATED[function]
        return function(*args, **(kwargs or {}))
