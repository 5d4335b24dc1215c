"""spconv-triton: spconv's API, quirks included, on Triton kernels."""

from __future__ import annotations

from typing import ClassVar

from .spconv import Spconv


class SpconvTriton(Spconv):
    package = "spconv_triton"
    in_kernel = frozenset({"bias"})  # its ReLU is torch's, after the kernel
    precisions: ClassVar = {"cuda": ("fp32", "tf32", "fp16")}
