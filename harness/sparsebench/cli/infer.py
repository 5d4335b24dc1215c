"""`sparsebench infer`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench.cli import options
from sparsebench.common import terminal
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.precisions import INT8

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
    engine: options.Engine = "reference",
    *,
    network: options.NetworkFlags,
    reading: options.ScanFlags,
    poses: options.Poses = None,
) -> None:
    """Run one forward pass, and save or check its outputs."""
    request = options.request(scan=input, poses=poses, **vars(network), **vars(reading))
    from sparsebench.common.files import save_arrays
    from sparsebench.common.parity import output_names
    from sparsebench.report.console.tables import print_line
    from sparsebench.run import infer as passes

    if not (output or expect or check):
        raise InputError("give --output to save the outputs, or --expect or --check to check them")
    if output and output.resolve() in [Path(path).resolve() for path in (input, network.weights, expect) if path]:
        raise InputError(f"--output {output} would overwrite a file that this command reads")
    if expect and network.precision == INT8:
        raise InputError("int8's rounding would hide what --expect looks for: use that in fp32, and --check in int8")
    theirs = passes.read_npz(expect) if expect else None
    try:
        done = passes.one_pass(name, engine, request, check)
    except EngineFailed as failure:
        terminal.say(f"error: {engine}: {failure.status}: {failure}")
        raise typer.Exit(ENGINE_FAILED) from None

    encoder = f" and {done.sizes.encoder_parameters:,} in its point encoder" if done.sizes.encoder_parameters else ""
    source = done.workload.checkpoint.path or "seeded and untrained"
    size = f"{done.sizes.parameters:,} parameters{encoder}"
    print_line(f"{done.workload.name} on {done.setup.engine.name}: {size} ({source})")
    if done.against_oracle is not None:
        if done.setup.precision == INT8:
            print_line("Every layer matches exact integer arithmetic, so the errors below are what int8 costs.")
        _show("the float64 oracle", done.against_oracle)
    elif theirs is None:
        terminal.say("note: these outputs are not checked; --check compares them with the float64 oracle's")
    if output:
        save_arrays(output, done.outputs)
        print_line(f"Saved {', '.join(output_names(done.outputs))} to {output}")
    if theirs is not None:
        _show(str(expect), passes.check_against(theirs, done.outputs, done.frame, done.setup.precision))


def _show(against: str, checks: dict[str, Parity]) -> None:
    """Ends the command on a mismatch."""
    from sparsebench.report.console.tables import print_line, print_table

    rows = []
    for name, one in checks.items():
        errors = ["-" if error is None else f"{error:.1e}" for error in (one.rel_l2, one.worst_row)]
        rows.append((name, "mismatch" if one.fault else "ok", *errors))
    print_line(f"Against {against}:")
    print_table(("output", "status", "rel. L2", "worst row"), rows, left=2)
    if faulty := [name for name, one in checks.items() if one.fault]:
        print_line(f"First difference, in {checks[faulty[0]].fault}: {checks[faulty[0]].detail}")
        if faulty[0] == "input":
            print_line("The preprocessing differs: compare the workload's voxels (size, range, arithmetic) with yours.")
        raise typer.Exit(MISMATCH)
