"""The report: index.html, its Markdown twin and their figures, from stored records alone.

Asking whether it is current parses no record and imports no plotting library.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from sparsebench.cache.locations import PACKAGE, REPORTS, RESULTS
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.results import store

PAGE, TWIN, FIGURES, STAMP = "index.html", "report.md", "figures", ".rendered.json"
SOURCES = ("report/**/*.py", "report/templates/*", "results/**/*.py", "common/records.py")


def is_current() -> bool:
    stamp, files = _last_rendering(REPORTS)
    try:
        return stamp == _stamp(RESULTS, None) and all((REPORTS / name).is_file() for name in files)
    except InputError:  # there are no results
        return False


def ensure() -> Path:
    """Render results/ into reports/, unless that is current."""
    return REPORTS / PAGE if is_current() else render()


def render(results: Path = RESULTS, output: Path = REPORTS, baseline: str | None = None) -> Path:
    from sparsebench.report.pages import files_of
    from sparsebench.report.study import read_study

    def write(name: str, content: bytes) -> None:
        with whole_file(output / name) as file:
            file.write(content)

    stamp = _stamp(results, baseline)
    files = files_of(read_study(results, baseline))
    _, earlier = _last_rendering(output)
    # No stamp until the end: a rendering that is cut short is not current, and its figures are still ours.
    write(STAMP, json.dumps({"stamp": "", "files": sorted({*earlier, *files})}).encode())
    for name, content in files.items():
        write(name, content)
    for path in (output / FIGURES).glob("*"):
        if f"{FIGURES}/{path.name}" in set(earlier) - set(files):
            path.unlink()
    write(STAMP, json.dumps({"stamp": stamp, "files": sorted(files)}).encode())
    return output / PAGE


def _stamp(results: Path, baseline: str | None) -> str:
    records = store.own_paths(results, or_evaluations=True) + store.evaluation_paths(results)
    facts = [(str(path), path.stat().st_size if path.exists() else None) for path in records]
    stamp = hashlib.sha256(json.dumps([baseline, facts]).encode())
    for source in sorted(path for pattern in SOURCES for path in PACKAGE.glob(pattern)):
        stamp.update(source.read_bytes())
    return stamp.hexdigest()


def _last_rendering(output: Path) -> tuple[str, list[str]]:
    try:
        content = json.loads((output / STAMP).read_bytes())
        return content["stamp"], [str(name) for name in content["files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return "", []
