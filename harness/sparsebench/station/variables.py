"""The environment variables of a worker: those that make a measurement fair, and those that can change one."""

from __future__ import annotations

import os
import re
from typing import Dict, Mapping, Optional

Variables = Dict[str, Optional[str]]
"""A variable that is None is removed."""

# Left to itself, glibc hands memory back and faults it in again on every pass in some processes, and not in others.
STEADY_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_THRESHOLD_": "33554432",
    "MALLOC_TOP_PAD_": "67108864",
}
# For the memory probe: freed blocks go straight back to the kernel, so that the resident size follows the live data.
EXACT_MEMORY: Variables = {
    "MALLOC_TRIM_THRESHOLD_": "0",
    "MALLOC_MMAP_THRESHOLD_": "16384",
    "MALLOC_TOP_PAD_": None,
    "MALLOC_MMAP_MAX_": None,
    "GLIBC_TUNABLES": None,
    "NUMPY_MADVISE_HUGEPAGE": "0",
}
STEERING = re.compile(
    r"(MALLOC|GLIBC|MIMALLOC|TCMALLOC|JE|LD|THP"  # allocators and the loader
    r"|OMP|GOMP|KMP|TBB|MKL|MKLDNN|OPENBLAS|GOTO|GOTOBLAS|BLIS|DNNL|ONEDNN|LRU_CACHE|FBGEMM|NPY|NUMPY|NUMBA"
    r"|ATEN|TORCH\w*|PYTORCH|CUDA|CUBLAS\w*|CUDNN|TRITON|SPCONV|CUMM)_\w+"
    r"|PYTHON(MALLOC|OPTIMIZE|DEVMODE|TRACEMALLOC|_GIL|_JIT)"
)
NOT_RECORDED = re.compile(r".*(_NUM_THREADS|_VISIBLE_DEVICES|TOKEN|SECRET|PASSWORD|_KEY).*")


def inherited() -> dict[str, str]:
    """The user's variables, less those that would bring the driver's packages along."""
    return {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")}


def allocator() -> dict[str, str]:
    """The steady one, but for what the user has set for every engine alike."""
    return {name: os.environ.get(name, value) for name, value in STEADY_ALLOCATOR.items()}


def fair(threads: int, precision: str) -> Variables:
    return {
        **{f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
        "OMP_WAIT_POLICY": "passive",  # spinning threads would slow whichever engine has the turn
        "PYTHONSAFEPATH": None,
        "PYTHONDONTWRITEBYTECODE": None,  # as many images set it; every process would compile the staged code again
        "CUDA_LAUNCH_BLOCKING": None,
        # torch's flags reach neither an engine's own calls of cuBLAS nor Triton, and NVIDIA's images override them.
        "NVIDIA_TF32_OVERRIDE": None if precision == "tf32" else "0",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": None,
        "TRITON_F32_DEFAULT": "tf32" if precision == "tf32" else "ieee",
    }


def steering(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that choose kernels or allocators, and that a job does not set itself."""
    fixed = fair(1, "fp32")
    names = [name for name in sorted(variables) if STEERING.fullmatch(name) and not NOT_RECORDED.fullmatch(name)]
    return {name: variables[name] for name in names if name not in fixed}
