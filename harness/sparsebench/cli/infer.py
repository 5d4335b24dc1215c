"""`sparsebench infer`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench.cli import options

if TYPE_CHECKING:
    from sparsebench.common.parity import Parity

ENGINE_FAILED = MISMATCH = 1


def infer(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD")],
    input: Annotated[
        str, typer.Option(metavar="FILE", help="A scan, or an .npz of coords, feats and optionally shape.")
    ],
    output: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Where to save the outputs.")] = None,
    expect: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Your framework's outputs, to check against.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Check the pass against the float64 oracle.")] = False,
    engine: Annotated[str, typer.Option(metavar="NAME[@VERSION]")] = "reference",
    weights: options.Weights = None,
    target: options.Target = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    dataset: options.Dataset = None,
    topic: options.Topic = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    poses: options.Poses = None,
) -> None:
    """Run one forward pass, and save or check its outputs."""
    request = options.as_request({**locals(), "scan": [input]})
    from sparsebench.common import terminal
    from sparsebench.common.errors import EngineFailed, InputError
    from sparsebench.common.files import save_arrays
    from sparsebench.common.parity import output_names
    from sparsebench.config.engine import load_engine
    from sparsebench.config.target import load_target
    from sparsebench.config.workload import load_workload
    from sparsebench.report.console.tables import print_line
    from sparsebench.run import infer as passes
    from sparsebench.run.plan import with_flags
    from sparsebench.targets.connection import connect
    from sparsebench.targets.workers import Setup

    if not (output or expect or check):
        raise InputError("give --output to save the outputs, or --expect or --check to check them")
    if output and output.resolve() in [Path(path).resolve() for path in (input, weights, expect) if path]:
        raise InputError(f"--output {output} would overwrite a file that this command reads")
    hardware, workload = load_target(target), with_flags(load_workload(name), request)
    chosen = load_engine(engine, hardware)
    connection = connect(hardware)
    connection.station.describe()
    theirs = passes.read_npz(expect) if expect else None
    frame = (
        passes.frame_from_arrays(Path(input), workload) if input.endswith(".npz") else passes.frame_from_scan(workload)
    )
    try:
        with connection.held(exclusive=False):
            done = passes.infer(workload, frame, Setup(chosen, hardware, precision, threads or hardware.threads))
            exact = passes.check_with_oracle(workload, frame, done.outputs, precision) if check else None
    except EngineFailed as failure:
        terminal.say(f"error: {engine}: {failure.status}: {failure}")
        raise typer.Exit(ENGINE_FAILED) from None

    encoder = f" and {done.sizes.encoder_parameters:,} in its point encoder" if done.sizes.encoder_parameters else ""
    source = workload.checkpoint.path or "seeded and untrained"
    print_line(f"{workload.name} on {chosen.name}: {done.sizes.parameters:,} parameters{encoder} ({source})")
    if exact is not None:
        _show("the float64 oracle", exact)
    elif theirs is None:
        terminal.say("note: these outputs are not checked; --check compares them with the float64 oracle's")
    if output:
        save_arrays(output, done.outputs)
        print_line(f"Saved {', '.join(output_names(done.outputs))} to {output}")
    if theirs is not None:
        _show(str(expect), passes.check_against(theirs, done.outputs, frame, precision))


def _show(against: str, checks: dict[str, Parity]) -> None:
    """Ends the command on a mismatch."""
    from sparsebench.report.console.tables import print_line, print_table

    rows = [
        (
            name,
            "mismatch" if one.fault else "ok",
            *("-" if e is None else f"{e:.1e}" for e in (one.rel_l2, one.worst_row)),
        )
        for name, one in checks.items()
    ]
    print_line(f"Against {against}:")
    print_table(("output", "status", "rel. L2", "worst row"), rows, left=2)
    if faulty := [name for name, one in checks.items() if one.fault]:
        print_line(f"First difference, in {checks[faulty[0]].fault}: {checks[faulty[0]].detail}")
        if faulty[0] == "input":
            print_line("The preprocessing differs: compare the workload's voxels (size, range, arithmetic) with yours.")
        raise typer.Exit(MISMATCH)
