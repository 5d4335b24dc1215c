"""Where the contents of each tensor came from, through views and changes in place."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Union

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from sparsebench.common.specs import PLUGIN_PACKAGE
from sparsebench.worker.layers import Unit


@dataclass(frozen=True)
class Traced:
    """The result of a step of the graph: its rows or, with an `order` and a `shape`, a dense tensor of them."""

    step: int
    order: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Untraced:
    """It depends on the frame, through code that the graph cannot hold."""

    code: str  # the first such code, in words
    reads: tuple[Traced, ...] = ()  # empty if it depends on the sites alone


Origin = Union[Traced, Untraced]


@dataclass
class _Storage:
    other_views: Untraced
    views: dict[tuple, Origin] = field(default_factory=dict)


class Origins:
    """It keeps no tensor alive."""

    def __init__(self) -> None:
        self._storages: dict[StorageWeakRef, _Storage] = {}

    def of(self, value: object) -> Origin | None:
        """None for a constant."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None
        storage = self._storages.get(_storage_of(value))
        return None if storage is None else storage.views.get(_view_of(value), storage.other_views)

    def note(self, tensor: torch.Tensor, origin: Origin) -> None:
        """Of a result. One that is only another name for a known tensor keeps that one's origin."""
        if tensor.layout == torch.strided:
            storage = self._storages.setdefault(_storage_of(tensor), _Storage(Untraced("a view of the features")))
            storage.views.setdefault(_view_of(tensor), origin)

    def has_other_views(self, tensor: torch.Tensor) -> bool:
        storage = self._storages.get(_storage_of(tensor))
        return storage is None or list(storage.views) != [_view_of(tensor)]

    def overwrite(self, tensor: torch.Tensor, origin: Origin) -> None:
        """Of a tensor that was changed in place, as were all other views of its memory."""
        others = origin if isinstance(origin, Untraced) else Untraced(in_words("a change in place"), (origin,))
        self._storages[_storage_of(tensor)] = _Storage(others, {_view_of(tensor): origin})


def _storage_of(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _view_of(tensor: torch.Tensor) -> tuple:
    strides = tuple(stride for stride, size in zip(tensor.stride(), tensor.shape) if size > 1)
    return tensor.storage_offset(), tuple(tensor.shape), strides, tensor.dtype


def in_words(operation: str) -> str:
    """The operation that is running, or the dense layer that it is part of, with the network's own line of code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not f"{module}.".startswith(("torch.", "sparsebench.", f"{PLUGIN_PACKAGE}.adapters.", "contextlib.")):
            return f"{operation} ({Path(frame.f_code.co_filename).name}, line {frame.f_lineno})"
        if module == Unit.__module__ and isinstance(frame.f_locals.get("self"), Unit):
            operation = f"the layer {frame.f_locals['self'].name}"
        frame = frame.f_back
    return operation
