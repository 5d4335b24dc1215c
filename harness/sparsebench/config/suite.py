"""A suite: which workloads and engines to run, and how long to measure."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from sparsebench.config.request import Batch, Frames
from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.target import Precision
from sparsebench.config.tiling import MapSettings
from sparsebench.config.yaml_files import flattened, lineage

FOLDER = "workloads/suites"


class Schedule(Strict):
    """Sampling can stop only at a look, and the error rate is split across looks, so looking costs no validity."""

    looks: OneOrMore[Annotated[int, Field(ge=2)]] = Field(default_factory=lambda: [3, 5, 8, 12], min_length=1)
    error_rate: Annotated[float, Field(gt=0, lt=1)] = 0.05
    half_width: PositiveFloat = 0.03  # stop once every interval is this narrow
    budget_s: PositiveFloat = 120  # or once the next look would come later than this
    process_s: PositiveFloat = 1.0  # timed passes in each process, for each engine
    timeout_s: PositiveFloat = 900  # for any one request to a worker

    @field_validator("looks")
    @classmethod
    def _ascending(cls, looks: list[int]) -> list[int]:
        return sorted(set(looks))


class Published(Strict):
    """Speeds that someone else measured, on other data and another machine."""

    source: str
    speeds: dict[str, dict[str, float]]  # device -> engine -> relative speed


class Suite(Strict):
    name: Text
    description: Text | None = None
    engines: OneOrMore[Text] = Field(min_length=1)
    workloads: OneOrMore[Any] = Field(min_length=1)
    frames: Frames = 4
    batch: Batch = 1
    threads: PositiveInt | None = None
    precisions: OneOrMore[Precision] | None = None
    sweep: dict[Literal["voxel_size", "batch", "threads", "points", "range"], OneOrMore[PositiveFloat]] = Field(
        default_factory=dict
    )
    train: bool = False
    map: MapSettings | None = None
    schedule: Schedule = Schedule()
    published: Published | None = None


def load_suite(name: str) -> tuple[Suite, Path]:
    chain = lineage("suite", FOLDER, name)
    path = chain[-1][0]
    return validated(Suite, {"name": path.stem, **flattened(chain)}, path), path
