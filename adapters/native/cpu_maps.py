"""Kernel maps on the CPU. A map lists each tap's pairs, in the order of both their rows."""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple

import numpy as np
import torch

from sparsebench.worker.geometry import Geometry

from .cpu_search import search
from .sites import Sites, key_step, run_length


class KernelMap(NamedTuple):
    rows: np.ndarray
    spans: np.ndarray  # for each tap: where its input rows start in `rows`, where its output rows do, and how many


def reverse(kernel_map: KernelMap, geometry: Geometry, sites: int) -> KernelMap:
    return KernelMap(kernel_map.rows, kernel_map.spans.take([1, 0, 2], axis=1))


def searcher(geometry: Geometry, device: torch.device) -> Callable[[Sites, Sites], KernelMap]:
    return functools.partial(_kernel_map, geometry)


def _kernel_map(geometry: Geometry, source: Sites, target: Sites) -> KernelMap:
    run = run_length(geometry)
    columns = np.array(_columns(source, geometry, run))
    symmetric = geometry.kind == "subm" and geometry.centred and geometry.volume % 2
    taps = geometry.volume // 2 + 1 if symmetric else geometry.volume
    rows, spans = search(source.keys.numpy(), _strided(target, geometry.stride).numpy(), columns, run, taps)
    if symmetric:  # opposite taps have the same pairs, the other way round
        spans = np.concatenate([spans, spans[:-1][::-1].take([1, 0, 2], axis=1)])
    return KernelMap(rows, spans)


def _strided(sites: Sites, stride: tuple[int, ...]) -> torch.Tensor:
    """The keys with each field multiplied by its axis's stride."""
    keys = sites.keys
    for factor in set(stride) - {1}:
        axes = [axis for axis, own in enumerate(stride) if own == factor]
        keys = keys.add(sites.keys & sites.mask(*axes), alpha=factor - 1)
    return keys


def _columns(sites: Sites, geometry: Geometry, run: int) -> list[int]:
    """A column is `run` taps along the last axis. This is the step from a strided key to each one's first."""
    start = sites.step(geometry.padding) + sites.step(sites.remainders(geometry))
    return [step - start for step in _column_steps(geometry, run, sites.shifts)]


@functools.lru_cache(maxsize=256)
def _column_steps(geometry: Geometry, run: int, shifts: tuple[int, ...]) -> list[int]:
    return [key_step(tap, shifts) for tap in geometry.taps[::run]]
