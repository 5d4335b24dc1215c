"""A network's sparse backbone as a plain graph, traced from one pass. Its arrays travel beside it, by these names:

input.coords, input.feats    what the first layer read
STEP.weight, STEP.bias       by the step's number; a convolution's weight is (out, in, *kernel), a norm's a vector
outputN.feats                by the output's number, with outputN.coords if it is sparse
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Operation = Literal["input", "subm", "strided", "inverse", "norm", "sum", "relu"]
CONVOLUTIONS = ("subm", "strided", "inverse")


@dataclass(frozen=True)
class Window:
    """The taps of a convolution, by axis."""

    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]


@dataclass(frozen=True)
class Sites:
    """One set of sites. The first is the input's, and each of the others is made from `parent` by a strided layer."""

    layer: str
    count: int  # in the traced frame
    shape: list[int] | None
    parent: int = 0
    window: Window | None = None
    floor: bool = False


@dataclass(frozen=True)
class Step:
    """It computes one matrix of features from those of earlier steps. A norm is a scale and a shift of each channel."""

    operation: Operation
    name: str
    inputs: list[int]
    sites: int
    channels: int
    window: Window | None = None
    largest: float = 0.0  # magnitude in the traced frame; 0 inside a unit, where it cannot be seen


@dataclass(frozen=True)
class Dense:
    """Features scattered into (1, channels, *grid), whose axes are put in `order`, and then reshaped."""

    order: list[int]
    shape: list[int]


@dataclass(frozen=True)
class Output:
    name: str
    step: int
    dense: Dense | None


@dataclass(frozen=True)
class Graph:
    sites: list[Sites]
    steps: list[Step]
    outputs: list[Output]
    beyond: dict[str, str]  # each of the network's outputs that lies past the graph, and the code that leads to it
