"""The tile shapes that a layer may run in, and the choice among them, which is kept in Triton's cache."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Callable, NamedTuple

import torch
import triton
from triton.runtime.cache import get_cache_manager

from sparsebench.worker.clocks import now_ms

SMALLEST_SIDE = 16  # of a product on tensor cores
FILE = "sparsebench-native-tiles.json"
ROUNDS, MOST_LAUNCHES, BUDGET_MS = 3, 20, 15.0  # for timing one shape


class Shape(NamedTuple):
    width: int  # output channels: a power of two, or one and a half times one
    depth: int  # input channels in each step of the reduction
    warps: int
    stages: int
    registers: int | None = None  # for each thread; None leaves it to the assembler


# The largest of each kind. The first serves a layer that has not been tuned.
SIXTEEN_BITS = (Shape(128, 32, 4, 4), Shape(128, 64, 4, 3), Shape(64, 64, 4, 4), Shape(256, 32, 8, 3))
SHAPES = {
    "int8": (Shape(128, 64, 4, 4), Shape(128, 32, 4, 4), Shape(64, 64, 4, 4)),
    "fp16": SIXTEEN_BITS,
    "bf16": SIXTEEN_BITS,
    "tf32": (Shape(128, 32, 4, 3), Shape(128, 16, 4, 4), Shape(64, 32, 4, 4)),
    "fp32": (Shape(64, 16, 4, 3), Shape(128, 16, 8, 3), Shape(128, 16, 4, 2)),
}
# By precision, width and depth. These need just over 128, and left to itself ptxas spills the rest to fit more blocks.
REGISTERS = {("tf32", 96, 16): 168, ("fp16", 128, 16): 168, ("fp16", 256, 16): 168}
REGISTERS.update({("bf16", 128, 16): 168, ("bf16", 256, 16): 168})


def shapes_for(in_channels: int, out_channels: int, precision: str) -> list[Shape]:
    """Each of SHAPES, cut down to the largest sides that pad the layer least."""
    fitted: dict[tuple[int, int, int], Shape] = {}
    for shape in SHAPES[precision]:
        width = _side(out_channels, (256, 192, 128, 96, 64, 48, 32, 16), shape.width)
        depth = _side(in_channels, (64, 32) if precision == "int8" else (64, 32, 16), shape.depth)
        warps = shape.warps if 2 * width > shape.width else 4
        registers = REGISTERS.get((precision, width, depth))
        fitted.setdefault((width, depth, warps), Shape(width, depth, warps, shape.stages, registers))
    return list(fitted.values())


def _side(channels: int, sides: tuple[int, ...], most: int) -> int:
    return min((side for side in sides if side <= most), key=lambda side: -channels % side)


class Card(NamedTuple):
    name: str
    processors: int


def card_of(device: torch.device) -> Card:
    if device.type != "cuda":
        return Card("Triton's interpreter", 1)
    properties = torch.cuda.get_device_properties(device)
    return Card(properties.name, properties.multi_processor_count)


class Choices:
    """One file for each card, Triton and version of the kernels. A damaged or lost entry is only tuned again."""

    def __init__(self, card: Card) -> None:
        sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("gpu*.py"))]
        identity = card, triton.__version__, os.environ.get("TRITON_INTERPRET"), sources
        self._cache = get_cache_manager(hashlib.sha256(repr(identity).encode()).hexdigest())

    def find(self, layer: str, shapes: list[Shape]) -> Shape | None:
        stored = self._read().get(layer)
        return next((shape for shape in shapes if list(shape) == stored), None)

    def keep(self, layer: str, shape: Shape) -> None:
        self._cache.put(json.dumps({**self._read(), layer: shape}), FILE, binary=False)  # replaced atomically

    def _read(self) -> dict[str, object]:
        path = self._cache.get_file(FILE)
        try:
            return dict(json.loads(Path(path).read_text())) if path else {}
        except (OSError, ValueError, TypeError):
            return {}


def fastest(shapes: list[Shape], launch: Callable[[Shape], object], device: torch.device) -> Shape:
    def time_ms(shape: Shape, launches: int) -> float:
        start = now_ms(device)
        for _ in range(launches):
            launch(shape)
        return (now_ms(device) - start) / launches

    if len(shapes) == 1:
        return shapes[0]
    for shape in shapes:  # all compile first, since the card's clocks fall while it waits for that
        launch(shape)
    best_ms = {shape: time_ms(shape, 1) for shape in shapes}
    launches = min(MOST_LAUNCHES, int(BUDGET_MS / ROUNDS / min(best_ms.values())))
    for shape in shapes * ROUNDS if launches else ():
        best_ms[shape] = min(best_ms[shape], time_ms(shape, launches))
    return min(shapes, key=best_ms.__getitem__)
