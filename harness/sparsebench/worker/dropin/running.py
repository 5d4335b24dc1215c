"""One pass of a user's model."""

from __future__ import annotations

import random
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

import numpy as np
import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import Input
from sparsebench.worker.dropin.fused import Units
from sparsebench.worker.dropin.imports import Imports
from sparsebench.worker.tensor import Pass

CURRENT: ContextVar[Run] = ContextVar("run")


class MustBeEager(Exception):
    """The model did something that work cannot wait through."""


@dataclass
class Run:
    frame: Input
    within: Pass
    units: Units
    imports: Imports
    eager: bool  # each layer runs when it is called, and nothing is fused
    coarsest: dict[int, tuple[int, ...]]  # by number of axes, each root's `Level.coarsest`; passes raise it
    unfinished: dict[object, Callable[[], object]] = field(default_factory=dict)  # convolutions that have not run
    state: dict[Any, Any] = field(default_factory=dict)  # a look-alike's own, for this pass
    failure: BaseException | None = None  # the engine's, which is no error of the user's
    bypassed: bool = False  # compiled code has met a feature matrix without asking for its values
    too_late: bool = False  # a weight changed while its layer waited. The pass goes on, as it may put that back
    misplaced: bool = False  # the engine moved the sites by less than a stride that came later
    _on_engine: bool = False

    @contextmanager
    def on_engine(self) -> Iterator[None]:
        """Around whatever calls the adapter."""
        if self._on_engine:
            yield
            return
        self._on_engine = True
        try:
            with self.imports.aside(), torch._C.DisableTorchFunction(), torch.no_grad():
                yield
        except (InputError, MustBeEager):
            raise
        except BaseException as error:
            self.failure = error
            raise
        finally:
            self._on_engine = False


def current() -> Run:
    run = CURRENT.get(None)
    if run is None:
        raise InputError(
            "the model runs a sparse layer while it is being built, or on another thread; use its `forward`"
        )
    return run


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Every generator starts from `seed`, and is then as it was."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        index = torch.cuda.current_device()
        generators.append(torch.cuda.default_generators[index])
    states, numpy_state, python_state = (
        [one.get_state() for one in generators],
        np.random.get_state(),
        random.getstate(),
    )
    for generator in generators:
        generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states):
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
