"""The look-alike of MinkowskiEngine 0.5. Classes, arguments and parameters have the engine's own names.

options.py   enumerations and kernels      windows.py      convolutions and local pools
manager.py   sets of sites, by key         samples.py      global pools, broadcast and instance norm
tensors.py   SparseTensor and TensorField  rowwise.py      whatever hands the features to torch
base.py      what those two share          preparation.py  MinkowskiEngine.utils
blocks.py    MinkowskiEngine.modules
"""

from __future__ import annotations

import collections.abc
import importlib
from functools import partial
from types import ModuleType
from typing import Any

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.common.specs import ModelSpec
from sparsebench.worker.dropin.api import Api, Input, refused, refused_layer
from sparsebench.worker.dropin.minkowski import base, blocks, options, preparation, rowwise, samples, tensors, windows
from sparsebench.worker.dropin.minkowski.manager import CoordinateManager, CoordinateMapKey
from sparsebench.worker.dropin.minkowski.options import PACKAGE
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.sites import floor_div

# Models import from the engine's files too. Here each of those holds every name.
FILES = """MinkowskiBroadcast MinkowskiChannelwiseConvolution MinkowskiCommon MinkowskiConvolution
MinkowskiCoordinateManager MinkowskiInterpolation MinkowskiKernelGenerator MinkowskiNetwork MinkowskiNonlinearity
MinkowskiNormalization MinkowskiOps MinkowskiPooling MinkowskiPruning MinkowskiSparseTensor MinkowskiTensor
MinkowskiTensorField MinkowskiUnion"""
LAYERS_NOT_COVERED = """MinkowskiAdaptiveLogSoftmaxWithLoss MinkowskiInterpolation MinkowskiPruning
MinkowskiStableInstanceNorm"""
AUTOGRAD_FUNCTIONS = """Broadcast Convolution ConvolutionTranspose DirectMaxPooling GlobalPooling InstanceNorm
Interpolation LocalPooling LocalPoolingTranspose Pruning SPMM SPMMAverage Union"""
FUNCTIONS_NOT_COVERED = """CoordsManager KernelRegion convert_region_type convert_to_int_tensor cuda_version
cudart_version get_gpu_memory_info get_kernel_volume print_diagnostics spmm"""
UTILS = "batch_sparse_collate batched_coordinates kaiming_normal_ sparse_collate sparse_quantize"
UTILS_NOT_COVERED = "SparseCollation fnv_hash_vec ravel_hash_vec summary unique_coordinate_map"


def _named(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _not_covered() -> dict[str, Any]:
    names: dict[str, Any] = {name: refused_layer(f"{PACKAGE}.{name}") for name in LAYERS_NOT_COVERED.split()}
    names.update({name: refused(f"{PACKAGE}.{name}") for name in FUNCTIONS_NOT_COVERED.split()})
    for name in (f"Minkowski{part}Function" for part in AUTOGRAD_FUNCTIONS.split()):
        names[name] = type(name, (), {"apply": refused(f"{PACKAGE}.{name}")})
    return names


def _settings() -> dict[str, Any]:
    sharing = base.Sharing()
    return {
        "sharing": sharing,
        "sparse_tensor_operation_mode": lambda: sharing.mode,
        "set_sparse_tensor_operation_mode": lambda operation_mode: setattr(sharing, "mode", operation_mode),
        "global_coordinate_manager": lambda: sharing.manager,
        "set_global_coordinate_manager": lambda coordinate_manager: setattr(sharing, "manager", coordinate_manager),
        "clear_global_coordinate_manager": partial(setattr, sharing, "manager", None),
        "is_cuda_available": torch.cuda.is_available,
        **dict.fromkeys(["set_gpu_allocator", "set_memory_manager_backend"], lambda backend: None),
    }


def modules(spec: ModelSpec) -> dict[str, dict[str, Any]]:
    layers = {**vars(windows), **vars(samples), **vars(rowwise), **rowwise.NONLINEARITIES, **rowwise.STACKS}
    names = {
        "__version__": "0.5.4",
        **{name: layer for name, layer in layers.items() if name.startswith("Minkowski")},
        **options.ENUMERATIONS,
        **_named(options, "KernelGenerator RegionType SparseTensorOperationMode SparseTensorQuantizationMode"),
        **_named(tensors, "SparseTensor TensorField"),
        **_named(rowwise, "cat mean var dense_coordinates to_sparse to_sparse_all"),
        "CoordinateManager": CoordinateManager,
        "CoordinateMapKey": CoordinateMapKey,
        **_settings(),
        **_not_covered(),
    }
    in_files = {**names, "_sum": rowwise.total, "Tensor": base.Tensor, **_named(options, "convert_to_int_list")}
    utils = {name: refused(f"{PACKAGE}.utils.{name}") for name in UTILS_NOT_COVERED.split()}
    utils.update(_named(preparation, UTILS))
    senet = {name: refused_layer(f"{PACKAGE}.modules.senet_block.{name}") for name in ("SEBasicBlock", "SEBottleneck")}
    return {
        PACKAGE: {**names, "sum": rowwise.total},
        **{f"{PACKAGE}.{file}": in_files for file in FILES.split()},
        f"{PACKAGE}.MinkowskiFunctional": rowwise.FUNCTIONAL,
        **{f"{PACKAGE}.utils{file}": utils for file in ("", ".collation", ".init", ".quantization")},
        f"{PACKAGE}.modules.resnet_block": _named(blocks, "BasicBlock Bottleneck"),
        f"{PACKAGE}.modules.senet_block": {**senet, **_named(blocks, "BasicBlock Bottleneck SELayer")},
    }


def tensor(package: ModuleType, given: Input) -> Any:
    package.clear_global_coordinate_manager()  # or a model that shares one would keep every frame's sites
    if package.SparseTensor is not tensors.SparseTensor:
        return package.SparseTensor(given.feats, given.coords)
    manager = base.default_manager(given.coords.shape[1] - 1)
    key = manager.file(Rows.of(given.coords, given.batch_size, given.shape))
    return tensors.SparseTensor(given.feats, coordinate_map_key=key, coordinate_manager=manager)


def read(package: ModuleType, output: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    if not isinstance(output, package.SparseTensor):
        return None
    coords, stride = output.C, output.tensor_stride
    return coords if max(stride) <= 1 else floor_div(coords, coords.new_tensor([1, *stride])), output.F


def import_real(spec: ModelSpec, device: torch.device) -> ModuleType:
    collections.Sequence = collections.abc.Sequence  # type: ignore[attr-defined]  # 0.5.4 imports this old name
    package = importlib.import_module(PACKAGE)
    if device.type == "cuda" and not package.is_cuda_available():
        raise Unsupported("this MinkowskiEngine was built for CPU only")
    return package


API = Api(modules, tensor, read, import_real)
