"""Which TorchSparse a model was written for. 1.4 and 2.1 share their names, and differ in what some of them mean."""

from __future__ import annotations

import ast
import sys
from enum import Enum
from pathlib import Path
from typing import Any, Iterator

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ModelSpec

PACKAGE = "torchsparse"
OLD, NEW = "1.4", "2.1"
OWN_NAMES = {
    OLD: {"cmaps", "kmaps"},
    NEW: {"_caches", "conv_config", "generative", "set_conv_mode", "set_kmap_mode", "spatial_range", "tensor_cache"},
}


class Dataflow(Enum):
    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2
    CodedCSR = 3


class ConvMode(Enum):
    mode0 = 0
    mode1 = 1
    mode2 = 2


class Config(dict):
    """2.1's settings of a convolution. Only the two modes change a result."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def copy(self) -> Config:
        return Config(self)


class Release:
    """One model's release, and the settings that its code has made."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self.known = declared(spec)
        self.default_config = Config(
            kmap_mode="hashmap_on_the_fly",
            downsample_mode="spconv",
            dataflow=Dataflow.ImplicitGEMM,
            ifsort=False,
            split_mask_num=1,
            split_mask_num_bwd=3,
            epsilon=0.0,
            mm_thresh=0,
            FOD_fusion=True,
        )
        self.global_config: dict[str, Any] | None = None
        self._signs: dict[str, set[str]] = {}  # by where they were seen
        self._imported = 0  # the number of modules when it last looked

    def find(self) -> str | None:
        """As the workload says; or else by the names in the model's imported files, if all are one release's."""
        if self.known is None:
            if self._imported != len(sys.modules):
                self._imported = len(sys.modules)
                for file in set(self._files()) - set(self._signs):
                    self._signs[file] = _signs_in(Path(file).read_bytes())
            signs = set().union(*self._signs.values())
            self.known = signs.pop() if len(signs) == 1 else None
        return self.known

    def shown(self, number: str) -> None:
        """The running model has done something that makes sense only in this release."""
        self._signs[f"as it ran {number}"] = {number}

    def needed_for(self, what: str) -> str:
        found = self.find()
        if found is None:
            raise InputError(
                f"TorchSparse {OLD} and {NEW} differ in {what}, and the model's code does not show which it is for. "
                f"In a workload file, add `written_for: {PACKAGE}@{OLD}` or `written_for: {PACKAGE}@{NEW}`"
            )
        return found

    def config(self, own: dict[str, Any] | None) -> dict[str, Any]:
        return {**self.default_config, **(own or self.global_config or {})}

    def _files(self) -> Iterator[str]:
        folders, root = tuple(f"{folder}/" for folder in self._spec.folders), self._spec.module.partition(".")[0]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            own = name.partition(".")[0] == root or (file.startswith(folders) and "/site-packages/" not in file)
            if own and file.endswith(".py") and not name.startswith(__name__.partition(".")[0]):
                yield file


def release() -> Release:
    found: Release = sys.modules[PACKAGE].release
    return found


def declared(spec: ModelSpec) -> str | None:
    if spec.written_for is None:
        return None
    name, _, version = spec.written_for.partition("@")
    if name != PACKAGE or minor(version) not in (OLD, NEW):
        raise InputError(f"written_for: {spec.written_for} must be {PACKAGE}@{OLD} or {PACKAGE}@{NEW} for this model")
    return minor(version)


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _signs_in(source: bytes) -> set[str]:
    if PACKAGE.encode() not in source:
        return set()
    return {sign for node in ast.walk(ast.parse(source)) for sign in _signs_of(node)}


def _signs_of(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Call) and (_name(_owner(node.func)), _name(node.func)) == ("spnn", "Conv3d"):
        yield from (NEW for keyword in node.keywords if keyword.arg == "padding")
    elif isinstance(node, (ast.Attribute, ast.keyword, ast.alias)):
        if _name(_owner(node)) != "_caches":  # 2.1 keeps its cmaps and kmaps there
            yield from (number for number, names in OWN_NAMES.items() if _name(node) in names)
        if _name(node) == "__version__" and _name(_owner(node)) == PACKAGE:
            yield NEW  # which is what it is told
    elif isinstance(node, ast.ImportFrom) and node.module == PACKAGE:
        yield from (OLD for alias in node.names if alias.name == "PointTensor")  # 2.1 has it in torchsparse.tensor


def _owner(node: ast.AST) -> ast.AST | None:
    return node.value if isinstance(node, ast.Attribute) else None


def _name(node: ast.AST | None) -> str:
    return next((getattr(node, field) or "" for field in ("attr", "id", "arg", "name") if hasattr(node, field)), "")
