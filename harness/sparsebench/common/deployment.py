"""All that makes a model for an application, whether it is loaded in process or written as a package."""

from __future__ import annotations

from dataclasses import dataclass

from sparsebench.common.arrays import ArrayFormat
from sparsebench.common.fitting import Fitting
from sparsebench.common.specs import EngineSpec, NetworkSpec, Task

# The files of a package.
DEPLOYMENT, WEIGHTS, SELF_TEST, SOURCES = "deployment.txt", "weights.npz", "self_test.npz", "sources"
# The arrays of a self-test, beside the oracle's outputs.
TEST_POINTS, TEST_FORMAT = "/points", "/format"


@dataclass(frozen=True)
class Deployment:
    """In a package, paths start at its folder."""

    workload: str
    engine_name: str
    engine: EngineSpec
    variables: dict[str, str]  # of the engine's file
    install: str  # what to do where the engine is missing
    threads: int | None  # in place of the engine's; None for as many as the application's torch has
    network: NetworkSpec
    task: Task | None
    classes: list[str]
    fitting: Fitting
    points: ArrayFormat
    checked: bool = False  # against the oracle, with this engine on this kind of device
