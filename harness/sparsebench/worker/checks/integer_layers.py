"""Judging an int8 layer against exact integer arithmetic, on the engine's own input to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

import torch

from sparsebench.common.calibration import Scale
from sparsebench.common.parity import Parity
from sparsebench.common.precisions import INT8, PRECISIONS
from sparsebench.worker.checks.layer_errors import Finding, judge_layer
from sparsebench.worker.checks.twins import Twins
from sparsebench.worker.layers import DenseUnit, Unit
from sparsebench.worker.quantisation import Int8, dtype_of, quantise
from sparsebench.worker.tensor import SparseTensor

SLACK = 2.0**-21  # eight float32 roundings, of the terms that a value is summed from


@torch.no_grad()
def judge_int8(
    twins: Twins, unit: Unit, int8: Int8, bias: torch.Tensor | None, inputs: Sequence[Any], output: Any
) -> Finding:
    """`inputs` are what `twins.input` returned. Raises WrongSites."""
    x, sparse = inputs[0], isinstance(output, SparseTensor)
    integers = quantise(x.feats if sparse else x, int8.input).double()
    sums = twins.run(unit, int8.weight, None, [x.with_feats(integers) if sparse else integers], output).values
    by_channel = (-1, *[1] * (sums.dim() - 2))
    product = sums.mul_(int8.steps.to(sums).reshape(by_channel) * int8.input.step)
    terms = [] if bias is None else [bias.to(product).reshape(by_channel)]
    if len(inputs) > 1 and inputs[1] is not None:
        added, scale = inputs[1].feats, int8.residual
        terms.append(added if scale is None else quantise(added, scale).double() * scale.step)
    exact, slack = product.clone(), product.abs()
    for term in terms:
        exact += term
        slack += term.abs()
    if unit.relu:
        exact.relu_()
    if isinstance(unit, DenseUnit) and unit.compute is None:  # torch may take a shortcut, such as Winograd's
        return judge_layer(unit.name, "output", output, exact, product, PRECISIONS[INT8].layer)
    ours = (output.matrix if sparse else output).to(exact.device)
    if ours.shape != exact.shape or ours.dtype != dtype_of(int8.output):
        found, wanted = (f"{tuple(one.shape)}" for one in (ours, exact))
        detail = f"output: {ours.dtype} of shape {found}, expected {dtype_of(int8.output)} of shape {wanted}"
        return Finding(unit.name, Parity(fault="sites", detail=detail))
    if int8.output is not None:
        return _judge_integers(unit.name, ours, exact, slack.mul_(SLACK), int8.output)
    return _judge_reals(unit.name, ours, exact, slack.mul_(SLACK), product)


def _judge_integers(name: str, ours: torch.Tensor, exact: torch.Tensor, slack: torch.Tensor, scale: Scale) -> Finding:
    """Each must be the nearest to a value within `slack` of the exact one."""
    errors = ours - (exact * scale.inverse).clamp_(scale.low, scale.high)
    wrong = errors.abs() > 0.5 + slack * scale.inverse
    if not wrong.any():
        return Finding(name, Parity(0.0, 0.0))
    off = errors[wrong]
    sizes = torch.linalg.vector_norm(ours - errors, dim=1)
    typical, rows = float(sizes.square().mean().sqrt().clamp(min=1)), torch.linalg.vector_norm(errors * wrong, dim=1)
    detail = (
        f"output: {len(off):,} of {ours.numel():,} integers, in {int(wrong.any(1).sum()):,} of {len(ours):,} rows, are "
        f"not the exact ones: {int((off < 0).sum()):,} too low and {int((off > 0).sum()):,} too high, "
        f"by up to {max(1, round(float(off.abs().max())))}"
    )
    rel_l2, worst_row = float(rows.square().mean().sqrt()) / typical, float((rows / sizes.clamp(min=typical)).max())
    return Finding(name, Parity(rel_l2, worst_row, "values", detail))


def _judge_reals(
    name: str, ours: torch.Tensor, exact: torch.Tensor, slack: torch.Tensor, product: torch.Tensor
) -> Finding:
    found = judge_layer(name, "output", ours, exact, product, PRECISIONS[INT8].layer)
    wrong = int(((ours - exact).abs_() > slack.clamp_(min=torch.finfo(torch.float32).tiny)).sum())
    if found.parity.fault or not wrong:
        return found
    detail = f"output: {wrong:,} of {ours.numel():,} values are farther from the exact sums' than float32 can round"
    return replace(found, parity=replace(found.parity, fault="values", detail=detail))
