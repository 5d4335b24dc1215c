"""spconv-triton: spconv's API, quirks included, on Triton kernels."""

from __future__ import annotations

import importlib
import inspect
from typing import Any, ClassVar

import torch

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.worker.triton_needs import check_triton

from .spconv import Spconv

SWITCHES = ("fp32_accum", "large_kernel_fast_algo")


class SpconvTriton(Spconv):
    package = "spconv_triton"
    in_kernel = frozenset({"bias"})  # its ReLU is torch's, after the kernel
    fuses_in = ("MaskImplicitGemm", "MaskSplitImplicitGemm")
    most_taps: ClassVar = {"MaskSplitImplicitGemm": 32}
    refused: ClassVar = {}
    precisions: ClassVar = {"cuda": ("fp32", "tf32", "fp16")}
    why_not_int8: ClassVar = {}
    defaults: ClassVar = {"algorithm": None, "fp32_accum": True, "large_kernel_fast_algo": False}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        _check_settings({**self.defaults, **settings}, precision)
        if device.type in self.precisions:
            check_triton()
            _check_that_tuning_is_kept()
        super().__init__(device, precision, settings)
        self.constants.SPCONV_ALLOW_FP16_ACCUM = False  # an environment variable would overrule the setting

    def _layer_options(self) -> dict[str, Any]:
        return {name: self.settings[name] for name in SWITCHES}

    def effective_settings(self) -> dict[str, Any]:
        return {**super().effective_settings(), **self._layer_options()}


def _check_settings(settings: dict[str, Any], precision: str) -> None:
    for name in SWITCHES:
        if not isinstance(settings[name], bool):
            raise InputError(f"settings.{name}: {settings[name]!r} is not true or false")
    if settings["large_kernel_fast_algo"] and settings["algorithm"]:
        raise InputError("settings.large_kernel_fast_algo: it has no effect beside `algorithm`; remove one of them")
    if not settings["fp32_accum"] and (precision != "fp16" or settings["algorithm"] == "Native"):
        raise Unsupported("`fp32_accum: false` has an effect only in fp16, and none on the Native algorithm")


def _check_that_tuning_is_kept() -> None:
    """The engine asks Triton to keep its tuning on disk, if that Triton can."""
    triton = importlib.import_module("triton")
    if "cache_results" not in inspect.signature(triton.autotune).parameters:
        raise ImportError(
            f"Triton {triton.__version__} keeps no tuning on disk, so every process would tune each layer again. "
            "Use Triton 3.4 or newer, which torch brings from 2.8 on"
        )
