"""Putting the sites of a network without a grid onto one, for engines that need it."""

from __future__ import annotations

import math
from collections import defaultdict

import torch

from sparsebench.worker.geometry import Geometry, Level
from sparsebench.worker.sites import floor_div


def is_placed(level: Level) -> bool:
    """Whether an adapter has moved its sites."""
    return "origin" in level.state or "moves" in level.state


class Placement:
    """Moves sites by whole cells of the coarsest level, which changes no layer's result."""

    def __init__(self) -> None:
        self.blocks: dict[int, int] = defaultdict(lambda: 1)  # by axis, input cells per cell of the coarsest level
        self.reach = 1  # the largest kernel radius

    def add(self, geometry: Geometry) -> None:
        """Call this for each layer of the network."""
        if geometry.kind == "floor":
            for axis, stride in enumerate(geometry.stride):
                self.blocks[axis] *= stride
        self.reach = max(self.reach, max(geometry.extent) // 2)

    def _blocks(self, level: Level) -> tuple[int, ...]:
        """The product of all strides is too large where layers run side by side, and too small where one repeats."""
        return level.root.coarsest or tuple(self.blocks[axis] for axis in range(len(level.stride)))

    def onto_grid(self, coords: torch.Tensor, level: Level, limit: int = 2**63) -> tuple[torch.Tensor, tuple[int, ...]]:
        """Return non-negative coordinates and their grid, with fewer than `limit` cells if that is possible."""
        low, high = torch.stack(torch.aminmax(coords[:, 1:], dim=0)).tolist()
        blocks = self._blocks(level)
        origin = [cell // block * block for cell, block in zip(low, blocks)]
        shape = tuple(((top - start) // block + 1) * block for top, start, block in zip(high, origin, blocks))
        if math.prod(shape) >= limit:
            return self._close_gaps(coords, level)
        level.state["origin"] = origin
        return coords - coords.new_tensor([0, *origin]), shape

    def _close_gaps(self, coords: torch.Tensor, level: Level) -> tuple[torch.Tensor, tuple[int, ...]]:
        """One stray return can make a grid huge: shorten empty stretches to just beyond any kernel's reach."""
        coords, moves, sizes = coords.clone(), [], self._blocks(level)
        for size, column in zip(sizes, coords.T[1:]):
            blocks, block_of_row = torch.unique(floor_div(column, size), return_inverse=True)
            packed = blocks.diff(prepend=blocks[:1]).clamp(max=self.reach + 1).cumsum(0)
            moved = ((blocks - packed) * size).int()
            column -= moved[block_of_row]
            moves.append(moved.new_zeros(int(packed[-1]) + 1).index_put_((packed,), moved))
        level.state["moves"] = moves
        return coords, tuple(len(moved) * size for size, moved in zip(sizes, moves))

    def restore(self, coords: torch.Tensor, level: Level) -> torch.Tensor:
        """The true coordinates of placed sites, counted in the cells of any level."""
        placed = level  # the last level before it whose sites were handed to the engine
        while placed.parent is not None and not is_placed(placed):
            placed = placed.parent
        state, strides = placed.state, [own // base for own, base in zip(level.stride, placed.stride)]
        if "origin" in state:
            return coords + coords.new_tensor([0, *(start // s for start, s in zip(state["origin"], strides))])
        if "moves" in state:
            coords = coords.clone()
            for size, column, moved, stride in zip(self._blocks(level), coords.T[1:], state["moves"], strides):
                column += floor_div(moved[floor_div(column * stride, size).long()], stride)
        return coords
