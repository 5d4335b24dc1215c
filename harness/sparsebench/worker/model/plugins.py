"""Finding the adapter or backbone class in a plug-in file."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from sparsebench.common.errors import InputError
from sparsebench.common.specs import PLUGIN_PACKAGE, NetworkSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.dropin.model import build_model
from sparsebench.worker.layers import Backbone


def adapter_class(name: str) -> type[Adapter]:
    module = importlib.import_module(f"{PLUGIN_PACKAGE}.adapters.{name}")
    found = [
        value
        for value in vars(module).values()
        if inspect.isclass(value)
        and issubclass(value, Adapter)
        and f"{value.__module__}.".startswith(f"{module.__name__}.")
    ]
    if len(found) != 1:
        raise InputError(f"adapters/{name}.py must define exactly one subclass of Adapter, not {len(found)}")
    return found[0]


def build_backbone(spec: NetworkSpec) -> Backbone:
    if spec.model is not None:
        return build_model(spec)
    file, _, name = spec.backbone.partition(":")
    module = importlib.import_module(f"{PLUGIN_PACKAGE}.workloads.{file}")
    network: Any = getattr(module, name, None)
    if not (inspect.isclass(network) and issubclass(network, Backbone)):
        raise InputError(f"backbone: workloads/{file}.py defines no subclass of Backbone named {name}")
    voxels, signature = spec.voxels, inspect.signature(network)
    try:
        signature.bind(voxels, **spec.options)
    except TypeError as error:
        raise InputError(f"network: {name} {error} (it takes: {', '.join(list(signature.parameters)[1:])})") from None
    try:
        backbone: Backbone = getattr(module, name)(voxels, **spec.options)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"network: {name} cannot be built from {spec.options}: {error}") from None
    if not spec.from_points:
        backbone.point_encoder = None
    elif (backbone.point_encoder is not None) != (voxels.pooling == "none"):
        raise InputError(f"voxels.pooling must be `none` exactly when the backbone has a point encoder ({name})")
    return backbone.eval()
