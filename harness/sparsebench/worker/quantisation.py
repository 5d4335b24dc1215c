"""What an int8 layer computes. Activations have one `Scale` a tensor, and weights one step an output channel.

    quantise(v, s) = clamp(round(v * s.inverse), s.low, s.high)    one float32 product; ties go to the even integer
    sums           = the convolution of the input's integers with `Int8.weight`, exactly, in 32 bits
    y              = sums * multipliers + bias + residual          in float32; a narrow residual is q * its step
    y              = max(y, 0)                                     with a ReLU
    output         = quantise(y, Int8.output), or y itself where that is None

An absent neighbour is the integer 0. An engine may order and fuse the float32 steps from `sums` to `output` as it
likes: the check allows for their rounding, so a value next to a tie may go either way. Nothing else is left open.

A tensor is *narrow* if it holds integers, and *wide* if it holds float32. The harness keeps track of which, and
converts: a sparse layer always receives integers at `Int8.input`. A layer without `Layer.int8` is wide, as in fp32.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from sparsebench.common.calibration import LayerScales, Scale

__all__ = ["Int8", "Scale", "dequantise", "dtype_of", "quantise"]

LARGEST_WEIGHT = 127
MOST_TERMS = 2**31 // (255 * LARGEST_WEIGHT)  # in a sum that cannot overflow


@dataclass(frozen=True)
class Int8:
    """One layer's integers and scales, on the device."""

    weight: torch.Tensor  # int8, -127 to 127, shaped as the layer's own
    steps: torch.Tensor  # float32, of each output channel's weights
    input: Scale
    residual: Scale | None = None  # None: a residual, if there is one, arrives in float32
    output: Scale | None = None

    @classmethod
    def of(cls, weight: torch.Tensor, scales: LayerScales) -> Int8:
        """Worked out on the host, so that every device gets the same integers."""
        real = weight.detach().cpu().double()
        largest = real.abs().flatten(1).amax(1)
        steps = (largest / LARGEST_WEIGHT).float().clamp(min=torch.finfo(torch.float32).tiny)
        integers = (real / steps.double().reshape(-1, *[1] * (real.dim() - 1))).round().to(torch.int8)
        return cls(integers.to(weight.device), steps.to(weight.device), scales.input, scales.residual, scales.output)

    @property
    def multipliers(self) -> torch.Tensor:
        """float32: what a sum of 1 stands for in each output channel."""
        return self.steps * self.input.step


def dtype_of(scale: Scale | None) -> torch.dtype:
    """Of a tensor that is held at this scale."""
    if scale is None:
        return torch.float32
    return torch.int8 if scale.signed else torch.uint8


def quantise(values: torch.Tensor, scale: Scale) -> torch.Tensor:
    return (values.float() * scale.inverse).round_().clamp_(scale.low, scale.high).to(dtype_of(scale))


def dequantise(integers: torch.Tensor, scale: Scale) -> torch.Tensor:
    return integers.float().mul_(scale.step)
