"""sparsebench's own inference engine: rows sorted by key, kernel maps by merged searches, and fused convolutions."""

from __future__ import annotations

import importlib
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Callable, ClassVar, ContextManager

import torch

from sparsebench.worker.adapter import ANY_GEOMETRY, Adapter, Compute, Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.composing import input_rows, pooled
from sparsebench.worker.geometry import DenseLayer, Geometry, Layer, Level, Pooling, floor
from sparsebench.worker.quantisation import Int8, Scale
from sparsebench.worker.triton_needs import check_triton

from .sites import Sites


class Native(Adapter):
    """Its tensor is the feature matrix alone; sites and kernel maps are kept on the level.

    `kernels` is the module cpu or gpu. Both have the same functions, and each has its own form of kernel map. The
    CPU's also has dense layers and pooling.
    """

    offers: ClassVar = ("voxels", ANY_GEOMETRY)
    precisions: ClassVar = {"cpu": ("fp32", "bf16", "int8"), "cuda": ("fp32", "tf32", "fp16", "bf16", "int8")}
    why_not_training: ClassVar = "it is an inference engine, and has no backward kernels"
    kernels_for: ClassVar = {"cpu": "cpu", "cuda": "gpu"}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        super().__init__(device, precision, settings)
        if device.type == "cuda":
            check_triton()
        self.kernels: Any = importlib.import_module(f"{__name__}.{self.kernels_for[device.type]}")
        self.in_numba = self.kernels_for[device.type] == "cpu"
        self.description = self.kernels.describe(precision)
        self.fused |= {"bias", "residual", "relu"}
        self.widest = self.growth = 0  # the largest kernel, and the most that the layers can enlarge a grid by
        self.searchers: dict[Geometry, Callable[[Sites, Sites], Any]] = {}
        self.layers: list[Any] = []  # those that can be tuned

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> torch.Tensor:
        with self.map_work(new_map=False):
            sites = Sites.of(coords, level, margin=self.growth + 2 * self.widest)
            keys, feats = self.kernels.sort_rows(sites, feats, level)
            level.state["sites"] = sites._replace(keys=keys)
            return feats

    def coords(self, x: torch.Tensor, level: Level) -> torch.Tensor:
        return level.state["sites"].coords()

    def feats(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def with_feats(self, x: torch.Tensor, feats: torch.Tensor) -> torch.Tensor:
        return feats

    def expect(self, geometry: Geometry) -> None:
        self.widest = max(self.widest, *geometry.extent, *geometry.stride, *geometry.padding)
        if geometry.kind == "dilating":
            self.growth += max(*geometry.extent, 2 * max(geometry.padding))

    def convolution(self, layer: Layer) -> Convolve:
        int8 = layer.int8
        if int8 is not None:  # so that it outputs its sums
            int8 = Int8(int8.weight, torch.ones_like(int8.steps), replace(int8.input, step=1.0))
        compute = self.unit(replace(layer, bias=None, relu=False, int8=int8))
        return lambda x, source, target: compute(x, source, target, None)

    def unit(self, layer: Layer) -> Compute:
        geometry = layer.geometry
        self.expect(geometry)
        operands = self._operands(layer)
        if geometry.pointwise:
            multiply = self.kernels.pointwise(*operands)
            return lambda x, source, target, residual: multiply(x.contiguous(), _contiguous(residual))
        convolve = self.kernels.convolution(*operands)
        self.layers.append(convolve)
        if geometry.kind != "transposed":
            self._searcher(geometry)

        def compute(x: torch.Tensor, source: Level, target: Level, residual: torch.Tensor | None) -> torch.Tensor:
            kernel_map = self._kernel_map(geometry, source, target)
            return convolve(x.contiguous(), kernel_map, len(target.state["sites"].keys), _contiguous(residual))

        return compute

    def _operands(self, layer: Layer | DenseLayer) -> tuple[Any, ...]:
        """What the kernels make a layer from. The weight is (tap, in, out)."""
        weight = (layer.int8 or layer).weight.flatten(2).permute(2, 1, 0)
        bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
        operands = (weight, bias, layer.relu, self.precision)
        return operands if layer.int8 is None else (*operands, layer.int8)

    def quantise(self, values: torch.Tensor, scale: Scale) -> torch.Tensor:
        return getattr(self.kernels, "quantise", super().quantise)(values, scale)

    def dense_convolution(self, layer: DenseLayer) -> Callable[[torch.Tensor], torch.Tensor] | None:
        """Only narrow layers on the CPU. Elsewhere, torch is as fast."""
        if not self.in_numba or (layer.int8 is None and self.precision != "bf16"):
            return None
        return self.kernels.on_grid(self.kernels.convolution(*self._operands(layer)), layer)

    def pooling(self, name: str, geometry: Geometry, how: Pooling) -> Convolve:
        self.expect(geometry)
        if self.in_numba:

            def by_kernel_map(x: torch.Tensor, source: Level, target: Level) -> torch.Tensor:
                kernel_map = self._kernel_map(geometry, source, target)
                return self.kernels.pool(x, kernel_map, len(target.state["sites"].keys), how)

            return by_kernel_map
        self.composed.add(f"{how} pooling, {geometry}: in torch")

        def pool(x: torch.Tensor, source: Level, target: Level) -> torch.Tensor:
            with self.map_work():
                outputs = self._output_sites(geometry, source, target)
                rows = input_rows(geometry, source.state["sites"].coords(), outputs.coords())
            return pooled(x, rows, how)

        return pool

    def _searcher(self, geometry: Geometry) -> Callable[[Sites, Sites], Any]:
        if geometry not in self.searchers:
            self.searchers[geometry] = self.kernels.searcher(geometry, self.device)
        return self.searchers[geometry]

    def _output_sites(self, geometry: Geometry, source: Level, target: Level) -> Sites:
        if "sites" not in target.state:
            sites = source.state["sites"]
            window = floor(geometry.dims, geometry.stride) if geometry.kind == "floor" else geometry
            target.state["sites"] = sites.after(geometry, self.kernels.output_keys(sites, window, source.shape))
        return target.state["sites"]

    def _kernel_map(self, geometry: Geometry, source: Level, target: Level) -> Any:
        home = source if geometry.kind == "transposed" else target  # two coarse levels may share a fine one
        kernel_map = home.state.get(geometry)
        if kernel_map is None:
            kernel_map = home.state[geometry] = self._new_kernel_map(geometry, source, target)
        return kernel_map

    def _new_kernel_map(self, geometry: Geometry, source: Level, target: Level) -> Any:
        if geometry.kind != "transposed":
            with self.map_work():
                return self._searcher(geometry)(source.state["sites"], self._output_sites(geometry, source, target))
        assert source.made_by is not None
        forward = replace(geometry, kind=source.made_by.kind)
        forward_map = self._kernel_map(forward, target, source)
        with self.map_work(new_map=False):
            return self.kernels.reverse(forward_map, forward, len(target.state["sites"].keys))

    def tune(self, run_pass: Callable[[], object]) -> bool:
        return self.kernels.tune(self.layers, run_pass)

    def watch_maps(self, clock: MapClock) -> ContextManager[None]:
        return nullcontext()  # all of it is marked as map_work

    def effective_settings(self) -> dict[str, Any]:
        return self.description


def _contiguous(residual: torch.Tensor | None) -> torch.Tensor | None:
    return None if residual is None else residual.contiguous()
