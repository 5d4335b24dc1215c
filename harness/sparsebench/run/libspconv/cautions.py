"""What the ONNX dialect can say, but libspconv's builds are not known to run. The library itself is closed."""

from __future__ import annotations

import math

from sparsebench.common.graph import Graph
from sparsebench.run.libspconv.grid import Grid
from sparsebench.run.libspconv.nodes import Nodes

# Input and output channels: those that its maintainers list, and those of NVIDIA's own networks.
KNOWN_WIDTHS = {(4, 16), (5, 16), (8, 16), (16, 16), (16, 32), (32, 32), (32, 64), (64, 64), (64, 128), (128, 128)}
KNOWN_TAPS = range(2, 28)
KNOWN_CELLS = 2**31
NAMED = 3


def cautions(graph: Graph, nodes: Nodes, grid: Grid) -> list[str]:
    widths, kernels = {}, {}
    for step in (node.step for node in nodes.values()):
        if step.window:
            pair = graph.steps[step.inputs[0]].channels, step.channels
            if pair not in KNOWN_WIDTHS:
                widths[step.name] = f"{pair[0]} to {pair[1]}"
            if math.prod(step.window.kernel) not in KNOWN_TAPS:
                kernels[step.name] = "x".join(map(str, step.window.kernel))
    found = []
    if widths:
        found.append(
            'libspconv has kernels for certain widths only, and may stop with "Can not find any matched kernel" at '
            + _listed(widths)
        )
    if kernels:
        found.append(f"NVIDIA's own networks have no kernel like that of {_listed(kernels)}")
    if math.prod(grid.shape(0)) >= KNOWN_CELLS:
        found.append(f"the grid has {math.prod(grid.shape(0)):.2g} cells, which a 32-bit key could not number")
    return found


def _listed(layers: dict[str, str]) -> str:
    named = ", ".join(f"{name} ({what})" for name, what in list(layers.items())[:NAMED])
    return named if len(layers) <= NAMED else f"{named} and {len(layers) - NAMED} more"
