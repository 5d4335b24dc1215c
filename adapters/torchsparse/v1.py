"""TorchSparse 1.4."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, ClassVar, ContextManager

import torch

from sparsebench.worker.adapter import Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Geometry, Layer, Level
from sparsebench.worker.sites import dilated_sites, floor_div
from sparsebench.worker.tensor import grid_of

from .base import TorchSparse, in_3d, three

BATCH_LAST, BATCH_FIRST = [1, 2, 3, 0], [3, 0, 1, 2]


class TorchSparse1(TorchSparse):
    """The engine's coordinates are x, y, z and then the batch index, in multiples of the tensor's stride."""

    precisions: ClassVar = {"cpu": ("fp32",), "cuda": ("fp32", "tf32", "fp16")}

    def _sparse(self, feats: torch.Tensor, sites: torch.Tensor, grid: tuple[int, ...]) -> Any:
        return self.engine.SparseTensor(feats, sites[:, BATCH_LAST].contiguous())

    def _sites(self, x: Any) -> torch.Tensor:
        return floor_div(x.coords, x.coords.new_tensor((*x.stride, 1)))[:, BATCH_FIRST]

    def _calling(self, module: Any, layer: Layer) -> Convolve:
        geometry = in_3d(layer.geometry)
        if geometry.kind == "dilating":
            self.composed.add(f"{layer.geometry}: output sites found in torch")

        def backwards(x: Any, source: Level, target: Level) -> Any:
            x.kmaps, x.cmaps = source.state["link"]
            return module(x)

        def forwards(x: Any, source: Level, target: Level) -> Any:
            if target is source:
                x.kmaps, x.cmaps = source.state.setdefault("subm", (_Maps(), {}))
            else:  # the engine itself never files the input level's sites, which a transposed layer asks for
                x.kmaps, x.cmaps = target.state["link"] = _Maps(), {x.stride: x.coords}
            key = (x.stride, geometry.kernel, geometry.stride, (1, 1, 1))
            if key in x.kmaps:
                return module(x)
            with x.kmaps.building:
                x.kmaps.building.enter_context(self.map_work())
                if geometry.kind != "dilating" and not self._confuses_samples(source):
                    return module(x)
                coords = self._output_coords(x, geometry, target)
                if not len(coords):
                    return self._no_sites(x, module)
                x.kmaps[key] = self._kernel_map(x, coords, geometry, source)
            y = module(x)  # having found a map, it labels the output with the input's coordinates
            y.coords, y.feats = coords, y.feats[: len(coords)]
            return y

        return backwards if geometry.kind == "transposed" else forwards

    def _confuses_samples(self, level: Level) -> bool:
        """On CPU, hashing a kernel's offsets gives every row the first row's batch index."""
        return self.device.type == "cpu" and level.batch_size > 1

    def _output_coords(self, x: Any, geometry: Geometry, target: Level) -> torch.Tensor:
        if geometry.kind == "subm":
            return x.coords
        if geometry.kind == "floor":
            return self.functional.spdownsample(x.coords, geometry.stride, geometry.kernel, x.stride)
        # Its own rule takes no padding, stops at the cloud's minimum and runs past the grid's far side.
        sites = dilated_sites(self._sites(x), geometry, three(grid_of(target), 1))
        return sites[:, BATCH_LAST] * sites.new_tensor((*(a * b for a, b in zip(x.stride, geometry.stride)), 1))

    def _kernel_map(self, x: Any, coords: torch.Tensor, geometry: Geometry, source: Level) -> list[Any]:
        """A map from `x` to `coords` in the engine's format, through its own hashing and lookup."""
        sphash = self.functional.sphash
        offsets = self.engine.nn.utils.get_kernel_offsets(geometry.kernel, x.stride, device=self.device)
        axes = zip(geometry.kernel, geometry.padding, x.stride)
        offsets = offsets + offsets.new_tensor([((k - 1) // 2 - p) * stride for k, p, stride in axes])
        if self._confuses_samples(source):
            self.composed.add("kernel maps of a batch on CPU: each site's neighbours listed in torch, then hashed")
            neighbours = coords + torch.nn.functional.pad(offsets, (0, 1))[:, None]
            wanted = sphash(neighbours.reshape(-1, 4)).view(len(offsets), -1)
        else:
            wanted = sphash(coords, offsets)
        rows = self.functional.sphashquery(wanted, sphash(x.coords))
        found = rows >= 0
        taps, writes = found.nonzero(as_tuple=True)
        # On CUDA it takes any odd kernel with as many outputs as inputs for submanifold. A spare row prevents that.
        spare = geometry.kind == "dilating" and len(coords) == len(x.coords)
        return [torch.stack([rows[taps, writes], writes], dim=1), found.sum(1), (len(x.coords), len(coords) + spare)]

    def watch_maps(self, clock: MapClock) -> ContextManager[None]:
        return clock.wrapping(self, "_place", new_map=False)


class _Maps(dict):
    """The engine builds a map inside the call that convolves; filing it here marks the end of that work."""

    def __init__(self) -> None:
        super().__init__()
        self.building = ExitStack()

    def __setitem__(self, key: Any, kernel_map: Any) -> None:
        super().__setitem__(key, kernel_map)
        self.building.close()
