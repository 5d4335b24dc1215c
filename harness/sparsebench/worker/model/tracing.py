"""Watching fp32 passes for what calibration needs: what enters each convolution, and where its output goes.

A model may run any torch code between its layers, and may make them as it goes. So nothing is read from a graph. A
convolution's output is followed through `cat` into other convolutions; any other look at its values is noted.
"""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Iterator
from unittest.mock import patch

import torch

from sparsebench.worker.layers import DenseUnit, SparseConv, Unit
from sparsebench.worker.model.histogram import Histogram
from sparsebench.worker.tensor import SparseTensor


@dataclass
class Inlet:
    """A layer's input, or its residual, over all passes."""

    histogram: Histogram | None = None
    sources: set[str] = field(default_factory=set)  # the layers whose outputs reach it unchanged

    def receive(self, x: SparseTensor | torch.Tensor) -> None:
        found = _histogram(x)
        self.histogram = found if self.histogram is None else self.histogram + found
        self.sources.update(_sources(x))


@dataclass
class Trace:
    """Of one convolution."""

    unit: Unit
    input: Inlet = field(default_factory=Inlet)
    residual: Inlet = field(default_factory=Inlet)
    read_by_others: bool = False  # code other than a convolution or `cat` looks at its output


class _Followed(SparseTensor):
    """One layer's output, or several joined."""

    def __init__(self, plain: SparseTensor, sources: dict[str, Trace], histogram: Histogram) -> None:
        super().__init__(plain.stored, plain.level, plain.within)
        self.sources, self.histogram = sources, histogram

    @property
    def data(self) -> Any:
        for source in self.sources.values():
            source.read_by_others = True
        return self.stored


def _plain(x: SparseTensor) -> SparseTensor:
    return SparseTensor(x.stored, x.level, x.within)


def _sources(x: SparseTensor | torch.Tensor) -> dict[str, Trace]:
    return x.sources if isinstance(x, _Followed) else {}


def _histogram(x: SparseTensor | torch.Tensor) -> Histogram:
    if isinstance(x, _Followed) and not any(source.read_by_others for source in x.sources.values()):
        return x.histogram  # which nobody can have changed since
    return Histogram.of(x.matrix if isinstance(x, SparseTensor) else x)


@contextmanager
def tracing() -> Iterator[dict[str, Trace]]:
    """While open, every convolution that runs is traced, under its name and in the order of first use."""
    traces: dict[str, Trace] = {}
    sparse_forward, dense_forward, cat = SparseConv.forward, DenseUnit.forward, SparseTensor.cat

    def entered(unit: Unit, x: SparseTensor | torch.Tensor) -> Trace:
        trace = traces.setdefault(unit.name, Trace(unit))
        trace.input.receive(x)
        return trace

    def sparse(unit: SparseConv, x: SparseTensor, residual: SparseTensor | None = None) -> SparseTensor:
        trace = entered(unit, x)
        if residual is not None:
            trace.residual.receive(residual)
        y = sparse_forward(unit, _plain(x), None if residual is None else _plain(residual))
        return _Followed(y, {unit.name: trace}, _histogram(y))

    def dense(unit: DenseUnit, x: torch.Tensor) -> torch.Tensor:
        entered(unit, x).read_by_others = True
        return dense_forward(unit, x)

    def joined(x: SparseTensor, other: SparseTensor) -> SparseTensor:
        both, sources = cat(_plain(x), _plain(other)), {**_sources(x), **_sources(other)}
        return _Followed(both, sources, _histogram(x) + _histogram(other)) if sources else both

    in_sparse, in_dense = patch.object(SparseConv, "forward", sparse), patch.object(DenseUnit, "forward", dense)
    with in_sparse, in_dense, patch.object(SparseTensor, "cat", joined):
        yield traces
