"""`sparsebench doctor`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench.cli import options

if TYPE_CHECKING:
    from sparsebench.targets.workers import Setup


def doctor(
    target: options.Target = "cpu",
    engine: options.Engines = None,
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Generates other conformance cases.")] = 0,
) -> None:
    """Check each engine, and explain what cannot run here.

    Engines that need compiling are built only when --engine names them. Exits with 1 if an engine is wrong,
    remembers frames, crashes or refuses every case, or if one that you named is unavailable.
    """
    request = options.as_request(locals())
    from sparsebench.cache.locations import yaml_files
    from sparsebench.config.engine import FOLDER, load_engine
    from sparsebench.config.target import load_target
    from sparsebench.report.console.tables import print_line
    from sparsebench.targets.connection import connect
    from sparsebench.targets.workers import Setup

    hardware = load_target(target)
    engines = [load_engine(spec, hardware) for spec in request.engine or yaml_files(FOLDER)]
    connection = connect(hardware)
    host = connection.station.describe()
    found = host.hardware
    facts = [found.name, host.card, found.power_mode, host.driver and f"driver {host.driver}"]
    facts += [f"{found.cores} cores", precision]
    print_line(f"target {hardware.name} on {host.name}: {', '.join(filter(None, facts))}")
    with connection.held(exclusive=False):
        if readings := connection.station.read_sensors():
            print_line(f"sensors: {readings}")
        setups = [Setup(one, hardware, precision, threads or hardware.threads) for one in engines]
        sound = [_examine(setup, seed, named=bool(engine)) for setup in setups]
    raise typer.Exit(0 if all(sound) else 1)


def _examine(setup: Setup, seed: int, named: bool) -> bool:
    from sparsebench.common.errors import EngineFailed
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.conformance import conformance
    from sparsebench.targets.builds import existing_python
    from sparsebench.targets.environments import ensure_stack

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
