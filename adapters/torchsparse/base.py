"""What TorchSparse's releases share: three axes, the weight layout, and sites on a non-negative grid."""

from __future__ import annotations

import copy
import importlib
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.adapter import Convolve
from sparsebench.worker.composing import ComposingAdapter
from sparsebench.worker.geometry import Geometry, Layer, Level
from sparsebench.worker.placement import Placement

# Sites are matched by their hashes alone, and distant ones can share one: (0, 550, 0) and (1, 384, 208735) do.
LONGEST_AXIS = 2**16


class TorchSparse(ComposingAdapter):
    """The engine files kernel maps by stride, which two levels can share, so here each level keeps its own."""

    trains_on: ClassVar = ("cuda",)
    why_not_training: ClassVar = "TorchSparse's backward pass raises NotImplementedError there"

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        super().__init__(device, precision, settings)
        self.engine: Any = importlib.import_module("torchsparse")
        self.functional: Any = importlib.import_module("torchsparse.nn.functional")
        if device.type == "cuda" and not hasattr(self.engine.backend, "hash_cuda"):
            raise ImportError("this TorchSparse was built for CPU only; build it where the GPU is visible")
        self.placement = Placement()

    @abstractmethod
    def _sparse(self, feats: torch.Tensor, sites: torch.Tensor, grid: tuple[int, ...]) -> Any:
        """A tensor of stride 1. `sites` has the columns of `grid`: the batch, then three axes."""

    @abstractmethod
    def _sites(self, x: Any) -> torch.Tensor:
        """The batch index and three axes, counted in the tensor's own cells."""

    @abstractmethod
    def _calling(self, module: Any, layer: Layer) -> Convolve:
        """Run a module that needs a kernel map, on a tensor that has sites."""

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        shape = level.shape
        if shape is None:  # both releases mishandle negative coordinates when they stride
            coords, shape = self._place(coords, level)
        if max(shape) > LONGEST_AXIS:
            raise Unsupported(
                f"TorchSparse's hashes can collide on a grid longer than {LONGEST_AXIS:,} cells, and this one has "
                f"{max(shape):,}; use larger voxels or a smaller range"
            )
        return self._sparse(feats, with_three_axes(coords), (level.batch_size, *three(shape, 1)))

    def _place(self, coords: torch.Tensor, level: Level) -> tuple[torch.Tensor, tuple[int, ...]]:
        if not len(coords):
            return coords, (1,) * len(level.stride)
        placed, shape = self.placement.onto_grid(coords, level, self._most_cells(level))
        if max(shape) <= LONGEST_AXIS:
            return placed, shape
        level.state.clear()
        return self.placement.onto_grid(coords, level, limit=0)

    def _most_cells(self, level: Level) -> int:
        """The size of a sample's grid from which its empty stretches must be closed."""
        return 2**63

    def coords(self, x: Any, level: Level) -> torch.Tensor:
        return self.placement.restore(self._sites(x)[:, : 1 + len(level.stride)], level)

    def feats(self, x: Any) -> torch.Tensor:
        return x.feats

    def with_feats(self, x: Any, feats: torch.Tensor) -> Any:
        y = copy.copy(x)
        y.feats = feats
        return y

    def expect(self, geometry: Geometry) -> None:
        self.placement.add(geometry)

    def convolution(self, layer: Layer) -> Convolve:
        self.placement.add(layer.geometry)
        if layer.geometry.dims > 3:
            raise Unsupported(f"{layer.name} is {layer.geometry.dims}D, and TorchSparse has three axes")
        geometry = in_3d(layer.geometry)
        per_row = geometry.volume == 1 and max(geometry.stride) == 1
        module = self._module(layer.weight, geometry, per_row)
        run = (lambda x, source, target: module(x)) if per_row else self._calling(module, layer)

        def convolve(x: Any, source: Level, target: Level) -> Any:
            return run(x, source, target) if len(x.feats) else self._no_sites(x, module)

        return convolve

    def _module(self, weight: torch.Tensor, geometry: Geometry, per_row: bool) -> Any:
        out_channels, in_channels, *kernel = weight.shape
        module = self.engine.nn.Conv3d(
            in_channels, out_channels, geometry.kernel, geometry.stride, transposed=geometry.kind == "transposed"
        )
        # (tap, in, out). The first axis runs fastest if the kernel's volume is odd, and the last if it is even.
        axes = range(2, 2 + len(kernel))
        taps = weight.permute(*(reversed(axes) if geometry.volume % 2 else axes), 1, 0).flatten(0, -3).contiguous()
        module.kernel = self.parameter(taps[0] if per_row else taps)
        return module.train(weight.requires_grad)

    def _no_sites(self, x: Any, module: Any) -> Any:
        """The engine would launch CUDA kernels on zero blocks, which is an error."""
        y = self.with_feats(x, x.feats.new_zeros((0, module.out_channels)))
        y.coords = x.coords[:0]
        return y


def three(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return (*values, *[filler] * (3 - len(values)))


def with_three_axes(coords: torch.Tensor) -> torch.Tensor:
    return coords if coords.shape[1] == 4 else torch.nn.functional.pad(coords, (0, 4 - coords.shape[1]))


def in_3d(geometry: Geometry) -> Geometry:
    """A 2D layer is a 3D layer on a grid one cell thick."""
    return replace(
        geometry,
        kernel=three(geometry.kernel, 1),
        stride=three(geometry.stride, 1),
        padding=three(geometry.padding, 0),
    )
