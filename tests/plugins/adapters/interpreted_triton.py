"""spconv-triton's real kernels on the CPU, under Triton's interpreter, by the code path that CUDA takes."""

from __future__ import annotations

import importlib
from typing import Any, ClassVar

import torch

from .spconv_triton import SpconvTriton


class InterpretedTriton(SpconvTriton):
    fuses_on = ("cpu",)
    trains_on: ClassVar = ("cpu",)
    precisions: ClassVar = {"cpu": ("fp32", "fp16")}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        super().__init__(device, precision, settings)
        torch.Tensor.is_cuda = True  # the engine asserts it, and the interpreter reads host memory
        torch.cpu.get_device_properties = lambda _: None  # its backward pass asks how many multiprocessors there are
        autotuner = importlib.import_module("triton.runtime").Autotuner
        for name in ("gemm", "pair_kernels"):
            for kernel in vars(importlib.import_module(f"{self.package}.pytorch._impl.{name}")).values():
                if isinstance(kernel, autotuner):
                    del kernel.configs[1:]  # choosing among several would time them on a GPU
