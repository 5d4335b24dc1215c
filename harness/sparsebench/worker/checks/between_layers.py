"""What an adapter does between layers must change no value.

In other precisions the whole network's comparison shows that. In int8, rounding would hide it there.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator
from unittest.mock import patch

import torch

from sparsebench.common.calibration import Scale
from sparsebench.common.parity import Parity, Tolerance, compare
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.checks.judge import TORCH
from sparsebench.worker.checks.layer_errors import Finding
from sparsebench.worker.geometry import Level
from sparsebench.worker.quantisation import quantise


@contextmanager
def watching_adapter(adapter: Adapter, found: list[Finding]) -> Iterator[None]:
    """While open, each wrong answer of `tensor`, `with_feats` or `quantise` is added to `found`."""
    bare_tensor, bare_with_feats, bare_quantise = adapter.tensor, adapter.with_feats, adapter.quantise

    def note(method: str, parity: Parity) -> None:
        if parity.fault:
            found.append(Finding(f"(the adapter's {method})", parity))

    def expect(method: str, ours: torch.Tensor, wanted: torch.Tensor) -> None:
        if ours.shape != wanted.shape or ours.dtype != wanted.dtype:
            note(method, Parity(fault="sites", detail=f"it gives {ours.dtype} of shape {tuple(ours.shape)}"))
        elif wrong := int(((ours != wanted) & ~wanted.isnan()).sum()):
            note(method, Parity(fault="values", detail=f"{wrong:,} of {ours.numel():,} values are not the exact ones"))

    def tensor(coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        given = {"tensor.coords": coords.long().clone(), "tensor.feats": feats.clone()}
        x = bare_tensor(coords, feats, level)
        held = {"tensor.coords": adapter.coords(x, level).long(), "tensor.feats": adapter.feats(x)}
        note("tensor", compare(held, given, Tolerance(0, 0), TORCH))
        return x

    def with_feats(x: Any, feats: torch.Tensor) -> Any:
        y = bare_with_feats(x, feats)
        if adapter.feats(y) is not feats:
            expect("with_feats", adapter.feats(y), feats)
        return y

    def quantised(values: torch.Tensor, scale: Scale) -> torch.Tensor:
        wanted, ours = quantise(values, scale), bare_quantise(values, scale)
        expect("quantise", ours, wanted)
        return ours

    with patch.multiple(adapter, tensor=tensor, with_feats=with_feats, quantise=quantised):
        yield
