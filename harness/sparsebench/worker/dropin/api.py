"""What the look-alike of one engine's API declares."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Callable, Mapping, NamedTuple, NoReturn

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ModelSpec

LOOK_ALIKES = {"spconv": "spconv", "MinkowskiEngine": "minkowski", "torchsparse": "torchsparse"}
"""The package that a model imports, and the module here that defines its `API`, which is named after the engine."""


class Input(NamedTuple):
    """A frame on the device."""

    coords: torch.Tensor  # int32, batch index first
    feats: torch.Tensor
    shape: tuple[int, ...] | None
    batch_size: int

    def copy(self) -> Input:
        """For the model, which may write to it."""
        return self._replace(coords=self.coords.clone(), feats=self.feats.clone())


@dataclass(frozen=True)
class Api:
    """`tensor` and `read` are given the imported package, which is the look-alike or else the real engine."""

    modules: Callable[[ModelSpec], Mapping[str, Mapping[str, Any]]]
    """By dotted name, each module's attributes. Parents and links to children are filled in."""

    tensor: Callable[[ModuleType, Input], Any]
    """The sparse tensor that the model takes."""

    read: Callable[[ModuleType, Any], tuple[torch.Tensor, torch.Tensor] | None]
    """An output's sites (batch index first, in its own level's cells) and features. None if it is not sparse."""

    import_real: Callable[[ModelSpec, torch.device], ModuleType]
    """The real engine, for the model as written. It raises Unsupported where that cannot run on the device."""

    explain_real: Callable[[Exception, torch.device], str | None] = lambda error, device: None
    """The reason, if the real engine is known to raise this error on a sound model."""


def api_of(package: str) -> Api:
    api: Api = importlib.import_module(f"{__package__}.{LOOK_ALIKES[package]}").API
    return api


class NotCovered(InputError):
    """A call that the look-alike lacks. The user's file and line are added as it leaves their code."""

    def __init__(self, call: str, advice: str = "") -> None:
        super().__init__(f"{call} is not covered by sparsebench{f' ({advice})' if advice else ''}")


class NotCoveredName(NotCovered, AttributeError):
    """So that `hasattr` works on a look-alike."""


def refused(call: str) -> Callable[..., NoReturn]:
    """Stands for a function that may be imported, but not called."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotCovered(call)

    return refuse


def refused_layer(call: str) -> type[nn.Module]:
    """Stands for a layer that may be imported, subclassed and built, but not run."""
    members = {"__init__": lambda self, *args, **kwargs: nn.Module.__init__(self), "forward": refused(call)}
    return type(call.rpartition(".")[2], (nn.Module,), members)
