"""MinkowskiEngine's SparseTensor and TensorField."""

from __future__ import annotations

from typing import Any, Callable

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered, refused
from sparsebench.worker.dropin.bridges import united
from sparsebench.worker.dropin.features import plain
from sparsebench.worker.dropin.layers import Sparse
from sparsebench.worker.dropin.minkowski.base import Tensor
from sparsebench.worker.dropin.minkowski.manager import CoordinateManager, CoordinateMapKey
from sparsebench.worker.dropin.minkowski.options import PACKAGE, convert_to_int_list
from sparsebench.worker.dropin.minkowski.options import SparseTensorQuantizationMode as Quantization
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.sites import find_sites, floor_div


class SparseTensor(Tensor, Sparse):
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Quantization = Quantization.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        if device is not None:
            features, coordinates = features.to(device), None if coordinates is None else coordinates.to(device)
        Tensor.__init__(self, features, coordinates, coordinate_map_key, coordinate_manager, quantization_mode)
        self._merged: tuple[torch.Tensor, torch.Tensor] | None = None
        if coordinates is not None:
            whole = coordinates.floor() if coordinates.is_floating_point() else coordinates
            self.coordinate_key, self._merged = self._manager.insert_and_map(whole.int(), tensor_stride)
            if quantization_mode is Quantization.MAX_POOL:
                raise NotCovered(f"{PACKAGE}.SparseTensor(quantization_mode=MAX_POOL)")
            self._F = _merge(features, *self._merged, quantization_mode)

    coordinate_map_key = property(lambda self: self.coordinate_key)

    @property
    def rows(self) -> Rows:
        return self._manager.rows_at(self.coordinate_key)

    @property
    def pooled(self) -> bool:
        """Whether it has one row for each sample, and no place."""
        return not any(self.coordinate_key.stride)

    @property
    def unique_index(self) -> torch.Tensor:
        return torch.arange(len(self), device=self.device) if self._merged is None else self._merged[0]

    @property
    def inverse_mapping(self) -> torch.Tensor:
        return self.unique_index if self._merged is None else self._merged[1]

    def rows_and_feats(self) -> tuple[Rows, torch.Tensor]:
        return self.rows, self._F

    def on(self, key: CoordinateMapKey, feats: torch.Tensor) -> SparseTensor:
        return SparseTensor(feats, coordinate_map_key=key, coordinate_manager=self._manager)

    def holding(self, feats: torch.Tensor) -> SparseTensor:
        return self.on(self.coordinate_key, feats)

    def _get_coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinates(self.coordinate_key)

    def _combined(self, other: Any, operation: Callable[[Any, Any], torch.Tensor]) -> Tensor:
        if isinstance(other, SparseTensor) and other.coordinate_key != self.coordinate_key:
            return union([self, other], operation)
        return super()._combined(other, operation)

    def dense(
        self, shape: torch.Size | None = None, min_coordinate: torch.Tensor | None = None, contract_stride: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Without `min_coordinate` the grid starts at zero, although the least coordinates are returned."""
        coords, feats = self.coordinates.long(), plain(self._F)
        samples, cells, stride = coords[:, 0], coords[:, 1:], coords.new_tensor(self.tensor_stride)
        if min_coordinate is None:
            min_coordinate = self.coordinates[:, 1:].amin(0, keepdim=True)
            if bool((min_coordinate < 0).any()):
                raise InputError(f"dense() needs a `min_coordinate`, since the sites reach {min_coordinate.tolist()}")
        else:
            min_coordinate = min_coordinate.reshape(1, -1).to(coords.device)
            cells = cells - min_coordinate
        if bool((min_coordinate % stride).any()):
            raise InputError(f"dense() needs a `min_coordinate` that is a multiple of the stride {self.tensor_stride}")
        if contract_stride:
            cells = floor_div(cells, stride)
        batch_size, _, *grid = shape or (int(samples.max()) + 1, None, *(cells.amax(0) + 1).tolist())
        volume = feats.new_zeros((batch_size, feats.shape[1], *grid))
        volume.movedim(1, -1)[(samples, *cells.T)] = feats
        return volume, min_coordinate, stride.int().cpu()

    def slice(self, X: Tensor) -> TensorField:
        """For each point of `X`, the features of the site that it lies in.

        On a CPU the engine itself shuffles them, unless these sites are the ones that `X.sparse` made.
        """
        if isinstance(X, TensorField):
            return X.holding(self._F[X.inverse_mapping(self.coordinate_key)])
        self.check_same_places(X)
        assert isinstance(X, SparseTensor)
        rows = X.inverse_mapping
        return TensorField(self._F[rows], self.coordinates[rows], coordinate_manager=self._manager)

    def cat_slice(self, X: TensorField) -> TensorField:
        return X.holding(torch.cat([self.slice(X).F, X.F], dim=1))

    sparse = refused(f"{PACKAGE}.SparseTensor.sparse")
    interpolate = refused(f"{PACKAGE}.SparseTensor.interpolate")
    features_at_coordinates = refused(f"{PACKAGE}.SparseTensor.features_at_coordinates")


class TensorField(Tensor):
    """Features of points, whose coordinates need not be whole. It is all plain torch."""

    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Quantization = Quantization.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        if device is not None:
            features, coordinates = features.to(device), None if coordinates is None else coordinates.to(device)
        super().__init__(features, coordinates, coordinate_field_map_key, coordinate_manager, quantization_mode)
        if coordinates is not None:
            self.coordinate_key = self._manager.insert_field(coordinates, convert_to_int_list(tensor_stride, self._D))
            self._C = coordinates

    coordinate_field_map_key = property(lambda self: self.coordinate_key)

    def holding(self, feats: torch.Tensor) -> TensorField:
        return TensorField(feats, None, 1, self.coordinate_key, self._manager, self.quantization_mode)

    def _get_coordinates(self) -> torch.Tensor:
        return self._manager.fields[self.coordinate_key].clone()

    def _cells(self, stride: list[int]) -> torch.Tensor:
        places = self._manager.fields[self.coordinate_key]
        cells = (places / places.new_tensor([1, *stride])).floor()
        cells[:, 0] = places[:, 0].round()
        return cells.int()

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Quantization | None = None,
    ) -> SparseTensor:
        if coordinate_map_key is not None:
            raise NotCovered(f"{PACKAGE}.TensorField.sparse(coordinate_map_key=...)")
        stride = convert_to_int_list(tensor_stride, self._D)
        cells = self._cells(stride)
        key, (firsts, places) = self._manager.insert_and_map(cells * cells.new_tensor([1, *stride]), stride)
        self._manager.point_rows[self.coordinate_key, key] = places
        feats = _merge(self._F, firsts, places, quantization_mode or self.quantization_mode)
        return SparseTensor(feats, coordinate_map_key=key, coordinate_manager=self._manager)

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """Each point's row among those sites."""
        known, key = self._manager.point_rows, sparse_tensor_map_key
        if (self.coordinate_key, key) not in known:
            rows = find_sites(self._manager.rows_at(key).coords, self._cells(key.get_tensor_stride()))
            if bool((rows < 0).any()):
                raise InputError("slice() needs a site for each point of the field, and some have none")
            known[self.coordinate_key, key] = rows
        return known[self.coordinate_key, key]

    splat = refused(f"{PACKAGE}.TensorField.splat")


def _merge(feats: torch.Tensor, firsts: torch.Tensor, places: torch.Tensor, mode: Quantization) -> torch.Tensor:
    """One row for each site.

    On a CPU the engine's random choice is the first row, as here. Its maximum stops at zero there, which is not copied.
    """
    feats = plain(feats)
    if mode is Quantization.NO_QUANTIZATION:
        return feats
    if mode is Quantization.RANDOM_SUBSAMPLE or len(firsts) == len(places):
        return feats[firsts]
    if mode is Quantization.MAX_POOL:
        return feats[firsts].scatter_reduce_(0, places[:, None].expand_as(feats), feats, "amax")
    if mode is Quantization.SPLAT_LINEAR_INTERPOLATION:
        raise NotCovered(f"{PACKAGE}.SparseTensorQuantizationMode.{mode.name}")
    sums = feats.new_zeros((len(firsts), feats.shape[1])).index_add_(0, places, feats)
    return sums if mode is Quantization.UNWEIGHTED_SUM else sums / places.bincount()[:, None]


def union(tensors: list[SparseTensor], operation: Callable[[Any, Any], torch.Tensor]) -> SparseTensor:
    """On the sites of all. Each later tensor acts on its own sites only, where earlier ones may have left zeros."""
    first, manager = tensors[0], tensors[0].coordinate_manager
    if any(one.coordinate_manager is not manager or one.tensor_stride != first.tensor_stride for one in tensors):
        raise InputError(f"{PACKAGE} combines tensors on different sites only if they share a manager and a stride")
    rows, places = united([one.rows.coords for one in tensors], first.rows)
    feats = plain(first.F).new_zeros((rows.count, first.F.size(1))).index_copy_(0, places[0], plain(first.F))
    for tensor, own in zip(tensors[1:], places[1:]):
        feats[own] = operation(feats[own], plain(tensor.F))
    return first.on(manager.file(rows, "merge"), feats)
