"""spconv 2.x."""

from __future__ import annotations

import importlib
import itertools
import math
from contextlib import contextmanager
from typing import Any, ClassVar, Iterator

import torch

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.worker.adapter import Compute, Convolve, finish
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.composing import OWN, ComposingAdapter
from sparsebench.worker.geometry import Geometry, Layer, Level, inverse
from sparsebench.worker.placement import Placement


class Spconv(ComposingAdapter):
    package = "spconv"
    fuses_on: tuple[str, ...] = ("cuda",)  # the CPU kernels assert on a bias or an activation
    in_kernel = frozenset({"bias", "relu"})  # of what its modules take on, the parts that need no second pass
    # Native skips its bias and ReLU if no site has a neighbour, and split masks assert against both.
    fuses_in: tuple[str, ...] = ("MaskImplicitGemm",)
    # Split masks have one 32-bit word. With a longer mask it never finds its own tuning again, and tunes in every pass.
    most_taps: ClassVar = {"MaskImplicitGemm": 32, "MaskSplitImplicitGemm": 32}
    refused: ClassVar[dict[str, str]] = {
        "fp32_accum": "spconv takes it and ignores it; its tuner alone chooses between fp16 and fp32 sums",
        "large_kernel_fast_algo": "with it, spconv tunes each large kernel again in every timed pass",
    }
    precisions: ClassVar = {"cpu": ("fp32",), "cuda": ("fp32", "tf32", "fp16")}
    why_not_int8: ClassVar = {"cuda": "spconv has int8 kernels for CUDA, but sparsebench's adapter does not use them"}
    most_threads: ClassVar = {"cpu": 1}  # its CPU wheels share pointers between threads as they scatter
    trains_on: ClassVar[tuple[str, ...]] = ("cuda",)
    why_not_training: ClassVar = "spconv's backward pass asks for a CUDA stream, even in its CPU build"
    defaults: ClassVar[dict[str, Any]] = {"algorithm": None}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        for name, reason in self.refused.items():
            if name in settings:
                raise InputError(f"settings.{name}: {reason}. Remove this setting")
        super().__init__(device, precision, settings)
        self.engine: Any = importlib.import_module(f"{self.package}.pytorch")
        constants: Any = importlib.import_module(f"{self.package}.constants")
        self.constants = constants
        self.set_global(constants, "SPCONV_ALLOW_TF32", precision == "tf32")  # separate from torch's own flag
        self.algorithm = self.settings["algorithm"] and self.choice("algorithm", self.engine.ConvAlgo)
        self.cpu_kernels = device.type not in self.fuses_on
        if self.cpu_kernels:
            if self.algorithm not in (None, self.engine.ConvAlgo.Native):
                raise Unsupported("on CPU spconv has only the Native algorithm")
            self.algorithm = self.engine.ConvAlgo.Native
        self.algorithms_used: set[str] = set()
        self.placement = Placement()
        self.numbers = itertools.count()  # of levels, whose names may repeat

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        if not len(coords):
            raise Unsupported("spconv raises on a tensor with no sites")
        # Its CPU hash table keeps 32 bits of each cell's number; on CUDA it widens the keys itself.
        limit = (2**32 if self.cpu_kernels else 2**63) // level.batch_size
        shape = level.shape
        if shape is None:  # spconv takes no negative coordinates
            coords, shape = self.placement.onto_grid(coords, level, limit)
        if math.prod(shape) >= limit:
            raise Unsupported(
                f"{level.batch_size} x a grid of {' x '.join(map(str, shape))} cells overflows spconv's 32-bit "
                "indices on CPU; use larger voxels, a smaller range or a smaller batch"
            )
        return self.engine.SparseConvTensor(feats, coords, list(shape), level.batch_size)

    def coords(self, x: Any, level: Level) -> torch.Tensor:
        return self.placement.restore(x.indices, level)

    def feats(self, x: Any) -> torch.Tensor:
        return x.features

    def with_feats(self, x: Any, feats: torch.Tensor) -> Any:
        return x.replace_feature(feats)

    def has(self, geometry: Geometry) -> bool:
        if geometry.kind == "subm":
            return geometry.centred and geometry.volume % 2 == 1
        if geometry.volume == 1:  # it takes a 1x1 layer of stride 1 for submanifold, and that includes an inverse one
            return geometry.kind == "dilating" and max(geometry.stride) > 1
        return geometry.kind != "floor" or geometry.basic

    def can_join(self, geometry: Geometry, source: Level, target: Level) -> bool:
        if geometry.kind == "transposed":
            return OWN in source.state and inverse(source.state[OWN]) == geometry
        return super().can_join(geometry, source, target)

    def expect(self, geometry: Geometry) -> None:
        self.placement.add(geometry)

    def convolution(self, layer: Layer) -> Convolve:
        return self._calling(self._module(layer), layer)

    def own_unit(self, layer: Layer) -> Compute:
        if self.cpu_kernels or layer.geometry.volume == 1 or layer.bias is None:
            return super().own_unit(layer)
        module = self._module(layer)
        if module.algo.name not in self.fuses_in:
            return super().own_unit(layer)
        module.bias = torch.nn.Parameter(layer.bias, requires_grad=False)
        plain, rectified = module.act_type, type(module.act_type).ReLU
        convolve = self._calling(module, layer)
        self.fused |= self.in_kernel if layer.relu else {"bias"}

        def compute(x: Any, source: Level, target: Level, residual: torch.Tensor | None) -> Any:
            # Given a residual, spconv would rectify before adding it as well as after.
            fuse_relu = layer.relu and residual is None
            module.act_type = rectified if fuse_relu else plain
            y = convolve(x, source, target)
            finish(y.features, None, residual, layer.relu and not fuse_relu)
            return y

        return compute

    def _module(self, layer: Layer) -> Any:
        geometry, (out_channels, in_channels) = layer.geometry, layer.weight.shape[:2]
        self.placement.add(geometry)
        too_large = self.algorithm is not None and geometry.volume > self.most_taps.get(self.algorithm.name, math.inf)
        module = self.engine.conv.SparseConvolution(
            geometry.dims,
            in_channels,
            out_channels,
            list(geometry.kernel),
            stride=1 if geometry.kind == "transposed" else list(geometry.stride),
            padding=list(geometry.padding),
            dilation=list(geometry.spacing),
            bias=False,
            subm=geometry.kind == "subm",
            inverse=geometry.kind == "transposed",
            algo=self.engine.ConvAlgo.Native if too_large else self.algorithm,
            **self._layer_options(),
        )
        # A 1x1 weight is declared (out, 1, 1, 1, in) like the others, but its memory is read as (in, out).
        weight = layer.weight.flatten(1).T if module.conv1x1 else layer.weight.movedim(1, -1)
        module.weight = self.parameter(weight.contiguous().view(module.weight.shape))
        self.algorithms_used.add(module.algo.name)
        return module.train(layer.weight.requires_grad)  # only then does it build the maps of the backward pass

    def _layer_options(self) -> dict[str, Any]:
        return {}

    def _calling(self, module: Any, layer: Layer) -> Convolve:
        kind = layer.geometry.kind
        window = (layer.geometry.kernel, layer.geometry.dilation) if kind == "subm" else "strided"
        row_bytes = max(layer.weight.shape[:2]) * layer.weight.element_size()

        def convolve(x: Any, source: Level, target: Level) -> Any:
            if len(x.indices) * row_bytes >= 2**31:
                raise Unsupported(f"{layer.name}: a feature matrix of 2 GiB or more overflows spconv's 32-bit offsets")
            # Layers with the same key share a kernel map; a transposed layer takes its strided layer's.
            home = source if kind == "transposed" else target
            module.indice_key = f"{home.state.setdefault('number', next(self.numbers))}/{window}"
            source.state["shape"] = x.spatial_shape
            if kind == "floor":  # on an odd grid spconv would drop the last plane
                x = x.replace_feature(x.features)
                x.spatial_shape = [n + n % s for n, s in zip(x.spatial_shape, layer.geometry.stride)]
            try:
                y = module(x)
            except (ValueError, RuntimeError) as error:
                if "vanished" in str(error):
                    raise Unsupported(f"{layer.name} outputs no sites, on which spconv raises") from None
                raise
            if kind == "transposed":
                y.spatial_shape = target.state["shape"]
            return y

        return convolve

    @contextmanager
    def watch_maps(self, clock: MapClock) -> Iterator[None]:
        ops = self.engine.ops
        placing = clock.wrapping(self.placement, "onto_grid", new_map=False)
        with placing, clock.wrapping(ops, "get_indice_pairs"), clock.wrapping(ops, "get_indice_pairs_implicit_gemm"):
            yield

    def effective_settings(self) -> dict[str, Any]:
        algorithm = "+".join(sorted(self.algorithms_used))
        return {"algorithm": algorithm, "allow_tf32": self.constants.SPCONV_ALLOW_TF32}
