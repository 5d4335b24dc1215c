"""Clocks that wait for the device."""

from __future__ import annotations

import functools
import time
from contextlib import contextmanager
from typing import Any, Iterator

import torch


def now_ms(device: torch.device) -> float:
    """The time once the device has finished all work given to it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter_ns() / 1e6


class MapClock:
    """Times kernel-map work in a pass of its own. Adapters only mark where that work happens."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.ms = 0.0
        self.maps = 0
        self._running = False

    @contextmanager
    def span(self, new_map: bool = True) -> Iterator[None]:
        """Time a block. Pass new_map=False for work that is not itself a map, such as hashing the input."""
        if self._running:
            yield
            return
        self._running, start = True, now_ms(self.device)
        try:
            yield
        finally:
            self.ms += now_ms(self.device) - start
            self.maps += new_map
            self._running = False

    @contextmanager
    def wrapping(self, owner: Any, function: str, new_map: bool = True) -> Iterator[None]:
        """While open, time every call of `owner.function`."""
        original = getattr(owner, function)

        @functools.wraps(original)
        def timed(*args: Any, **kwargs: Any) -> Any:
            with self.span(new_map):
                return original(*args, **kwargs)

        setattr(owner, function, timed)
        try:
            yield
        finally:
            setattr(owner, function, original)
