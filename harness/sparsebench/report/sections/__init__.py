"""The sections that follow the answers, in order. One that has no data has no blocks."""

from sparsebench.report.sections import history, inputs, memory, parity, scaling, speed, stack, targets, time_spent

SECTIONS = (
    speed.latency,
    speed.published,
    time_spent.time_spent,
    memory.memory,
    parity.parity,
    scaling.scaling,
    history.history,
    targets.targets,
    inputs.inputs,
    parity.failures,
    stack.stack,
)
