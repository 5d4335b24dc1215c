"""MinkowskiEngine 0.5."""

from __future__ import annotations

import collections.abc
import importlib
import itertools
from contextlib import nullcontext
from typing import Any, ClassVar, ContextManager

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.adapter import Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.composing import ComposingAdapter
from sparsebench.worker.geometry import Geometry, Layer, Level, Pooling
from sparsebench.worker.sites import dilated_sites, floor_div
from sparsebench.worker.tensor import grid_of

POOLING = {"max": "MinkowskiMaxPooling", "average": "MinkowskiAvgPooling", "sum": "MinkowskiSumPooling"}
WITHOUT_CUBLAS = {"algorithm": "MEMORY_EFFICIENT", "convolution_mode": "DIRECT_GEMM"}


class Minkowski(ComposingAdapter):
    """The engine's coordinates count input cells: a level's cell `c` lies at `c * stride + offset`."""

    precisions: ClassVar = {"cpu": ("fp32",), "cuda": ("fp32", "tf32")}  # cuBLAS follows torch's flag
    trains_on: ClassVar = ("cpu", "cuda")
    defaults: ClassVar = {"algorithm": "DEFAULT", "convolution_mode": "DEFAULT", "gpu_allocator": "PYTORCH"}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        super().__init__(device, precision, settings)
        for name, value in self.settings.items():
            if device.type == "cpu" and value != self.defaults[name]:
                raise Unsupported(f"`{name}: {value}` has no effect on CPU")
            if precision == "tf32" and value == WITHOUT_CUBLAS.get(name):
                raise Unsupported(f"with `{name}: {value}` it runs only its own kernels, which have no tf32")
        collections.Sequence = collections.abc.Sequence  # type: ignore[attr-defined]  # 0.5.4 imports this old name
        self.engine: Any = importlib.import_module("MinkowskiEngine")
        if device.type == "cuda" and not self.engine.is_cuda_available():
            raise ImportError("this MinkowskiEngine was built for CPU only; build it where the GPU is visible")
        self.algorithm = self.choice("algorithm", self.engine.MinkowskiAlgorithm)
        self.mode = self.choice(
            "convolution_mode", importlib.import_module("MinkowskiEngineBackend._C").ConvolutionMode
        )
        self.allocator = self.choice("gpu_allocator", self.engine.GPUMemoryAllocatorType)
        self.numbers = itertools.count()  # of levels, whose names may repeat

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        if not len(coords):
            raise Unsupported("MinkowskiEngine segfaults on a tensor with no sites")
        with self.map_work(new_map=False):
            if max(level.stride) > 1:
                coords = coords * coords.new_tensor((1, *level.stride))
            x = self.engine.SparseTensor(
                feats,
                coords,
                tensor_stride=list(level.stride),
                minkowski_algorithm=self.algorithm,
                allocator_type=self.allocator,
            )
        level.state.update(manager=x.coordinate_manager, key=x.coordinate_map_key, offset=(0,) * len(level.stride))
        return x

    def coords(self, x: Any, level: Level) -> torch.Tensor:
        return floor_div(x.C - x.C.new_tensor((0, *level.state["offset"])), x.C.new_tensor((1, *level.stride)))

    def feats(self, x: Any) -> torch.Tensor:
        return x.F

    def with_feats(self, x: Any, feats: torch.Tensor) -> Any:
        return self.engine.SparseTensor(
            feats, coordinate_map_key=x.coordinate_map_key, coordinate_manager=x.coordinate_manager
        )

    def has(self, geometry: Geometry) -> bool:
        return geometry.kind in ("dilating", "transposed") or geometry.centred

    def can_join(self, geometry: Geometry, source: Level, target: Level) -> bool:
        fine, coarse = (target, source) if geometry.kind == "transposed" else (source, target)
        if "key" not in coarse.state:
            return geometry.kind == "dilating" or not any(fine.state["offset"])
        same_manager = coarse.state["manager"] is fine.state["manager"]
        return same_manager and coarse.state["offset"] == _offset_after(geometry, fine)

    def convolution(self, layer: Layer) -> Convolve:
        geometry, (out_channels, in_channels) = layer.geometry, layer.weight.shape[:2]
        backwards = geometry.kind == "transposed"
        module = (self.engine.MinkowskiConvolutionTranspose if backwards else self.engine.MinkowskiConvolution)(
            in_channels,
            out_channels,
            kernel_size=list(geometry.kernel),
            stride=list(geometry.stride),
            dilation=list(geometry.spacing),
            convolution_mode=self.mode,
            dimension=geometry.dims,
        )
        # (tap, in, out), with the first kernel axis running fastest.
        weight = layer.weight.permute(*reversed(range(layer.weight.dim()))).contiguous()
        module.kernel = self.parameter(weight.view(module.kernel.shape))
        if geometry.kind == "dilating":
            self.composed.add(f"{geometry}: output sites found in torch")
        return (lambda x, source, target: module(x)) if geometry.pointwise else self._calling(module, geometry)

    def own_pooling(self, geometry: Geometry, how: Pooling) -> Convolve | None:
        """With a kernel as large as its stride, it pools the cells that share a site, wherever the window lies."""
        if geometry.kind not in ("subm", "floor") or not geometry.centred or geometry.dilation:
            return None
        if geometry.kernel == geometry.stride and not geometry.basic:
            return None
        if any(k - p < s for k, p, s in zip(geometry.kernel, geometry.padding, geometry.stride)):
            return None  # a window may be empty, and its maximum is then not zero
        module = getattr(self.engine, POOLING[how])(
            list(geometry.kernel), list(geometry.stride), dimension=geometry.dims
        )
        return self._calling(module, geometry, pools=True)

    def _calling(self, module: Any, geometry: Geometry, pools: bool = False) -> Convolve:
        def call(x: Any, source: Level, target: Level) -> Any:
            if "key" not in target.state:
                with self.map_work(new_map=False):
                    self._make_sites(x, geometry, source, target)
            if self.clock is not None:
                self._build_map(x.coordinate_manager, geometry, source, target, pools)
            # Given coordinates in place of a key, this layer is right and the next silently wrong.
            return module(x, target.state["key"])

        return call

    def _make_sites(self, x: Any, geometry: Geometry, source: Level, target: Level) -> None:
        manager, offset, name = x.coordinate_manager, _offset_after(geometry, source), str(next(self.numbers))
        if geometry.kind == "floor":
            key = manager.stride(x.coordinate_map_key, list(geometry.stride), name)
        else:  # its own strided layer always floors
            sites = dilated_sites(self.coords(x, source), geometry, grid_of(target))
            if not len(sites):
                raise Unsupported(f"{target.name} outputs no sites, on which MinkowskiEngine segfaults")
            sites = sites * sites.new_tensor((1, *target.stride)) + sites.new_tensor((0, *offset))
            key, _ = manager.insert_and_map(sites, list(target.stride), name)
        target.state.update(manager=manager, key=key, offset=offset)

    def _build_map(self, manager: Any, geometry: Geometry, source: Level, target: Level, pools: bool) -> None:
        """Build ahead what the layer would build inside its C++ call, where no clock can see it."""
        if (geometry, pools) in source.state:
            return
        source.state[geometry, pools] = "built"
        backwards = geometry.kind == "transposed"  # copies its floor layer's map
        with self.map_work(new_map=not backwards):
            keys = source.state["key"], target.state["key"]
            window = list(geometry.stride), list(geometry.kernel), list(geometry.spacing)
            manager.kernel_map(*keys, *window, is_transpose=backwards, is_pool=pools)

    def watch_maps(self, clock: MapClock) -> ContextManager[None]:
        return nullcontext()  # there is no function to wrap: all its work is marked above

    def effective_settings(self) -> dict[str, Any]:
        return self.settings if self.device.type == "cuda" else {}


def _offset_after(geometry: Geometry, fine: Level) -> tuple[int, ...]:
    """Where a layer's output cells must lie. The engine centres an odd kernel on them, and starts an even one there."""
    axes = zip(fine.state["offset"], geometry.kernel, geometry.spacing, geometry.padding, fine.stride)
    return tuple(start + (k // 2 * (k % 2) * d - p) * stride for start, k, d, p, stride in axes)
