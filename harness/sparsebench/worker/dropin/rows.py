"""Sites, in the order that a model sees them.

An engine may hold rows in any order. A model sees the sites that it gave in the order that it gave them, and those that
a strided layer made sorted by their coordinates, so that it sees the same on every engine. Neither order is worked out
until the model looks.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Callable, Sequence
from weakref import WeakValueDictionary

import numpy as np
import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.running import MustBeEager, current
from sparsebench.worker.geometry import Geometry, Level
from sparsebench.worker.placement import is_placed
from sparsebench.worker.sites import find_sites
from sparsebench.worker.tensor import SparseTensor

USUAL_COARSEST = 32  # few networks stride further
GIVEN_ROWS = "given_rows"  # in a level's state, an adapter may say which given row each of its own is


class Rows:
    """One set of sites in one pass."""

    def __init__(self, level: Level, parent: Rows | None = None, given: torch.Tensor | None = None) -> None:
        self.level, self.parent = level, parent
        self.make: Callable[[], object] | None = None  # runs the strided layer that outputs these sites
        self.latest: SparseTensor | None = None  # on them; in some engines it carries their kernel maps
        self._run, self._given = current(), given
        self._floors: WeakValueDictionary[tuple[int, ...], Rows] = WeakValueDictionary()

    @classmethod
    def of(
        cls,
        coords: torch.Tensor,
        batch_size: int,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
    ) -> Rows:
        """Sites of the model's own, batch index first and in their level's cells. They are copied.

        They must be distinct and within `shape` only if a layer reads them.
        """
        run = current()
        given = coords.to(run.within.adapter.device, torch.int32, copy=True).contiguous()
        strides = (1,) * (given.shape[1] - 1) if stride is None else tuple(map(int, stride))
        count = run.state[cls] = run.state.get(cls, 0) + 1
        name = "input" if count == 1 else f"sites {count}"
        grid = None if shape is None else tuple(map(int, shape))
        coarsest = run.coarsest.setdefault(len(strides), (USUAL_COARSEST,) * len(strides))
        return cls(Level(name, int(batch_size), grid, strides, coarsest=coarsest), None, given)

    def after(self, name: str, geometry: Geometry) -> Rows:
        """The rows that a layer outputs. Floor layers of one stride output the same."""
        level = self.level.after(name, geometry)
        if level is self.level:
            return self
        if self.parent is not None and level is self.parent.level:
            return self.parent
        if geometry.kind != "floor":
            return Rows(level, self)
        self._reach(level)
        return self._floors.setdefault(geometry.stride, Rows(level, self))

    def _reach(self, level: Level) -> None:
        """How deep a model goes is known only once it runs. An engine that assumed less must start again."""
        root, dims = level.root, len(level.stride)
        strides = [own // base for own, base in zip(level.stride, root.stride)]
        if is_placed(root) and any(block % stride for block, stride in zip(root.coarsest or (), strides)):
            known = zip(self._run.coarsest[dims], strides)
            self._run.coarsest[dims] = tuple(block * stride // math.gcd(block, stride) for block, stride in known)
            self._run.misplaced = True
            raise MustBeEager

    def note(self, output: SparseTensor) -> None:
        """A layer has output this."""
        self.latest, self.level, self.make = output, output.level, None

    @cached_property
    def count(self) -> int:
        return len(self._tensor().matrix if self._given is None else self._given)

    @cached_property
    def coords(self) -> torch.Tensor:
        """int32, batch index first, in the level's cells. Hand the model a copy, since it may write to it."""
        if self._given is not None:
            return self._given
        return self._engine_coords if self._order is None else self._engine_coords[self._order]

    @cached_property
    def fault(self) -> str | None:
        """What is wrong with sites of the model's own. Engines are silently wrong on such, each in its own way."""
        if self._given is None:
            return None
        frame, level = self._run.frame, self.level
        with self._run.on_engine():
            same = torch.equal(self._given, frame.coords)  # whose sites are distinct, and on its grid
            if same and level.batch_size >= frame.batch_size and level.shape in (None, frame.shape):
                return None
            return _fault(self._given, level, distinct=same)

    def shown(self, matrix: torch.Tensor, copy: bool) -> torch.Tensor:
        """From the engine's order to the model's."""
        if self._order is None:
            return matrix.clone() if copy else matrix
        return matrix.index_select(0, self._order)

    def taking(self, feats: torch.Tensor) -> SparseTensor:
        """A copy of the model's features, on the engine."""
        adapter = self._run.within.adapter
        if feats.dim() != 2 or len(feats) != self.count:
            raise InputError(f"features of shape {tuple(feats.shape)} do not have a row for each of {self.count} sites")
        with self._run.on_engine():
            fresh = self.latest is None and self._given is not None
            if fresh or self._order is None:
                feats = feats.to(adapter.device, adapter.dtype, copy=True, memory_format=torch.contiguous_format)
            else:
                feats = feats.to(adapter.device).index_select(0, self._reverse_order)
            if not fresh:
                return self.holding(feats)
            if self.fault:
                raise InputError(f"a sparse layer reads {self.fault}")
            self.latest = SparseTensor(adapter.tensor(self.coords, feats, self.level), self.level, self._run.within)
            return self.latest

    def holding(self, matrix: torch.Tensor) -> SparseTensor:
        """Features that are in the engine's order already."""
        with self._run.on_engine():
            return self._tensor().with_feats(matrix.to(self._run.within.adapter.dtype).contiguous())

    def _tensor(self) -> SparseTensor:
        if self.make is not None:
            self.make()
        assert self.latest is not None
        return self.latest

    @cached_property
    def _engine_coords(self) -> torch.Tensor:
        with self._run.on_engine():
            return self._tensor().coords.int()

    @cached_property
    def _order(self) -> torch.Tensor | None:
        """The engine's row for each of the model's. None if they are the same."""
        with self._run.on_engine():
            if self._given is not None and (known := self._tensor().level.state.get(GIVEN_ROWS)) is not None:
                return _reversed(known.long())
            coords = self._engine_coords
            if self._given is not None:
                return None if torch.equal(coords, self._given) else find_sites(coords, self._given)
            keys = _keys(coords)
            return None if bool((keys[1:] > keys[:-1]).all()) else keys.argsort()

    @cached_property
    def _reverse_order(self) -> torch.Tensor:
        assert self._order is not None
        return _reversed(self._order)


def _reversed(order: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def _keys(coords: torch.Tensor) -> torch.Tensor:
    """Numbers that sort as the sites do."""
    columns = coords.T.to(torch.int64, memory_format=torch.contiguous_format)
    if not len(coords):
        return columns[0]
    lows, highs = torch.stack(torch.aminmax(columns, dim=1)).tolist()
    extents = [high - low + 1 for low, high in zip(lows, highs)]
    if math.prod(extents) >= 2**63:
        return torch.unique(coords, dim=0, return_inverse=True)[1]
    keys = torch.zeros_like(columns[0])
    for column, low, extent in zip(columns, lows, extents):
        keys.mul_(extent).add_(column).sub_(low)
    return keys


def _fault(coords: torch.Tensor, level: Level, distinct: bool) -> str | None:
    limits = coords.new_tensor([level.batch_size, *(level.shape or ())])
    bounded = coords[:, : len(limits)]
    outside = ((bounded < 0) | (bounded >= limits)).any(1)
    if outside.any():
        grid = "" if level.shape is None else f" and a grid of {list(level.shape)}"
        site = coords[outside][0].tolist()
        return f"the site {site}, outside a batch of {level.batch_size}{grid}"
    if distinct:
        return None
    keys = _keys(coords)  # on a CPU, numpy sorts several times as fast as torch
    ordered = keys.sort().values if keys.is_cuda else torch.from_numpy(np.sort(keys.numpy()))
    repeats = int((ordered[1:] == ordered[:-1]).sum())
    return f"{len(coords):,} sites, of which {repeats:,} repeat another" if repeats else None
