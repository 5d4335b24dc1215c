"""The precisions, and the errors that each may have."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

TERMS_AT_ONCE = 8  # that a tensor core adds between two roundings. A tap with fewer channels is rounded all the same


@dataclass(frozen=True)
class Tolerance:
    """For a whole network."""

    rel_l2: float
    worst_row: float  # a wrong row has an error near 1
    gradient: float | None = None  # for the relative L2 error of each parameter's


@dataclass(frozen=True)
class LayerTolerance:
    """For one layer alone, on the engine's own input to it."""

    rel_l2: float
    worst_row: float
    gain: float  # how far a fitted gain may be from 1
    short_sum: float = math.inf  # where sums are rounded as they go, their noise grows from this many terms on

    def for_sums_of(self, taps: int, channels: int) -> LayerTolerance:
        growth = math.sqrt(1 + taps * max(channels, TERMS_AT_ONCE) / self.short_sum)
        return replace(self, rel_l2=self.rel_l2 * growth, worst_row=self.worst_row * growth, short_sum=math.inf)


@dataclass(frozen=True)
class Arithmetic:
    dtype: str  # torch's name
    inference: Tolerance
    # Batch statistics magnify rounding, and a ReLU that it switches moves every gradient before it. So these are
    # wide, and `layer`, which holds both ways, carries the verdict.
    training: Tolerance | None
    layer: LayerTolerance
    # Rounding over a whole network is as large as a small fault, so even in inference each layer is checked alone.
    hides_faults: bool = True


# docs/figures.md gives the errors behind these, and benchmarks/emulated_rounding.py measures them.
PRECISIONS = {
    "fp64": Arithmetic(
        "float64",
        inference=Tolerance(1e-10, 1e-9),
        training=Tolerance(1e-9, 1e-8, 1e-6),
        layer=LayerTolerance(1e-10, 1e-9, 1e-10),
        hides_faults=False,
    ),
    "fp32": Arithmetic(
        "float32",
        inference=Tolerance(1e-4, 1e-3),
        training=Tolerance(1e-3, 1e-2, 0.1),
        layer=LayerTolerance(1e-4, 1e-3, 1e-4),
        hides_faults=False,
    ),
    "tf32": Arithmetic(
        "float32",
        inference=Tolerance(6e-2, 1e-1),
        training=Tolerance(0.1, 0.3, 0.8),
        layer=LayerTolerance(3e-3, 1e-2, 2e-3),  # cutting both operands to 10 bits loses at most 2**-9
    ),
    "fp16": Arithmetic(
        "float16",
        inference=Tolerance(3e-2, 1e-1),
        training=Tolerance(0.2, 0.5, 0.9),
        layer=LayerTolerance(1e-3, 4e-3, 2.5e-4, short_sum=64),  # half the gain of a wrong BatchNorm epsilon
    ),
    "bf16": Arithmetic(
        "bfloat16",
        inference=Tolerance(5e-2, 2e-1),
        training=None,
        layer=LayerTolerance(2e-2, 6e-2, 2e-3),
    ),
    # Its wide layers are fp32. Each pass is held against one of the engine's own whose layers were all checked.
    "int8": Arithmetic(
        "float32",
        inference=Tolerance(1e-4, 1e-3),
        training=None,
        layer=LayerTolerance(1e-4, 1e-3, 1e-4),
    ),
}
INT8 = "int8"
EXACT = "fp64"  # the oracle's
MEASURED = [name for name in PRECISIONS if name != EXACT]
