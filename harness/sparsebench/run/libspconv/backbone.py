"""From a workload to an ONNX model that has been run, and has given the oracle's outputs."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame
from sparsebench.common.graph import Graph
from sparsebench.common.libspconv_check import Difference
from sparsebench.common.precisions import INT8
from sparsebench.config.workload import Workload
from sparsebench.inputs.frames import ensure_frames
from sparsebench.inputs.source import find_source
from sparsebench.run.calibration import calibrated
from sparsebench.run.libspconv.cautions import cautions
from sparsebench.run.libspconv.example import Example, example_of, proven
from sparsebench.run.libspconv.grid import Grid, grid_for
from sparsebench.run.libspconv.onnx_model import onnx_model, output_bounds
from sparsebench.run.libspconv.ranges import ranges_of
from sparsebench.run.libspconv.tracing import Trace, input_axes, traced
from sparsebench.run.oracle import network_spec
from sparsebench.run.plan import weights_digest


@dataclass(frozen=True)
class Exported:
    workload: Workload
    precision: str
    model: onnx.ModelProto
    example: Example
    scan: str  # that the example was made from
    axes: str | None  # of the indices' columns, if they are the workload's own cells
    grid: Grid
    calibration: str | None  # its frames, in words
    errors: dict[str, list[Difference]]  # by precision, then by output
    notes: list[str]


def exported(workload: Workload, precision: str) -> Exported:
    source = find_source(workload, frames=1, batch=1)
    frames = ensure_frames(workload, source)
    frame, network = Frame.load(frames.paths[0]), network_spec(workload, weights_digest(workload))
    try:
        trace = traced(workload, network, frame)
        graph, grid = trace.graph, grid_for(trace.graph, trace.arrays["input.coords"])
        calibration = calibrated(workload, network, None, None).int8 if precision == INT8 else None
        ranges = ranges_of(graph, trace.nodes, calibration) if calibration else None
        model = onnx_model(graph, trace.nodes, grid, output_bounds(graph, workload.voxels.max_voxels), ranges)
        example = example_of(graph, trace.arrays, grid, model)
        # An int8 file runs in fp16 too, and there its rounding cannot hide a wrong graph.
        errors = {one: proven(model, example, one) for one in dict.fromkeys(("fp16", precision))}
    except InputError as error:
        raise InputError(f"{workload.name} cannot be written for libspconv: {error}") from None
    axes = input_axes(trace, frame, workload.voxels.axes)
    notes = [*_about_inputs(trace, grid, frame, axes), *_about_outputs(graph), *cautions(graph, trace.nodes, grid)]
    if workload.checkpoint.path is None:
        notes.append("without --weights the network is untrained, unless its own code loads some")
    if calibration and workload.input.scans and not workload.int8.calibrate:
        notes.append("int8 was calibrated on --scan, which flatters its error here; --calibrate takes other scans")
    scan, calibrated_on = source.samples[0].name, calibration.source if calibration else None
    return Exported(workload, precision, model, example, scan, axes, grid, calibrated_on, errors, notes)


def _about_inputs(trace: Trace, grid: Grid, frame: Frame, axes: str | None) -> list[str]:
    notes = []
    if frame.per_point:
        notes.append("the graph starts after the network's point encoder: its input is that encoder's output")
    if axes is None:
        notes.append("the network's own code renumbers the sites before its first layer: do the same to the indices")
    if len(grid.block) < 3:
        notes.append(f"this {len(grid.block)}D network runs in a 3D grid that is one cell high: put 0 before its cells")
    if not trace.fixed_grid:
        notes.append("the network's own code sizes the grid for each frame: give libspconv its grid in the same way")
    if trace.graph.sites[0].shape is None:
        notes.append(
            f"the network has no grid. On each axis, subtract a multiple of {grid.block} from the cells so that none "
            f"is negative, and give a grid whose size is such a multiple too. The example had {grid.origin} subtracted"
        )
    return notes


def _about_outputs(graph: Graph) -> list[str]:
    if not graph.beyond:
        return []
    return [
        f"the graph ends with the sparse backbone. The network goes on, from {next(iter(graph.beyond.values()))}, to "
        f"{', '.join(graph.beyond)}: deploy that part separately, as with TensorRT"
    ]
