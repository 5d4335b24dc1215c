"""`sparsebench deploy`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sparsebench.cli import options
from sparsebench.common import terminal
from sparsebench.common.errors import EngineFailed, InputError

if TYPE_CHECKING:
    from sparsebench.config.request import Request

ENGINE_FAILED = 1
PYTHON_ONLY = ("engine", "keep_scan", "target", "threads")


def deploy(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="WORKLOAD")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write; Python imports it by this name.")],
    engine: Annotated[str | None, typer.Option(metavar="NAME[@VERSION]")] = None,
    scan: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Also check on this scan. A package does not hold it; libspconv's example is its voxels.",
        ),
    ] = None,
    keep_scan: Annotated[
        bool, typer.Option("--keep-scan", help="Put that scan into the package, as its self-test.")
    ] = False,
    format: Annotated[
        Literal["python", "libspconv"],
        typer.Option(help="libspconv writes the sparse backbone as ONNX for NVIDIA's runtime, in fp16 or int8."),
    ] = "python",
    *,
    network: options.NetworkFlags,
    reading: options.ScanFlags,
    poses: options.Poses = None,
) -> None:
    """Write a model as a Python package that needs only torch, numpy and the engine."""
    request = options.request(scan=scan, poses=poses, **vars(network), **vars(reading))
    if format == "libspconv":
        source = {key: context.get_parameter_source(key) for key in (*PYTHON_ONLY, "precision")}
        given = [key for key, found in source.items() if found and found.name != "DEFAULT"]
        if unused := [key for key in given if key in PYTHON_ONLY]:
            raise InputError(f"--{unused[0].replace('_', '-')} has no effect with --format libspconv; leave it out")
        _libspconv(name, request if given else request.model_copy(update={"precision": []}), output)
    elif engine is None:
        raise InputError("give the engine to deploy with --engine; `sparsebench recommend` chooses one")
    else:
        _package(name, engine, request, output, keep_scan)


def _libspconv(name: str, request: Request, output: Path) -> None:
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.libspconv.export import export

    for line in export(name, request, output):
        print_line(line)


def _package(name: str, engine: str, request: Request, output: Path, keep_scan: bool) -> None:
    from sparsebench.report.console.tables import print_line
    from sparsebench.run import deploy as deploying

    try:
        done = deploying.deploy(name, engine, request, output, keep_scan)
    except EngineFailed as failure:
        terminal.say(f"error: {engine}: {failure}\nNothing was written.")
        raise typer.Exit(ENGINE_FAILED) from None
    spec = done.deployment
    print_line("Against the float64 oracle:")
    for line in done.checks:
        print_line(f"  {line}")
    if not spec.checked:
        terminal.say(
            f"note: target {request.target} is not this machine, so {engine} itself was not checked; the package "
            "will run its self-test whenever it is loaded"
        )
    if spec.network.weights is None:
        terminal.say("note: its weights are seeded and untrained; give yours with --weights")
    print_line(f"Wrote {output}. It takes points with the columns {', '.join(spec.points.columns)}:")
    print_line(f"  import {done.name}; answer = {done.name}.load()(points)")
    print_line(f"On the machine that will run it, test it with: python -m {done.name}")
