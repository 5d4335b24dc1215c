"""A folder that a command writes for the user: whole or not at all, and never over files that are not its own."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparsebench.cache.digests import file_digest
from sparsebench.common.errors import InputError

CONTENTS = ".contents.json"  # a hash of each file that was written
# What Python, a compiler and pip leave in a package.
BY_PRODUCTS = re.compile(r"(.*/)?__pycache__/.*|build/lib/.*|[^/]+\.egg-info/.*")


def check_replaceable(output: Path) -> None:
    """It may be absent, empty, or just as an earlier command wrote it."""
    if not output.exists():
        return
    if not output.is_dir():
        raise InputError(f"--output {output} is a file; name a new folder")
    try:
        written = dict(json.loads((output / CONTENTS).read_bytes()))
    except (OSError, ValueError, TypeError):
        written = {}
    for name, file in _files(output):
        if written and (name == CONTENTS or BY_PRODUCTS.fullmatch(name)):
            continue
        if name not in written or file.is_symlink() or file_digest(file) != written[name]:
            raise InputError(
                f"--output {output} holds {name}, which is not as sparsebench wrote it; move that away, or name a "
                "new folder"
            )


@contextmanager
def whole_folder(output: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `output` once it is filled."""
    check_replaceable(output)
    target = output.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        beside = Path(tempfile.mkdtemp(prefix=f".{target.name}.", suffix=".partial", dir=target.parent))
    except OSError as error:
        raise InputError(f"--output {output} cannot be written: {error.strerror}") from None
    new, old = beside / "new", beside / "old"
    try:
        new.mkdir()
        yield new
        hashes = {name: file_digest(file) for name, file in _files(new) if not BY_PRODUCTS.fullmatch(name)}
        (new / CONTENTS).write_text(json.dumps(dict(sorted(hashes.items())), indent=0))
        check_replaceable(output)
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(beside)


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return ((path.relative_to(folder).as_posix(), path) for path in paths)
