"""TorchSparse 2.1, also called TorchSparse++."""

from __future__ import annotations

import copy
import json
import math
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Callable, ClassVar, Iterator

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.common.files import whole_file
from sparsebench.worker.adapter import Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Geometry, Layer, Level
from sparsebench.worker.sites import dilated_sites

from . import v2_config
from .base import TorchSparse, in_3d

MOST_OUTPUT_CELLS = 2**31  # built on the fly, a strided map keeps 32 signed bits of each output cell's number
TUNING_ROUNDS, TUNING_BUDGET_S = 10, 120  # a round is five passes for each group of like layers


class TorchSparse2(TorchSparse):
    """The engine's coordinates are ours: the batch index first, then the level's own cells."""

    precisions: ClassVar = {"cuda": ("fp32", "tf32", "fp16")}
    defaults: ClassVar = v2_config.DEFAULTS

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        if device.type not in self.precisions:
            raise Unsupported("TorchSparse 2.1 builds kernel maps only on CUDA; 1.4 also runs on CPU")
        super().__init__(device, precision, settings)
        v2_config.check(self.settings)
        self.backends = self.engine.backends
        capability, needed = self.backends.device_capability, {"fp32": 0, "fp16": 750, "tf32": 800}
        if capability < needed[precision]:
            raise Unsupported(f"TorchSparse needs compute capability {needed[precision] / 100} for {precision}")
        # On by default, whatever torch's flag says. In fp16 it only selects kernels that copy asynchronously.
        self.set_global(self.backends, "allow_tf32", precision != "fp32" and capability >= needed["tf32"])
        self.set_global(self.backends, "benchmark", self.settings["benchmark"])
        self.set_global(self.backends, "hash_rsv_ratio", self.settings["hash_rsv_ratio"])
        self.engine.tensor.set_allow_negative_coordinates(False)  # or dilating layers take bounds from the cloud
        self.new_cache = self.engine.utils.tensor_cache.TensorCache
        self.gather_scatter = self.settings["dataflow"] == "GatherScatter"
        self.geometries: dict[Any, Geometry] = {}  # of each module that has a kernel map

    def _sparse(self, feats: torch.Tensor, sites: torch.Tensor, grid: tuple[int, ...]) -> Any:
        return self.engine.SparseTensor(feats, sites, spatial_range=grid)

    def _sites(self, x: Any) -> torch.Tensor:
        return x.coords

    def _most_cells(self, level: Level) -> int:
        if self.settings["kmap_mode"] == v2_config.ON_THE_FLY:
            return MOST_OUTPUT_CELLS * 2 ** len(level.stride) // level.batch_size
        return super()._most_cells(level)

    def _calling(self, module: Any, layer: Layer) -> Convolve:
        if layer.weight.requires_grad and self.settings["dataflow"] == "FetchOnDemand":
            raise Unsupported("FetchOnDemand cannot train: its backward pass reads its kernel map in another layout")
        geometry = _as_run(layer)
        # The constructor would centre every odd axis of stride 1, whatever padding it was given.
        module.stride, module.padding = geometry.stride, geometry.padding
        module._config = self.functional.conv_config.get_default_conv_config()
        self.geometries[module] = geometry
        self._configure(module)
        if geometry.kind == "transposed":
            return partial(self._transposed, module)
        return partial(self._subm if geometry.kind == "subm" else self._strided, module, layer.name)

    def _subm(self, module: Any, name: str, x: Any, source: Level, target: Level) -> Any:
        self._check_outputs(len(x.feats), module, name)
        x._caches = self._subm_cache(source)
        return module(x)

    def _transposed(self, module: Any, x: Any, source: Level, target: Level) -> Any:
        x._caches = source.state["link"]
        return module(x)

    def _strided(self, module: Any, name: str, x: Any, source: Level, target: Level) -> Any:
        geometry, x = self.geometries[module], copy.copy(x)
        # On the fly, it files its output's hash table as its input's, where a later layer would find it.
        x._caches = target.state["link"] = self.new_cache()
        x._caches.cmaps[x.stride] = x.coords, x.spatial_range
        batch_size, *shape = x.spatial_range
        if geometry.kind == "floor":  # on an odd grid it would drop the last plane
            shape = [n + -n % s for n, s in zip(shape, geometry.stride)]
            x.spatial_range = (batch_size, *shape)
        if module._config.kmap_mode != v2_config.ON_THE_FLY:
            x._caches.hashmaps = self._subm_cache(source).hashmaps
        elif batch_size * math.prod(geometry.shape_after(shape)) >= MOST_OUTPUT_CELLS:
            raise Unsupported(
                f"{name}: {batch_size} x a grid of {' x '.join(map(str, shape))} cells overflows TorchSparse's "
                "32-bit keys; use larger voxels, a smaller batch or `kmap_mode: hashmap`"
            )
        few_inputs = self.gather_scatter and len(x.feats) < geometry.volume**2
        if few_inputs or not _covers(shape, geometry):
            outputs = len(dilated_sites(x.coords, geometry, geometry.shape_after(shape)))
            if not outputs:
                return self._no_sites(x, module)
            self._check_outputs(outputs, module, name)
        with self._table_for(geometry):
            y = module(x)
        if self.gather_scatter and geometry.volume % 2 and len(y.feats) == len(x.feats):
            raise Unsupported(f"{name} has as many outputs as inputs, so GatherScatter takes it for submanifold")
        return y

    def _subm_cache(self, level: Level) -> Any:
        if "subm" not in level.state:
            level.state["subm"] = self.new_cache()
        return level.state["subm"]

    def _check_outputs(self, outputs: int, module: Any, name: str) -> None:
        if self.gather_scatter and outputs < module.kernel_volume:
            raise Unsupported(f"{name} has fewer sites than taps, and GatherScatter would cut its kernel map short")

    @contextmanager
    def _table_for(self, geometry: Geometry) -> Iterator[None]:
        """A strided layer's hash table is sized from its input, but must hold every output that a site can reach."""
        ratio = self.backends.hash_rsv_ratio
        reach = math.prod(-(-k // s) for k, s in zip(geometry.kernel, geometry.stride))
        self.backends.hash_rsv_ratio = max(ratio, reach)
        try:
            yield
        finally:
            self.backends.hash_rsv_ratio = ratio

    def _configure(self, module: Any, *_: object) -> None:
        module._config = v2_config.layer_config(module._config, self.geometries[module], self.settings)

    @contextmanager
    def watch_maps(self, clock: MapClock) -> Iterator[None]:
        placing = clock.wrapping(self, "_place", new_map=False)
        transposing = clock.wrapping(self.functional, "transpose_kernel_map", new_map=False)
        with placing, transposing, clock.wrapping(self.functional, "build_kernel_map"):
            yield

    def tune(self, run_pass: Callable[[], object]) -> bool:
        # What it tunes in GatherScatter needs reordered weights, and this release no longer reorders them.
        if not self.settings["tune"] or self.gather_scatter or not self.geometries:
            return False
        saved = self.tuning_folder / "layers.json"  # the engine's own file is a pickle, which torch 2.6 refuses
        if not saved.exists():
            self._run_tuner(run_pass)
            choices = [{name: module._config[name] for name in v2_config.TUNABLE} for module in self.geometries]
            with whole_file(saved) as file:
                file.write(json.dumps(choices).encode())
        for module, choice in zip(self.geometries, json.loads(saved.read_bytes())):
            module._config.update(choice)
            self._configure(module)
        return True

    def _run_tuner(self, run_pass: Callable[[], object]) -> None:
        with ExitStack() as stack:
            for module in self.geometries:  # the tuner replaces whole configurations, the kernel-map mode included
                stack.enter_context(module.register_forward_pre_hook(self._configure))
            self.engine.tune(
                _WholePass(list(self.geometries), run_pass),
                _rounds(),
                n_samples=TUNING_ROUNDS,
                save_dir=stack.enter_context(tempfile.TemporaryDirectory()),
                dataflow_range=[self.functional.Dataflow[self.settings["dataflow"]]],
                verbose=False,
                skip_warning=True,
            )
        self.backends.benchmark = self.settings["benchmark"]  # the tuner switches it on

    def effective_settings(self) -> dict[str, Any]:
        def in_use(name: str) -> Any:
            values = {module._config[name] for module in self.geometries}
            found = sorted(getattr(value, "name", value) for value in values)
            return found[0] if len(found) == 1 else "+".join(map(str, found))

        per_layer = ("dataflow", "kmap_mode", "downsample_mode", *v2_config.TUNABLE)
        return {
            "tune": self.settings["tune"],
            **{name: in_use(name) for name in per_layer},
            **{name: getattr(self.backends, name) for name in ("allow_tf32", "hash_rsv_ratio", "benchmark")},
        }


class _WholePass(torch.nn.Module):
    """What the tuner takes: a model whose layers it can list, and whose call it can time."""

    def __init__(self, layers: list[Any], run_pass: Callable[[], object]) -> None:
        super().__init__()
        self.layers, self.run_pass = torch.nn.ModuleList(layers), run_pass

    def forward(self, _: None) -> object:
        return self.run_pass()


def _rounds() -> Iterator[None]:
    """The tuner's samples. It lists the layers on the first, and tunes on each of the others."""
    yield None
    end = time.monotonic() + TUNING_BUDGET_S
    for _ in range(TUNING_ROUNDS):
        yield None
        if time.monotonic() > end:
            return


def _as_run(layer: Layer) -> Geometry:
    """The engine takes stride 1 on all axes for submanifold, so a 2D dilating layer strides over the spare axis."""
    geometry = in_3d(layer.geometry)
    if geometry.kind != "dilating" or max(geometry.stride) > 1:
        return geometry
    if layer.geometry.dims == 3:
        raise Unsupported(f"{layer.name}: in TorchSparse 2.1 a 3D layer of stride 1 cannot dilate")
    return replace(geometry, stride=(1, 1, 2))


def _covers(shape: list[int], geometry: Geometry) -> bool:
    """Whether every cell is in some output's window, so that a layer with inputs must have outputs."""
    axes = zip(shape, geometry.shape_after(shape), geometry.kernel, geometry.stride, geometry.padding)
    return all((k >= s or cells == 1) and (cells - 1) * s - p + k >= n for n, cells, k, s, p in axes)
