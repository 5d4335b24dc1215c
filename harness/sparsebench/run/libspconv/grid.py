"""libspconv's grid, which has three axes and starts at zero, and how a network's sites go onto it.

Its only strided layer is the dilating one. That outputs a floor layer's sites if its windows tile the grid, so the
grid may have to be a little larger than the network's own, and a network without a grid is moved onto one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.graph import Graph, Sites, Window

AXES = 3


@dataclass(frozen=True)
class Grid:
    shapes: list[list[int]]  # of each of the graph's sets of sites, on the network's own axes
    strides: list[list[int]]  # likewise, in the input's cells
    origin: list[int]  # the input's cell that becomes zero
    block: list[int]  # an origin must be a multiple of this

    def shape(self, sites: int) -> list[int]:
        return on_three_axes(self.shapes[sites], 1)

    def indices(self, coords: np.ndarray, sites: int) -> np.ndarray:
        """As libspconv takes and gives them: the batch index and three cells."""
        indices = np.zeros((len(coords), 1 + AXES), np.int32)
        indices[:, -len(self.origin) :] = coords[:, 1:] - np.array(self.origin) // self.strides[sites]
        return indices


def on_three_axes(values: list[int], fill: int) -> list[int]:
    """A 2D network runs in a grid that is one cell high."""
    return [fill] * (AXES - len(values)) + values


def grid_for(graph: Graph, coords: np.ndarray) -> Grid:
    dims = coords.shape[1] - 1
    if dims > AXES:
        first = next(step for step in graph.steps if step.window)
        raise InputError(f"{first.name} is a {dims}D layer, and libspconv has {AXES} axes")
    strides = [[1] * dims]
    for sites in graph.sites[1:]:
        assert sites.window is not None
        _check_floor(sites, sites.window)
        strides.append([a * b for a, b in zip(strides[sites.parent], sites.window.stride, strict=True)])
    block = [math.lcm(*axis) for axis in zip(*strides, strict=True)]
    origin, least = [0] * dims, graph.sites[0].shape
    if least is None:
        origin = (coords[:, 1:].min(0) // block * block).tolist()
        least = (coords[:, 1:].max(0) - origin + 1).tolist()
    by_axis = [_cells_along(axis, graph, least[axis], block[axis]) for axis in range(dims)]
    return Grid([list(shape) for shape in zip(*by_axis, strict=True)], strides, origin, block)


def _check_floor(sites: Sites, window: Window) -> None:
    tiles = window.kernel == window.stride and not any(window.padding)
    dilated = any(kernel > 1 and step > 1 for kernel, step in zip(window.kernel, window.dilation, strict=True))
    if sites.floor and (dilated or not tiles):
        raise InputError(
            f"{sites.layer} outputs the sites floor(c / stride), with kernel {window.kernel} and stride "
            f"{window.stride}. libspconv outputs every cell whose window holds a site, which is the same only where "
            "the kernel equals the stride and starts at the cell"
        )


def _cells_along(axis: int, graph: Graph, least: int, block: int) -> list[int]:
    """Of each set of sites, from the smallest input grid on which every layer outputs the network's own sites."""
    faults = []
    for cells in range(least, least + block):
        sizes, fault = _follow(axis, graph, cells)
        if fault is None:
            return sizes
        faults.append(fault)
    raise InputError(
        f"libspconv would give {graph.sites[max(faults)].layer} other sites at the edge of the grid; choose a range "
        f"whose cells are a multiple of {block} on every axis"
    )


def _follow(axis: int, graph: Graph, cells: int) -> tuple[list[int], int | None]:
    """The sizes that libspconv derives from the input's, and the first set of sites that they would change."""
    scattered = {graph.steps[output.step].sites for output in graph.outputs if output.dense}
    sizes = [cells]
    for number, sites in enumerate(graph.sites):
        if window := sites.window:
            reach = (window.kernel[axis] - 1) * window.dilation[axis] + 1
            sizes.append((sizes[sites.parent] + 2 * window.padding[axis] - reach) // window.stride[axis] + 1)
        if sites.shape is None:
            fits = not window or sizes[sites.parent] % window.stride[axis] == 0
        elif number in scattered or (window and not sites.floor):
            fits = sizes[number] == sites.shape[axis]
        else:
            fits = sizes[number] >= sites.shape[axis]
        if not fits:
            return sizes, number
    return sizes, None
