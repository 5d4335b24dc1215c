"""Errors in a user's model, told from the user's side."""

from __future__ import annotations

import re
import traceback
from pathlib import Path

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import LOOK_ALIKES, NotCovered

NOT_THEIRS = (f"{Path(__file__).parents[2]}/", f"{Path(torch.__file__).parent}/", "<frozen ", "/importlib/")
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|Cannot allocate memory|bad_alloc", re.I)


def told(error: Exception) -> Exception:
    """What to raise for an error that came out of the user's code."""
    if is_out_of_memory(error):
        return error
    frames = their_frames(error)
    error = _failed_import(error) or error
    if isinstance(error, InputError):
        return InputError(f"{frames[-1].filename}:{frames[-1].lineno}: {error}" if frames else str(error))
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)]
    if isinstance(error, ModuleNotFoundError):
        lines.append("Name its pip package under `requirements`, or its folder under `sources`, in a workload file.")
    return InputError(f"the model raised an error:\n{''.join(lines).rstrip()}")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def their_frames(error: Exception) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not any(part in frame.filename for part in NOT_THEIRS)]


def _failed_import(error: Exception) -> NotCovered | None:
    if not isinstance(error, ImportError):
        return None
    if isinstance(error, ModuleNotFoundError):
        name = error.name or ""
    else:
        found = re.match(r"cannot import name '(\w+)' from '([\w.]+)'", str(error))
        name = f"{found[2]}.{found[1]}" if found else ""
    return NotCovered(name) if name.partition(".")[0] in LOOK_ALIKES else None
