"""The command line. Each command imports what it needs when it runs, so that --help and `list` are instant."""

from __future__ import annotations

from typing import Annotated

import typer

from sparsebench import __version__
from sparsebench.cli import (
    ahead,
    cache,
    compare,
    deploy,
    doctor,
    evaluate,
    infer,
    inspect,
    listing,
    profile,
    recommend,
    results,
    run,
)
from sparsebench.cli.map import segment_map
from sparsebench.cli.options import with_groups_expanded
from sparsebench.common import terminal

app = typer.Typer(
    help="Benchmark sparse-convolution engines on the same networks. A speed counts only if the answer was right.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    compare.compare,
    profile.profile,
    evaluate.evaluate,
    results.report,
    recommend.recommend,
    results.export,
    infer.infer,
    deploy.deploy,
    inspect.inspect,
    doctor.doctor,
    ahead.prepare,
    ahead.pack,
    cache.cache,
):
    app.command()(with_groups_expanded(command))
app.command("map")(with_groups_expanded(segment_map))
app.command("list")(listing.list_all)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sparsebench {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    with terminal.program():
        app(prog_name="sparsebench")
