"""What a look-alike's tensors and layers are built on.

A look-alike's sparse tensor holds `Rows` and a feature matrix. That matrix is any torch tensor in the model's order:
hand it to the model and to torch as it is, and whatever can be fused will be.
"""

from __future__ import annotations

from typing import Callable, ClassVar

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin import pending
from sparsebench.worker.dropin.features import Features, from_engine, on_engine, plain, value_of
from sparsebench.worker.dropin.fused import Convolved
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.running import current
from sparsebench.worker.geometry import Geometry, Pooling


class Sparse:
    """The base of a look-alike's sparse tensor."""

    def rows_and_feats(self) -> tuple[Rows, torch.Tensor] | None:
        """Lets an output stay in the engine's order. With None, `Api.read` is asked."""
        return None


class SparseLayer(nn.Module):
    """The base of a look-alike's convolutions and pools. The model's API is known from these."""

    package: ClassVar[str]  # a key of LOOK_ALIKES
    weight_name: ClassVar[str | None] = None  # of a convolution's weight among its parameters
    in_channels: int  # of a convolution

    def geometries(self) -> list[Geometry]:
        """Those that it may run with, as far as is known before a pass. Adapters are told of them in advance."""
        raise NotImplementedError


def convolve(
    owner: nn.Module | None,
    geometry: Geometry,
    rows: Rows,
    feats: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    lay_out: Callable[[torch.Tensor], torch.Tensor],
) -> tuple[Rows, torch.Tensor]:
    """`lay_out` turns `weight` into (out, in, *kernel); it is called only when a unit is made. `bias` has any shape.

    Pass the model's own parameters, and not views of them.
    """
    run, weight = current(), plain(weight)
    place = run.units.place(owner, weight)
    out_channels, in_channels = run.units.channels(place, weight, lay_out)
    channels = value.channels if (value := value_of(feats)) else feats.size(1)
    if channels != in_channels:
        raise InputError(f"{place} takes {in_channels} channels, but its input has {channels}")
    source = on_engine(feats, rows)
    target = rows.after(place, geometry)
    call = Convolved(owner, geometry, weight, plain(bias), lay_out)
    return target, Features.of(pending.Convolution(place, call, source, target, out_channels))


def pool(
    owner: nn.Module | None, geometry: Geometry, how: Pooling, rows: Rows, feats: torch.Tensor
) -> tuple[Rows, torch.Tensor]:
    """`how` is as for SparsePool."""
    run = current()
    place, source = run.units.place(owner), on_engine(feats, rows)
    target = rows.after(place, geometry)
    with run.on_engine():
        output = run.units.pool(place, geometry, how)(source)
    return target, from_engine(output, target)
