"""The feature matrix that a model sees: a torch tensor whose values may not exist yet, or may be in another order.

Batch norms, sums and ReLUs wait with the convolution before them. Other functions of each row alone run at once, in the
engine's order. Anything else *shows* the matrix: from then on it is an ordinary tensor, in the model's order.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from sparsebench.worker.dropin.casting import leaves, mapped
from sparsebench.worker.dropin.fused import Normed
from sparsebench.worker.dropin.pending import BatchNorm, Relu, Sum, Value
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.running import MustBeEager, current
from sparsebench.worker.tensor import SparseTensor

ACTIVATIONS = "elu gelu hardswish hardtanh leaky_relu mish relu6 selu sigmoid silu softplus tanh"
ARITHMETIC = "add sub mul div __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ neg"


def _named(names: str, *owners: Any) -> set[Any]:
    return {getattr(owner, name) for owner in owners for name in names.split() if hasattr(owner, name)}


SUMS, SUMS_IN_PLACE = _named("add __add__ __radd__", torch, Tensor), _named("add_ __iadd__", Tensor)
RELUS, RELUS_IN_PLACE = _named("relu", torch, Tensor, functional), _named("relu_", torch, Tensor)
ELEMENTWISE = _named(f"{ACTIVATIONS} {ARITHMETIC} clone", torch, Tensor, functional)
CONCATENATIONS = _named("cat concat concatenate", torch)
CONVERSIONS = _named("contiguous cpu cuda double float half bfloat16 to type type_as", Tensor)

# Compiled code that asks for the stand-in's shape then comes to `__torch_dispatch__`. Older torch cannot do this.
WATCHED: dict[str, Any] = {"dispatch_sizes_strides_policy": "sizes"} if torch.__version__ >= "2.1" else {}


class Features(Tensor):
    _value: Value | None
    _shown: Tensor

    @classmethod
    def of(cls, value: Value) -> Tensor:
        if value.run.eager:
            return value.rows.shown(value.matrix(), copy=False)
        with torch._C.DisableTorchFunction():
            empty = torch.empty((0, value.channels), dtype=value.dtype, device=value.run.within.adapter.device)
            features: Features = Tensor._make_subclass(cls, empty, **(WATCHED if value.run.units.first_pass else {}))
        features._value = None
        features._become(value)
        return features

    def dim(self) -> int:
        """Asked several times a layer, so it skips torch's dispatch."""
        return self._shown.dim() if self._value is None else 2

    def _become(self, value: Value) -> Features:
        if self._value is not None:
            self._value.release(self)
        self._value = value
        value.hold(self)
        return self

    def _show(self) -> Tensor:
        if (value := self._value) is not None:
            self._shown, self._value = value.rows.shown(value.matrix(), copy=value.shared), None
            value.release(self)
            guard = torch._C._DisableTorchDispatch()  # in force while it lives; torch 1.12's has no `with`
            try:
                with torch._C.DisableTorchFunction():  # a compiled extension reads the memory without asking
                    Tensor.set_(self, self._shown)  # type: ignore[call-overload]
            finally:
                del guard
        return self._shown

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for attempt in (_described, _waiting, _by_rows):
            result = attempt(func, args, kwargs)
            if result is not None:
                return result
        args, kwargs = mapped(plain, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        name = func.__name__.partition(".")[0].replace("sym_", "")
        if name == "dim":  # torch's own parser of arguments asks this
            return args[0].dim()
        if name in ("size", "stride", "numel", "is_contiguous", "storage_offset") and args[0]._value is None:
            return getattr(args[0]._shown, name)()
        current().bypassed = True  # TorchScript comes here without asking, and may have read the stand-in's shape
        raise MustBeEager


def plain(feats: Any) -> Any:
    """An ordinary tensor, in the model's order."""
    return feats._show() if isinstance(feats, Features) else feats


def value_of(feats: Any) -> Value | None:
    return feats._value if isinstance(feats, Features) else None


def on_engine(feats: Tensor, rows: Rows) -> SparseTensor:
    """For a layer to read, now or later: whatever the model does to `feats` from here on does not change it."""
    value = value_of(feats)
    if value is None or value.rows is not rows:
        return rows.taking(plain(feats))
    tensor, value.read = value.tensor(), True
    return tensor


def from_engine(tensor: SparseTensor, rows: Rows) -> Tensor:
    """Of a layer's new output on these rows."""
    rows.note(tensor)
    return Features.of(Value(rows, tensor.matrix.shape[1], tensor))


def _described(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Questions that need no values, and calls that return the tensor itself."""
    value = value_of(args[0]) if args else None
    if value is None:
        return None
    name = getattr(getattr(func, "__self__", None), "__name__", None) if func.__name__ == "__get__" else func.__name__
    device = value.run.within.adapter.device
    if name in ("ndim", "ndimension", "dtype", "device", "is_cuda", "is_sparse", "requires_grad", "layout"):
        with torch._C.DisableTorchFunction():
            return func(*args, **kwargs)
    if name == "size" and (*args[1:], *kwargs.values()) in ((1,), (-1,)):
        return value.channels
    if name in ("shape", "size", "__len__", "numel", "is_floating_point"):
        return func(torch.empty((), dtype=value.dtype).expand(value.rows.count, value.channels), *args[1:], **kwargs)
    if func is functional.dropout and not kwargs.get("training", True):
        return args[0]
    if func in CONVERSIONS and not any(isinstance(one, Features) for one in leaves((args[1:], kwargs))):
        like = torch.empty((0, value.channels), dtype=value.dtype, device=device)
        return args[0] if func(like, *args[1:], **kwargs) is like else None
    return None


def _waiting(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    value = value_of(args[0]) if args else None
    if value is None or value.dtype != value.run.within.adapter.dtype:
        return None
    result: Value | None = None
    in_place = func in SUMS_IN_PLACE or func in RELUS_IN_PLACE or bool(kwargs.get("inplace"))
    if func in RELUS or func in RELUS_IN_PLACE:
        result = Relu(value)
    elif (func in SUMS or func in SUMS_IN_PLACE) and len(args) == 2 and not kwargs:
        other = value_of(args[1])
        if other and (other.rows, other.channels, other.dtype) == (value.rows, value.channels, value.dtype):
            result = Sum(value, other)
    elif func is functional.batch_norm:
        call = _running_norm(*args[1:], **kwargs)
        if call and value.run.units.holds(call.mean) and call.mean.shape == (value.channels,):
            result = BatchNorm(value, call)
    if result is None:
        return None
    return args[0]._become(result) if in_place else Features.of(result)


def _running_norm(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Normed | None:
    if training or running_mean is None or running_var is None:
        return None
    return Normed(running_mean, running_var, plain(weight), plain(bias), eps)


def _by_rows(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A function of each row alone needs no change of order."""
    given = [one for one in leaves((args, kwargs)) if isinstance(one, Tensor)]
    values = [value for value in map(value_of, given) if value is not None]
    if not values or "out" in kwargs or any(value.rows is not values[0].rows for value in values):
        return None
    rows, others = values[0].rows, [one for one in given if value_of(one) is None]
    if func in CONCATENATIONS:
        axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
        return None if others or axis not in (1, -1) else Features.of(_joined(values))
    if func in ELEMENTWISE:
        allowed = all(one.dim() < 2 or (one.dim() == 2 and len(one) == 1) for one in others)
    elif func is functional.linear:
        allowed = len(values) == 1 and bool(args) and value_of(args[0]) is not None and others[0].dim() == 2
    else:
        allowed = func is functional.layer_norm and len(args) > 1 and len(args[1]) == 1
    if not allowed:
        return None
    in_place = bool(kwargs.get("inplace"))
    call: Callable[..., Tensor] = func
    bare, named = mapped(_matrix, (args, {**kwargs, "inplace": False} if in_place else kwargs))
    matrix = call(*bare, **named)
    result = Value(rows, matrix.shape[1], matrix)
    return args[0]._become(result) if in_place else Features.of(result)


def _matrix(argument: Any) -> Any:
    value = value_of(argument)
    return plain(argument) if value is None else value.matrix()


def _joined(values: list[Value]) -> Value:
    """Through SparseTensor.cat where it can be, which keeps int8 activations narrow."""
    rows, run, channels = values[0].rows, values[0].run, sum(value.channels for value in values)
    if len(values) == 1 or any(value.dtype != run.within.adapter.dtype for value in values):
        return Value(rows, channels, torch.cat([value.matrix() for value in values], dim=1))
    with run.on_engine():
        joined, *others = (value.tensor() for value in values)
        for other in others:
            joined = joined.cat(other)
    return Value(rows, channels, joined)
