"""Looking sites up, for the oracle alone."""

from __future__ import annotations

import torch

from sparsebench.common.errors import Unsupported


class SiteIndex:
    """Sites sorted by their place in their own bounding box."""

    def __init__(self, sites: torch.Tensor) -> None:
        self.sites = sites
        box = sites if len(sites) else sites.new_zeros((1, sites.shape[1]))
        self.low, self.high = box.amin(0), box.amax(0)
        if (self.high - self.low + 1).double().prod() >= 2.0**63:
            raise Unsupported("the sites' bounding box has more cells than a 64-bit key can number")
        self.keys, self.rows = self._keys(sites).sort()

    def _keys(self, cells: torch.Tensor) -> torch.Tensor:
        keys = torch.zeros_like(cells[:, 0])
        for column, low, high in zip(cells.T, self.low, self.high):
            keys = keys * (high - low + 1) + (column - low)
        return keys

    def distinct(self) -> torch.Tensor:
        first = torch.ones_like(self.keys, dtype=torch.bool)
        first[1:] = self.keys[1:] != self.keys[:-1]
        return self.sites[self.rows[first]]

    def __call__(self, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows of the sites that are among `cells`, and their rows in `cells`."""
        asked = ((cells >= self.low) & (cells <= self.high)).all(1).nonzero()[:, 0]
        keys = self._keys(cells[asked])
        places = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        hit = self.keys[places] == keys
        return self.rows[places[hit]], asked[hit]
