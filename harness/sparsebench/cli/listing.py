"""`sparsebench list`."""

from __future__ import annotations

from typing import Annotated

import typer

from sparsebench.common.errors import InputError
from sparsebench.common.terminal import plain

FOLDERS = {
    "engines": "envs",
    "workloads": "workloads",
    "suites": "workloads/suites",
    "datasets": "workloads/datasets",
    "targets": "profiles/targets",
}


def list_all(
    kind: Annotated[str | None, typer.Argument(help="engines, workloads, suites, datasets or targets.")] = None,
) -> None:
    """List the engines, workloads, suites, data sets and targets. Yours are included."""
    from sparsebench.cache.locations import BUNDLED, yaml_files
    from sparsebench.config.yaml_files import flattened, lineage, unknown

    if kind is not None and kind not in FOLDERS:
        raise unknown("kind", kind, FOLDERS)
    for title in [kind] if kind else FOLDERS:
        print(title.capitalize())
        files = yaml_files(FOLDERS[title])
        for name in files:
            try:
                data = flattened(lineage(title.removesuffix("s"), FOLDERS[title], name, files=files))
                about = data.get("description") or data.get("title") or ""
            except InputError as error:
                about = f"unusable: {error}"
            print(plain(f"  {name:<24} {' '.join(str(about).split())}").rstrip())
    if kind is None:
        print(plain(f"Snakefile\n  {BUNDLED / 'Snakefile'}"))
