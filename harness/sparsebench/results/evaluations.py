"""The stored form of an evaluation: one engine's accuracy, in one precision, on one set of labelled scans."""

from __future__ import annotations

from dataclasses import dataclass, field

from sparsebench.common.records import EngineResult, Host, Int8Cost, Part, Stamp, WorkloadFacts
from sparsebench.results.metrics import MAIN_SCORES, Scores


@dataclass(kw_only=True)
class LabelledScans(Part):
    digest: str  # of the scans, their labels, and how both are read
    first: str  # its name
    found: int
    classes: list[str]


@dataclass(kw_only=True)
class EvaluatedCase(EngineResult):
    scores: Scores | None = None  # only of one that is ok
    int8: Int8Cost | None = None  # on the first scan
    scans: int = 0  # that were scored
    scans_repeated: int = 0  # that ran twice, to the same outputs
    network_s: float = 0  # spent in passes. It is no benchmark: other work went on beside them
    notes: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Evaluation(Stamp):
    run: str
    sparsebench_version: str
    code: str
    command: str
    target: str
    host: Host
    workload: WorkloadFacts
    task: str  # its kind
    scans: LabelledScans
    precision: str
    threads: int
    case: EvaluatedCase

    def __post_init__(self) -> None:
        scores = self.case.scores
        if self.task not in MAIN_SCORES:
            raise ValueError(f"{self.task} is no task that is scored")
        if (self.case.status == "ok") != (scores is not None and MAIN_SCORES[self.task] in scores.overall):
            raise ValueError("its status and its scores disagree")
        if scores and len(scores.by_class) != len(self.scans.classes):
            raise ValueError("its classes and their scores disagree")

    @property
    def cases(self) -> list[EvaluatedCase]:
        return [self.case]

    @property
    def score(self) -> float | None:
        """mIoU, recall@1 or mAP."""
        return self.case.scores.overall[MAIN_SCORES[self.task]] if self.case.scores else None
