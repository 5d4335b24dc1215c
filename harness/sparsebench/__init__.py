"""Benchmarks of sparse-convolution engines in which a speed counts only if the answer was right."""

__version__ = "0.1.0"
