"""A user's own model as a Network: through a look-alike on any engine, or as written on its real one."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Callable, ContextManager, Iterator

import torch
from torch import nn

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.files import load_arrays
from sparsebench.common.precisions import INT8
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.dropin.api import LOOK_ALIKES, Input, api_of
from sparsebench.worker.dropin.errors import is_out_of_memory, their_frames
from sparsebench.worker.dropin.features import value_of
from sparsebench.worker.dropin.imports import Imports
from sparsebench.worker.dropin.model import Model, build_model, build_module
from sparsebench.worker.dropin.outputs import Returned, named
from sparsebench.worker.dropin.running import seeded
from sparsebench.worker.layers import Backbone, units
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.model.weights import assign, load_weights, model_weights
from sparsebench.worker.tensor import Outputs, Pass


@dataclass(frozen=True)
class TorchLayer:
    """One of the model's own linear or dense layers, described as a Unit is."""

    name: str
    in_channels: int
    out_channels: int
    kernel: list[int]  # the taps that meet an output cell


def _torch_layer(name: str, module: nn.Module) -> TorchLayer | None:
    if isinstance(module, nn.Linear):
        return TorchLayer(name, module.in_features, module.out_features, [])
    if isinstance(module, nn.modules.conv._ConvNd):
        kernel = [-(-k // s) if module.transposed else k for k, s in zip(module.kernel_size, module.stride)]
        return TorchLayer(name, module.in_channels // module.groups, module.out_channels, kernel)
    return None


def _count(module: nn.Module) -> int:
    return sum(value.numel() for value in module.parameters())


def _input(frame: DeviceFrame) -> Input:
    return Input(frame.coords, frame.feats, frame.shape, frame.batch_size)


def _package_of(adapter: Adapter) -> str:
    """The one that an engine's adapter, or the adapter that it extends, has imported."""
    names = {part for base in type(adapter).__mro__ for part in base.__module__.split(".")}
    for package, engine in LOOK_ALIKES.items():
        if engine in names:
            return package
    raise Unsupported(f"a model runs as written only on its own engine, one of {', '.join(LOOK_ALIKES.values())}")


class ModelNetwork(Network):
    backbone: Model

    def __init__(self, backbone: Model, adapter: Adapter) -> None:
        super().__init__(backbone, adapter)
        self.parameters = _count(backbone.module)
        backbone.place(adapter)

    def _forward(self, frame: DeviceFrame, everything: bool) -> Outputs:
        return self.backbone.run(_input(frame), Pass(self.adapter))

    @contextmanager
    def watching(
        self, after: Callable[[Any, tuple[Any, ...], Any], None], before: Callable[..., None] | None = None
    ) -> Iterator[None]:
        """Also around units that the pass has yet to make, and around each TorchLayer."""

        def watch(module: nn.Module, layer: Any = None) -> None:
            def enter(_: object, inputs: tuple[Any, ...]) -> None:
                for value in filter(None, map(value_of, inputs)):
                    value.matrix()  # a convolution that waits is no part of this layer
                if before is not None:
                    before(layer or module, inputs)

            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(module.register_forward_hook(lambda _, *rest: after(layer or module, *rest)))

        with ExitStack() as stack:
            for unit in units(self.backbone):
                watch(unit)
            for name, module in self.backbone.module.named_modules():
                if layer := _torch_layer(name, module):
                    watch(module, layer)
            self.backbone.watchers.append(watch)
            stack.callback(self.backbone.watchers.remove, watch)
            yield


class WrittenNetwork(Network):
    """The model on its real engine. The adapter has only set that engine up, and can watch its kernel maps."""

    def __init__(self, spec: NetworkSpec, adapter: Adapter) -> None:
        assert spec.model is not None
        if adapter.precision == INT8:
            raise Unsupported("the model as written has no int8 form")
        super().__init__(Backbone(len(spec.voxels.features)), adapter)
        # Some code bases cannot be imported twice, so the look-alike is not asked unless it must be.
        weights = model_weights(build_model(spec), None) if spec.weights is None else load_arrays(spec.weights)
        self._api = api_of(_package_of(adapter))
        self._package = self._api.import_real(spec.model, adapter.device)
        self._imports = Imports(spec.model, stand_in=False)
        with self._running(self._imports.importing()):
            self.module = build_module(spec.model, spec.options, seed=0)
            assign(self.module, weights)
            self.module.to(adapter.device, adapter.dtype)
        self.parameters = _count(self.module)

    def _forward(self, frame: DeviceFrame, everything: bool) -> Outputs:
        def sparse(output: Any) -> Returned | None:
            found = self._api.read(self._package, output)
            return found and Returned(*found)

        x = self._api.tensor(self._package, _input(frame).copy())
        with self._running(self._imports.active()), seeded(0, self.adapter.device):
            return named(self.module(x), sparse)

    @contextmanager
    def _running(self, imports: ContextManager[None]) -> Iterator[None]:
        """The oracle has run this model, so an error here is a limit of the real engine's, or of the device's."""
        try:
            with imports:
                yield
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise Unsupported(self._reason(error)) from None

    def _reason(self, error: Exception) -> str:
        device = self.adapter.device
        reason = self._api.explain_real(error, device) or f"{type(error).__name__}: {error}".splitlines()[0]
        if device.type == "cpu" and not torch.cuda.is_available() and "CUDA" in reason:
            reason = f"it asks for a CUDA device ({reason})"
        frames = [frame for frame in their_frames(error) if f"/{self._package.__name__}/" not in frame.filename]
        place = f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        return f"the model as written cannot run on {device.type}: {reason}{place}"


def bound_model(spec: NetworkSpec, adapter: Adapter, as_written: bool) -> Network:
    if spec.training:
        raise InputError("a training step needs one of the built-in backbones; a `model` is run for inference only")
    if as_written:
        return WrittenNetwork(spec, adapter)
    model = build_model(spec)
    load_weights(model, spec.weights)
    return ModelNetwork(model, adapter)
