"""Writes that leave a whole file or none, and files of arrays."""

from __future__ import annotations

import os
import uuid
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Iterator, Mapping

import numpy as np

from sparsebench.common.errors import InputError

MASK, SHAPE = "/mask", "/shape"


@contextmanager
def whole_file(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that appears at `path` only once complete. Without `replace`, it never overwrites."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replace and path.exists():
            raise FileExistsError(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with whole_file(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_arrays(path: Path | str) -> dict[str, np.ndarray]:
    """A file that cannot be read is never an engine's fault."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, EOFError, TypeError, AttributeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path}: this is damaged, or not an .npz of plain arrays, as numpy.savez writes") from None


def without_zeros(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The same arrays, exactly, in less room: a dense output is mostly empty, and a ReLU zeroes half of the rest.

    Deflating the values too would save little, and they are read after every timed pass.
    """
    packed = dict(arrays)
    for name, array in arrays.items():
        if np.count_nonzero(array) < 0.75 * array.size:
            mask = array != 0
            packed[name], packed[name + SHAPE] = array[mask], np.array(array.shape, np.int64)
            packed[name + MASK] = np.frombuffer(zlib.compress(np.packbits(mask.ravel()).tobytes(), 1), np.uint8)
    return packed


def with_zeros(packed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    arrays = {name: array for name, array in packed.items() if not name.endswith((MASK, SHAPE))}
    for name, values in arrays.items():
        if name + MASK in packed:
            arrays[name] = whole = np.zeros(packed[name + SHAPE], values.dtype)
            bits = np.frombuffer(zlib.decompress(packed[name + MASK].tobytes()), np.uint8)
            whole.reshape(-1)[np.flatnonzero(np.unpackbits(bits).view(bool))] = values
    return arrays


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            value = zlib.crc32(block, value)
    return value
