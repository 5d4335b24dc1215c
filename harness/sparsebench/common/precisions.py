"""The precisions, and the errors that each may have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    rel_l2: float
    worst_row: float  # a wrong row has an error near 1
    gradient: float | None = None  # for the relative L2 error of each parameter's


@dataclass(frozen=True)
class Arithmetic:
    dtype: str  # torch's name
    inference: Tolerance
    # Batch statistics magnify rounding, and a ReLU that it switches moves every gradient before it. So each sparse
    # convolution of a training step is also held to the tolerance of inference, both ways.
    training: Tolerance | None


# docs/measuring.md and docs/training.md give the measured errors behind these.
PRECISIONS = {
    "fp64": Arithmetic("float64", Tolerance(1e-10, 1e-9), Tolerance(1e-9, 1e-8, 1e-6)),
    "fp32": Arithmetic("float32", Tolerance(1e-4, 1e-3), Tolerance(1e-3, 1e-2, 0.1)),
    "tf32": Arithmetic("float32", Tolerance(1e-2, 5e-2), Tolerance(0.15, 0.5, 0.8)),
    "fp16": Arithmetic("float16", Tolerance(1e-2, 5e-2), Tolerance(0.15, 0.5, 0.8)),
    "bf16": Arithmetic("bfloat16", Tolerance(5e-2, 2e-1), None),
}
EXACT = "fp64"  # the oracle's
MEASURED = [name for name in PRECISIONS if name != EXACT]
