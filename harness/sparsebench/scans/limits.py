"""What is refused before it is read, and how a failure to read is worded."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparsebench.common.errors import InputError

MAX_FILE_BYTES = 4 * 2**30
MAX_POINTS = 50_000_000


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """For a file that is read whole: check it first."""
    with explained(path, kind):
        _check_file(path)
        yield


@contextmanager
def explained(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong inside into one InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except PermissionError:
        raise InputError(f"{path}: permission denied. Make the file readable.") from None
    # Each format's library has exceptions of its own for a damaged file, and lets built-in ones through.
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path}: cannot be read as {kind} ({cause}). Check that the file is complete and really of that format."
        ) from error


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"holds {count:,} points, over the limit of {MAX_POINTS:,}. Crop or split it.")


def check_complete(found: int, declared: int) -> None:
    if found != declared:
        raise InputError(
            f"its header declares {declared:,} points but it holds {found:,}, so it is truncated or "
            "damaged. Copy or export it again."
        )


def _check_file(path: Path) -> None:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError("is a folder. Name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("is not a regular file. Save the data to a file first.")
    if status.st_size == 0:
        raise InputError("the file is empty. Copy or export it again.")
    if status.st_size > MAX_FILE_BYTES:
        raise InputError(
            f"the file is {status.st_size / 2**30:.1f} GiB, over the limit of {MAX_FILE_BYTES // 2**30} GiB. "
            "Crop or split it."
        )
