"""Naming what a model returns."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Iterator, Mapping

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.features import plain
from sparsebench.worker.tensor import Outputs, SparseTensor

ALONE = "out"


class Returned(SparseTensor):
    """A sparse output that is not one of the adapter's tensors."""

    def __init__(self, coords: torch.Tensor, feats: torch.Tensor) -> None:
        self._coords, self._feats = coords, feats

    @property
    def coords(self) -> torch.Tensor:
        return self._coords

    @property
    def feats(self) -> torch.Tensor:
        return self._feats

    matrix = feats


def named(returned: Any, sparse: Callable[[Any], SparseTensor | None]) -> Outputs:
    """A dict's tensors by their keys, and anything else's under `out`. Nested names are joined by dots."""
    found = dict(_walk("" if _fields(returned) is not None else ALONE, returned, sparse, ()))
    if not found:
        raise InputError(f"the model returned a {type(returned).__name__} that holds no tensor")
    return found


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    return value if isinstance(value, Mapping) else None


def _walk(
    name: str, value: Any, sparse: Callable[[Any], SparseTensor | None], ancestors: tuple[int, ...]
) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        stem, dot, last = name.rpartition(".")
        reserved = dot and last in ("coords", "feats")  # for the two halves of a sparse output
        yield f"{stem}_{last}" if reserved else name, torch.atleast_1d(plain(value))
    elif (tensor := sparse(value)) is not None:
        yield name, tensor
    elif isinstance(getattr(type(value), "F", None), property):  # a field of points, whose rows are the model's own
        yield from _walk(name, value.F, sparse, ancestors)
    elif id(value) not in ancestors:
        children = _fields(value)
        if children is None:
            children = dict(enumerate(value)) if isinstance(value, (list, tuple)) else {}
        for key, child in children.items():
            yield from _walk(f"{name}.{key}" if name else str(key), child, sparse, (*ancestors, id(value)))
