"""From a pass's outputs to what its task asks for: labels for points, boxes, or a descriptor."""

from __future__ import annotations

from typing import Any, Callable, Dict

import numpy as np
import torch
from torch.nn import functional

from sparsebench.common.agreement import KEYS, LABEL, SCORE
from sparsebench.common.errors import InputError
from sparsebench.common.specs import Task
from sparsebench.worker.sites import find_sites

NO_LABEL = -1

Parts = Dict[str, Callable[[], torch.Tensor]]
"""The parts of an answer by name, each computed when it is called."""


def answer_parts(task: Task, outputs: dict[str, torch.Tensor], sites: torch.Tensor, rows: torch.Tensor) -> Parts:
    """For a frame of one sample. Everything stays on the device.

    `outputs` are those of `to_tensors`, and `sites` the frame's coords. `rows` is int64, and holds each point's row
    in `sites`, or -1 for a point that the network did not see.
    """
    task = task.among(outputs)
    key = KEYS[task.kind].format(task.output)
    if key not in outputs:
        raise InputError(f"task.output: the network returns no {task.kind} output named {task.output}")
    values = outputs[key]
    if task.kind == "detection":
        return box_parts(values)
    if task.kind == "retrieval":
        return {"descriptor": lambda: values[0]}
    if task.kind == "classification":
        return {"label": lambda: values[0].argmax(), "scores": lambda: values[0].softmax(dim=0)}
    return point_parts(values, _output_rows(outputs[f"{task.output}.coords"], sites), rows)


def box_parts(boxes: torch.Tensor) -> Parts:
    return {"boxes": lambda: boxes, "labels": lambda: boxes[:, LABEL].long(), "scores": lambda: boxes[:, SCORE]}


def point_parts(logits: torch.Tensor, output_rows: torch.Tensor, rows: torch.Tensor) -> Parts:
    """`output_rows` holds each site's row in `logits`. Each table gets one more row, which is the one that -1 picks."""
    of_sites = functional.pad(output_rows, (0, 1), value=-1)

    def labels() -> torch.Tensor:
        return _take(_take(functional.pad(_argmax(logits), (0, 1), value=NO_LABEL), of_sites), rows)

    def scores() -> torch.Tensor:
        return _take(functional.pad(logits.softmax(dim=1), (0, 0, 0, 1)), _take(of_sites, rows))

    return {"labels": labels, "scores": scores}


def _output_rows(output: torch.Tensor, sites: torch.Tensor) -> torch.Tensor:
    """An engine may return the sites in an order of its own. A site that a network has pruned gets -1."""
    if not len(output):
        return sites.new_full((len(sites),), -1, dtype=torch.int64)
    if output.device.type == "cpu" and output.shape == sites.shape:
        if np.array_equal(output.numpy(), sites.numpy()):
            return torch.arange(len(sites))
        rows = _rows_by_sorting(output.numpy(), sites.numpy())
        if rows is not None:
            return torch.from_numpy(rows)
    return find_sites(output, sites)


# On a CPU, torch sorts, takes and finds maxima several times slower than numpy, which shows beside a fast network.


def _rows_by_sorting(output: np.ndarray, sites: np.ndarray) -> np.ndarray | None:
    """None unless both hold the same sites, and a site's number and its row fit into one integer."""
    ours, theirs = np.ascontiguousarray(sites.T[1:]), output.T[1:]
    lowest, row_bits = ours.min(axis=1), len(sites).bit_length()
    axis_bits = [int(extent).bit_length() for extent in ours.max(axis=1) - lowest]
    if sum(axis_bits) + row_bits > 63:
        return None

    def in_order(columns: Any) -> np.ndarray:
        keys = np.zeros(len(sites), np.int64)
        for column, low, bits in zip(columns, lowest, axis_bits):
            keys <<= bits
            keys += column - low
        keys <<= row_bits
        keys += np.arange(len(keys))
        return keys if (keys[1:] > keys[:-1]).all() else np.sort(keys)

    wanted, found, mask = in_order(ours), in_order(theirs), (1 << row_bits) - 1
    if ((wanted ^ found) >> row_bits).any():
        return None
    rows = np.empty(len(sites), np.int64)
    rows[wanted & mask] = found & mask
    return rows


def _argmax(logits: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(logits.numpy().argmax(axis=1)) if logits.device.type == "cpu" else logits.argmax(dim=1)


def _take(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(table.numpy().take(rows.numpy(), axis=0)) if table.device.type == "cpu" else table[rows]
