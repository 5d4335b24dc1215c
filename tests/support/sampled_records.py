"""Made-up records whose sampling the real stopping rule ends, on the noise of a shared host."""

from __future__ import annotations

from itertools import count

import numpy as np

from sparsebench.common.records import Record, Sampling
from sparsebench.common.schedule import Schedule, Thresholds, gate_looks
from sparsebench.results.analysis.stats import t_quantile
from sparsebench.station.stopping import reason_to_stop
from support.made_up_records import case, failed, record

LOOKS, ERROR_RATE, PASSES = list(gate_looks(14)), 0.05, 6
T_QUANTILES = [t_quantile(look - 1, ERROR_RATE / len(LOOKS)) for look in LOOKS]


def sampled(
    engines: dict[str, float | str],
    random: np.random.Generator,
    gate: Thresholds | None = None,
    between: float = 0.026,
    drift: float = 0.1,
    budget_s: float = 100,
    **fields: object,
) -> Record:
    """Each engine has its true latency, or the status of its failure. A round takes a second.

    Pairs of processes differ by `between`, passes by 1%, and the host by `drift` for all engines alike.
    """
    schedule = Schedule(
        looks=LOOKS, error_rate=ERROR_RATE, half_width=0.02, budget_s=budget_s, process_s=1, timeout_s=60
    )
    host = random.normal(0, drift, (LOOKS[-1], PASSES))
    samples = {}
    for name, ms in engines.items():
        noise = random.normal(0, between / 2**0.5, (LOOKS[-1], 1)) + random.normal(0, 0.01, host.shape)
        samples[name] = None if isinstance(ms, str) else (ms * np.exp(host + noise)).tolist()
    for rounds in count(1):
        so_far = [processes and processes[:rounds] for processes in samples.values()]
        if reason := reason_to_stop(so_far, rounds, rounds, schedule, T_QUANTILES, gate):
            break
    cases = []
    for (name, ms), processes in zip(engines.items(), so_far, strict=True):
        cases.append(failed(name, ms) if processes is None else case(name, ms, (1,) * rounds))
        for process, passes in zip(cases[-1].processes, processes or [], strict=False):
            process.latency_ms = passes
    sampling = Sampling(looks=LOOKS, error_rate=ERROR_RATE, stopped_by=reason, interleaved=True, seconds=rounds)
    return record(*cases, sampling=sampling, **fields)
