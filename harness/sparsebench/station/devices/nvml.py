"""A discrete card, through NVML."""

from __future__ import annotations

import os
from typing import Any, Callable

import pynvml

from sparsebench.common.errors import InputError
from sparsebench.station.devices.sensors import Device, Reading, Rivals, Sensors, is_named

# Idling and clocks that the user set are reasons too, but no faults.
THROTTLING = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}


def _ask(*queries: Callable[..., Any], of: tuple[Any, ...], per: float | None = None) -> Any:
    """The answer to the first query that this driver has, this card supports and this user may make; or None."""
    for query in queries:
        try:
            answer = query(*of)
        except pynvml.NVMLError:
            continue
        return answer / per if per else answer
    return None


class Card(Sensors):
    def __init__(self, wanted: str | None, device_name: str | None) -> None:
        """`wanted` is a UUID, its start, or nvidia-smi's index. Without it, the first visible card of that name."""
        try:
            pynvml.nvmlInit()
            cards = {index: _usable(index) for index in range(pynvml.nvmlDeviceGetCount())}
        except pynvml.NVMLError as error:
            raise InputError(f"this host has no working NVIDIA driver ({error})") from None
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        listed = [*map(str, cards)] if visible is None else [name.strip() for name in visible.split(",")]
        if _may_mean_other_cards(listed, cards):
            raise InputError(
                f"CUDA_VISIBLE_DEVICES={visible} is ambiguous on a host with several kinds of card (write UUIDs from "
                "`nvidia-smi -L` there, or set CUDA_DEVICE_ORDER=PCI_BUS_ID for nvidia-smi's numbers)"
            )
        allowed = _named(cards, listed)
        chosen = allowed if wanted is None else [one for one in _named(cards, [wanted]) if one in allowed]
        if not chosen:
            there = "; ".join(f"{index}: {name}, {uuid}" for index in cards for uuid, name, _ in cards[index])
            within = "" if visible is None else f" within CUDA_VISIBLE_DEVICES={visible}"
            raise InputError(
                f"this host has no card{f' {wanted}' if wanted else ''}{within} (it has {there or 'none'})"
            )
        fitting = [one for one in chosen if is_named(one[1], device_name)]
        self.uuid, self.name, index = (fitting or chosen)[0]
        self.is_slice = self.uuid.startswith("MIG-")
        self._own = (pynvml.nvmlDeviceGetHandleByUUID(self.uuid),)
        self._whole = (pynvml.nvmlDeviceGetHandleByIndex(index),)

    def device(self) -> Device:
        limit_w = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, of=self._whole, per=1e3)
        memory, now = _ask(pynvml.nvmlDeviceGetMemoryInfo, of=self._own), self.read()
        mode = _ask(pynvml.nvmlDeviceGetComputeMode, of=self._whole)
        return Device(
            name=self.name,
            uuid=self.uuid,
            driver=_ask(pynvml.nvmlSystemGetDriverVersion, of=()),
            power_mode=limit_w and f"{limit_w:g} W limit",
            memory_gb=memory and round(memory.total / 1e9, 1),
            power_scope=None if now.power_w is None and now.energy_j is None else "the card",
            exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        )

    def read(self) -> Reading:
        whole, shared = self._whole, self.is_slice  # the card's power is that of all its slices
        reasons = _ask(
            pynvml.nvmlDeviceGetCurrentClocksEventReasons, pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, of=whole
        )
        return Reading(
            clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, of=(*whole, pynvml.NVML_CLOCK_SM)),
            temperature_c=_ask(
                pynvml.nvmlDeviceGetTemperatureV,
                pynvml.nvmlDeviceGetTemperature,
                of=(*whole, pynvml.NVML_TEMPERATURE_GPU),
            ),
            throttled=tuple(name for bit, name in THROTTLING.items() if bit & (reasons or 0)),
            power_w=None if shared else _ask(pynvml.nvmlDeviceGetPowerUsage, of=whole, per=1e3),
            energy_j=None if shared else _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, of=whole, per=1e3),
        )

    def rivals(self) -> Rivals:
        """Counted, never matched by id: in a container the ids are the host's."""
        running = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, of=self._own)
        return Rivals(processes=None if running is None else len(running))

    def memory_mb(self) -> tuple[float, float] | None:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, of=self._own)
        return memory and (memory.used / 1e6, memory.free / 1e6)


def _usable(index: int) -> list[tuple[str, str, int]]:
    """What CUDA can run on in this card: all of it, or each of its MIG slices. Nothing if we may not open it."""
    card = _ask(pynvml.nvmlDeviceGetHandleByIndex, of=(index,))
    if card is None:
        return []
    handles = [card]
    if (_ask(pynvml.nvmlDeviceGetMigMode, of=(card,)) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card))
        handles = [_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, of=(card, place)) for place in places]
    return [(pynvml.nvmlDeviceGetUUID(one), pynvml.nvmlDeviceGetName(one), index) for one in handles if one is not None]


def _may_mean_other_cards(listed: list[str], cards: dict[int, list[tuple[str, str, int]]]) -> bool:
    """Unless told otherwise, CUDA counts the fastest kind of card first. NVML counts along the bus."""
    numbers = {int(name) for name in listed if name.isdecimal()}
    if not numbers or numbers >= cards.keys() or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return False
    return len({name for usable in cards.values() for _, name, _ in usable}) > 1


def _named(cards: dict[int, list[tuple[str, str, int]]], names: list[str]) -> list[tuple[str, str, int]]:
    return [
        one
        for name in map(str.strip, names)
        for index, usable in cards.items()
        for one in usable
        if name == str(index) or (len(name) > len("GPU-") and one[0].startswith(name))
    ]
