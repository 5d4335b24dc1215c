"""A hardware target: the device, which engine builds it takes, and its defaults."""

from __future__ import annotations

from typing import Literal

from pydantic import PositiveInt

from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.yaml_files import flattened, lineage

FOLDER = "profiles/targets"
Precision = Literal["fp32", "tf32", "fp16", "bf16"]


class Target(Strict):
    name: Text
    description: Text | None = None
    device: Literal["cpu", "cuda"]
    device_name: Text | None = None  # text that the device's own name must hold
    build: str  # the key under `builds` in engine files
    torch: Text
    precisions: OneOrMore[Precision]
    threads: PositiveInt


def load_target(name: str) -> Target:
    chain = lineage("target", FOLDER, name)
    return validated(Target, {"name": chain[-1][0].stem, **flattened(chain)}, chain[-1][0])
