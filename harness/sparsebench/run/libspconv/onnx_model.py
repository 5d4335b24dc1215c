"""Nodes as an ONNX model, with the attributes that libspconv's parser reads."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sparsebench import __version__
from sparsebench.common.graph import Dense, Graph, Output
from sparsebench.run.libspconv.grid import AXES, Grid, on_three_axes
from sparsebench.run.libspconv.nodes import Node, Nodes
from sparsebench.run.libspconv.ranges import SMALLEST_RANGE, Ranges

INPUT = "features"
OPSET, IR_VERSION = 11, 6
USUAL_BOUND = 200_000  # NVIDIA's exporters give every layer room for this many sites
HEADROOM = 2
HEIGHT_LAST = [0, 1, 4, 2, 3]  # the transposition that follows a scatter in x, y, z order


def output_bounds(graph: Graph, max_voxels: int | None) -> list[int]:
    """For each set of sites. libspconv drops those past its bound, so leave room for the fullest frame."""
    growth = max(HEADROOM, (max_voxels or 0) / graph.sites[0].count)
    return [max(USUAL_BOUND, math.ceil(sites.count * growth / 10_000) * 10_000) for sites in graph.sites]


def onnx_model(graph: Graph, nodes: Nodes, grid: Grid, bounds: list[int], ranges: Ranges | None) -> onnx.ModelProto:
    """Its outputs are the graph's, in their order."""
    writer = _Writer(graph, grid, bounds, ranges)
    for number, node in nodes.items():
        writer.add(number, node)
    outputs = [writer.output(number, output) for number, output in enumerate(graph.outputs)]
    features = _value(INPUT, ["sites", graph.steps[0].channels])
    return helper.make_model(
        helper.make_graph(writer.nodes, "backbone", [features], outputs, writer.initialisers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="sparsebench",
        producer_version=__version__,
    )


def _value(name: str, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, shape)


class _Writer:
    def __init__(self, graph: Graph, grid: Grid, bounds: list[int], ranges: Ranges | None) -> None:
        self.graph, self.grid, self.bounds, self.ranges = graph, grid, bounds, ranges
        self.nodes: list[onnx.NodeProto] = []
        self.initialisers: list[onnx.TensorProto] = []
        self.taken = {INPUT}
        # NVIDIA's sample program puts an output's name into a file's.
        self.output_names = [self._unique(re.sub(r"[^\w.-]", "_", one.name, flags=re.ASCII)) for one in graph.outputs]
        named = zip(graph.outputs, self.output_names, strict=True)
        self.tensors = {0: INPUT} | {output.step: name for output, name in named if not output.dense}

    def _unique(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self.taken:
            number += 1
            name = f"{wanted}_{number}"
        self.taken.add(name)
        return name

    def _node(self, operator: str, name: str, inputs: list[str], output: str | None = None, **attributes: Any) -> str:
        output = output or self._unique(f"{name}.output")
        self.nodes.append(helper.make_node(operator, inputs, [output], self._unique(name), **attributes))
        return output

    def add(self, number: int, node: Node) -> None:
        step, output = node.step, self.tensors.get(number)
        inputs, precisions = [self.tensors[one] for one in step.inputs], self._precisions(number, node)
        if step.window:
            attributes = self._convolution(node) | precisions
            output = self._node("SparseConvolution", step.name, inputs + self._parameters(node), output, **attributes)
        elif step.operation == "relu":
            output = self._node("Relu", f"{step.name}.relu", inputs, output)
        elif node.relu:  # libspconv fuses the two, so the sum's output precision is that of the ReLU
            summed = self._node("Add", f"{step.name}.add", inputs, **precisions)
            output = self._node("Relu", f"{step.name}.relu", [summed], output)
        else:
            output = self._node("Add", f"{step.name}.add", inputs, output, **precisions)
        self.tensors[number] = output

    def _parameters(self, node: Node) -> list[str]:
        assert node.weight is not None and node.bias is not None and node.step.window is not None
        kernel = on_three_axes(node.step.window.kernel, 1)
        weight = np.moveaxis(node.weight.reshape(*node.weight.shape[:2], *kernel), 1, -1)
        names = [self._unique(f"{node.step.name}.{part}") for part in ("weight", "bias")]
        for name, values in zip(names, (weight, node.bias), strict=True):
            self.initialisers.append(numpy_helper.from_array(values.astype(np.float16), name))
        return names

    def _convolution(self, node: Node) -> dict[str, Any]:
        step, window, source = node.step, node.step.window, self.graph.steps[node.step.inputs[0]]
        assert window is not None
        if step.operation == "subm":
            rulebook = f"subm{step.sites}_k{'x'.join(map(str, window.kernel))}_d{'x'.join(map(str, window.dilation))}"
        else:  # an inverse layer finds its partner by this key
            rulebook = f"strided{source.sites if step.operation == 'inverse' else step.sites}"
        return {
            "kernel_size": on_three_axes(window.kernel, 1),
            "stride": on_three_axes(window.stride, 1),
            "padding": on_three_axes(window.padding, 0),
            "dilation": on_three_axes(window.dilation, 1),
            "subm": int(step.operation == "subm"),
            "inverse": int(step.operation == "inverse"),
            "rulebook": rulebook,
            "activation": "ReLU" if node.relu else "None",
            "output_bound": self.bounds[step.sites],
            # The parser does not read the rest. NVIDIA's exporters write them, and they help whoever views the graph.
            "ndim": AXES,
            "in_channels": source.channels,
            "out_channels": step.channels,
            "input_spatial_shape": self.grid.shape(source.sites),
            "output_spatial_shape": self.grid.shape(step.sites),
        }

    def _precisions(self, number: int, node: Node) -> dict[str, Any]:
        ranges, inputs = self.ranges, node.step.inputs
        int8 = ranges.int8 if ranges else set()
        attributes: dict[str, Any] = {
            "precision": "int8" if inputs[0] in int8 else "fp16",
            "output_precision": "int8" if number in int8 else "fp16",
        }
        if ranges and node.weight is not None:
            largest = np.abs(node.weight.astype(np.float16)).reshape(len(node.weight), -1).max(1).astype(float)
            attributes["input_dynamic_range"] = ranges.largest[inputs[0]]
            attributes["weight_dynamic_ranges"] = largest.clip(min=SMALLEST_RANGE).tolist()
        elif ranges:
            attributes |= {f"input{i}_dynamic_range": ranges.largest[tensor] for i, tensor in enumerate(inputs)}
        return attributes

    def output(self, number: int, output: Output) -> onnx.ValueInfoProto:
        name = self.output_names[number]
        if output.dense is None:
            return _value(name, [f"{name}_sites", self.graph.steps[output.step].channels])
        self._scatter(name, output.step, output.dense)
        return _value(name, output.dense.shape)

    def _scatter(self, name: str, tensor: int, dense: Dense) -> None:
        step = self.graph.steps[tensor]
        grid = self.grid.shape(step.sites)
        shape = [1, step.channels, *grid]
        # In either format the result's axes are in the order of the indices' columns.
        scatter = {"format": "xyz" if dense.order == HEIGHT_LAST else "zyx", "output_layout": "NCHW"}
        chain: list[tuple[str, dict[str, Any]]] = [
            ("ScatterDense", {"input_spatial_shape": grid, "output_shape": shape, **scatter})
        ]
        if dense.order != sorted(dense.order):
            chain.append(("Transpose", {"dims": dense.order}))
            shape = [shape[axis] for axis in dense.order]
        if dense.shape != shape:
            chain.append(("Reshape", {"dims": dense.shape}))
        result = self.tensors[tensor]
        for place, (operator, attributes) in enumerate(chain, start=1):
            output = name if place == len(chain) else None
            result = self._node(operator, f"{name}.{operator.lower()}", [result], output, **attributes)
