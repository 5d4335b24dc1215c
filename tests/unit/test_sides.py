"""The lines between the sides, where import-linter (pyproject.toml) cannot hold them.

It cannot forbid all packages but a few, and it reads neither the plug-ins nor the syntax.
"""

import ast
import re
import sys

import pytest

from support.paths import ROOT

PACKAGE = ROOT / "harness" / "sparsebench"
COMMON = sorted((PACKAGE / "common").rglob("*.py"))
WORKER = sorted((PACKAGE / "worker").rglob("*.py"))
STATION = sorted((PACKAGE / "station").rglob("*.py"))
PLUGINS = sorted([*(ROOT / "adapters").rglob("*.py"), *(ROOT / "workloads").rglob("*.py")])
DRIVER = sorted(set(PACKAGE.rglob("*.py")) - {*COMMON, *WORKER})


def imports(path):
    """Absolute imports, as `numpy` or `sparsebench.common`."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    tops = {".".join(name.split(".")[: 2 if name.startswith("sparsebench.") else 1]) for name in names}
    return tops - sys.stdlib_module_names


def libraries(files):
    return {name for path in files for name in imports(path) if not name.startswith("sparsebench.")}


def test_code_for_both_sides_needs_only_numpy():
    assert libraries(COMMON) == {"numpy"}


def test_the_worker_needs_only_torch_and_numpy():
    assert libraries(WORKER) == {"numpy", "torch", "safetensors"}  # the last only to read such a file


def test_the_station_needs_only_numpy_and_what_is_shipped_with_it():
    assert libraries(STATION) <= {"numpy", "pynvml"}


def test_plugins_take_nothing_from_the_driver():
    ours = {name for path in PLUGINS for name in imports(path) if name.startswith("sparsebench")}
    assert ours == {"sparsebench.common", "sparsebench.worker"}


def test_the_driver_imports_no_engine():
    assert not libraries(DRIVER) & {"spconv", "MinkowskiEngine", "torchsparse", "triton"}


@pytest.mark.parametrize("path", COMMON + WORKER + STATION + PLUGINS, ids=lambda path: path.stem)
def test_the_worker_side_is_python_38(path):
    assert ast.parse(path.read_bytes(), feature_version=(3, 8)).body


def test_the_harness_names_no_backbone():
    named = re.compile("minkloc|minkunet|pillarnet|voxelnext|centerpoint", re.I)
    assert [path.name for path in PACKAGE.rglob("*.py") if named.search(path.read_text())] == []
