"""An engine that compiles its kernels on first use."""

import uuid

COMPILING = """
from pathlib import Path

import numpy as np

from .reference import Reference


class Compiling(Reference):
    def tensor(self, *arguments):
        kernels = Path(__file__).parent / "__pycache__" / "{name}.kernels"
        if not kernels.exists():
            self.compiler = np.ones(50_000_000, np.uint8)
            kernels.touch()
        return super().tensor(*arguments)
"""


def test_the_compilers_memory_is_not_taken_for_the_engines(project):
    project.write("adapters/compiling.py", COMPILING.format(name=uuid.uuid4().hex))
    project.write("envs/compiling.yaml", {"adapter": "compiling"})
    project.measure(["compiling"])
    assert 0 < project.cases()["compiling"].memory.peak_mb < 25
