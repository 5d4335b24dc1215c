"""What the user asked for, by flags or by Snakemake's --config."""

from __future__ import annotations

import shlex
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from sparsebench.config.model import FORMS, is_model
from sparsebench.config.schema import OneOrMore, Strict, Text
from sparsebench.config.target import Precision

MAX_BATCH = 256
Batch = Annotated[PositiveInt, Field(le=MAX_BATCH)]
Frames = Annotated[PositiveInt, Field(le=1000)]


class Request(Strict):
    suite: Text = "quick"
    target: Text = "cpu"
    workload: OneOrMore[Text] = Field(default_factory=list)
    model: Text | None = None
    engine: OneOrMore[Text] = Field(default_factory=list)
    scan: OneOrMore[Text] = Field(default_factory=list)
    dataset: Text | None = None
    topic: Text | None = None
    columns: Annotated[int, Field(ge=3)] | None = None
    dtype: Text | None = None
    poses: Text | None = None
    positions: Text | None = None
    weights: Text | None = None
    threads: Annotated[PositiveInt, Field(le=1024)] | None = None
    precision: OneOrMore[Precision] = Field(default_factory=list)
    calibrate: OneOrMore[Text] = Field(default_factory=list)
    batch: Batch | None = None
    frames: Frames | None = None
    sustain: PositiveFloat | None = None
    train: bool = False
    keep_sites: bool = False
    skip_as_written: bool = False
    again: bool = False

    @field_validator("workload", "engine", "precision", mode="before")
    @classmethod
    def _comma_lists(cls, value: Any) -> Any:
        values = value if isinstance(value, list) else [value]
        return list(dict.fromkeys(part.strip() for one in values for part in str(one).split(",")))

    @field_validator("model")
    @classmethod
    def _names_a_model(cls, model: str | None) -> str | None:
        if model is not None and not is_model(model):
            raise ValueError(f"must be {FORMS}, where NAME is a class or function that returns the module")
        return model

    def input_keys(self) -> dict[str, object]:
        """The keys of a workload's `input` that the request sets."""
        keys = self.model_dump(include={"columns", "dtype", "topic", "poses", "positions"})
        keys |= {"scans": self.scan or None, "scan_dataset": self.dataset}
        return {key: value for key, value in keys.items() if value is not None}

    def command(self, *words: str) -> str:
        """The command line that repeats this request."""
        given = ["sparsebench", *words]
        for key, value in self.model_dump(exclude={"again", "suite"}, exclude_defaults=True).items():
            flag = "--" + key.replace("_", "-")
            for one in value if isinstance(value, list) else [value]:
                given += [flag] if one is True else [flag, str(one)]
        return shlex.join(given)
