"""The look-alike of spconv 2.3. It also takes spconv 1's imports."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ModelSpec
from sparsebench.worker.dropin.api import Api, Input, refused
from sparsebench.worker.dropin.spconv import layers, modules, tensor

VERSION = "2.3.8"
BLOCK = 128  # without a `range`, the grid ends on a multiple of this, so that strided layers drop no plane


def _classes(module: ModuleType) -> dict[str, Any]:
    return {name: one for name, one in vars(module).items() if isinstance(one, type) and issubclass(one, nn.Module)}


def _refused(module: str, names: str) -> dict[str, Any]:
    return {name: refused(f"{module}.{name}") for name in names.split()}


def _modules(spec: ModelSpec) -> dict[str, dict[str, Any]]:
    algorithms = {"ConvAlgo": layers.ConvAlgo}
    core = {"SparseConvTensor": tensor.SparseConvTensor, "IndiceData": tensor.IndiceData, "expand_nd": layers.expand_nd}
    containers = {
        **_classes(modules),
        "is_spconv_module": modules.is_spconv_module,
        "is_sparse_conv": lambda module: isinstance(module, layers.SparseConvolution),
        "assign_name_for_sparse_modules": modules.assign_name_for_sparse_modules,
    }
    everything = {**algorithms, **core, **containers, **_classes(layers), **layers.BY_AXES}
    sums = {"sparse_add": modules.sparse_add, "sparse_add_hash_based": modules.sparse_add}
    voxelisers = " ".join(f"Point2Voxel{device}{axes}d" for device in ("CPU", "GPU") for axes in (1, 2, 3, 4))
    kernel_maps = "get_indice_pairs get_indice_pairs_implicit_gemm indice_conv implicit_gemm indice_maxpool"
    constants = {"SPCONV_ALLOW_TF32": False, "SPCONV_USE_DIRECT_TABLE": True, "FILTER_HWIO": False}
    return {
        "spconv": {**everything, "__version__": VERSION, "SPCONV_VERSION_NUMBERS": list(map(int, VERSION.split(".")))},
        "spconv.constants": {**constants, "ALL_WEIGHT_IS_KRSC": True, "SAVED_WEIGHT_LAYOUT": ""},
        "spconv.core": algorithms,
        "spconv.utils": _refused("spconv.utils", voxelisers),
        "spconv.conv": everything,
        "spconv.modules": containers,
        "spconv.pytorch": everything,
        "spconv.pytorch.core": {**core, **algorithms, "ImplicitGemmIndiceData": tensor.IndiceData},
        **{f"spconv.pytorch.{name}": everything for name in ("conv", "pool", "modules", "tables", "identity")},
        "spconv.pytorch.functional": {**sums, **_refused("spconv.pytorch.functional", kernel_maps)},
        "spconv.pytorch.ops": {**algorithms, **_refused("spconv.pytorch.ops", kernel_maps)},
        "spconv.pytorch.utils": _refused("spconv.pytorch.utils", "PointToVoxel gather_features_by_pc_voxel_id"),
        "spconv.pytorch.hash": _refused("spconv.pytorch.hash", "HashTable"),
    }


def _tensor(package: ModuleType, given: Input) -> Any:
    shape = given.shape or _grid_around(given.coords)
    return package.pytorch.SparseConvTensor(given.feats, given.coords, list(shape), given.batch_size)


def _grid_around(coords: torch.Tensor) -> list[int]:
    if not len(coords):
        return [BLOCK] * (coords.shape[1] - 1)
    lows, highs = torch.stack(torch.aminmax(coords[:, 1:], dim=0)).tolist()
    if min(lows) < 0:
        raise InputError("spconv takes no negative coordinates: give `voxels` a `range`, or `origin: lowest`")
    return [(high // BLOCK + 1) * BLOCK for high in highs]


def _read(package: ModuleType, output: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    return (output.indices, output.features) if isinstance(output, package.pytorch.SparseConvTensor) else None


def _import_real(spec: ModelSpec, device: torch.device) -> ModuleType:
    importlib.import_module("spconv.pytorch")
    return importlib.import_module("spconv")


def _explain_real(error: Exception, device: torch.device) -> str | None:
    if device.type == "cpu" and "bias" in str(error):
        return "spconv's CPU kernels assert on a convolution with a bias in eval()"
    return None


API = Api(_modules, _tensor, _read, _import_real, _explain_real)
