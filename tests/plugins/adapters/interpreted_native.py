"""The native engine's GPU kernels on the CPU, under Triton's interpreter."""

from typing import ClassVar

from .native import Native


class InterpretedNative(Native):
    precisions: ClassVar = {"cpu": ("fp32", "fp16", "int8")}
    kernels_for: ClassVar = {"cpu": "gpu"}
