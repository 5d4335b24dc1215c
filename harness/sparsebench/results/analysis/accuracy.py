"""Which evaluation tells a timed result's accuracy, and what a precision costs."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from sparsebench.common.records import Case, EngineResult, Record, WorkloadFacts
from sparsebench.results.analysis.newest import newest_of_each, oldest_first, recency
from sparsebench.results.analysis.results import FrameResult
from sparsebench.results.evaluations import EvaluatedCase, Evaluation
from sparsebench.results.metrics import MAIN_SCORES

FULL_PRECISION = "fp32"
NOT_OF_THE_NETWORK = ("title", "weights", "reduced", "int8")  # `weights` is only a file's name


@dataclass(frozen=True)
class Accuracy:
    name: str  # miou, recall_at_1 or map
    value: float
    scans: int
    drop: float | None  # from fp32 on the same scans; None if that was not evaluated


def network(workload: WorkloadFacts) -> Hashable:
    """Its name, code, options, voxels and weights."""
    facts = {key: value for key, value in vars(workload).items() if key not in NOT_OF_THE_NETWORK}
    return json.dumps(facts, sort_keys=True)


def subject(evaluation: Evaluation) -> Hashable:
    """Scores can be compared only within one."""
    return network(evaluation.workload), evaluation.scans.digest


def _arithmetic(record: Record | Evaluation) -> Hashable:
    int8 = record.workload.int8
    return record.target, record.precision, int8 and int8.digest


def error_against_float64(case: EngineResult) -> float | None:
    """Relative L2. In int8, parity is with exact integer arithmetic, and says nothing of this."""
    if isinstance(case, Case | EvaluatedCase) and case.int8:
        return case.int8.rel_l2
    return case.parity.rel_l2 if case.parity else None


def _engine(case: EngineResult) -> Hashable:
    stack = case.stack
    return case.engine, stack and (stack.engine_version, stack.engine_build)


def standing(evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    """The newest of each, oldest first. That an engine has since been unavailable takes no score from it."""

    def asked(one: Evaluation) -> Hashable:
        absent = one.case.status == "unavailable"
        return subject(one), _arithmetic(one), one.threads, _engine(one.case), absent

    return newest_of_each(evaluations, asked)


def score_drop(evaluation: Evaluation, others: Iterable[Evaluation]) -> float | None:
    """From the same engine in fp32, or else from the newest other: in fp32, engines that are right agree."""
    if evaluation.score is None:
        return None
    if evaluation.precision == FULL_PRECISION:
        return 0.0
    full = [
        (one.case.engine == evaluation.case.engine, recency(one), one.score)
        for one in others
        if one.precision == FULL_PRECISION and one.score is not None and subject(one) == subject(evaluation)
    ]
    return max(full)[-1] - evaluation.score if full else None


def evaluations_of(result: FrameResult, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    """Those of the same network, weights, precision, int8 ranges, target, and engine at that version."""
    record = result.record
    return [
        one
        for one in evaluations
        if (_arithmetic(one), _engine(one.case)) == (_arithmetic(record), _engine(result.case))
        and network(one.workload) == network(record.workload)
    ]


def accuracy_of(result: FrameResult, evaluations: Sequence[Evaluation]) -> Accuracy | None:
    """Of several sets of scans, one that tells the drop from fp32; then the largest, and then the newest."""
    found = [
        Accuracy(MAIN_SCORES[one.task], one.score, one.case.scans, score_drop(one, evaluations))
        for one in reversed(oldest_first(evaluations_of(result, evaluations)))
        if one.score is not None
    ]
    return max(found, key=lambda one: (one.drop is not None, one.scans), default=None)


def wrong_in(result: FrameResult, evaluations: Iterable[Evaluation]) -> Evaluation | None:
    """One in which this engine, on as many threads, computed a wrong answer."""
    alike = [one for one in evaluations_of(result, evaluations) if one.threads == result.record.threads]
    return next((one for one in alike if one.case.status == "mismatch"), None)
