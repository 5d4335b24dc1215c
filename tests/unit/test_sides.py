"""The line between the driver and the worker."""

import ast
import re
import sys

import pytest

from conftest import ROOT

PACKAGE = ROOT / "harness" / "sparsebench"
COMMON = sorted((PACKAGE / "common").rglob("*.py"))
WORKER = sorted((PACKAGE / "worker").rglob("*.py"))
STATION = sorted([*(PACKAGE / "station").rglob("*.py"), PACKAGE / "terminal.py"])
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


def strays(files, allowed):
    return {str(path.relative_to(ROOT)): found for path in files if (found := imports(path) - allowed)}


def test_code_for_both_sides_needs_only_numpy():
    assert strays(COMMON, {"numpy", "sparsebench.common"}) == {}


def test_the_worker_needs_only_torch_and_numpy():
    optional = {"safetensors"}  # imported only to read such a file
    assert strays(WORKER, {"numpy", "torch", "sparsebench.common", "sparsebench.worker", *optional}) == {}


def test_the_station_needs_only_numpy_and_what_is_shipped_with_it():
    shipped = {"pynvml", "sparsebench.common", "sparsebench.station", "sparsebench.terminal"}
    assert strays(STATION, {"numpy", *shipped}) == {}


def test_plugins_take_nothing_from_the_driver():
    ours = {name for path in PLUGINS for name in imports(path) if name.startswith("sparsebench")}
    assert ours == {"sparsebench.common", "sparsebench.worker"}


def test_the_driver_imports_no_engine_and_no_worker_code():
    used = set().union(*map(imports, DRIVER))
    assert not used & {"torch", "spconv", "MinkowskiEngine", "torchsparse", "triton", "sparsebench.worker"}


@pytest.mark.parametrize("path", COMMON + WORKER + STATION + PLUGINS, ids=lambda path: path.stem)
def test_the_worker_side_is_python_38(path):
    assert ast.parse(path.read_bytes(), feature_version=(3, 8)).body


def test_the_harness_names_no_backbone():
    named = re.compile("minkloc|minkunet|pillarnet|voxelnext|centerpoint", re.I)
    assert [path.name for path in PACKAGE.rglob("*.py") if named.search(path.read_text())] == []
