"""Running in an application's process: what a model needs is in force while it works, and then put back."""

from __future__ import annotations

import ctypes
import os
import random
import re
import sys
import threading
import types
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping

import numpy as np
import torch

# Every deployed package has its own copy of this file, and all must take turns: engines have global settings, and
# a user's model has its own modules in sys.modules while it runs.
TURN = vars(sys.modules.setdefault("_sparse_models", types.ModuleType("_sparse_models"))).setdefault(
    "turn", threading.RLock()
)


class Threads:
    """The thread counts of the libraries that are loaded now, which each keeps for the calling thread alone.

    `torch.set_num_threads` would also change the count that the application's next thread starts with.
    """

    def __init__(self) -> None:
        maps = Path("/proc/self/maps").read_text(errors="replace")
        self._openmp = [
            ctypes.CDLL(path) for path in set(re.findall(r" (/.*/lib[gi]?omp[^/]*\.so[.\d]*)$", maps, re.M))
        ]
        self._set_mkl = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)

    @contextmanager
    def at(self, count: int) -> Iterator[None]:
        torch.get_num_threads()  # torch sets a new thread's counts when it is first asked
        with ExitStack() as undo:
            for runtime in self._openmp:
                undo.callback(runtime.omp_set_num_threads, runtime.omp_get_max_threads())
                runtime.omp_set_num_threads(count)
            if self._set_mkl is not None:
                undo.callback(self._set_mkl, self._set_mkl(count))
            yield


@contextmanager
def attributes(settings: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """Each is an owner, a name and a value."""
    with ExitStack() as undo:
        for owner, name, value in settings:
            if getattr(owner, name) != value:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield


@contextmanager
def importing(variables: Mapping[str, str], folders: Iterable[str]) -> Iterator[None]:
    """With these variables, and these folders last on the path.

    Importing an engine or a network, and building its modules, also sets variables and draws random numbers.
    """
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        undo.callback(_restorer(os.environ))
        undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        os.environ.update(variables)
        sys.path.extend(folders)
        yield


def free_a_large_block() -> None:
    """glibc keeps twice as much free memory as the largest block that it has seen freed, if that was under 32 MiB.

    Otherwise it returns each pass's matrices to the system, and faulting them in again can cost a tenth of a pass.
    """
    np.empty(2**25 - 2**16, np.uint8)


def _restorer(mapping: Any) -> Callable[[], None]:
    before = dict(mapping)

    def restore() -> None:
        for name in mapping.keys() - before.keys():
            del mapping[name]
        mapping.update({name: value for name, value in before.items() if mapping.get(name) != value})

    return restore
