"""The commands for machines without a network: `sparsebench prepare` and `sparsebench pack`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sparsebench.cli import options


def prepare(
    suite: options.Suite = "quick",
    target: options.Target = "cpu",
    workload: options.Workloads = None,
    engine: options.Engines = None,
) -> None:
    """Download ahead all that a run needs.

    This machine need not have the target's device, and nothing is compiled until a run there.
    Exits with 1 if an engine could not be downloaded.
    """
    request = options.as_request(locals())
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.plan import make_plan
    from sparsebench.run.steps import download_engines

    job = make_plan(request).jobs[0]
    failures = download_engines(job)
    for one in job.engines:
        found = "downloaded" if one.build else "nothing to download" if one.python else f"no build. {one.instructions}"
        print_line(f"{one.name}: {failures.get(one.name, found)}")
    raise typer.Exit(1 if failures else 0)


def pack(
    suite: options.Suite = "quick",
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the pack.")] = Path("pack"),
    target: options.Target = "cuda",
    workload: options.Workloads = None,
    engine: options.Engines = None,
    scan: options.Scans = None,
    dataset: options.Dataset = None,
    topic: options.Topic = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    poses: options.Poses = None,
    positions: options.Positions = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
    precision: options.Precisions = None,
    batch: options.Batch = None,
    frames: options.Frames = None,
    sustain: options.Sustain = None,
    train: options.Train = False,
    keep_sites: options.KeepSites = False,
) -> None:
    """Pack a suite for an offline machine.

    That needs only Python 3.8 or newer, torch, numpy and the engines.
    """
    request = options.as_request(locals())
    from sparsebench.common.specs import OWN_PYTHON
    from sparsebench.config.target import load_target
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.pack import check_folder, write_pack
    from sparsebench.run.plan import make_plan
    from sparsebench.station import machine

    check_folder(output)
    plan = make_plan(request, load_target(target).model_copy(update={"python": OWN_PYTHON, "ssh": None}))
    with machine.locked(exclusive=False):
        write_pack(plan, output)
    print_line(
        f"Copy the folder {output} to the machine, and run it there with the interpreter that has the engines:\n"
        f"  python3 {shlex.quote(output.absolute().name)}\n"
        "Then copy its results/ into yours, and run `sparsebench report`."
    )
