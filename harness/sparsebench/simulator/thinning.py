"""Evens out point density, as the makers of indoor and place-recognition data sets do."""

import numpy as np


def grid_cells(xyz: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The first point in each occupied cell of a grid, and the number of each point's cell."""
    cells = ((xyz - xyz.min(axis=0)) / size).astype(np.intp).T
    keys = np.ravel_multi_index(tuple(cells), tuple(cells.max(axis=1) + 1))
    _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    return first, cell
