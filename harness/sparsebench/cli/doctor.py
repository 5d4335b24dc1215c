"""`sparsebench doctor`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparsebench.cli import options

if TYPE_CHECKING:
    from sparsebench.config.engine import Engine
    from sparsebench.config.target import Target


def doctor(
    target: options.Target = "cpu",
    engine: options.Engines = None,
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Generates other conformance cases.")] = 0,
) -> None:
    """Check each engine, and explain what cannot run here.

    Engines that need compiling are built only when --engine names them. Exits with 1 if an engine is wrong,
    crashes or refuses every case, or if one that you named is unavailable.
    """
    request = options.as_request(locals())
    from sparsebench.cache.locations import yaml_files
    from sparsebench.config.engine import FOLDER, load_engine
    from sparsebench.config.target import load_target
    from sparsebench.report.console.tables import print_line
    from sparsebench.targets.connection import place_of

    hardware = load_target(target)
    engines = [load_engine(spec, hardware) for spec in request.engine or yaml_files(FOLDER)]
    place = place_of(hardware)
    host = place.host()
    found = host.hardware
    facts = [found.name, host.card, found.power_mode, host.driver and f"driver {host.driver}"]
    facts += [f"{found.cores} cores", precision]
    print_line(f"target {hardware.name} on {host.name}: {', '.join(filter(None, facts))}")
    with place.held(exclusive=False):
        if readings := place.call("read_sensors"):
            print_line(_sensors(readings, host.power_scope))
        sound = [_examine(one, hardware, precision, threads or hardware.threads, seed, bool(engine)) for one in engines]
    raise typer.Exit(0 if all(sound) else 1)


def _sensors(readings: dict[str, Any], power_scope: str | None) -> str:
    names = {
        "power_w": f"W for {power_scope}",
        "clock_mhz": "MHz",
        "temperature_c": "degrees C",
        "processes": "other processes",
        "load_percent": "% load",
    }
    facts = [f"{readings[key]:.4g} {unit}" for key, unit in names.items() if readings[key] is not None]
    facts += [f"throttled by {reason}" for reason in readings["throttled"]]
    return f"sensors: {', '.join(facts + ['no power sensor, so no energy'] * (not power_scope))}"


def _examine(engine: Engine, target: Target, precision: str, threads: int, seed: int, named: bool) -> bool:
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.preflight import conformance
    from sparsebench.targets.environments.build import Unavailable, existing_python
    from sparsebench.targets.environments.probe import ensure_environment
    from sparsebench.targets.workers import WorkerFailed

    if not named and engine.build and engine.build.compile and not existing_python(engine, target):
        print_line(f"{engine.name}: not compiled yet; `sparsebench doctor --engine {engine.name}` does that")
        return True
    try:
        environment = ensure_environment(engine, target)
        outcomes = list(conformance(engine, environment, target, precision, threads, seed))
    except (Unavailable, WorkerFailed) as failure:
        status = getattr(failure, "status", "unavailable")
        print_line(f"{engine.name}: {status}: {failure}")
        return not named and status in ("unavailable", "unsupported")
    counts, stack = Counter(outcome.verdict for outcome in outcomes), environment.stack
    sound = bool(counts["exact"]) and not counts["wrong"] and not counts["crashed"]
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    versions = ", ".join(filter(None, (stack.engine_version, f"torch {stack.torch}", f"Python {stack.python}")))
    print_line(f"{engine.name}: {'ok' if sound else 'FAILED'}: {tally} of {len(outcomes)} cases ({versions})")
    for outcome in outcomes:
        if outcome.verdict != "exact":
            print_line(f"  {outcome.case}: {outcome.verdict}: {outcome.detail}")
    return sound
