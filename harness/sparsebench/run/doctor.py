"""What a target can run, and why not. Findings are printed as they come, since an engine may take minutes to build."""

from __future__ import annotations

from collections import Counter

from sparsebench.cache.locations import yaml_files
from sparsebench.common.errors import EngineFailed
from sparsebench.config.engine import FOLDER
from sparsebench.config.request import Request
from sparsebench.report.console.tables import print_line
from sparsebench.run.conformance import conformance
from sparsebench.run.plan import setup_for
from sparsebench.targets.builds import existing_python
from sparsebench.targets.connection import connect
from sparsebench.targets.environments import ensure_stack
from sparsebench.targets.workers import Setup


def examine(request: Request, seed: int) -> bool:
    """Whether the request's engines are sound. If it names none, all are tried, and may be unavailable."""
    setups = [setup_for(engine, request) for engine in request.engine or yaml_files(FOLDER)]
    target = setups[0].target
    connection = connect(target)
    host = connection.station.describe()
    driver = f"driver {host.driver}" if host.driver else None
    facts = [host.hardware.name, host.card, host.hardware.power_mode, driver]
    facts += [f"{host.hardware.cores} cores", setups[0].precision]
    print_line(f"target {target.name} on {host.name}: {', '.join(filter(None, facts))}")
    with connection.held(exclusive=False):
        if readings := connection.station.read_sensors():
            print_line(f"sensors: {readings}")
        sound = [_examine_engine(setup, seed, named=bool(request.engine)) for setup in setups]
    return all(sound)


def _examine_engine(setup: Setup, seed: int, named: bool) -> bool:
    engine, target = setup.engine, setup.target
    if not named and engine.build and engine.build.compile and not existing_python(engine, target):
        print_line(f"{engine.name}: not compiled yet; `sparsebench doctor --engine {engine.name}` does that")
        return True
    try:
        stack, outcomes = ensure_stack(engine, target), list(conformance(setup, seed))
    except EngineFailed as failure:
        print_line(f"{engine.name}: {failure.status}: {failure}")
        return not named and failure.status in ("unavailable", "unsupported")
    counts = Counter(outcome.verdict for outcome in outcomes)
    sound = "exact" in counts and counts.keys() <= {"exact", "refused"}
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    versions = ", ".join(filter(None, (stack.engine_version, f"torch {stack.torch}", f"Python {stack.python}")))
    print_line(f"{engine.name}: {'ok' if sound else 'FAILED'}: {tally} of {len(outcomes)} cases ({versions})")
    for outcome in outcomes:
        if outcome.verdict != "exact":
            print_line(f"  {outcome.case}: {outcome.verdict}: {outcome.detail}")
    return sound
