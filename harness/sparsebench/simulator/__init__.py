"""Seeded, labelled point clouds that are as sparse as real ones, made by casting rays at generated scenes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sparsebench.common.errors import InputError

if TYPE_CHECKING:
    from sparsebench.scans.cloud import Cloud

PRESETS = ("street64", "street32", "street32x3", "street32x10", "waymo", "waymox3", "far64", "room", "submap")


def simulate(preset: str, seed: int) -> Cloud:
    """One frame. The same preset and seed always give the same frame."""
    # Imported here so that listing the presets does not load numpy.
    import numpy as np

    from sparsebench.simulator.presets import RECORDERS

    if preset not in PRESETS:
        raise InputError(f"There is no simulator preset {preset!r}. Choose one of {', '.join(PRESETS)}.")
    if seed < 0:
        raise InputError(f"The simulator's seed is {seed}. Give a whole number from 0 up.")
    return replace(RECORDERS[preset](np.random.default_rng(seed)), format=f"simulated {preset}")
