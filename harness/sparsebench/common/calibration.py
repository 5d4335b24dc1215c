"""What calibration settles for int8: which layers use it, and the scales of their activations.

It is the same for every engine and device. worker/quantisation.py defines the arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Scale:
    """An integer `q` stands for `q * step`."""

    step: float  # a float32
    signed: bool  # -127 to 127 in an int8; otherwise 0 to 255 in a uint8

    @classmethod
    def spanning(cls, largest: float, signed: bool) -> Scale:
        return cls(float(np.float32(largest / (127 if signed else 255))), signed)

    @property
    def low(self) -> int:
        return -127 if self.signed else 0

    @property
    def high(self) -> int:
        return 127 if self.signed else 255

    @property
    def range(self) -> float:
        """The largest magnitude that is not clipped."""
        return self.step * self.high

    @property
    def inverse(self) -> float:
        """The float32 that real values are multiplied by."""
        return float(np.float32(1 / self.step))


@dataclass(frozen=True)
class LayerScales:
    input: Scale
    residual: Scale | None = None  # None: it has none, or adds it in fp32
    output: Scale | None = None  # None: it outputs fp32


@dataclass(frozen=True)
class Calibration:
    """By layer name, in the order of a pass. A layer that `layers` lacks is wide: it computes in fp32."""

    layers: dict[str, LayerScales]
    wide: dict[str, str] = field(default_factory=dict)  # why each convolution that is wide is so
    source: str = ""  # the frames that it was made from, in words
