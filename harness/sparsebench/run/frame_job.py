"""The usual kind of job: engines take turns on the same frames."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Literal

from sparsebench import __version__
from sparsebench.cache.staging import code_digest
from sparsebench.common.errors import Unavailable
from sparsebench.common.precisions import INT8
from sparsebench.common.records import Case, JobFacts, Measured, Published, Record, Stack, WorkloadFacts
from sparsebench.common.specs import EngineEntry, JobSpec, NetworkSpec
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.inputs.frames import Frames, ensure_frames
from sparsebench.inputs.held_out import as_calibrated
from sparsebench.inputs.source import Source
from sparsebench.results.analysis.stats import t_quantile
from sparsebench.run.calibration import calibrated_on, facts_of
from sparsebench.run.job import AnyRecord, Job, Stacks
from sparsebench.run.oracle import References, ensure_references, network_spec
from sparsebench.targets.connection import Ship, connect
from sparsebench.targets.workers import shipped


@dataclass(frozen=True)
class Prepared:
    """What every engine of a job receives."""

    network: NetworkSpec
    frames: Frames
    references: References


class FrameJob(Job):
    record_type: ClassVar = Record

    kind: Literal["frames"] = "frames"
    source: Source
    calibration: Source | None = None  # the frames to calibrate on, if the job is in int8
    reduced: bool  # the suite shrank the simulated frames
    published: Published | None
    sustain_s: float | None
    training: bool
    keep_sites: bool  # of a user's scan, in the record

    def subject(self) -> object:
        source = self.source.content, self.source.available, len(self.source.frames[0])
        asked = source, self.reduced, self.sustain_s, self.training, self.keep_sites
        if self._held_out is None:
            return asked
        return asked, self._held_out.content, self.workload.int8.keep_wide, self.workload.int8.wide_ends

    @property
    def _held_out(self) -> Source | None:
        return self.calibration if self.precision == INT8 else None

    def outline(self) -> tuple[str, int, int]:
        name = self.source.samples[0].name
        return f"{name} (reduced)" if self.reduced else name, len(self.source.frames), len(self.source.frames[0])

    def prepare_inputs(self) -> None:
        ensure_frames(self.workload, self.source)
        if self._held_out:
            ensure_frames(as_calibrated(self.workload), self._held_out)

    def prepare_references(self, threads: int | None = None) -> None:
        if self.target.device != "cuda":
            self.prepared(threads)
            return
        with connect(self.target).held(exclusive=False):
            self.prepared(threads, card=self.target)

    def prepared(self, threads: int | None = None, card: Target | None = None) -> Prepared:
        """Everything up to the timing, from the cache where it is there."""
        frames = ensure_frames(self.workload, self.source)
        network = replace(network_spec(self.workload, self.weights_digest), training=self.training)
        calibrated = calibrated_on(self.workload, network, self._held_out, threads) if self._held_out else network
        return Prepared(calibrated, frames, ensure_references(self.workload, network, frames.paths, threads, card))

    def still_fails(self, record: AnyRecord, stacks: Stacks) -> bool:
        connection = connect(self.target)
        spec = self.spec(stacks, "", connection.ship)
        return connection.station.still_fails(spec, [case.status for case in record.cases])

    def measure(self, stacks: Stacks, run: str) -> Record:
        connection = connect(self.target)
        spec = self.spec(stacks, run, connection.ship)
        return self.record(spec, connection.station.measure(spec))

    def record(self, spec: JobSpec, found: Measured) -> Record:
        return Record(**vars(spec.facts), **vars(found), **vars(self.stamp([*found.cases], found.host)))

    def spec(self, stacks: Stacks | list[None], run: str, ship: Ship) -> JobSpec:
        """The job as a station takes it, with all its files shipped. A pack's station finds the stacks itself."""
        prepared, looks = self.prepared(), self.schedule.looks
        positions = [sample.position for sample in self.source.samples if sample.position]
        return JobSpec(
            label=self.label,
            facts=self.facts(prepared, run),
            engines=[self._entry(engine, stack, ship) for engine, stack in zip(self.engines, stacks, strict=True)],
            network=shipped(prepared.network, ship),
            frames=list(map(ship, prepared.frames.paths)),
            references=list(map(ship, prepared.references.paths)),
            points=[list(map(ship, paths)) for paths in prepared.frames.point_paths],
            task=self.workload.task,
            positions=positions or None,
            rate_hz=self.workload.input.rate_hz,
            sustain_s=self.sustain_s,
            energy_s=self.target.energy_s,
            schedule=self.schedule,
            t_quantiles=[t_quantile(look - 1, self.schedule.error_rate / len(looks)) for look in looks],
            gate=self.gate,
        )

    def _entry(self, engine: Engine, stack: Stack | Unavailable | None, ship: Ship) -> EngineEntry:
        case = Case(engine=engine.name, adapter=engine.adapter, own=engine.own, as_written=engine.as_written)
        if isinstance(stack, Unavailable):
            return EngineEntry(replace(case, status=stack.status, reason=stack.reason), None)
        return EngineEntry(replace(case, stack=stack), self.setup(engine).worker_spec(self.workload.plugin, ship))

    def facts(self, prepared: Prepared, run: str) -> JobFacts:
        workload, references, frames = self.workload, prepared.references, prepared.frames.facts
        return JobFacts(
            run=run,
            sparsebench_version=__version__,
            code=code_digest(),
            command=self.command,
            suite=self.suite,
            target=self.target.name,
            workload=WorkloadFacts(
                name=workload.name,
                title=workload.title or workload.name,
                backbone=workload.definition,
                network=workload.network,
                voxels=asdict(workload.voxels),
                parameters=references.sizes.parameters,
                encoder_parameters=references.sizes.encoder_parameters,
                weights=self.weights_name,
                weights_digest=self.weights_digest,
                reduced=self.reduced,
                training=self.training,
                code=references.network_code,
                int8=facts_of(prepared.network.int8) if prepared.network.int8 else None,
            ),
            input=frames if frames.simulated or self.keep_sites else replace(frames, top_down=[]),
            precision=self.precision,
            threads=self.threads,
            batch=len(self.source.frames[0]),
            sweep=self.sweep,
            published=self.published,
            layers=references.layers[frames.typical_frame],
        )
