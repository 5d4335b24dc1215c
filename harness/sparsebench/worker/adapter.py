"""The contract between the harness and an engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable, ClassVar, ContextManager, Optional

import torch

from sparsebench.common.calibration import Calibration
from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.precisions import INT8, PRECISIONS
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import DenseLayer, Geometry, Layer, Level, Pooling
from sparsebench.worker.quantisation import Int8, Scale, dequantise, quantise

ANY_GEOMETRY = "any geometry"

Convolve = Callable[[Any, Level, Level], Any]
"""(engine tensor, its level, the output's level) -> a new engine tensor."""

Compute = Callable[[Any, Level, Level, Optional[torch.Tensor]], Any]
"""As Convolve, with the residual's features. In an int8 layer, `Layer.int8` says which of the three are integers."""


class Adapter(ABC):
    """Binds the engine-neutral layers to one engine. A file in adapters/ defines one subclass.

    The constructor, `convolution` and `unit` run once and are not timed. `tensor`, the functions that
    those two return, and whatever a backbone asks of the accessors are timed. Nothing derived from a
    frame may outlive it: keep kernel maps in the engine's tensor or in `Level.state`.

    Raise `Unsupported` with the reason for whatever the engine would get wrong or crash on.
    """

    offers: ClassVar[tuple[str, ...]] = ("voxels",)
    """What it has layers on. One that offers "points" implements `PointAdapter`.

    "voxels" means the geometries that are `basic`. "any geometry" adds the others, pooling, floor layers onto a level
    that has its sites already, and a transposed layer after any layer of its stride. `ComposingAdapter` supplies those.
    """

    precisions: ClassVar[dict[str, tuple[str, ...]]] = {"cpu": ("fp32",)}
    """The precisions that the engine really computes in, by kind of device."""

    defaults: ClassVar[dict[str, Any]] = {}
    """The settings that an engine file may change, with their default values."""

    trains_on: ClassVar[tuple[str, ...]] = ()
    """The kinds of device on which autograd can go through its convolutions. Such an adapter uses `parameter`."""

    why_not_training: ClassVar[str] = "its adapter declares no backward pass there (see `trains_on`)"

    why_not_int8: ClassVar[dict[str, str]] = {}
    """By kind of device, where there is more to say than that the engine lacks it."""

    calibration: Calibration | None = None
    """Set by the harness before it binds a network in int8. An adapter needs only `Layer.int8`."""

    most_threads: ClassVar[dict[str, int]] = {}
    """By kind of device, where more threads give wrong answers. A benchmark shows that; a loaded model keeps to it."""

    tuning_folder: Path
    """Set before `tune` is called. All processes of this engine in one job share it, and the first finds it empty."""

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        unknown = sorted(set(settings) - set(self.defaults))
        if unknown:
            known = ", ".join(self.defaults) or "none"
            raise InputError(f"settings.{unknown[0]}: this adapter has no such setting (it has: {known})")
        offered = self.precisions.get(device.type, ())
        if precision not in offered:
            if precision == INT8 and device.type in self.why_not_int8:
                raise Unsupported(self.why_not_int8[device.type])
            others = f"only in {', '.join(offered)}" if offered else "nor in any other precision"
            raise Unsupported(f"the engine does not compute in {precision} on {device.type}, {others}")
        self.device = device
        self.precision = precision
        self.dtype = getattr(torch, PRECISIONS[precision].dtype)
        self.settings = {**self.defaults, **settings}
        self.clock: MapClock | None = None  # set only during the pass that times kernel maps
        self.composed: set[str] = set()  # layers built from parts, because the engine has none
        self.fused: set[str] = set()  # of "bias", "residual" and "relu", those done in the engine's kernels
        self.dense_layers: set[str] = set()  # those that `dense_convolution` took over from torch
        self.copies: list[tuple[torch.nn.Parameter, torch.Tensor]] = []  # in training, and what each was made from
        self.globals_set: list[tuple[Any, str, Any, Any]] = []  # each owner, name, earlier value and ours

    @abstractmethod
    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        """A new engine tensor without kernel maps. `coords` is int32, distinct rows, batch index first."""

    @abstractmethod
    def coords(self, x: Any, level: Level) -> torch.Tensor:
        """The sites of `x`, batch index first, counted in the level's own cells."""

    @abstractmethod
    def feats(self, x: Any) -> torch.Tensor:
        """The engine's own feature matrix, not a copy. In int8 it may hold integers."""

    @abstractmethod
    def with_feats(self, x: Any, feats: torch.Tensor) -> Any:
        """A tensor with the sites and kernel maps of `x` and other features."""

    @abstractmethod
    def convolution(self, layer: Layer) -> Convolve:
        """The layer's convolution alone, without bias or ReLU. That of an int8 layer gives its sums, in any type."""

    def unit(self, layer: Layer) -> Compute:
        """Convolution, bias, residual and ReLU. Override it to fuse them, and note that in `fused`."""
        return self.finished(layer, self.convolution(layer))

    def pooling(self, name: str, geometry: Geometry, how: Pooling) -> Convolve:
        """As `SparsePool` defines it, for an adapter that offers "any geometry"."""
        raise NotImplementedError(f"{type(self).__name__} offers {ANY_GEOMETRY}, so it must define `pooling`")

    def expect(self, geometry: Geometry) -> None:  # noqa: B027  # most engines need no warning
        """Called before the first `tensor`, for each layer that will be bound only during a pass."""

    def finished(self, layer: Layer, convolve: Convolve) -> Compute:
        """A convolution, and the rest of its layer in torch."""
        feats_of, bias, relu = self.feats, layer.bias, layer.relu
        if layer.int8 is not None:
            return self._int8_unit(layer, layer.int8, convolve)

        def compute(x: Any, source: Level, target: Level, residual: torch.Tensor | None) -> Any:
            y = convolve(x, source, target)
            finish(feats_of(y), bias, residual, relu)
            return y

        return compute

    def _int8_unit(self, layer: Layer, int8: Int8, convolve: Convolve) -> Compute:
        multipliers = int8.multipliers

        def compute(x: Any, source: Level, target: Level, residual: torch.Tensor | None) -> Any:
            sums = convolve(x, source, target)
            if residual is not None and int8.residual is not None:
                residual = dequantise(residual, int8.residual)
            y = self.feats(sums).float() * multipliers
            finish(y, layer.bias, residual, layer.relu)
            return self.with_feats(sums, y if int8.output is None else self.quantise(y, int8.output))

        return compute

    def quantise(self, values: torch.Tensor, scale: Scale) -> torch.Tensor:
        """A wide matrix on its way into an int8 layer. A faster kernel must give the same integers."""
        return quantise(values, scale)

    def dense_convolution(self, layer: DenseLayer) -> Callable[[torch.Tensor], torch.Tensor] | None:
        """The whole layer, with bias and ReLU, on (batch, channels, height, width) of any strides.

        None leaves it to torch, which in int8 multiplies the same integers in fp32.
        """
        return None

    def parameter(self, laid_out: torch.Tensor) -> torch.nn.Parameter:
        """For the engine's module, from a layer's weight in the engine's layout. A step's backward pass ends here."""
        copy = torch.nn.Parameter(laid_out.detach(), requires_grad=laid_out.requires_grad)
        if copy.requires_grad:
            self.copies.append((copy, laid_out))
        return copy

    def watch_maps(self, clock: MapClock) -> ContextManager[Any] | None:
        """A context that wraps the engine's map-building functions with `clock`; None if maps cannot be observed."""
        return None

    def map_work(self, new_map: bool = True) -> ContextManager[None]:
        """Marks a block of the adapter's own as kernel-map work. It costs nothing in a timed pass."""
        return nullcontext() if self.clock is None else self.clock.span(new_map)

    def tune(self, run_pass: Callable[[], object]) -> bool:
        """Run the engine's tuner, if it has one, on a frame that is never timed. Return whether it did.

        Every process calls this, so keep a slow tuner's choices in `tuning_folder`.
        """
        return False

    def effective_settings(self) -> dict[str, Any]:
        """The settings in force. Override it to read them back from the engine."""
        return self.settings

    def set_global(self, owner: Any, name: str, value: Any) -> None:
        """For a process-wide setting of the engine's. In an application it holds only while the model runs."""
        self.globals_set.append((owner, name, getattr(owner, name, value), value))
        setattr(owner, name, value)

    def choice(self, setting: str, options: Any) -> Any:
        """The member of an engine's enumeration that a setting names."""
        members = dict(options.__members__)
        if self.settings[setting] not in members:
            raise InputError(f"settings.{setting}: {self.settings[setting]!r} is not one of {', '.join(members)}")
        return members[self.settings[setting]]


def finish(feats: torch.Tensor, bias: torch.Tensor | None, residual: torch.Tensor | None, relu: bool) -> None:
    """What follows a convolution, in place."""
    if bias is not None:
        feats += bias
    if residual is not None:
        feats += residual
    if relu:
        feats.relu_()
