"""What Triton needs of a machine. It would find out only at a kernel's first launch, and crash."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path


def check_triton() -> None:
    """For the constructor of an adapter whose kernels are Triton's. ImportError means unavailable."""
    release = f"{sys.version_info[0]}.{sys.version_info[1]}"
    if importlib.util.find_spec("triton") is None:
        raise ImportError(
            f"Triton is not installed for {sys.executable} (Python {release}). A Jetson's torch does not bring it: "
            "on JetPack 6 or newer, run `python3 -m pip install triton==3.6.0` there. JetPack 5 has no wheel of it"
        )
    if os.environ.get("TRITON_INTERPRET") == "1":  # then nothing is compiled
        return
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        raise ImportError(
            f"Triton compiles its launcher with a C compiler, and there is no {' or '.join(compilers)}. "
            "Set CC, or on Debian or Ubuntu: sudo apt-get install gcc libc6-dev"
        )
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    if not header.exists():
        raise ImportError(
            f"Triton compiles its launcher against {header}, which is missing. "
            f"On Debian or Ubuntu: sudo apt-get install python{release}-dev"
        )
