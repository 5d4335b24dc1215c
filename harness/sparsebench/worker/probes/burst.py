"""Passes without a pause, for a power sensor. Their outputs wait on the device, so that checking costs no energy."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Sequence

import torch

from sparsebench.common import system
from sparsebench.common.parity import Parity
from sparsebench.common.requests import CheckedPass, Window
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.tensor import Outputs, SparseTensor

MEMORY_SHARE = 0.4  # of what is free


class Burst:
    def __init__(self, network: Network, frames: Sequence[DeviceFrame], seconds: float) -> None:
        self.network, self.frames, self.seconds, self.device = network, frames, seconds, network.adapter.device
        start = now_ms(self.device)
        cycle_bytes = sum(kept.numel() * kept.element_size() for one in frames for kept in self._pass(one).values())
        cycles_wanted = 1 + int(seconds * 1e3 / (now_ms(self.device) - start))
        self.most_cycles = max(1, int(MEMORY_SHARE * self._free_bytes() / max(cycle_bytes, 1)))
        # torch's cache keeps this block and cuts the copies from it, in place of asking the driver for each.
        torch.empty(min(cycles_wanted, self.most_cycles) * cycle_bytes, dtype=torch.uint8, device=self.device)
        self.outputs: list[dict[str, torch.Tensor]] = []

    def _free_bytes(self) -> int:
        if self.device.type == "cuda" and not torch.cuda.get_device_properties(self.device).is_integrated:
            return torch.cuda.mem_get_info()[0]
        return system.byte_counts(Path("/proc/meminfo"))["MemAvailable"]

    def _pass(self, frame: DeviceFrame) -> dict[str, torch.Tensor]:
        """Copies, since an engine's tensor holds its kernel maps, and may be a buffer that the next pass reuses."""
        kept = {}
        for name, output in self.network.run(frame).items():
            if isinstance(output, SparseTensor):
                kept[f"{name}.coords"] = output.coords.double()  # which `to_arrays` leaves exact
                kept[f"{name}.feats"] = output.feats.clone()
            else:
                kept[name] = output.clone()
        return kept

    def run(self) -> Window:
        """Whole cycles of the frames, until the time or the memory is used up."""
        start = now = now_ms(self.device)
        while now - start < self.seconds * 1e3 and len(self.outputs) < self.most_cycles * len(self.frames):
            for frame in self.frames:
                self.outputs.append(self._pass(frame))
                now = now_ms(self.device)
        return Window((now - start) / 1e3, len(self.outputs))

    def check(self, judge: Callable[[int, Outputs], Parity]) -> list[CheckedPass]:
        """Each pass's parity. One that repeats its frame's last pass to the bit shares that one's verdict."""
        checks: list[CheckedPass] = []
        cycle = len(self.frames)
        for turn in range(len(self.outputs)):
            repeats = turn >= cycle and _identical(self.outputs[turn], self.outputs[turn - cycle])
            parity = checks[turn - cycle].parity if repeats else judge(turn % cycle, self.outputs[turn])
            checks.append(CheckedPass(turn % cycle, parity))
        self.outputs.clear()
        torch.cuda.empty_cache()  # for the next engine's burst
        return checks


def _identical(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> bool:
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)
