"""spconv's convolutions and pools."""

from __future__ import annotations

import enum
import math
from typing import Any, Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered
from sparsebench.worker.dropin.layers import SparseLayer, convolve, pool
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.spconv.modules import SparseModule
from sparsebench.worker.dropin.spconv.tensor import IndiceData, Indices, SparseConvTensor
from sparsebench.worker.geometry import Geometry, Pooling, dilating, inverse, subm

VOXEL_COUNT = "max_num_voxels_during_training"


class ConvAlgo(enum.Enum):
    """A layer's choice is the real engine's business: here the engine under test makes its own."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def expand_nd(ndim: int, val: Any) -> list[int]:
    values = [int(one) for one in val] if np.ndim(val) else [int(val)] * ndim
    if len(values) != ndim:
        raise InputError(f"{val} must be one number or {ndim}, one for each axis")
    return values


class _Windowed(SparseModule, SparseLayer):
    """What convolutions and pools share: a window, and the rules of `indice_key`."""

    package = "spconv"
    inverse = False

    def __init__(
        self, ndim: int, window: tuple[Any, ...], subm: bool, key: Any, algo: Any, counts: bool, name: str | None
    ) -> None:
        super().__init__(name)
        self.kernel_size, self.stride, self.padding, self.dilation = (expand_nd(ndim, one) for one in window)
        self.ndim, self.subm, self.indice_key, self.algo, self.record_voxel_count = ndim, subm, key, algo, counts
        if counts and not subm:
            self.register_buffer(VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def geometries(self) -> list[Geometry]:
        """An inverse layer has its partner's."""
        return [] if self.inverse else [self._geometry()]

    def _geometry(self) -> Geometry:
        kernel, dilation = tuple(self.kernel_size), tuple(self.dilation)
        if self.subm:  # which ignores its stride and padding
            return subm(kernel, self.ndim, dilation)
        return dilating(kernel, tuple(self.stride), tuple(self.padding), self.ndim, dilation)

    def _run(
        self, x: SparseConvTensor, compute: Callable[[Geometry, Rows], tuple[Rows, torch.Tensor]]
    ) -> SparseConvTensor:
        known, keys = x.find_indice_pair(self.indice_key), dict(x.indice_dict)
        if self.subm and math.prod(self.kernel_size) % 2 == 0:
            raise InputError(f"spconv's submanifold kernels must be odd, not {self.kernel_size}")
        if self.inverse:
            if known is None or known.is_subm:
                raise InputError(f"an inverse layer needs the key of an earlier strided one, not {self.indice_key!r}")
            self._check_reuse(known, known.ksize == self.kernel_size)
            (target, feats), indices = compute(inverse(known.geometry), known.target), known.entering
        elif known is not None:  # then spconv uses the earlier map, whatever the tensor's indices are now
            self._check_reuse(known, self.subm and known.geometry == self._geometry())
            (target, feats), indices = compute(known.geometry, known.source), known.leaving
        else:
            source, geometry = x.rows(), self._geometry()
            target, feats = compute(geometry, source)
            indices = x._indices if self.subm else Indices(target)
            if self.indice_key is not None:
                keys[self.indice_key] = IndiceData(geometry, source, target, x._indices, indices)
        y = x.replace_feature(feats)
        y._indices, y.indice_dict, y.spatial_shape = indices, keys, list(target.level.shape or ())
        return y

    def _check_reuse(self, known: IndiceData, fits: bool) -> None:
        if not fits:
            raise InputError(
                f"indice_key {self.indice_key!r} belongs to a layer of {known.geometry}, so a {type(self).__name__} of "
                f"kernel {self.kernel_size} cannot use it. spconv 2 raises too, and spconv 1 used the wrong kernel map"
            )


class SparseConvolution(_Windowed):
    weight_name = "weight"

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
        use_hash: bool = False,  # spconv 1's
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(ndim, window, subm, indice_key, algo, record_voxel_count and not inverse, name)
        if groups != 1:
            raise NotCovered(f"{type(self).__name__}(groups={groups})", "spconv has no groups either")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse, self.output_padding = transposed, inverse, expand_nd(ndim, output_padding)
        self.fp32_accum, self.act_type, self.act_alpha, self.act_beta = fp32_accum, act_type, act_alpha, act_beta
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, dtype=dtype))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels, dtype=dtype)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The same draws as spconv's, so that a model's own seed gives the same weights."""
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        for values in (self.weight, self.bias):
            if isinstance(values, torch.Tensor):
                nn.init.uniform_(values, -bound, bound)

    def _geometry(self) -> Geometry:
        return subm(1, self.ndim) if self.conv1x1 else super()._geometry()

    def _lay_out(self, weight: torch.Tensor) -> torch.Tensor:
        if self.conv1x1:  # spconv reads this memory as (in, out), whatever shape it declares
            weight = weight.reshape(self.in_channels, self.out_channels).T.reshape(self.weight_shape)
        return weight.movedim(-1, 1)

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        return self._conv_forward(self.training, input, self.weight, self.bias, add_input)

    def _conv_forward(
        self,
        training: bool,
        input: SparseConvTensor,
        weight: torch.Tensor,
        bias: Any,
        add_input: SparseConvTensor | None = None,
        **_: Any,
    ) -> SparseConvTensor:
        if self.transposed:
            raise NotCovered(f"spconv's {type(self).__name__}", "SparseInverseConv is")
        if getattr(self.act_type, "name", self.act_type) not in (None, "None_") or add_input is not None:
            raise NotCovered("spconv's `act_type` or `add_input`", "give the model as it was before it was fused")

        def compute(geometry: Geometry, rows: Rows) -> tuple[Rows, torch.Tensor]:
            return convolve(self, geometry, rows, input.features, weight, bias, self._lay_out)

        if not self.conv1x1:
            return self._run(input, compute)
        rows = input.rows()
        if rows.fault:  # a product per row reads no sites
            return input.replace_feature(functional.linear(input.features, self._lay_out(weight).flatten(1), bias))
        return input.replace_feature(compute(self._geometry(), rows)[1])

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"


class _Pool(_Windowed):
    how: Pooling

    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        subm: bool = False,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(ndim, window, subm, indice_key, algo, record_voxel_count, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        y = self._run(input, lambda geometry, rows: pool(self, geometry, self.how, rows, input.features))
        # The Native algorithm starts each maximum from 0. It is the only one on a CPU, but not the default on a card.
        return y.replace_feature(y.features.relu()) if self.how == "max" and self.algo is ConvAlgo.Native else y


class SparseMaxPool(_Pool):
    how: Pooling = "max"


class SparseAvgPool(_Pool):
    how: Pooling = "average"


class SparseGlobalMaxPool(SparseModule):
    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        return torch.stack([rows.amax(0) for rows in _samples(input)])


class SparseGlobalAvgPool(SparseModule):
    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        """spconv 2.3 keeps only the first channel."""
        return torch.stack([rows.mean(0)[0] for rows in _samples(input)])


def _samples(x: SparseConvTensor) -> list[torch.Tensor]:
    return [x.features[x.indices[:, 0] == sample] for sample in range(int(x.batch_size))]


def _layer_class(name: str, base: type, ndim: int, positional: str, **fixed: Any) -> type:
    """One of spconv's classes for a number of axes. `positional` names its arguments in their order."""
    names = positional.split()

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(names):
            raise TypeError(f"{name} takes at most {len(names)} positional arguments, not {len(args)}")
        base.__init__(self, ndim, **{**fixed, **dict(zip(names, args)), **kwargs})  # type: ignore[misc]

    return type(name, (base,), {"__init__": __init__})


_WINDOW = "in_channels out_channels kernel_size stride padding dilation groups bias indice_key algo fp32_accum"
_INVERSE = "in_channels out_channels kernel_size indice_key bias algo fp32_accum"
_POOL = "kernel_size stride padding dilation indice_key algo record_voxel_count name"
_FAMILIES: list[tuple[str, type, str, dict[str, Any]]] = [
    ("SparseConv", SparseConvolution, f"{_WINDOW} record_voxel_count large_kernel_fast_algo name", {}),
    ("SubMConv", SparseConvolution, f"{_WINDOW} large_kernel_fast_algo name", {"subm": True}),
    ("SparseConvTranspose", SparseConvolution, f"{_WINDOW} record_voxel_count", {"transposed": True}),
    ("SparseInverseConv", SparseConvolution, f"{_INVERSE} large_kernel_fast_algo name", {"inverse": True}),
    ("SparseMaxPool", SparseMaxPool, _POOL, {"stride": None}),
    ("SparseAvgPool", SparseAvgPool, _POOL, {"stride": None}),
]
BY_AXES = {
    f"{family}{ndim}d": _layer_class(f"{family}{ndim}d", base, ndim, positional, **fixed)
    for family, base, positional, fixed in _FAMILIES
    for ndim in (1, 2, 3, 4)
}
