"""A profile's figures: for each engine that was right, its costs against the host's limits."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from sparsebench.common.profiles import EngineProfile, HostLimits
from sparsebench.common.records import Case, Host, JobFacts
from sparsebench.results.analysis.costs import Cost, Roof, best_limits, costs, roofs


@dataclass(frozen=True)
class EngineCosts:
    case: Case
    passes: int
    costs: list[Cost]  # empty unless the case is ok

    @property
    def latency_ms(self) -> float | None:
        """Of the plain passes."""
        return statistics.median(self.case.processes[0].latency_ms) if self.costs else None

    @property
    def profiled_ms(self) -> float | None:
        return sum(cost.ms for cost in self.costs) or None


@dataclass(frozen=True)
class Profile:
    facts: JobFacts
    host: Host
    limits: HostLimits | None
    roofs: dict[str, Roof]
    engines: list[EngineCosts]

    @classmethod
    def of(cls, facts: JobFacts, host: Host, measured: list[EngineProfile]) -> Profile:
        limits = best_limits(one.limits for one in measured)
        engines = [EngineCosts(one.case, len(one.passes), costs(one.passes)) for one in measured]
        return cls(facts, host, limits, roofs(facts, limits) if limits else {}, engines)

    def roof(self, cost: Cost) -> Roof | None:
        return self.roofs.get(cost.name) if cost.kind == "layer" else None
