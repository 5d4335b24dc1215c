"""Accuracy on every labelled scan. A score counts only if the engine that earned it was also shown to be right."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from sparsebench import __version__
from sparsebench.cache.digests import digest
from sparsebench.cache.staging import code_digest
from sparsebench.common import identity, terminal
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES
from sparsebench.common.precisions import INT8
from sparsebench.common.records import Host, ParityFacts
from sparsebench.common.specs import ORACLE
from sparsebench.config.engine import Engine
from sparsebench.config.request import Request
from sparsebench.inputs.held_out import held_out
from sparsebench.inputs.source import Source, find_source
from sparsebench.results import store
from sparsebench.results.evaluations import EvaluatedCase, Evaluation, LabelledScans
from sparsebench.results.metrics import TASK_SCORES
from sparsebench.run.frame_job import FrameJob, Prepared
from sparsebench.run.ground_truth import GroundTruth, ground_truth
from sparsebench.run.plan import make_plan
from sparsebench.run.scoring import score_scans
from sparsebench.targets.connection import connect
from sparsebench.targets.environments import ensure_stack, existing_stack
from sparsebench.targets.workers import OpenWorker, open_worker

REPEAT_EVERY = 50  # scans, where no threads can race. Otherwise every scan runs twice


def evaluate(request: Request, boxes: Path | None, positions: list[str]) -> list[Evaluation]:
    """Each engine in each precision, alone and one after another. Each is stored as soon as it ends."""
    plan = make_plan(request.model_copy(update={"frames": 1, "skip_as_written": True}))
    jobs = [job for job in plan.jobs if isinstance(job, FrameJob)]
    workload = jobs[0].workload
    if not workload.input.scans:
        raise InputError("give the labelled scans with --scan")
    if workload.task is None or workload.task.kind not in TASK_SCORES:
        raise InputError(f"{workload.name} has no `task` that can be scored: those are {', '.join(TASK_SCORES)}")
    source = find_source(workload, frames=sys.maxsize, batch=1)
    positions = positions or ([workload.input.positions] if workload.input.positions else [])
    truth = ground_truth(workload, source.samples, boxes, positions)
    if not any(map(truth.read, range(len(truth.samples)))):
        raise InputError(f"none of the {len(source.samples):,} scans has labels; docs/scans.md says where they go")
    if jobs[0].calibration:  # the plan kept it apart from the one frame, and not from all that are scored
        calibration = held_out(workload, source.model_copy(update={"frames": [truth.samples]}))
        jobs = [job.model_copy(update={"calibration": calibration}) for job in jobs]
    tables = [f"--boxes={boxes}"] if boxes else [f"--positions={pattern}" for pattern in positions]
    command = request.model_copy(update={"workload": []}).command("evaluate", *request.workload)
    connection = connect(jobs[0].target)
    shared = _Shared(
        run=identity.new_id(),
        command=" ".join([command, *map(shlex.quote, tables)]),
        host=connection.station.describe(),
        truth=truth,
        scans=_scan_facts(source, truth),
        again=request.again,
    )
    found: list[Evaluation] = []
    for job in jobs:
        evaluator = _Evaluator(job, shared)
        engines = [one for one in job.engines if request.engine or one.name != ORACLE] or job.engines
        found += map(evaluator.evaluation, engines)
    return found


def _scan_facts(source: Source, truth: GroundTruth) -> LabelledScans:
    spec = truth.workload.input.model_dump(exclude={"scans", "poses", "positions"})
    content = digest(source.content, spec, [sample.name for sample in truth.samples], truth.digest)
    return LabelledScans(digest=content, first=truth.samples[0].name, found=len(source.samples), classes=truth.classes)


@dataclass(frozen=True)
class _Shared:
    """By all that one command evaluates."""

    run: str
    command: str
    host: Host
    truth: GroundTruth
    scans: LabelledScans
    again: bool


class _Evaluator:
    """Of one precision. Its job has the first scan as its one frame, on which the oracle checks each engine."""

    def __init__(self, job: FrameJob, shared: _Shared) -> None:
        self.job, self.shared = job, shared

    @cached_property
    def prepared(self) -> Prepared:
        self.job.prepare_references()
        return self.job.prepared()

    def evaluation(self, engine: Engine) -> Evaluation:
        job, shared = self.job.model_copy(update={"engines": [engine]}), self.shared
        facts = job.facts(self.prepared, shared.run)
        request, key = digest(job.request(), shared.scans), digest(job.key(), shared.scans, facts.workload)
        earlier = store.load_evaluations(job.folder())
        last = identity.last_answer(earlier, request, shared.host)
        if last and last.case.status == "ok" and not shared.again:
            stack = existing_stack(engine, job.target, identity.loaded_code(last, 0))
            if identity.is_stored(last, key, [stack], shared.host):
                terminal.say(f"{self._name(engine)}: this result is stored. --again evaluates again.")
                return last
        case = self._case(engine)
        assert job.workload.task
        evaluation = Evaluation(
            **vars(identity.stamp(request, key, [case], shared.host, (one.created for one in earlier))),
            run=shared.run,
            sparsebench_version=__version__,
            code=code_digest(),
            command=shared.command,
            target=job.target.name,
            host=shared.host,
            workload=facts.workload,
            task=job.workload.task.kind,
            scans=shared.scans,
            precision=job.precision,
            threads=job.threads,
            case=case,
        )
        store.add(evaluation)
        return evaluation

    def _name(self, engine: Engine) -> str:
        return f"{engine.name} in {self.job.precision}"

    def _case(self, engine: Engine) -> EvaluatedCase:
        job = self.job
        case = EvaluatedCase(
            engine=engine.name,
            adapter=engine.adapter,
            own=engine.own,
            as_written=engine.as_written,
            settings=engine.settings,
        )
        try:
            with connect(job.target).held(exclusive=False):
                case.stack = ensure_stack(engine, job.target)
                with open_worker(job.setup(engine), job.workload.plugin, job.schedule.timeout_s) as worker:
                    self._score(worker, case, self._name(engine))
                    case.stack.code = worker.loaded_code()
        except EngineFailed as failure:
            terminal.say(f"{self._name(engine)}: {failure.status}")
            reason = failure.reason
            if failure.status == "mismatch" and self._may_race:
                reason += f". Its {job.threads} threads may race: try --threads 1"
            return replace(case, status=failure.status, reason=reason, scores=None)
        return case

    def _score(self, worker: OpenWorker, case: EvaluatedCase, name: str) -> None:
        """The checks are those of `run`. In int8 the first pass is checked layer by layer, and the last repeats it."""
        job, connection = self.job, worker.connection
        (frame,), (reference,) = self.prepared.frames.paths, self.prepared.references.paths
        in_int8, checks = job.precision == INT8, []

        def check() -> None:
            checked = worker.ask.timed_pass(0)
            checks.append(checked.parity)
            case.parity = ParityFacts.of(checks, TOLERANCES[job.precision])
            case.network_s += checked.ms / 1e3
            if checked.parity.fault:
                raise EngineFailed("mismatch", f"it differs from the oracle. {checked.parity.detail}")
            if in_int8:
                verified = worker.ask.verified()
                case.int8, case.parity = verified.cost, ParityFacts.of(checks, verified.limits)

        worker.load(self.prepared.network)
        if not in_int8:
            worker.check_layers(Frame.load(frame), job.precision)
        with connection.scratch() as folder:
            verified_folder = connection.name(folder) if in_int8 else None
            worker.ask.open_frames([connection.ship(frame)], [connection.ship(reference)], None, verified_folder)
            check()
            case.scores = score_scans(worker, self.shared.truth, case, name, self._repeat_every(case))
            check()  # for an engine that goes wrong with use

    def _repeat_every(self, case: EvaluatedCase) -> int | None:
        if case.int8 and (self.job.target.device == "cuda" or not case.int8.repeatable):
            return None  # a right engine's sums in another order can tip a rounding, which no tight limit allows
        return 1 if self._may_race else REPEAT_EVERY

    @property
    def _may_race(self) -> bool:
        return self.job.target.device == "cpu" and self.job.threads > 1
