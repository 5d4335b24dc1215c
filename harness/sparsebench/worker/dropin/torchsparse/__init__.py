"""The look-alike of TorchSparse 1.4 and 2.1, without their point branches. Names are the engine's own.

release.py  which of the two a model is for  convolution.py  Conv3d
tensors.py  SparseTensor                     rowwise.py      whatever hands the features to torch
"""

from __future__ import annotations

import importlib
import importlib.metadata
from functools import partial
from types import ModuleType
from typing import Any

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.common.specs import ModelSpec
from sparsebench.worker.dropin.api import Api, Input, refused, refused_layer
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.torchsparse import convolution, rowwise, tensors
from sparsebench.worker.dropin.torchsparse.release import NEW, PACKAGE, ConvMode, Dataflow, Release, declared, minor

FUNCTIONAL_FILES = "activation conv count crop devoxelize downsample hash pooling query voxelize"
LAYER_FILES = "activation bev conv crop norm pooling"
LAYERS_NOT_COVERED = "SparseCrop ToBEVConvolution ToBEVHeightCompression ToBEVReduction ToDenseBEVConvolution"
FUNCTIONS_NOT_COVERED = """build_kernel_map calc_ti_weights spcount spcrop spdevoxelize spdownsample sphash sphashquery
spupsample_generative spvoxelize transpose_kernel_map"""
CACHE_NOT_COVERED = """TensorCache TensorCacheMode clear_global_tensor_cache get_global_tensor_cache
get_tensor_cache_mode set_global_tensor_cache set_tensor_cache_mode"""


def _not_covered(module: str, names: str, stand_in: Any = refused) -> dict[str, Any]:
    return {name: stand_in(f"{PACKAGE}{module}.{name}") for name in names.split()}


def _refused_class(call: str) -> type:
    return type(call.rpartition(".")[2], (), {"__init__": refused(call)})


def _ignored(*args: Any, **kwargs: Any) -> None:
    """Tuning changes no result, and neither do 2.1's `set_kmap_mode` and `set_downsample_mode`."""


def modules(spec: ModelSpec) -> dict[str, dict[str, Any]]:
    release = Release(spec)
    configuration = {
        "Dataflow": Dataflow,
        "get_default_conv_config": lambda *args, **kwargs: release.default_config,
        "get_global_conv_config": lambda: release.global_config,
        "set_global_conv_config": partial(setattr, release, "global_config"),
        "clear_global_conv_config": partial(setattr, release, "global_config", None),
    }
    functions = {
        "conv3d": convolution.conv3d,
        **{name: getattr(rowwise, name) for name in ("relu", "leaky_relu", "silu")},
        **{name: getattr(rowwise, name) for name in ("global_avg_pool", "global_max_pool")},
        **dict.fromkeys(["set_conv_mode", "set_downsample_mode", "set_kmap_mode"], _ignored),
        "ConvMode": ConvMode,
        "Dataflow": Dataflow,
        **_not_covered(".nn.functional", FUNCTIONS_NOT_COVERED),
    }
    layers = {
        "Conv3d": convolution.Conv3d,
        **rowwise.LAYERS,
        **{name: getattr(rowwise, name) for name in ("GlobalAvgPool", "GlobalMaxPool", "GroupNorm")},
        **_not_covered(".nn", LAYERS_NOT_COVERED, refused_layer),
    }
    kinds = {"SparseTensor": tensors.SparseTensor, **_not_covered("", "PointTensor", _refused_class)}
    operators = {"cat": tensors.cat, **_not_covered("", "generative_add")}
    helpers = {"fapply": tensors.fapply, **_not_covered(".nn.utils", "get_kernel_offsets")}
    utils = {"make_ntuple": tensors.make_ntuple, **_not_covered(".utils", "make_divisible make_tensor to_dense")}
    blocks = "SparseConvBlock SparseConvTransposeBlock SparseResBlock"
    children = {
        "": {**kinds, **operators, "tune": _ignored, "release": release, "__version__": f"{release.known or NEW}.0"},
        ".tensor": {**kinds, **_not_covered(".tensor", "set_allow_negative_coordinates")},
        ".operators": operators,
        ".backend": {},
        ".backends": {"benchmark": False, "allow_tf32": False, "allow_fp16": False, "hash_rsv_ratio": 2},
        ".backbones": _not_covered(".backbones", "SparseResNet21D SparseResUNet42", _refused_class),
        ".backbones.modules": _not_covered(".backbones.modules", blocks, _refused_class),
        **dict.fromkeys((".nn", ".nn.modules"), layers),
        **{f".nn.modules.{file}": layers for file in LAYER_FILES.split()},
        ".nn.functional": functions,
        **{f".nn.functional.{file}": functions for file in FUNCTIONAL_FILES.split()},
        **{f".nn.functional{module}.conv_config": configuration for module in ("", ".conv")},
        **dict.fromkeys((".nn.utils", ".nn.utils.apply", ".nn.utils.kernel"), helpers),
        **dict.fromkeys((".utils", ".utils.utils"), utils),
        ".utils.collate": _not_covered(".utils.collate", "sparse_collate sparse_collate_fn"),
        ".utils.quantize": _not_covered(".utils.quantize", "sparse_quantize"),
        ".utils.tensor_cache": _not_covered(".utils.tensor_cache", CACHE_NOT_COVERED, _refused_class),
    }
    return {f"{PACKAGE}{child}": names for child, names in children.items()}


def _is_new(package: ModuleType) -> bool:
    return minor(package.__version__) == NEW


def tensor(package: ModuleType, given: Input) -> Any:
    """As the engine's own `sparse_collate` gives it, without a spatial range."""
    if package.SparseTensor is tensors.SparseTensor:
        return tensors.SparseTensor(given.feats, tensors.Sites(Rows.of(given.coords, given.batch_size, given.shape)))
    if _is_new(package):
        return package.SparseTensor(given.feats, given.coords)
    if given.batch_size > 1 and not given.feats.is_cuda:
        raise Unsupported("on a CPU, TorchSparse 1.4 gives every sample of a batch the first one's neighbours")
    return package.SparseTensor(given.feats, given.coords[:, tensors.BATCH_LAST].contiguous())


def read(package: ModuleType, output: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    if not isinstance(output, package.SparseTensor):
        return None
    if isinstance(output, tensors.SparseTensor):
        return output.sites.rows.coords, output.feats
    return output.coords if _is_new(package) else tensors.old_cells(output.coords, output.stride), output.feats


def import_real(spec: ModelSpec, device: torch.device) -> ModuleType:
    installed, wanted = minor(importlib.metadata.version(PACKAGE)), declared(spec)  # 2.1's import needs a GPU
    if wanted not in (None, installed):
        raise Unsupported(f"the model is written for TorchSparse {wanted}, and this is {installed}")
    if installed == NEW and device.type != "cuda":
        raise Unsupported(f"TorchSparse {NEW} builds kernel maps only on CUDA")
    return importlib.import_module(PACKAGE)


API = Api(modules, tensor, read, import_real)
