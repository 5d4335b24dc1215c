"""BatchNorm on a batch's own statistics, as accurate on a million rows as on a thousand."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


def normalised(x: torch.Tensor, norm: nn.BatchNorm1d) -> torch.Tensor:
    if x.device.type == "cpu" and x.dim() == 2 and x.dtype != torch.float64:
        return _SummedInPairs.apply(x, norm.weight, norm.bias, norm.eps)
    return functional.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, True, eps=norm.eps)


class _SummedInPairs(torch.autograd.Function):
    """torch's CPU kernel adds rows up one by one in float32, which on a full frame would fail a correct engine.

    Only the statistics are ours. It saves what torch's own saves, and goes back through the same kernel.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> torch.Tensor:
        mean = x.mean(0, dtype=weight.dtype)
        variance = (x - mean).square_().mean(0)
        ctx.eps = eps
        ctx.save_for_backward(x, weight, mean, (variance + eps).rsqrt())
        return functional.batch_norm(x, mean, variance, weight, bias, False, eps=eps)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        back = torch.ops.aten.native_batch_norm_backward
        return (*back(gradients[0].contiguous(), x, weight, None, None, mean, scale, True, ctx.eps, [True] * 3), None)
