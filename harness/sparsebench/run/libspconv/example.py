"""The example that goes beside the ONNX file, and the proof on it that the file computes the network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sparsebench.common.errors import InputError
from sparsebench.common.graph import Graph
from sparsebench.common.libspconv_check import Difference, difference, save_tensor
from sparsebench.common.precisions import INT8, PRECISIONS
from sparsebench.run.libspconv.grid import Grid
from sparsebench.run.libspconv.operators import evaluate

FEATURES, INDICES = "input.features.tensor", "input.indices.tensor"
FP16 = PRECISIONS["fp16"].inference
FP16_LIMITS = {"rel_l2": FP16.rel_l2, "worst_row": FP16.worst_row}
LARGEST_INT8_ERROR = 0.25  # relative L2. Past it, a check on the board could not tell a fault from rounding
INT8_MARGIN = 2  # a board's int8 rounds other values up and down than ours does, to about the same effect


@dataclass(frozen=True)
class Expected:
    """One output, as the oracle computed it."""

    name: str
    values: np.ndarray
    indices: np.ndarray | None
    in_input_order: bool


@dataclass(frozen=True)
class Example:
    features: np.ndarray
    indices: np.ndarray
    grid: list[int]
    outputs: list[Expected]


def example_of(graph: Graph, arrays: Mapping[str, np.ndarray], grid: Grid, model: onnx.ModelProto) -> Example:
    outputs = []
    for number, output in enumerate(graph.outputs):
        sites = graph.steps[output.step].sites
        indices = None if output.dense else grid.indices(arrays[f"output{number}.coords"], sites)
        outputs.append(Expected(model.graph.output[number].name, arrays[f"output{number}.feats"], indices, sites == 0))
    features = arrays["input.feats"].astype(np.float16)
    return Example(features, grid.indices(arrays["input.coords"], 0), grid.shape(0), outputs)


def proven(model: onnx.ModelProto, example: Example, precision: str) -> list[Difference]:
    """Run the model in that precision, and return each output's distance from the oracle's, unless it is too far."""
    results = evaluate(model, example.features, example.indices, example.grid, int8=precision == INT8)
    differences = []
    for expected, (values, indices) in zip(example.outputs, results, strict=True):
        found = difference(values, indices, expected.values, expected.indices)
        if precision == INT8 and found.rel_l2 > LARGEST_INT8_ERROR:
            raise InputError(
                f"in int8 its output {expected.name} is far from the oracle's: {found.words}. Calibrate on scans like "
                "the example's, name sensitive layers in the workload's int8.keep_wide, or use fp16"
            )
        if precision != INT8 and not found.within(FP16_LIMITS):
            raise InputError(f"in fp16 its output {expected.name} is not the oracle's: {found.words}")
        differences.append(found)
    return differences


def save_example(example: Example, errors: dict[str, list[Difference]], folder: Path) -> list[dict[str, Any]]:
    """Returns the manifest's entry for each output. `errors` are by precision."""
    save_tensor(folder / FEATURES, example.features)
    save_tensor(folder / INDICES, example.indices)
    entries = []
    for number, output in enumerate(example.outputs):
        values, indices = f"expected{number}_{output.name}.tensor", f"expected{number}_{output.name}.indices.tensor"
        save_tensor(folder / values, output.values.astype(np.float16))
        if output.indices is not None:
            save_tensor(folder / indices, output.indices)
        found = {name: {key: getattr(each[number], key) for key in FP16_LIMITS} for name, each in errors.items()}
        limits = {"fp16": FP16_LIMITS}
        if INT8 in found:
            limits[INT8] = {key: max(least, INT8_MARGIN * found[INT8][key]) for key, least in FP16_LIMITS.items()}
        entries.append(
            {
                "name": output.name,
                "expected": values,
                "expected_indices": None if output.indices is None else indices,
                "in_input_order": output.in_input_order,
                "errors_when_exported": found,
                "limits": limits,
            }
        )
    return entries
