"""Judging what one layer computed against its exact result, on the device that holds them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from sparsebench.common.parity import Parity, worst
from sparsebench.common.precisions import LayerTolerance
from sparsebench.common.requests import LayerCheck

GROUPS = 127  # a prime, so that a number's remainder depends on all its bits
SIGMAS = 5  # how sure it must be that a gain is not noise
FITTED_VALUES = 2**21  # more would only cost time


@dataclass(frozen=True)
class Finding:
    """About a layer's output, or one of its gradients."""

    layer: str
    parity: Parity
    gain: float = 0.0  # its difference from 1
    limits: LayerTolerance | None = None  # None where the values could not be compared


def verdict(findings: list[Finding]) -> LayerCheck:
    for one in findings:
        if one.parity.fault:
            return LayerCheck(one.layer, one.parity, None if one.limits is None else abs(one.gain))
    if not findings:
        return LayerCheck(None, Parity())
    return LayerCheck(None, worst([one.parity for one in findings]), max(abs(one.gain) for one in findings))


@torch.no_grad()
def judge_layer(
    layer: str, what: str, ours: torch.Tensor, exact: torch.Tensor, product: torch.Tensor, limits: LayerTolerance
) -> Finding:
    """`product` is the part of `exact` that weights were multiplied into: without bias, residual and ReLU.

    Rounding errors grow with the product, even where a bias cancels it. So an error is relative to the larger of the
    two, and to no less than the smallest number that has all its bits.
    """
    if ours.shape != exact.shape:
        detail = f"{what}: shape {tuple(ours.shape)}, expected {tuple(exact.shape)}"
        return Finding(layer, Parity(fault="sites", detail=detail))
    if not ours.numel():
        return Finding(layer, Parity(0.0, 0.0), limits=limits)
    ours, exact, product = (_rows(values) for values in (ours.to(exact.device), exact, product))
    errors = _squares(exact - ours)
    if broken := int((~errors.isfinite()).sum()):
        detail = f"{what}: NaN or infinity in {broken:,} of {len(errors):,} rows"
        return Finding(layer, Parity(fault="non-finite", detail=detail))
    sizes = torch.maximum(_squares(exact), _squares(product))
    typical = max(float(sizes.sum() / sizes.count_nonzero().clamp(min=1)), _smallest_row(ours))
    rel_l2 = math.sqrt(float(errors.sum()) / (typical * max(int(sizes.count_nonzero()), 1)))
    rows = (errors / sizes.clamp(min=typical)).sqrt()
    worst_row, gain = float(rows.max()), _gain(ours, exact, product, sizes.clamp(min=_smallest_row(ours)).sqrt())
    if rel_l2 <= limits.rel_l2 and worst_row <= limits.worst_row and abs(gain) <= limits.gain:
        return Finding(layer, Parity(rel_l2, worst_row), gain, limits)
    past = int((rows > limits.worst_row).sum())
    detail = (
        f"{what}: gain {1 + gain:.5f} (limit 1 ± {limits.gain:g}), relative L2 {rel_l2:.2g} (limit {limits.rel_l2:.2g})"
        f", worst row {worst_row:.2g} (limit {limits.worst_row:.2g}, which {past:,} of {len(rows):,} rows exceed)"
    )
    return Finding(layer, Parity(rel_l2, worst_row, "values", detail), gain, limits)


def _rows(values: torch.Tensor) -> torch.Tensor:
    """Channels are axis 1, in sparse and dense layers alike."""
    return values.movedim(1, -1).flatten(0, -2)


def _squares(rows: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(rows, dim=1).square()


def _smallest_row(rows: torch.Tensor) -> float:
    """Its squared length. Gradients in fp16 are often below it."""
    return rows.shape[1] * max(torch.finfo(rows.dtype).tiny, torch.finfo(torch.float32).tiny) ** 2


def _gain(ours: torch.Tensor, exact: torch.Tensor, product: torch.Tensor, lengths: torch.Tensor) -> float:
    """How far, beyond doubt, the product or the whole result is scaled from 1.

    Rounding averages out of a fitted gain, but only over different numbers: an empty region's cells all round alike.
    So values are dealt into groups by their leading bits, and each group's gain is one vote. Rows are divided
    by their `lengths`, or a few long ones would be all that is averaged.
    """
    step = -(-ours.numel() // FITTED_VALUES)
    ours, exact, product, lengths = (values[::step] for values in (ours, exact, product, lengths[:, None]))
    passed = exact != 0  # by the ReLU
    groups = ((ours[passed].float().view(torch.int32) >> 13) % GROUPS).long()
    error, exact, product = ((values / lengths)[passed] for values in (ours - exact, exact, product))

    def dot(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return first.new_zeros(GROUPS).index_add_(0, groups, first * second)

    noise, products, gains = dot(error, error), dot(product, product), []
    for part in (product, exact):
        along, size = dot(error, part), dot(part, part)
        # A term that is too small to change a sum is lost whole. That is rounding, and adds its square to `along`.
        along = along.sign() * (along.abs() - noise).clamp(min=0)
        scale = (size * torch.maximum(size, products)).sqrt()
        gains.append(_certain_median((along / scale)[scale > 0]))
    return max(gains, key=abs)


def _certain_median(votes: torch.Tensor) -> float:
    """The number nearest to 0 in a sign test's interval for the median. Too few votes prove nothing."""
    ranked = sorted(votes.tolist())
    outside = int((len(ranked) - SIGMAS * math.sqrt(len(ranked))) / 2)
    if outside < 1:
        return 0.0
    return min(max(0.0, ranked[outside - 1]), ranked[-outside])
