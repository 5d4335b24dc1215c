"""TorchSparse's SparseTensor, whose coordinates a model may read, change or hand to a new tensor."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable, Sequence

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered
from sparsebench.worker.dropin.bridges import rows_of
from sparsebench.worker.dropin.casting import mapped
from sparsebench.worker.dropin.features import plain
from sparsebench.worker.dropin.layers import Sparse
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.running import current
from sparsebench.worker.dropin.stamps import version
from sparsebench.worker.dropin.torchsparse.release import NEW, PACKAGE, release
from sparsebench.worker.sites import floor_div

if TYPE_CHECKING:
    from sparsebench.worker.dropin.torchsparse.convolution import Step

BATCH_LAST, BATCH_FIRST = [1, 2, 3, 0], [3, 0, 1, 2]
COLUMNS = "the columns and units of coordinates"
AFTER_THE_BATCH = (slice(1, None), slice(1, 4))  # in 1.4 these columns would be y, z and the batch index
OPERATORS = "add radd sub rsub mul rmul truediv floordiv mod neg eq ne lt le gt ge setitem"


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    values = (x,) * ndim if isinstance(x, int) else tuple(map(int, x))
    if len(values) != ndim:
        raise InputError(f"{x} must be one number or {ndim}")
    return values


def old_cells(coords: torch.Tensor, stride: Sequence[int]) -> torch.Tensor:
    """1.4's coordinates are x, y, z and then the batch index, in multiples of the stride. 2.1's are ours."""
    return (coords if max(stride) == 1 else floor_div(coords, coords.new_tensor([*stride, 1])))[:, BATCH_FIRST]


class Sites:
    """What tensors on the same coordinates share. Either form is worked out from the other when it is needed."""

    def __init__(self, rows: Rows | None = None, made_by: Step | None = None) -> None:
        self._rows, self.made_by = rows, made_by
        self._coords: torch.Tensor | None = None
        self._version = 0

    @classmethod
    def of(cls, coords: Any) -> Sites:
        """Coordinates that came from a tensor keep its kernel maps, and its way back through transposed layers."""
        if isinstance(coords, Unread):
            return coords.sites
        if not isinstance(coords, torch.Tensor) or coords.dim() != 2:
            raise InputError(f"the coordinates of a {PACKAGE}.SparseTensor must be a torch matrix")
        known: Sites | None = current().state.get((cls, id(coords)))
        return known or cls()._showing(coords)

    def _showing(self, coords: torch.Tensor) -> Sites:
        self._coords, self._version = coords, version(coords)
        current().state[type(self), id(coords)] = self
        return self

    def coords(self) -> torch.Tensor:
        if self._coords is None:
            assert self._rows is not None
            new, cells = release().needed_for(COLUMNS) == NEW, self._rows.coords
            self._showing(cells.clone() if new else cells[:, BATCH_LAST] * cells.new_tensor([*self._stride(), 1]))
        assert self._coords is not None
        return self._coords

    @property
    def unseen(self) -> bool:
        return self._coords is None

    def _stride(self) -> tuple[int, ...]:
        assert self._rows is not None
        return self._rows.level.stride

    def at(self, stride: tuple[int, ...]) -> Sites:
        """With rows that agree with the coordinates as they are now."""
        if self._rows is not None and self._stride() != stride:
            return Sites()._showing(self.coords()).at(stride)
        if self._coords is not None and (self._rows is None or version(self._coords) != self._version):
            self._rows, self.made_by = rows_of(_cells(self._coords, stride), stride), None
            self._version = version(self._coords)
        return self

    @property
    def rows(self) -> Rows:
        assert self._rows is not None
        return self._rows


def _cells(coords: torch.Tensor, stride: tuple[int, ...]) -> torch.Tensor:
    if coords.is_floating_point() or coords.shape[1] != 4:
        raise InputError(f"{PACKAGE} needs four columns of whole coordinates, not {coords.shape[1]} of {coords.dtype}")
    if release().needed_for(COLUMNS) == NEW:
        return coords
    if bool((coords[:, :3] % coords.new_tensor(stride)).any()):
        raise NotCovered(f"a {PACKAGE} tensor whose coordinates are not multiples of its stride {list(stride)}")
    return old_cells(coords, stride)


class Unread:
    """The coordinates while the release is unknown: they can be counted, or handed to a new tensor."""

    dtype = torch.int32

    def __init__(self, sites: Sites) -> None:
        self.sites = sites

    shape = property(lambda self: torch.Size([len(self), 4]))
    device = property(lambda self: self.sites.rows.coords.device)

    def __len__(self) -> int:
        return self.sites.rows.count

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def read(self) -> torch.Tensor:
        return self.sites.coords()

    def __getitem__(self, index: Any) -> torch.Tensor:
        if isinstance(index, tuple) and isinstance(index[-1], slice) and index[-1] in AFTER_THE_BATCH:
            release().shown(NEW)
        return self.read()[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.read(), name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = mapped(lambda one: one.read() if isinstance(one, cls) else one, (args, kwargs or {}))
        return func(*args, **kwargs)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.read(), name)(*args)


for _operator in OPERATORS.split():
    setattr(Unread, f"__{_operator}__", _forwarded(f"__{_operator}__"))


class SparseTensor(Sparse):
    """Its kernel maps follow its coordinates, so the caches that models copy from tensor to tensor stay empty."""

    def __init__(self, feats: torch.Tensor, coords: Any, stride: Any = 1, spatial_range: Any = None) -> None:
        self.feats, self.coords, self.s = feats, coords, stride
        self.spatial_range = None if spatial_range is None else make_ntuple(spatial_range, 4)
        self._caches = SimpleNamespace(cmaps={}, kmaps={}, hashmaps={})
        self.cmaps, self.kmaps = self._caches.cmaps, self._caches.kmaps

    @property
    def coords(self) -> Any:
        return Unread(self._sites) if self._sites.unseen and release().find() is None else self._sites.coords()

    @coords.setter
    def coords(self, coords: Any) -> None:
        self._sites = coords if isinstance(coords, Sites) else Sites.of(coords)

    @property
    def F(self) -> torch.Tensor:
        return self.feats

    @F.setter
    def F(self, feats: torch.Tensor) -> None:
        self.feats = feats

    @property
    def s(self) -> tuple[int, ...]:
        return self.stride

    @s.setter
    def s(self, stride: Any) -> None:
        self.stride = make_ntuple(stride, 3)

    C = coords

    @property
    def sites(self) -> Sites:
        self._sites = self._sites.at(make_ntuple(self.stride, 3))
        return self._sites

    def rows_and_feats(self) -> tuple[Rows, torch.Tensor]:
        return self.sites.rows, self.feats

    def holding(self, feats: torch.Tensor) -> SparseTensor:
        """Other features on the same coordinates."""
        return SparseTensor(feats, self._sites, self.stride, self.spatial_range)

    def to(self, device: Any = None, non_blocking: bool = True) -> SparseTensor:
        """It is on the run's device already."""
        return self

    cpu = cuda = detach = to

    def half(self) -> SparseTensor:
        self.feats = self.feats.half()
        return self

    def dense(self) -> torch.Tensor:
        """(batch, *grid, channels)."""
        if self.spatial_range is None:
            raise InputError(f"{PACKAGE}'s dense() needs a tensor with a `spatial_range`")
        feats = plain(self.feats)
        volume = feats.new_zeros((*self.spatial_range, feats.shape[1]))
        return volume.index_put_(tuple(self.sites.rows.coords.long().T), feats)

    def __add__(self, other: SparseTensor) -> SparseTensor:
        """Row by row, wherever the other's rows lie."""
        return self.holding(self.feats + other.feats)


def fapply(input: SparseTensor, fn: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> SparseTensor:
    return input.holding(fn(input.feats, *args, **kwargs))


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    return inputs[0].holding(torch.cat([one.feats for one in inputs], dim=1))
