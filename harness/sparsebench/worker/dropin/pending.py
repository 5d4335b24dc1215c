"""Values on a model's rows, in the engine's order. A convolution waits, so that what follows it can join its unit.

A step joins only if nothing else holds the value before it. So no convolution runs twice, and a value that the model
uses twice is computed once, as it is.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch
from torch.nn import functional

from sparsebench.worker.dropin.fused import Convolved, Normed, Recipe
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.running import current
from sparsebench.worker.tensor import SparseTensor


class Value:
    """It never changes. `result` is the engine's tensor or a bare matrix, or None while the value waits."""

    def __init__(
        self,
        rows: Rows,
        channels: int,
        result: SparseTensor | torch.Tensor | None = None,
        operands: tuple[Value, ...] = (),
    ) -> None:
        self.rows, self.channels, self.result, self.operands = rows, channels, result, operands
        self.run = current()
        self.read = False  # by a layer that may not have run yet
        self._holders: list[weakref.ref[Any]] = []
        for operand in operands:
            operand.hold(self)

    def hold(self, holder: object) -> None:
        self._holders.append(weakref.ref(holder))

    def release(self, holder: object) -> None:
        self._holders = [one for one in self._holders if one() is not holder]

    @property
    def shared(self) -> bool:
        return self.read or sum(one() is not None for one in self._holders) > 1

    @property
    def dtype(self) -> torch.dtype:
        return self.result.dtype if isinstance(self.result, torch.Tensor) else self.run.within.adapter.dtype

    def tensor(self) -> SparseTensor:
        result = self._computed()
        return result if isinstance(result, SparseTensor) else self.rows.holding(result)

    def matrix(self) -> torch.Tensor:
        result = self._computed()
        if isinstance(result, torch.Tensor):
            return result
        with self.run.on_engine():
            return result.feats

    def _computed(self) -> SparseTensor | torch.Tensor:
        if self.result is None:
            with self.run.on_engine():
                fuse = self._as_unit(True, True, True)
                self.result = self._alone() if fuse is None else fuse(None, None, False)
            for operand in self.operands:
                operand.release(self)
            self.operands = ()
        return self.result

    def _as_unit(self, norm: bool, residual: bool, relu: bool) -> Fuse | None:
        """How to compute this in one unit, which still has room for the parts that are True."""
        return None

    def _joining(self, norm: bool, residual: bool, relu: bool) -> Fuse | None:
        return None if self.result is not None or self.shared else self._as_unit(norm, residual, relu)

    def _alone(self) -> torch.Tensor:
        raise NotImplementedError


Fuse = Callable[[Any, Any, bool], SparseTensor]
"""Runs a unit, given the norm, the residual and the ReLU that follow."""


class Convolution(Value):
    def __init__(self, place: str, call: Convolved, source: SparseTensor, rows: Rows, channels: int) -> None:
        super().__init__(rows, channels)
        self._place, self._call, self._stamp = place, call, self.run.units.stamps.of([call.weight, call.bias])
        self._source: SparseTensor | None = source
        self.run.unfinished[self] = self.tensor
        if rows.latest is None and rows.make is None:
            rows.make = self.tensor

    def _as_unit(self, norm: bool, residual: bool, relu: bool) -> Fuse:
        return self._run_unit

    def _run_unit(self, norm: Normed | None, residual: Value | None, relu: bool) -> SparseTensor:
        self.run.too_late |= self.run.units.stamps.of([self._call.weight, self._call.bias]) != self._stamp
        added = None if residual is None else residual.tensor()
        unit = self.run.units.convolution(self._place, Recipe(self._call, norm, relu))
        output: SparseTensor = unit(self._source) if added is None else unit(self._source, added)
        self.rows.note(output)
        self._source = None
        del self.run.unfinished[self]
        return output


class BatchNorm(Value):
    def __init__(self, operand: Value, call: Normed) -> None:
        super().__init__(operand.rows, operand.channels, operands=(operand,))
        self._call, self._stamp = call, self.run.units.stamps.of(call[:4])

    def _checked(self) -> Normed:
        self.run.too_late |= self.run.units.stamps.of(self._call[:4]) != self._stamp
        return self._call

    def _as_unit(self, norm: bool, residual: bool, relu: bool) -> Fuse | None:
        fuse = self.operands[0]._joining(False, False, False) if norm else None
        return fuse and (lambda _, added, rectified: fuse(self._checked(), added, rectified))

    def _alone(self) -> torch.Tensor:
        x = self.operands[0].matrix()
        mean, variance, weight, bias, eps = self._checked()
        wide = x.to(mean.dtype)
        return functional.batch_norm(wide, mean, variance, weight, bias, False, 0.0, eps).to(x.dtype)


class Sum(Value):
    def __init__(self, first: Value, second: Value) -> None:
        super().__init__(first.rows, first.channels, operands=(first, second))

    def _as_unit(self, norm: bool, residual: bool, relu: bool) -> Fuse | None:
        """A dilating layer's rows do not exist before it runs, but then no other value is on them."""
        for own, other in (self.operands, self.operands[::-1]) if residual else ():
            if fuse := own._joining(True, False, False):
                return lambda _, __, rectified: fuse(None, other, rectified)
        return None

    def _alone(self) -> torch.Tensor:
        first, second = self.operands
        return first.matrix() + second.matrix()


class Relu(Value):
    def __init__(self, operand: Value) -> None:
        super().__init__(operand.rows, operand.channels, operands=(operand,))

    def _as_unit(self, norm: bool, residual: bool, relu: bool) -> Fuse | None:
        fuse = self.operands[0]._joining(True, True, False) if relu else None
        return fuse and (lambda *_: fuse(None, None, True))

    def _alone(self) -> torch.Tensor:
        (operand,) = self.operands
        matrix = operand.matrix()
        return matrix.relu() if operand.shared else matrix.relu_()
