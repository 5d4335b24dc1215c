"""Which tensors libspconv holds in int8, and their ranges, from our calibration.

Its integers are signed, and a node converts only its output. So, as in NVIDIA's own files, a tensor has one precision
and one range for all that read it, and the two inputs of a sum share theirs.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from sparsebench.common.calibration import Calibration
from sparsebench.common.graph import Graph
from sparsebench.run.libspconv.nodes import Nodes

SMALLEST_RANGE = 1e-6  # libspconv divides by a range


@dataclass(frozen=True)
class Ranges:
    """Tensors go by the number of their node, and the input by 0."""

    int8: set[int]  # a node computes in int8 if its inputs are among these
    largest: dict[int, float]


def ranges_of(graph: Graph, nodes: Nodes, calibration: Calibration) -> Ranges:
    own = _own_ranges(graph, nodes, calibration)
    wide = {0, *(output.step for output in graph.outputs)}
    for number, node in nodes.items():
        if node.step.operation == "relu":
            wide.add(number)
        if node.step.operation == "relu" or (node.step.window and node.step.name not in calibration.layers):
            wide.update(node.step.inputs)
    int8: set[int] = set()
    largest: dict[int, float] = {}
    for group in _sharing_a_range(nodes):
        largest |= dict.fromkeys(group, max(SMALLEST_RANGE, *(own[tensor] for tensor in group)))
        if not group & wide:
            int8 |= group
    return Ranges(int8, largest)


def _own_ranges(graph: Graph, nodes: Nodes, calibration: Calibration) -> dict[int, float]:
    """That of the layers which read a tensor. Where none is calibrated, the tensor's largest value in the example."""
    calibrated = defaultdict(list)
    for node in nodes.values():
        if node.step.window and (scales := calibration.layers.get(node.step.name)):
            calibrated[node.step.inputs[0]].append(scales.input.range)
    ranges = {tensor: max(calibrated[tensor], default=graph.steps[tensor].largest) for tensor in (0, *nodes)}
    for number, node in nodes.items():
        if node.step.operation == "sum" and not ranges[node.step.inputs[0]]:
            # Our engines add a residual before they round, so nothing has seen the convolution's own values. They are
            # the sum less the residual, and between two ReLUs no more than the larger of those can matter.
            convolved, residual = node.step.inputs
            between_relus = node.relu and residual in nodes and nodes[residual].relu
            ranges[convolved] = ranges[number] + (0 if between_relus else ranges[residual])
    return ranges


def _sharing_a_range(nodes: Nodes) -> set[frozenset[int]]:
    groups = {tensor: frozenset([tensor]) for tensor in (0, *nodes)}
    for node in nodes.values():
        if node.step.operation == "sum":
            joined = groups[node.step.inputs[0]] | groups[node.step.inputs[1]]
            groups |= dict.fromkeys(joined, joined)
    return set(groups.values())
