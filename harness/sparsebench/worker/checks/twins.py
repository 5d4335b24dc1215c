"""The oracle's twin of one layer: in float64, on the engine's own sites and numbers."""

from __future__ import annotations

import copy
import inspect
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, Iterator, Sequence

import torch

from sparsebench.common.parity import TOLERANCES, Parity, compare
from sparsebench.common.precisions import EXACT
from sparsebench.worker.checks.judge import TORCH
from sparsebench.worker.geometry import Level
from sparsebench.worker.layers import SparseConv, Unit
from sparsebench.worker.model.network import start_oracle
from sparsebench.worker.nearest_layers import partition
from sparsebench.worker.point_adapter import Points
from sparsebench.worker.point_layers import Neighbours
from sparsebench.worker.pooling import SparsePool
from sparsebench.worker.quantisation import dequantise
from sparsebench.worker.tensor import Pass, SparseTensor


class WrongSites(Exception):
    def __init__(self, detail: str) -> None:
        self.parity = Parity(fault="sites", detail=detail)


@dataclass(frozen=True)
class Result:
    values: torch.Tensor  # before the ReLU, with rows in the engine's order
    product: torch.Tensor  # the same without bias and residual
    weight: torch.Tensor
    copies: list[tuple[torch.nn.Parameter, torch.Tensor]]  # of the weight, as `Adapter.copies`

    def gradients(self, inputs: list[torch.Tensor], of_values: torch.Tensor) -> Sequence[torch.Tensor]:
        """Of these inputs, and last of the weight."""
        end, laid_out = self.copies[0] if self.copies else (self.weight, self.weight)
        *found, of_end = torch.autograd.grad(self.values, [*inputs, end], of_values)
        return [*found, *torch.autograd.grad(laid_out, self.weight, of_end)]


def has_values(x: Any) -> bool:
    """Of a layer's inputs, an absent residual and a search for neighbours have none."""
    return isinstance(x, (SparseTensor, torch.Tensor))


def values_of(x: SparseTensor | torch.Tensor) -> torch.Tensor:
    """Real ones. A narrow tensor stays so, as in a pass that nobody watches."""
    if not isinstance(x, SparseTensor):
        return x
    return x.feats if x.scale is None else dequantise(x.matrix, x.scale)


@contextmanager
def intercepted(units: Sequence[Unit | SparsePool], around: Callable[..., Any]) -> Iterator[None]:
    """While open, each unit is `around(unit, its forward, *inputs)`. Hooks would miss an input given by name."""

    def call(unit: Unit | SparsePool, forward: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        return around(unit, forward, *inspect.signature(forward).bind(*inputs, **named).args)

    with ExitStack() as stack:
        for unit in units:
            stack.callback(setattr, unit, "forward", unit.forward)
            vars(unit)["forward"] = partial(call, unit, unit.forward)
        yield


class Twins:
    """For the layers of one pass. They share the oracle's kernel maps, and only one's weights are held at a time."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        """The oracle is plain torch, and computes wherever its tensors are. `dtype` is the engine's."""
        self.oracle, self.device, self.dtype = start_oracle(), device, dtype
        self._levels: dict[Level, Level] = {}  # with the engine's sites in the engine's order
        self._neighbours: dict[Neighbours, Neighbours] = {}

    def exact(self, values: torch.Tensor) -> torch.Tensor:
        """A copy of the numbers as the engine's arithmetic receives them."""
        rounded = values.detach().to(self.dtype)
        return rounded.to(self.device, torch.float64, copy=True).requires_grad_(values.requires_grad)

    def input(self, x: Any) -> Any:
        if isinstance(x, SparseTensor):
            return SparseTensor(self.exact(values_of(x)), self._level(x), Pass(self.oracle))
        if isinstance(x, Neighbours):
            if x not in self._neighbours:
                queries, supports = self._points(x.search.queries), self._points(x.search.supports)
                self._neighbours[x] = type(x)(self.oracle, replace(x.search, queries=queries, supports=supports))
            return self._neighbours[x]
        return self.exact(x) if isinstance(x, torch.Tensor) else x

    def run(
        self, unit: Unit, weight: torch.Tensor, bias: torch.Tensor | None, inputs: Sequence[Any], ours: Any
    ) -> Result:
        """`inputs` are what `input` returned, and `ours` is the engine's output, whose sites are checked."""
        twin, weight = copy.copy(unit), self.exact(weight)
        twin.relu = False
        twin._buffers = {name: one if one is None else one.to(self.device) for name, one in unit._buffers.items()}
        bias = None if bias is None else self.exact(bias)
        twin._bind(self.oracle, weight, bias)
        copies, self.oracle.copies = self.oracle.copies, []
        if isinstance(unit, SparseConv) and unit.geometry.kind == "transposed":
            self._level(ours)  # if only pooling has read these sites so far, the oracle has not seen them
        y = type(unit).forward(twin, *inputs)  # the unit's own is intercepted
        values = self._in_the_order_of(ours, y) if isinstance(y, SparseTensor) else y
        product = values.detach().clone()
        if bias is not None:
            product.movedim(1, -1).sub_(bias)
        if isinstance(unit, SparseConv) and len(inputs) > 1 and inputs[1] is not None:
            product -= inputs[1].feats.detach()
        return Result(values, product, weight, copies)

    def pooled(self, pool: SparsePool, x: SparseTensor, ours: SparseTensor) -> torch.Tensor:
        """As `run`."""
        return self._in_the_order_of(ours, SparsePool(pool.name, pool.geometry, pool.how)(x))

    def _level(self, x: SparseTensor) -> Level:
        twin = self._twin_of(x.level)
        if "sites" not in twin.state:
            self.oracle.tensor(x.coords.to(self.device, copy=True), torch.empty(0), twin)
            if x.level.parent is not None and twin.parent is not None:
                twin.parent.floors.update({key: twin for key, one in x.level.parent.floors.items() if one is x.level})
        return twin

    def _twin_of(self, level: Level) -> Level:
        if level not in self._levels:
            self._levels[level] = replace(level, parent=level.parent and self._twin_of(level.parent), state={})
        return self._levels[level]

    def _in_the_order_of(self, ours: SparseTensor, exact: SparseTensor) -> torch.Tensor:
        sites, wanted = ours.coords.to(exact.coords), exact.coords
        if torch.equal(sites, wanted):
            return exact.feats
        one, other = ({"output.coords": rows, "output.feats": rows.double()} for rows in (sites, wanted))
        if detail := compare(one, other, TOLERANCES[EXACT], TORCH).detail:
            raise WrongSites(detail)
        if "sites" in self._twin_of(ours.level).state:
            raise WrongSites("its rows are not in the order of their level's")
        return exact.feats[TORCH.row_order(wanted)[TORCH.row_order(sites).argsort()]]

    def _points(self, points: Points) -> Points:
        if points.finer is None:
            return Points(points.cells.to(self.device), points.positions.to(self.device))
        wanted, _ = partition(self.oracle, self._points(points.finer), points.ratio)
        if not torch.equal(wanted.positions, points.positions.to(self.device)):
            raise WrongSites("its points are not their cells' barycentres")
        return wanted
