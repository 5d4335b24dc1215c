"""Making sure of the GPU before an engine is started on it."""

from __future__ import annotations

import torch

from sparsebench.common.errors import Unsupported

AMPERE = (8, 0)


def check_cuda(precision: str) -> None:
    """torch may see a device on which none of its kernels runs, so one is run. ImportError means unavailable."""
    build = f"torch {torch.__version__}"
    if torch.version.cuda is None:
        raise ImportError(
            f"{build} is built without CUDA; install a CUDA build, which on a Jetson is NVIDIA's own wheel"
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise ImportError(
            f"{build}, built for CUDA {torch.version.cuda}, cannot open the device: {error}. The driver may be too "
            "old for it, or a container may have been started without the GPU (--gpus all, --nv; on a Jetson, "
            "--runtime nvidia and the groups video and render)"
        ) from None
    name, capability = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
    try:
        torch.arange(4, device="cuda").sum().item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise ImportError(
            f"{build} has kernels for {', '.join(torch.cuda.get_arch_list())}, and {name} needs "
            f"sm_{capability[0]}{capability[1]}; install a build for it"
        ) from None
    if precision in ("tf32", "bf16") and capability < AMPERE:  # torch would quietly use fp32 arithmetic
        raise Unsupported(f"{name} has no {precision} arithmetic, which came with Ampere")
