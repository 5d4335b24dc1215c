"""What MinkowskiEngine's two kinds of tensor share: features, a key and its manager, and the operators."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass
from typing import Any, Callable, TypeVar

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.layers import Sparse
from sparsebench.worker.dropin.minkowski.manager import CoordinateManager, CoordinateMapKey
from sparsebench.worker.dropin.minkowski.options import PACKAGE, SparseTensorOperationMode
from sparsebench.worker.dropin.minkowski.options import SparseTensorQuantizationMode as Quantization

AnyTensor = TypeVar("AnyTensor", bound="Tensor")


@dataclass
class Sharing:
    """One model's choice of whether tensors share a coordinate manager by default."""

    mode: SparseTensorOperationMode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


def sharing() -> Sharing:
    found: Sharing = sys.modules[PACKAGE].sharing
    return found


def default_manager(dims: int) -> CoordinateManager:
    shared = sharing()
    if shared.mode is SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(dims)
    shared.manager = shared.manager or CoordinateManager(dims)
    return shared.manager


class Tensor:
    """What both kinds have. Models do assign `_F`, so the private names are the engine's too."""

    coordinate_key: CoordinateMapKey

    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        quantization_mode: Quantization,
    ) -> None:
        name = f"{PACKAGE}.{type(self).__name__}"
        if not isinstance(features, torch.Tensor) or features.dim() != 2:
            raise InputError(f"the features of a {name} must be a torch matrix")
        if coordinates is None and key is not None and manager is not None:
            self.coordinate_key, self._manager = key, manager
        elif not isinstance(coordinates, torch.Tensor) or key is not None:
            raise InputError(f"a {name} takes either a tensor of coordinates, or a key and its manager")
        elif len(coordinates) != len(features):
            raise InputError(f"a {name} has {len(coordinates):,} coordinates for {len(features):,} rows of features")
        else:
            self._manager = manager or default_manager(coordinates.shape[1] - 1)
        self._F, self._D, self.quantization_mode = features, self._manager.D, quantization_mode
        self._C: torch.Tensor | None = None

    def holding(self: AnyTensor, feats: torch.Tensor) -> AnyTensor:
        """Other features in the same places."""
        raise NotImplementedError

    def _get_coordinates(self) -> torch.Tensor:
        raise NotImplementedError

    def check_same_places(self, other: Any) -> None:
        if not isinstance(other, Tensor) or other._manager is not self._manager:
            raise InputError(f"{PACKAGE} combines only tensors that share a coordinate manager")
        if isinstance(other, Sparse) != isinstance(self, Sparse):
            raise InputError(f"{PACKAGE} cannot combine a SparseTensor with a TensorField")
        if other.coordinate_key != self.coordinate_key:
            keys = f"{self.coordinate_key.get_key()} and {other.coordinate_key.get_key()}"
            raise InputError(f"{PACKAGE} needs both tensors on the same sites here, but their keys are {keys}")

    @property
    def coordinates(self) -> torch.Tensor:
        if self._C is None:
            self._C = self._get_coordinates()
        return self._C

    @property
    def F(self) -> torch.Tensor:
        return self._F

    C, features = coordinates, F
    coordinate_manager = property(lambda self: self._manager)
    tensor_stride = property(lambda self: self.coordinate_key.get_tensor_stride())
    D = dimension = property(lambda self: self._D)
    shape = property(lambda self: self._F.shape)
    device = property(lambda self: self._F.device)
    dtype = property(lambda self: self._F.dtype)
    requires_grad = property(lambda self: self._F.requires_grad)

    @property
    def decomposition_permutations(self) -> list[torch.Tensor]:
        return self._manager.by_sample(self.coordinates[:, 0])

    _batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[torch.Tensor]:
        return [self.coordinates[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[torch.Tensor]:
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        return self.coordinates[self.decomposition_permutations[batch_index], 1:]

    def features_at(self, batch_index: int) -> torch.Tensor:
        return self._F[self.decomposition_permutations[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def __len__(self) -> int:
        return len(self._F)

    def size(self) -> torch.Size:
        return self._F.size()

    def get_device(self) -> int:
        return self._F.get_device()

    def requires_grad_(self, requires_grad: bool = True) -> None:
        """A pass computes no gradients."""

    def detach(self: AnyTensor) -> AnyTensor:
        return self

    def double(self: AnyTensor) -> AnyTensor:
        self._F = self._F.double()
        return self

    def float(self: AnyTensor) -> AnyTensor:
        self._F = self._F.float()
        return self

    def _combined(self, other: Any, operation: Callable[[Any, Any], torch.Tensor]) -> Tensor:
        if isinstance(other, Tensor):
            self.check_same_places(other)
            other = other.F
        return self.holding(operation(self._F, other))

    def _updated(self, other: Tensor, operation: Callable[[Any, Any], torch.Tensor]) -> Tensor:
        self.check_same_places(other)
        self._F = operation(self._F, other.F)
        return self

    def __add__(self, other: Any) -> Tensor:
        return self._combined(other, operator.add)

    def __sub__(self, other: Any) -> Tensor:
        return self._combined(other, operator.sub)

    def __mul__(self, other: Any) -> Tensor:
        return self._combined(other, operator.mul)

    def __truediv__(self, other: Any) -> Tensor:
        return self._combined(other, operator.truediv)

    def __iadd__(self, other: Any) -> Tensor:
        return self._updated(other, operator.iadd)

    def __isub__(self, other: Any) -> Tensor:
        return self._updated(other, operator.isub)

    def __imul__(self, other: Any) -> Tensor:
        return self._updated(other, operator.imul)
