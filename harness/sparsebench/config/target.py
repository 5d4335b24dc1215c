"""A hardware target: the device, where it is, which engine builds it takes, and its defaults."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from sparsebench.common.precisions import MEASURED
from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.yaml_files import flattened, lineage

FOLDER = "profiles/targets"


def _measured(precision: str) -> str:
    if precision not in MEASURED:
        raise ValueError(f"must be one of {', '.join(MEASURED)}")
    return precision


Precision = Annotated[str, AfterValidator(_measured)]


class Remote(Strict):
    host: Annotated[Text, Field(pattern=r"^\w[\w.@:%/\[\]-]*$")]  # as ssh takes it
    config: Text | None = None  # in place of ~/.ssh/config
    cache: Text = "~/.cache/sparsebench"  # on that machine
    timeout_s: Annotated[int, Field(ge=2, le=86400)] = 60  # of silence, after which both ends give up


class Target(Strict):
    name: Text
    description: Text | None = None
    device: Literal["cpu", "cuda"]
    device_name: Text | None = None  # whole words that the device's own name must hold
    card: Text | None = None  # of several: a UUID, its start, or nvidia-smi's index
    ssh: Remote | None = None
    python: Text | None = None  # for every engine that names none; then nothing is built
    build: str  # the key under `builds` in engine files
    torch: Text
    precisions: OneOrMore[Precision]
    threads: PositiveInt
    energy_s: Annotated[float, Field(ge=1, le=600)] | Literal[0] = 3.0  # of passes for a power sensor; 0 for none

    @field_validator("ssh", mode="before")
    @classmethod
    def _shorthand(cls, ssh: Any) -> Any:
        return ssh if isinstance(ssh, dict | Remote | None) else {"host": ssh}


def load_target(name: str) -> Target:
    chain = lineage("target", FOLDER, name)
    return validated(Target, {"name": chain[-1][0].stem, **flattened(chain)}, chain[-1][0])
