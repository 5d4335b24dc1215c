"""libspconv's operators for onnx's reference evaluator, written from the description of its files.

They know only what its parser reads, and share no code with the oracle that they are held against. Sums are in fp32,
and are rounded once, to fp16 or to the integers of the node that reads them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

LARGEST_INT8 = 127
Pairs = list[tuple[np.ndarray, np.ndarray]]
"""For each tap, the rows that it reads and the rows that it adds to."""


@dataclass(frozen=True)
class Sites:
    indices: np.ndarray  # (batch, three cells)
    grid: np.ndarray

    def keys(self, indices: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(indices[:, 1:].T), self.grid.tolist())


@dataclass(frozen=True)
class Rulebook:
    source: Sites
    target: Sites
    pairs: Pairs


@dataclass(frozen=True)
class Sparse:
    features: np.ndarray
    sites: Sites
    int8_engine: bool  # otherwise every node runs in fp16, whatever it asks for
    precision: str = "fp16"
    rulebooks: dict[str, Rulebook] = field(default_factory=dict)  # one for the whole pass

    def todense(self) -> np.ndarray:
        """The evaluator passes on any object that has this method."""
        dense = np.zeros((1, self.features.shape[1], *self.sites.grid), np.float16)
        np.moveaxis(dense, 1, -1)[tuple(self.sites.indices.T)] = self.features
        return dense

    def read(self, precision: str, dynamic_range: float) -> tuple[np.ndarray, float]:
        """The numbers that a node computes with, and what 1 stands for."""
        if self.int8_engine and precision != self.precision:
            raise ValueError(f"a node in {precision} reads a tensor in {self.precision}")
        if self.precision == "fp16":
            return self.features, 1.0
        return _integers(self.features, dynamic_range), dynamic_range / LARGEST_INT8

    def written(self, values: np.ndarray, sites: Sites, precision: str) -> Sparse:
        if self.int8_engine and precision == "int8":
            return replace(self, features=values, sites=sites, precision="int8")
        return replace(self, features=values.astype(np.float16).astype(np.float32), sites=sites, precision="fp16")


def _integers(values: np.ndarray, dynamic_range: Any) -> np.ndarray:
    return np.rint(values * np.float32(LARGEST_INT8 / dynamic_range)).clip(-LARGEST_INT8, LARGEST_INT8)


def _rulebook(source: Sites, attributes: dict[str, Any]) -> Rulebook:
    kernel, stride, padding, dilation = (
        np.array(attributes[name]) for name in ("kernel_size", "stride", "padding", "dilation")
    )
    subm = attributes["subm"]
    if subm:
        stride, padding = np.ones_like(stride), kernel // 2 * dilation
    grid = (source.grid + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    reached = []  # for each tap, rows and the keys of their output cells
    for tap in itertools.product(*map(range, kernel)):
        keys, hit = np.zeros(len(source.indices), np.int64), np.ones(len(source.indices), bool)
        for axis, column in enumerate(source.indices.T[1:]):
            cells, rest = np.divmod(column + padding[axis] - tap[axis] * dilation[axis], stride[axis])
            hit &= (rest == 0) & (cells >= 0) & (cells < grid[axis])
            keys = keys * grid[axis] + cells
        reached.append((np.flatnonzero(hit), keys[hit]))
    target = source
    if not subm:
        distinct = np.unique(np.concatenate([keys for _, keys in reached]))
        target = Sites(np.column_stack(np.unravel_index(distinct, (1, *grid))), grid)
    order = np.argsort(target.keys(target.indices))
    known = np.append(target.keys(target.indices)[order], -1)
    pairs = []
    for rows, keys in reached:
        places = np.searchsorted(known[:-1], keys)
        found = known[places] == keys
        pairs.append((rows[found], order[places[found]]))
    return Rulebook(source, target, pairs)


class SparseConvolution(OpRun):
    def _run(self, x: Sparse, weight: np.ndarray, bias: np.ndarray, **attributes: Any) -> tuple[Sparse]:
        key = attributes["rulebook"]
        if attributes["inverse"]:
            book = x.rulebooks[key]
            target, pairs = book.source, [(writes, reads) for reads, writes in book.pairs]
        else:
            if not key or key not in x.rulebooks:
                x.rulebooks[key] = _rulebook(x.sites, attributes)
            target, pairs = x.rulebooks[key].target, x.rulebooks[key].pairs
        if len(target.indices) > attributes["output_bound"]:
            raise ValueError(f"{self.onnx_node.name} has more sites than its output_bound")
        features, step = x.read(attributes["precision"], attributes.get("input_dynamic_range", 0.0))
        multipliers = np.full(len(weight), step, np.float32)
        taps = weight.astype(np.float32).reshape(len(weight), -1, weight.shape[-1]).transpose(1, 2, 0)
        if x.precision == "int8":
            ranges = np.array(attributes["weight_dynamic_ranges"], np.float32)
            taps, multipliers = _integers(taps, ranges), multipliers * ranges / LARGEST_INT8
        sums = np.zeros((len(target.indices), len(weight)), np.float32)
        for tap, (reads, writes) in zip(np.ascontiguousarray(taps), pairs, strict=True):
            sums[writes] += features[reads] @ tap
        values = sums * multipliers + bias
        if attributes["activation"] == "ReLU":
            values = np.maximum(values, 0)
        return (x.written(values, target, attributes["output_precision"]),)


class Add(OpRun):
    def _run(self, a: Sparse, b: Sparse, **attributes: Any) -> tuple[Sparse]:
        values = np.zeros_like(a.features)
        for number, x in enumerate((a, b)):
            features, step = x.read(attributes["precision"], attributes.get(f"input{number}_dynamic_range", 0.0))
            values += features * np.float32(step)
        return (a.written(values, a.sites, attributes["output_precision"]),)


class Relu(OpRun):
    def _run(self, x: Sparse) -> tuple[Sparse]:
        return (replace(x, features=np.maximum(x.features, 0)),)


class ScatterDense(OpRun):
    def _run(self, x: Sparse, **attributes: Any) -> tuple[np.ndarray]:
        if list(attributes["input_spatial_shape"]) != x.sites.grid.tolist() or x.precision != "fp16":
            raise ValueError(f"{self.onnx_node.name} reads {x.precision} on the grid {x.sites.grid}")
        return (x.todense().reshape(attributes["output_shape"]),)


class Reshape(OpRun):
    op_schema = None  # not that of ONNX's own operator of this name

    def _run(self, x: np.ndarray, dims: Sequence[int]) -> tuple[np.ndarray]:
        return (x.reshape(dims),)


class Transpose(OpRun):
    op_schema = None

    def _run(self, x: np.ndarray, dims: Sequence[int]) -> tuple[np.ndarray]:
        return (x.transpose(dims),)


def evaluate(
    model: onnx.ModelProto, features: np.ndarray, indices: np.ndarray, grid: Sequence[int], int8: bool
) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """Each output's values, with its indices if it is sparse."""
    evaluator = ReferenceEvaluator(model, new_ops=[SparseConvolution, Add, Relu, ScatterDense, Reshape, Transpose])
    x = Sparse(features.astype(np.float32), Sites(indices.astype(np.int64), np.array(grid)), int8)
    with np.errstate(over="ignore", invalid="ignore"):  # an overflow shows in the outputs
        outputs: Any = evaluator.run(None, {model.graph.input[0].name: x})
    return [
        (one.features.astype(np.float16), one.sites.indices.astype(np.int32))
        if isinstance(one, Sparse)
        else (one, None)
        for one in outputs
    ]
