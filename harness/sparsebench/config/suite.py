"""A suite: which workloads and engines to run, and how long to measure."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from sparsebench.common.records import Published
from sparsebench.common.schedule import Schedule
from sparsebench.config.request import Batch, Frames
from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.target import Precision
from sparsebench.config.tiling import TileSettings
from sparsebench.config.yaml_files import flattened, lineage

FOLDER = "workloads/suites"
Parameter = Literal["voxel_size", "batch", "threads", "points", "range"]


class Suite(Strict):
    name: Text
    description: Text | None = None
    engines: OneOrMore[Text] = Field(min_length=1)
    workloads: OneOrMore[Any] = Field(min_length=1)  # names, or entries that `load_workload` checks
    frames: Frames = 4
    batch: Batch = 1
    threads: PositiveInt | None = None
    precisions: OneOrMore[Precision] | None = None
    sweep: dict[Parameter, OneOrMore[PositiveFloat]] = Field(default_factory=dict)
    train: bool = False
    map: TileSettings | None = None
    schedule: Schedule = Schedule()
    published: Published | None = None

    @field_validator("schedule", mode="before")
    @classmethod
    def _one_look(cls, schedule: Any) -> Any:
        one = isinstance(schedule, dict) and isinstance(schedule.get("looks"), int)
        return {**schedule, "looks": [schedule["looks"]]} if one else schedule


def load_suite(name: str) -> tuple[Suite, Path]:
    chain = lineage("suite", FOLDER, name)
    path = chain[-1][0]
    return validated(Suite, {"name": path.stem, **flattened(chain)}, path), path
