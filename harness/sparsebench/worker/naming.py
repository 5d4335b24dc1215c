"""How another code base names and stores the weights of a network that we have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

import numpy as np


@dataclass(frozen=True)
class Naming:
    style: str  # the engine whose layout it saves in, as `Backbone.checkpoint_style`
    rename: Callable[[str], str] = lambda name: name  # from our name of a layer or norm to theirs
    # From our name of an entry and their array, to that array as the code base of our names would hold it.
    adapt: Callable[[str, np.ndarray], np.ndarray] = lambda name, array: array
