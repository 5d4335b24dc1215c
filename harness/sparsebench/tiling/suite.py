"""A suite with a `map` section: each of its jobs segments the map once for each tile size."""

from __future__ import annotations

from sparsebench.common import terminal
from sparsebench.common.stored import RETRIED
from sparsebench.results import store
from sparsebench.results.tiled_records import MapRecord
from sparsebench.run.plan import Job
from sparsebench.targets.connection import place_of
from sparsebench.tiling.job import map_job
from sparsebench.tiling.measure import Measurement


def measure_unless_stored(job: Job, again: bool) -> str:
    """Returns the receipt: the identities of the job's records."""
    identities = []
    with place_of(job.target).held(exclusive=True):
        measurement = Measurement(map_job(job))
        for tile_m in dict.fromkeys(measurement.job.settings.tile or (None,)):
            identities.append(identity := measurement.identity(tile_m))
            earlier = [] if again else _stored(job, identity)
            # An engine that has become available changes the identity, so only the others need another try.
            if earlier and not any(case.status in RETRIED and case.stack for case in earlier[-1].cases):
                terminal.say(f"{job.label}: tiles of {earlier[-1].tile_m:g} m are stored; --again measures again")
            else:
                measurement.measure(tile_m)
    return " ".join(identities)


def records_of(job: Job, receipt: str) -> list[MapRecord]:
    return [record for identity in receipt.split() for record in _stored(job, identity)[-1:]]


def _stored(job: Job, identity: str) -> list[MapRecord]:
    return store.load_as(MapRecord, store.folder(job.target.name, job.workload.name).glob(f"{identity}-*{store.MAPS}"))
