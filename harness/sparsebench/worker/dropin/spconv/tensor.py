"""spconv's SparseConvTensor."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, NoReturn, Sequence

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered, NotCoveredName
from sparsebench.worker.dropin.features import plain, value_of
from sparsebench.worker.dropin.layers import Sparse
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.running import CURRENT
from sparsebench.worker.dropin.stamps import version
from sparsebench.worker.geometry import Geometry


class Indices:
    """One `indices` tensor, which several sparse tensors may share. A model may write to it at any time."""

    def __init__(self, rows: Rows | None = None) -> None:
        self._rows = rows
        self._tensor: torch.Tensor | None = None
        self._version = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Indices:
        """A tensor that a model hands on keeps its rows, and so their kernel maps."""
        return _handed_out().get(id(tensor)) or cls()._holding(tensor)

    def _holding(self, tensor: torch.Tensor) -> Indices:
        self._tensor, self._version, _handed_out()[id(tensor)] = tensor, version(tensor), self
        return self

    @property
    def tensor(self) -> torch.Tensor:
        if self._tensor is None and self._rows is not None:
            self._holding(self._rows.coords.clone())
        assert self._tensor is not None
        return self._tensor

    def known_rows(self, shape: Sequence[int], batch_size: int) -> Rows | None:
        rows, tensor = self._rows, self._tensor
        if rows is None or (rows.level.shape, rows.level.batch_size) != (tuple(shape), batch_size):
            return None
        # On a CPU, numpy can write to it unseen. On a card, comparing would wait for the device.
        if tensor is not None and (not tensor.is_cuda or tensor.is_inference() or version(tensor) != self._version):
            if not torch.equal(tensor.to(rows.coords), rows.coords):
                return None
            self._version = version(tensor)
        return rows

    def rows(self, shape: Sequence[int], batch_size: int) -> Rows:
        self._rows = self.known_rows(shape, batch_size) or Rows.of(self.tensor, batch_size, shape)
        return self._rows


def _handed_out() -> dict[int, Indices]:
    run = CURRENT.get(None)
    return {} if run is None else run.state.setdefault(Indices, {})


@dataclass(frozen=True)
class IndiceData:
    """What an `indice_key` stands for: the layer that first used it, and the sites on each side."""

    geometry: Geometry
    source: Rows
    target: Rows
    entering: Indices
    leaving: Indices

    indices = property(lambda self: self.entering.tensor)
    out_indices = property(lambda self: self.leaving.tensor)
    spatial_shape = property(lambda self: list(self.source.level.shape))
    out_spatial_shape = property(lambda self: list(self.target.level.shape))
    is_subm = property(lambda self: self.geometry.kind == "subm")
    ksize = property(lambda self: list(self.geometry.kernel))
    stride = property(lambda self: list(self.geometry.stride))
    padding = property(lambda self: list(self.geometry.padding))
    dilation = property(lambda self: list(self.geometry.spacing))

    def __getattr__(self, name: str) -> NoReturn:
        raise NotCoveredName(f"IndiceData.{name}", "each engine has kernel maps of its own kind")

    def __deepcopy__(self, memo: object) -> IndiceData:
        return self


class SparseConvTensor(Sparse):
    """Unlike spconv 2's, its `features` can be assigned, as spconv 1's could."""

    is_quantized = False
    thrust_allocator = _timer = int8_scale = None

    def __init__(
        self,
        features: torch.Tensor,
        indices: torch.Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: torch.Tensor | None = None,
        voxel_num: torch.Tensor | None = None,
        indice_dict: dict[Any, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: object = None,
    ) -> None:
        if features.dim() != 2 or indices.dim() != 2 or len(spatial_shape) != indices.shape[1] - 1:
            raise InputError(
                "SparseConvTensor takes features of (sites, channels) and indices of (sites, 1 + axes), not "
                f"{tuple(features.shape)} and {tuple(indices.shape)} for {len(spatial_shape)} axes"
            )
        if indices.dtype != torch.int32:
            raise InputError(f"SparseConvTensor takes int32 indices, not {indices.dtype}")
        self._features, self._indices = features, Indices.of(indices)
        self.spatial_shape, self.batch_size = [int(cells) for cells in spatial_shape], batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark, self.force_algo = grid, voxel_num, benchmark, force_algo
        self.benchmark_record: dict[str, Any] = {}

    @property
    def features(self) -> torch.Tensor:
        return self._features

    @features.setter
    def features(self, features: torch.Tensor) -> None:
        self._features = features

    @property
    def indices(self) -> torch.Tensor:
        return self._indices.tensor

    @indices.setter
    def indices(self, indices: torch.Tensor) -> None:
        self._indices = Indices.of(indices)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def rows(self) -> Rows:
        return self._indices.rows([int(cells) for cells in self.spatial_shape], int(self.batch_size))

    def rows_and_feats(self) -> tuple[Rows, torch.Tensor] | None:
        rows = self._indices.known_rows(self.spatial_shape, int(self.batch_size))
        return None if rows is None else (rows, self._features)

    def replace_feature(self, feature: torch.Tensor) -> SparseConvTensor:
        new = object.__new__(SparseConvTensor)
        vars(new).update(vars(self), _features=feature, spatial_shape=[int(cells) for cells in self.spatial_shape])
        return new

    def shadow_copy(self) -> SparseConvTensor:
        return self.replace_feature(self._features)

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseConvTensor:
        new = self.replace_feature(self._features.clone())
        new.indices, new.indice_dict = self.indices.clone(), copy.copy(self.indice_dict)
        return new

    def select_by_index(self, valid_indices: torch.Tensor) -> SparseConvTensor:
        new = self.replace_feature(self._features[valid_indices])
        new.indices, new.indice_dict = self.indices[valid_indices], {}
        return new

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> torch.Tensor:
        held, value = self.rows_and_feats(), value_of(self._features)
        if held and value and value.rows is held[0] and value.dtype == value.run.within.adapter.dtype:
            tensor = value.tensor()
            with value.run.on_engine():
                grid = tensor.dense()
        else:
            feats = plain(self._features)
            grid = feats.new_zeros((int(self.batch_size), feats.shape[1], *map(int, self.spatial_shape)))
            grid.movedim(1, -1)[tuple(self.indices.long().T)] = feats
        return grid if channels_first else grid.movedim(1, -1).contiguous()

    @classmethod
    def from_dense(cls, x: torch.Tensor) -> SparseConvTensor:
        """`x` has its channels last."""
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], len(x))

    def minus(self) -> SparseConvTensor:
        return self.replace_feature(-self._features)

    def __add__(self, other: SparseConvTensor | torch.Tensor) -> SparseConvTensor:
        return self.replace_feature(self._features + (other.features if isinstance(other, SparseConvTensor) else other))

    __radd__ = __add__

    def dequantize(self) -> NoReturn:
        raise NotCovered("SparseConvTensor.dequantize", "give the float model, and use --precision int8")

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"
