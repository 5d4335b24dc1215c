"""The sections that follow the answers, in order. One that has no data has no blocks."""

from sparsebench.report.sections import (
    accuracy,
    energy,
    history,
    inputs,
    memory,
    parity,
    scaling,
    speed,
    stack,
    targets,
    tiling,
    time_spent,
)

SECTIONS = (
    speed.latency,
    accuracy.accuracy,
    speed.published,
    time_spent.time_spent,
    memory.memory,
    energy.energy,
    parity.parity,
    scaling.scaling,
    tiling.tiling,
    history.history,
    targets.targets,
    inputs.inputs,
    parity.failures,
    stack.stack,
)
