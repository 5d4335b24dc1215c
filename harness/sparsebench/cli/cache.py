"""`sparsebench cache`."""

from __future__ import annotations

import math
from typing import Annotated

import typer

from sparsebench.common.errors import InputError

INSTALLED = ("envs", "wheels", "sources")  # never evicted, since an offline node could not make them again


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that no running job uses.")] = False,
    environments: Annotated[bool, typer.Option("--environments", help="With --clear: the engines too.")] = False,
) -> None:
    """Show what the cache holds, or clear it. Results are not in it."""
    from sparsebench.cache.locations import cache_dir
    from sparsebench.common import eviction
    from sparsebench.report.console.tables import print_line, print_table

    root, limit = cache_dir(), eviction.limit_bytes()
    busy = eviction.oldest_lease_s(root) < math.inf
    if environments and not clear:
        raise InputError("--environments goes with --clear")
    if environments and busy:
        raise InputError("another sparsebench command is running, and may need its environments; try again afterwards")
    if clear:
        eviction.evict(root, keep_bytes=0)
    if environments:
        for kind in INSTALLED:
            eviction.remove(root / kind)
    sizes = {kind: [one.size_bytes for one in eviction.entries(root / kind)] for kind in (*eviction.KINDS, *INSTALLED)}
    print_table(("kind", "MB"), [(kind, f"{sum(found) / 1e6:,.1f}") for kind, found in sizes.items()])
    limited = sum(sum(sizes[kind]) for kind in eviction.KINDS)
    print_line(f"\n{root}: {limited / 1e9:.2f} of at most {limit / 1e9:g} GB, beside the environments")
    if clear and busy:
        print_line("What a running command uses was kept.")
