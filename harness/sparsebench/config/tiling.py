"""How a large cloud is cut into tiles: the `map` section of a suite, and the flags of `sparsebench map`."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import MAX_VOXELS
from sparsebench.config.schema import OneOrMore, Strict

TILE_CELLS, HALO_CELLS = 512, 64  # unless lengths are given
MAX_SIMULATED_POINTS = 2_000_000_000


class TileSettings(Strict):
    points: Annotated[PositiveInt, Field(le=MAX_SIMULATED_POINTS)] = 1_000_000  # where the cloud is simulated
    tile: OneOrMore[PositiveFloat] = Field(default_factory=list)  # metres; each is a measurement of its own
    halo: NonNegativeFloat | None = None
    check: PositiveInt | None = None  # tiles that the oracle computes too; all of them, unless given
    untiled: bool = False
    local_xy: bool | None = None  # by default, where the cloud is wider than a scan

    def check_size(self, points: int) -> None:
        if self.untiled and points > MAX_VOXELS:
            raise InputError(f"an untiled pass takes at most {MAX_VOXELS:,} points, and this map has {points:,}")
