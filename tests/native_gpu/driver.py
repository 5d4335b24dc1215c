"""Runs the other scripts here, for the tests and for benchmarks/native_counts.py."""

import os
import subprocess
from contextlib import chdir

from native_gpu import TESTS
from sparsebench.common import channel
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.targets.builds import ensure_python

MAIN = """
import importlib, sys
from sparsebench.common import channel
module, function, arguments = channel.decode(sys.stdin.buffer.read())
sys.stdout.buffer.write(channel.encode(getattr(importlib.import_module(module), function)(*arguments)))
"""


def call(script, function, *arguments, cache=None):
    """`cache` replaces Triton's own."""
    with chdir(TESTS / "plugins"):
        target = load_target("cpu")
        python = ensure_python(load_engine("interpreted-native", target), target)
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, [TESTS.parent / "harness", TESTS])),
        "TRITON_INTERPRET": "0" if script == "compiled" else "1",
        **({"TRITON_CACHE_DIR": str(cache)} if cache else {}),
    }
    request = channel.encode([f"native_gpu.{script}", function, arguments])
    return channel.decode(
        subprocess.check_output([python, "-P", "-c", MAIN], input=request, env=os.environ | variables)
    )
