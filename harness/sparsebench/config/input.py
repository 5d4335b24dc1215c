"""The `input` section of a workload: where its points come from, and how they are read."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from sparsebench.config.schema import OneOrMore, Strict, Text

Row = Annotated[list[float], Field(min_length=4, max_length=4)]


class Input(Strict):
    simulate: str = "street64"
    scans: OneOrMore[Text] = Field(default_factory=list)
    columns: Annotated[int, Field(ge=3)] | None = None
    dtype: str | None = None
    poses: Text | None = None
    sweeps: PositiveInt = 1  # merged into each frame where there are poses
    positions: Text | None = None
    rate_hz: PositiveFloat = 10
    transform: Annotated[list[Row], Field(min_length=3, max_length=4)] | None = None
    intensity_max: PositiveFloat = 1  # the full scale that the network expects
    intensity_scale: PositiveFloat | None = None
    submap_points: PositiveInt | None = None
    max_points: PositiveInt | None = None
    usual_voxels: PositiveInt | None = None
    label_map: dict[int, int] | None = None
