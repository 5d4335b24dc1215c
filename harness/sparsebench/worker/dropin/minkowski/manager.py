"""MinkowskiEngine's coordinate manager: sets of sites, filed by their stride and a name."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Mapping, Sequence

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered, refused
from sparsebench.worker.dropin.bridges import distinct, rows_of
from sparsebench.worker.dropin.minkowski.options import PACKAGE, convert_to_int_list
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.sites import floor_div

NOT_COVERED = """exists_field_to_sparse field_to_sparse_insert_and_map field_to_sparse_keys field_to_sparse_map
get_coordinate_field get_field_to_sparse_map get_kernel_map get_unique_coordinate_map_key interpolation_map_weight
kernel_map origin_field origin_field_map stride stride_map union_map"""


@dataclass(frozen=True)
class CoordinateMapKey:
    """A stride of zero is that of a globally pooled tensor."""

    stride: tuple[int, ...]
    name: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.stride, int):
            raise NotCovered(f"{PACKAGE}.CoordinateMapKey without a stride")
        object.__setattr__(self, "stride", tuple(map(int, self.stride)))

    def get_tensor_stride(self) -> list[int]:
        return list(self.stride)

    def get_key(self) -> tuple[list[int], str]:
        return list(self.stride), self.name

    def get_coordinate_size(self) -> int:
        return len(self.stride) + 1

    def is_key_set(self) -> bool:
        return True


class CoordinateManager:
    def __init__(self, D: int = 0, *how_to_compute: Any, **by_name: Any) -> None:
        self.D = D
        self.rows: dict[CoordinateMapKey, Rows] = {}
        self.fields: dict[CoordinateMapKey, torch.Tensor] = {}  # the places of points
        self.point_rows: dict[tuple[CoordinateMapKey, CoordinateMapKey], torch.Tensor] = {}  # by field, then sites

    def file(self, rows: Rows, name: str = "") -> CoordinateMapKey:
        key = _unused(rows.level.stride, name, self.rows)
        self.rows[key] = rows
        return key

    def insert_and_map(
        self, coordinates: torch.Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[torch.Tensor, torch.Tensor]]:
        stride = tuple(convert_to_int_list(tensor_stride, self.D))
        cells = coordinates
        if set(stride) != {1}:
            steps = coordinates.new_tensor([1, *stride])
            if min(stride) < 1 or bool((coordinates % steps).any()):
                raise NotCovered(f"a {PACKAGE} tensor whose coordinates are not multiples of its stride {list(stride)}")
            cells = floor_div(coordinates, steps)
        firsts, places = distinct(cells)
        return self.file(rows_of(cells[firsts], stride), string_id), (firsts, places)

    def insert_field(self, coordinates: torch.Tensor, tensor_stride: Sequence[int]) -> CoordinateMapKey:
        key = _unused(tuple(tensor_stride), "", self.fields)
        self.fields[key] = coordinates.to(torch.float32, copy=True)
        return key

    def rows_at(self, key: CoordinateMapKey) -> Rows:
        if key not in self.rows:
            raise InputError(f"this coordinate manager has no sites under the key {key.get_key()}")
        return self.rows[key]

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> torch.Tensor:
        key = coords_key_or_tensor_strides
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(tuple(convert_to_int_list(key, self.D)))
        cells = self.rows_at(key).coords
        return cells * cells.new_tensor([1, *key.stride])

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self.rows_at(coordinate_map_key).count

    @cached_property
    def samples(self) -> torch.Tensor:
        """The batch indices that occur."""
        if not self.rows:
            return next(iter(self.fields.values()))[:, 0].round().long().unique()
        first = next(iter(self.rows.values()))
        return (first.coords[:1, 0] if first.level.batch_size == 1 else first.coords[:, 0].unique()).long()

    def number_of_unique_batch_indices(self) -> int:
        return len(self.samples)

    def origin(self) -> CoordinateMapKey:
        """One site for each sample."""
        key = CoordinateMapKey((0,) * self.D)
        if key not in self.rows:
            self.rows[key] = rows_of(torch.nn.functional.pad(self.samples[:, None], (0, self.D)), (1,) * self.D)
        return key

    def origin_map(self, key: CoordinateMapKey) -> tuple[torch.Tensor, list[torch.Tensor]]:
        return self.samples, self.by_sample(self.rows_at(key).coords[:, 0])

    def by_sample(self, batch_indices: torch.Tensor) -> list[torch.Tensor]:
        return [(batch_indices == sample).nonzero()[:, 0] for sample in range(int(self.samples[-1]) + 1)]


for _name in NOT_COVERED.split():
    setattr(CoordinateManager, _name, refused(f"{PACKAGE}.CoordinateManager.{_name}"))


def _unused(stride: tuple[int, ...], name: str, taken: Mapping[CoordinateMapKey, Any]) -> CoordinateMapKey:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(key for key in (CoordinateMapKey(stride, one) for one in names) if key not in taken)
