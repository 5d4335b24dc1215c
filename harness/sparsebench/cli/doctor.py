"""`sparsebench doctor`."""

from __future__ import annotations

from typing import Annotated

import typer

from sparsebench.cli import options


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
    request = options.request(target=target, engine=engine, precision=precision, threads=threads)
    from sparsebench.run.doctor import examine

    raise typer.Exit(0 if examine(request, seed) else 1)
