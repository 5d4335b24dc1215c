"""`sparsebench compare`."""

from __future__ import annotations

from typing import Annotated

import typer

from sparsebench.cli import options


def _percent(help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="PERCENT", min=0, help=help)


def compare(
    baseline: Annotated[str, typer.Argument(help="An engine, or a stored run: its id, folder or record.")],
    candidate: Annotated[str, typer.Argument(help="The same kind of thing.")],
    suite: Annotated[str, typer.Option(metavar="NAME", help="The suite whose workloads are compared.")] = "quick",
    target: options.Target = "cpu",
    workload: options.Workloads = None,
    engine: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Of stored runs, only this engine.")] = None,
    scan: options.Scans = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    poses: options.Poses = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
    precision: options.Precisions = None,
    batch: options.Batch = None,
    frames: options.Frames = None,
    train: options.Train = False,
    min_change: Annotated[float, _percent("The smallest change that is called slower or faster.")] = 2,
    same_within: Annotated[float, _percent("An interval within this, either way, is called the same.")] = 5,
    error_rate: Annotated[float, _percent("The chance of a false alarm, over all looks and workloads.")] = 5,
    memory_change: Annotated[float, _percent("More growth in memory than this is a regression.")] = 5,
    kernel_map_change: Annotated[float, _percent("More growth in kernel-map time than this is a regression.")] = 10,
    drift: Annotated[float, _percent("For stored runs: how much this host's speed varies between runs.")] = 10,
    max_processes: Annotated[int, typer.Option(metavar="N", min=4, max=200, help="The most pairs of processes.")] = 14,
    budget: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="The most time for one workload.")] = 1800,
    json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Gate an upgrade, by measuring or from two stored runs.

    Exit code 0: no regression. 1: slower, larger, wrong or broken. 2: bad usage. 3: inconclusive.
    """
    request = options.as_request(locals())
    from sparsebench import upgrade
    from sparsebench.analysis import gate
    from sparsebench.cli import verdicts
    from sparsebench.common.errors import InputError

    if not 0 < error_rate < 100:
        raise InputError("--error-rate must lie between 0 and 100")
    if json and markdown:
        raise InputError("choose one of --json and --markdown")
    thresholds = gate.Thresholds(
        min_change / 100,
        same_within / 100,
        error_rate / 100,
        memory_change / 100,
        kernel_map_change / 100,
        drift=drift / 100,
    )
    if upgrade.is_stored_run(baseline) or upgrade.is_stored_run(candidate):
        pairs = upgrade.stored_pairs(baseline, candidate, request)
    else:
        pairs = upgrade.measured_pairs(baseline, candidate, request, thresholds, max_processes, budget)
    comparisons = [gate.compare(old, new, thresholds, len(pairs)) for old, new in pairs]
    (verdicts.print_json if json else verdicts.print_markdown if markdown else verdicts.print_terminal)(comparisons)
    raise typer.Exit(gate.exit_code(comparisons))
