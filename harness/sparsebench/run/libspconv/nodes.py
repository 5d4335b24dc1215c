"""From the steps of a traced graph to the nodes that libspconv has: convolutions, sums and ReLUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.graph import CONVOLUTIONS, Graph, Step, Window

LARGEST_FP16 = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Node:
    """A step, with the norms and the ReLU that were folded into it."""

    step: Step
    weight: np.ndarray | None = None  # (out, in, *kernel)
    bias: np.ndarray | None = None
    relu: bool = False

    def same_as(self, other: Node) -> bool:
        steps = [replace(node.step, largest=0.0) for node in (self, other)]
        arrays = [(self.weight, other.weight), (self.bias, other.bias)]
        return steps[0] == steps[1] and self.relu == other.relu and all(np.array_equal(*pair) for pair in arrays)  # type: ignore[arg-type]


Nodes = dict[int, Node]
"""In the order of a pass, by the number of the last step that each holds. The input, step 0, is none of them."""


def nodes_of(graph: Graph, arrays: Mapping[str, np.ndarray]) -> Nodes:
    readers, nodes = _readers(graph), Nodes()
    for number, step in enumerate(graph.steps):
        if number and readers[number]:
            node = Node(step, arrays.get(f"{number}.weight"), arrays.get(f"{number}.bias"))
            source = step.inputs[0]
            folded = _folded(nodes[source], node) if source and readers[source] == 1 else None
            if folded:
                del nodes[source]
            elif step.operation == "norm":
                node = _as_convolution(node, dims=arrays["input.coords"].shape[1] - 1)
            nodes[number] = folded or node
    for node in nodes.values():
        _check(node)
    if graph.steps[0].largest > LARGEST_FP16:
        raise InputError(f"its input features reach {graph.steps[0].largest:.3g}, which fp16 cannot hold")
    return nodes


def _readers(graph: Graph) -> Counter[int]:
    """How often each step's result is read on the way to the outputs."""
    readers = Counter(output.step for output in graph.outputs)
    for number in reversed(range(len(graph.steps))):
        if readers[number]:
            readers.update(graph.steps[number].inputs)
    return readers


def _folded(earlier: Node, later: Node) -> Node | None:
    step = replace(earlier.step, largest=later.step.largest)
    if later.step.operation == "relu":
        return replace(earlier, step=step, relu=step.operation != "relu")
    if later.step.operation == "norm" and step.operation in CONVOLUTIONS and not earlier.relu:
        assert earlier.weight is not None and later.weight is not None
        scales = later.weight.reshape(-1, *[1] * (earlier.weight.ndim - 1))
        return Node(step, earlier.weight * scales, earlier.bias * later.weight + later.bias)
    return None


def _as_convolution(norm: Node, dims: int) -> Node:
    """For a norm that follows a sum or a ReLU, as in a pre-activation block."""
    assert norm.weight is not None
    window = Window([1] * dims, [1] * dims, [0] * dims, [1] * dims)
    step = replace(norm.step, operation="subm", name=f"{norm.step.name}.norm", window=window)
    return Node(step, np.diag(norm.weight).reshape(step.channels, step.channels, *window.kernel), norm.bias)


def _check(node: Node) -> None:
    name, window = node.step.name, node.step.window
    if node.step.operation == "subm" and window:
        axes = zip(window.kernel, window.padding, window.dilation, strict=True)
        if any(kernel % 2 == 0 or padding != kernel // 2 * dilation for kernel, padding, dilation in axes):
            raise InputError(f"{name} is a submanifold layer whose kernel is even, or is not centred on its site")
    for what, values in (("weights", node.weight), ("biases", node.bias), ("outputs", node.step.largest)):
        if values is not None and not (largest := np.abs(values).max()) <= LARGEST_FP16:
            raise InputError(f"the {what} of {name} reach {largest:.3g}, which fp16 cannot hold")
