"""Telling whether a model has changed a weight since it was folded."""

from __future__ import annotations

from typing import Any, Iterable, Optional, Tuple

import torch
from torch import nn

Stamp = Tuple[Optional[Tuple[int, int, Optional[bytes]]], ...]  # each tensor's address, version and checksum
SAMPLES = 256


def version(tensor: torch.Tensor) -> int:
    """It rises with each change in place."""
    return 0 if tensor.is_inference() else tensor._version


def without_values(stamp: Stamp) -> Stamp:
    return tuple(one and (one[0], one[1], None) for one in stamp)


class Stamps:
    """A write through `.data`, or by a norm in training mode, changes neither a tensor's address nor its version.

    So values are read too in the first pass, and from then on if that pass changed any.
    """

    def __init__(self, model: nn.Module) -> None:
        self.by_value = True
        self._model, self._changes = model, False
        self._loaded: dict[int, bytes] = {}

    def of(self, tensors: Iterable[Any]) -> Stamp:
        with torch._C.DisableTorchFunction():
            return tuple(None if one is None else (one.data_ptr(), version(one), self._read(one)) for one in tensors)

    def start_pass(self) -> None:
        if self.by_value and not self._loaded:
            self._loaded = {id(tensor): _checksum(tensor) for tensor in self._weights()}

    def settle(self) -> bool:
        """After a whole pass. True if values need no longer be read."""
        if not self.by_value or self._changes:
            return False
        self.of(self._weights())
        self.by_value = self._changes
        return not self.by_value

    def _weights(self) -> list[torch.Tensor]:
        every = [*self._model.parameters(), *self._model.buffers()]
        return [tensor for tensor in every if tensor.is_floating_point() and tensor.layout == torch.strided]

    def _read(self, tensor: torch.Tensor) -> bytes | None:
        if not self.by_value:
            return None
        found = _checksum(tensor)
        self._changes |= found != self._loaded.get(id(tensor), found)
        return found


def _checksum(tensor: torch.Tensor) -> bytes:
    """The sum shows a change to a few values, and the samples one that only moves values about."""
    values = tensor.detach().flatten()
    parts = torch.cat([values.sum()[None], values[:: len(values) // SAMPLES | 1]])
    return parts.to("cpu", torch.float64).numpy().tobytes()
