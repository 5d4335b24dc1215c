"""What a scene is made of: labelled boxes and ellipsoids along the world's axes, z up, in metres."""

import numpy as np
from numpy.typing import ArrayLike

SOLID = np.dtype(
    [
        ("centre", np.float32, 3),
        ("half", np.float32, 3),
        ("label", np.int32),
        ("round", np.bool_),
        ("free_path", np.float32),
    ]
)

Triple = tuple[ArrayLike, ArrayLike, ArrayLike]


def solids(label: int, base: Triple, size: Triple, rounded: bool = False, free_path: float = 0) -> np.ndarray:
    """Solids standing on `base`, the middle of their underside. Coordinates and sizes broadcast.

    `free_path` is how far a ray travels inside, on average, before it returns: 0 for a hard surface,
    more for foliage, which some rays pass right through.
    """
    x, y, z, length, width, height = (v.ravel() for v in np.broadcast_arrays(*base, *size))
    made = np.empty(len(x), SOLID)
    made["centre"] = np.column_stack([x, y, z + height / 2])
    made["half"] = np.column_stack([length, width, height]) / 2
    made["label"], made["round"], made["free_path"] = label, rounded, free_path
    return made
