"""Seeded, labelled point clouds that are as sparse as real ones, made by casting rays at generated scenes."""

from dataclasses import replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.simulator.presets import RECORDERS

PRESETS = tuple(RECORDERS)


def simulate(preset: str, seed: int) -> Cloud:
    """One frame. The same preset and seed always give the same frame."""
    if preset not in PRESETS:
        raise InputError(f"There is no simulator preset {preset!r}. Choose one of {', '.join(PRESETS)}.")
    if seed < 0:
        raise InputError(f"The simulator's seed is {seed}. Give a whole number from 0 up.")
    return replace(RECORDERS[preset](np.random.default_rng(seed)), format=f"simulated {preset}")
