"""TorchSparse 2.1's per-layer configuration: the user's settings or the tuner's, wherever they are exact."""

from __future__ import annotations

from typing import Any

from sparsebench.common.errors import InputError
from sparsebench.worker.geometry import Geometry

ON_THE_FLY = "hashmap_on_the_fly"
TUNABLE = ("ifsort", "split_mask_num", "FOD_fusion")  # None leaves one to the tuner
MASK_BITS = 31

DEFAULTS = {
    "dataflow": "ImplicitGEMM",
    "kmap_mode": ON_THE_FLY,
    "tune": True,
    **dict.fromkeys(TUNABLE),
    "hash_rsv_ratio": 2,
    "benchmark": False,
}
CHOICES: dict[str, tuple[Any, ...]] = {
    "dataflow": ("ImplicitGEMM", "GatherScatter", "FetchOnDemand"),
    "kmap_mode": (ON_THE_FLY, "hashmap"),
    "tune": (True, False),
    "ifsort": (None, True, False),
    "split_mask_num": (None, *range(1, 9)),
    "FOD_fusion": (None, True, False),
    "benchmark": (True, False),
}


def check(settings: dict[str, Any]) -> None:
    for name, choices in CHOICES.items():
        if not any(type(settings[name]) is type(one) and settings[name] == one for one in choices):
            listed = ", ".join(str(one) for one in choices if one is not None)
            raise InputError(f"settings.{name}: {settings[name]!r} is not one of {listed}")
    ratio = settings["hash_rsv_ratio"]
    if not isinstance(ratio, (int, float)) or not ratio >= 2:
        raise InputError(f"settings.hash_rsv_ratio: {ratio!r} is not a number of at least 2")


def layer_config(proposed: Any, geometry: Geometry, settings: dict[str, Any]) -> Any:
    """A copy of the engine's default or of its tuner's proposal, which other layers share."""
    config = proposed.copy()
    config.update({name: settings[name] for name in TUNABLE if settings[name] is not None})
    config.dataflow = type(config.dataflow)[settings["dataflow"]]
    config.kmap_mode = settings["kmap_mode"] if _hashmap_is_exact(geometry) else ON_THE_FLY
    config.downsample_mode = "spconv"  # "minkowski" would make every dilating layer a floor layer
    config.ifsort = config.ifsort and settings["dataflow"] == "ImplicitGEMM"
    config.split_mask_num = _splits(geometry.volume, config.split_mask_num) if config.ifsort else 1
    config.split_mask_num_bwd = _splits(geometry.volume, config.split_mask_num_bwd)
    return config


def _hashmap_is_exact(geometry: Geometry) -> bool:
    """That mode ignores padding, floors if every stride is 1 or the kernel's size, and has room for 256 taps."""
    if geometry.kind != "dilating":
        return True
    centred = all(p == (k - 1) // 2 for k, p in zip(geometry.kernel, geometry.padding))
    floors = all(s in (1, k) for k, s in zip(geometry.kernel, geometry.stride))
    return centred and not floors and geometry.volume <= 256


def _splits(taps: int, wanted: int) -> int:
    """The nearest number of splits at which each has some taps, and no more than its mask has bits."""
    taps_each = min(-(-taps // wanted), MASK_BITS)
    return -(-taps // taps_each)
