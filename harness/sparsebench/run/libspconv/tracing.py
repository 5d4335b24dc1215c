"""A workload's graph, from passes on the oracle."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.frame import Frame, selected
from sparsebench.common.graph import Graph
from sparsebench.common.specs import ORACLE, NetworkSpec
from sparsebench.config.workload import Workload
from sparsebench.run.libspconv.nodes import LARGEST_FP16, Nodes, nodes_of
from sparsebench.targets.workers import OpenWorker, open_oracle

PIECE_SITES = 3000


@dataclass(frozen=True)
class Trace:
    graph: Graph
    arrays: dict[str, np.ndarray]
    nodes: Nodes
    fixed_grid: bool = True  # or the network's own code sizes it for each frame


def traced(workload: Workload, network: NetworkSpec, frame: Frame) -> Trace:
    """A piece of the frame goes first. That makes a refusal quick, and shows whether the graph depends on the frame."""
    if not frame.per_point and np.abs(frame.feats).max() <= LARGEST_FP16:
        frame = replace(frame, feats=frame.feats.astype(np.float16).astype(np.float32))  # as the board will read them
    rows = len(frame.coords)
    piece = selected(frame, np.arange(rows) < min(PIECE_SITES, (rows + 1) // 2))
    try:
        with open_oracle(workload.plugin) as worker:
            first, whole = (_trace(worker, network, one) for one in (piece, frame))
    except EngineFailed as failure:
        raise InputError(f"it does not run on the {ORACLE} engine: {failure}") from None
    for ours, other in itertools.zip_longest(whole.nodes.values(), first.nodes.values()):
        if ours is None or other is None or not ours.same_as(other):
            raise InputError(f"what it computes at {(ours or other).step.name} changes from one frame to another")
    for output, again in itertools.zip_longest(whole.graph.outputs, first.graph.outputs):
        if output != again:
            raise InputError(f"the shape of its output {(output or again).name} changes from one frame to another")
    return replace(whole, fixed_grid=whole.graph.sites[0].shape == first.graph.sites[0].shape)


def _trace(worker: OpenWorker, network: NetworkSpec, frame: Frame) -> Trace:
    graph, arrays = worker.exchange(frame, partial(worker.ask.trace_graph, network))
    return Trace(graph, arrays, nodes_of(graph, arrays))


def input_axes(trace: Trace, frame: Frame, axes: str) -> str | None:
    """The columns of the coordinates that the first layer reads. None if the network's code does more than reorder."""
    coords = trace.arrays["input.coords"]
    for order in itertools.permutations(range(len(axes)), coords.shape[1] - 1):
        if np.array_equal(coords[:, 1:], frame.coords[:, 1:][:, order]):
            return "".join(axes[axis] for axis in order)
    return None
