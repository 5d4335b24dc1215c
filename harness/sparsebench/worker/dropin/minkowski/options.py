"""MinkowskiEngine's enumerations, and how it describes a kernel."""

from __future__ import annotations

import math
from enum import Enum, IntEnum
from typing import Any

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered

PACKAGE = "MinkowskiEngine"


class RegionType(IntEnum):
    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class SparseTensorOperationMode(Enum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(Enum):
    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


_POOLS = ("SUM", "AVG", "MAX")
_MEMBERS = {
    "PoolingMode": [f"LOCAL_{how}_POOLING" for how in _POOLS]
    + [f"GLOBAL_{how}_POOLING_{way}" for way in ("DEFAULT", "KERNEL", "PYTORCH_INDEX") for how in _POOLS],
    "BroadcastMode": ["ELEMENTWISE_ADDITON", "ELEMENTWISE_MULTIPLICATION"],  # as the engine spells it
    # These choose how the engine computes, and change no result.
    "MinkowskiAlgorithm": ["DEFAULT", "MEMORY_EFFICIENT", "SPEED_OPTIMIZED"],
    "ConvolutionMode": ["DEFAULT", "DIRECT_GEMM", "COPY_GEMM"],
    "GPUMemoryAllocatorType": ["PYTORCH", "CUDA"],
    "CoordinateMapType": ["CPU", "CUDA"],
}
ENUMERATIONS: dict[str, Any] = {name: IntEnum(name, members, start=0) for name, members in _MEMBERS.items()}


def convert_to_int_list(arg: Any, dimension: int) -> list[int]:
    given: Any = [arg] * dimension if np.isscalar(arg) else arg
    values = [int(value) for value in given]
    if len(values) != dimension:
        raise InputError(f"{arg} must be one number or {dimension}, one for each axis")
    return values


class KernelGenerator:
    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int = -1,
    ) -> None:
        if dimension is None or dimension < 1:
            raise InputError(f"a {PACKAGE} layer needs a positive `dimension`, not {dimension}")
        if region_type == RegionType.CUSTOM or region_offsets is not None or axis_types is not None:
            raise NotCovered(f"{PACKAGE}.KernelGenerator with a custom region or `axis_types`")
        self.kernel_size = convert_to_int_list(kernel_size, dimension)
        self.kernel_stride = convert_to_int_list(stride, dimension)
        self.kernel_dilation = convert_to_int_list(dilation, dimension)
        self.region_type, self.dimension, self.expand_coordinates = region_type, dimension, expand_coordinates
        cross = region_type == RegionType.HYPER_CROSS
        if min(self.kernel_size) < 1 or (cross and math.prod(self.kernel_size) % 2 == 0):
            raise InputError(f"`kernel_size` must be positive, and odd for a cross, not {kernel_size}")
        self.kernel_volume = sum(self.kernel_size) - dimension + 1 if cross else math.prod(self.kernel_size)
