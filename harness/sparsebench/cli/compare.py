"""`sparsebench compare`."""

from __future__ import annotations

from typing import Annotated

import typer

from sparsebench.cli import options
from sparsebench.common.errors import InputError
from sparsebench.common.schedule import Thresholds


def _percent(help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="PERCENT", min=0, help=help)


MinChange = Annotated[float, _percent("The smallest change that is called slower or faster.")]
SameWithin = Annotated[float, _percent("An interval within this, either way, is called the same.")]
ErrorRate = Annotated[float, _percent("The chance of a false alarm, over all looks and workloads.")]
MemoryChange = Annotated[float, _percent("More growth in memory than this is a regression.")]
KernelMapChange = Annotated[float, _percent("More growth in kernel-map time than this is a regression.")]
Drift = Annotated[float, _percent("For stored runs: how much this host's speed varies between runs.")]
Target = Annotated[
    str | None, typer.Option(metavar="NAME", help="The hardware target (default cpu). Of stored runs, only this one.")
]


def compare(
    baseline: Annotated[
        str, typer.Argument(help="An engine, a workload, a checkpoint, a FILE.py:NAME, or a stored run's id or path.")
    ],
    candidate: Annotated[str, typer.Argument(help="The same kind of thing.")],
    suite: Annotated[str, typer.Option(metavar="NAME", help="The suite whose workloads are compared.")] = "quick",
    target: Target = None,
    workload: options.Workloads = None,
    engine: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The engine that runs two models. Of stored runs, only this one."),
    ] = None,
    scan: options.Scans = None,
    *,
    flags: options.MeasureFlags,
    min_change: MinChange = 100 * Thresholds.min_change,
    same_within: SameWithin = 100 * Thresholds.same_within,
    error_rate: ErrorRate = 100 * Thresholds.error_rate,
    memory_change: MemoryChange = 100 * Thresholds.memory_change,
    kernel_map_change: KernelMapChange = 100 * Thresholds.kernel_map_change,
    drift: Drift = 100 * Thresholds.drift,
    max_processes: Annotated[int, typer.Option(metavar="N", min=4, max=200, help="The most pairs of processes.")] = 14,
    budget: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="The most time for one workload.")] = 1800,
    json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Gate a change: measure two engines or two models in turns, or compare two stored runs.

    Exit code 0: everything was compared, and held. 1: slower, larger, wrong or broken. 2: bad usage.
    3: inconclusive, or something was not compared.
    """
    request = options.request(suite=suite, target=target, workload=workload, engine=engine, scan=scan, **vars(flags))
    from sparsebench.report.console import verdicts
    from sparsebench.results import stored_runs
    from sparsebench.results.analysis import gate
    from sparsebench.results.analysis.pairing import pair_measured
    from sparsebench.run import model_gate, steps, upgrade

    if not 0 < error_rate < 100:
        raise InputError("--error-rate must lie between 0 and 100")
    if json and markdown:
        raise InputError("choose one of --json and --markdown")
    thresholds = Thresholds(
        min_change=min_change / 100,
        same_within=same_within / 100,
        error_rate=error_rate / 100,
        memory_change=memory_change / 100,
        kernel_map_change=kernel_map_change / 100,
        drift=drift / 100,
    )
    if model_gate.flag_for(baseline, request) or model_gate.flag_for(candidate, request):
        pairing = model_gate.measure(baseline, candidate, request, upgrade.Gate(thresholds, max_processes, budget))
    elif stored_runs.is_stored_run(baseline) or stored_runs.is_stored_run(candidate):
        pairing = stored_runs.stored_pairing(baseline, candidate, request)
    else:
        records = steps.run_here(upgrade.gate_plan(baseline, candidate, request, thresholds, max_processes, budget))
        pairing = pair_measured(records)
    outcome = gate.judge(pairing, thresholds)
    if json:
        verdicts.print_json(outcome)
    elif markdown:
        verdicts.print_markdown(outcome)
    else:
        verdicts.print_terminal(outcome)
    raise typer.Exit(outcome.exit_code)
