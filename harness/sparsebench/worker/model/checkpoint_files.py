"""The arrays in a torch, safetensors or .npz file, read without running any code that it holds."""

from __future__ import annotations

import pickle
import re
import tarfile
import types
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, Iterator

import numpy as np
import torch

from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays

# What torch.compile, DistributedDataParallel, FSDP and activation checkpointing put around a module's names.
WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
SAVE_ALONE = "Save the state dict alone: torch.save(model.state_dict(), ...)"


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """Every tensor in the file, under its path through nested containers, less any wrappers' names."""
    try:
        found = list(_arrays(_load(path), "", ()))
    except (InputError, MemoryError, OSError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"it is not a readable torch checkpoint, safetensors file or .npz of arrays ({type(error).__name__}); "
            "is it complete?"
        ) from None
    stored: dict[str, np.ndarray] = {}
    for name, array in found:
        first = stored.setdefault(unwrapped(name), array)
        if first is not array and not np.array_equal(first, array):
            raise InputError(f"it holds two different entries for {unwrapped(name)}, one as {name}. {SAVE_ALONE}")
    if not stored:
        raise InputError(f"it holds no tensors that can be read without running pickled code. {SAVE_ALONE}")
    return stored


def unwrapped(name: str) -> str:
    return WRAPPERS.sub("", name)


def _load(path: Path) -> object:
    """By content, since checkpoints go by any ending."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`")
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if all(member.endswith(".npy") for member in members):
            return load_arrays(path)
        if any(member.lower().endswith("/constants.pkl") for member in members):  # torch.load would run it
            raise InputError(f"it is a TorchScript archive, and loading that could run code. {SAVE_ALONE}")
    elif start[8:9] == b"{":  # a header's length, then JSON
        return _load_safetensors(path)
    elif tarfile.is_tarfile(path):  # torch.load would unpack it, as the format of torch 0.1
        raise InputError("it is a tar archive; unpack it, and give the checkpoint inside")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the source code of the classes that are stood in for
        return torch.load(file, map_location="cpu", pickle_module=_INERT_PICKLE)


def _load_safetensors(path: Path) -> object:
    try:
        from safetensors.torch import load
    except ImportError:
        raise InputError(
            "it is a safetensors file, and the reference engine's interpreter cannot import safetensors; "
            "install it there with `pip install safetensors`"
        ) from None
    return load(path.read_bytes())  # load_file maps the file, which training may yet overwrite


class _StandIn:
    """Takes the place of every class and function that a pickle names. It keeps what it is given, and does nothing."""

    dtype = torch.uint8  # torch asks this of a class of storage
    dump_patches = False  # and this of a module's class

    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: object, **_: object) -> _StandIn:  # a pickle does not always call __init__
        self = super().__new__(cls)
        self.arguments, self.state, self.items = arguments, None, {}
        return self

    def __call__(self, *arguments: object) -> _StandIn:
        return _StandIn(*arguments)

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.items[key] = value

    def append(self, value: object) -> None:
        self.items[len(self.items)] = value


class _NumpyArray(_StandIn):
    """numpy's own unpickling can be made to build objects from raw memory, so it gets only floats."""

    def floats(self) -> np.ndarray | None:
        _, shape, dtype, fortran, data = self.state
        code, byte_order = dtype.arguments[0], dtype.state[1]
        if code not in ("f2", "f4", "f8") or not isinstance(data, bytes):
            return None
        values = np.frombuffer(data, np.dtype(code).newbyteorder(byte_order))
        return values.reshape(shape, order="F" if fortran else "C")


# All that a pickle can call, beside _StandIn.
_BUILDERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, state: build(*arguments),
    "numpy.core.multiarray._reconstruct": _NumpyArray,
    "numpy._core.multiarray._reconstruct": _NumpyArray,
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # bytes, in protocol 2
}


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _BUILDERS.get(f"{module}.{name}", _StandIn)


def _unpickle(file: IO[bytes], **options: Any) -> object:
    return _InertUnpickler(file, **options).load()


# torch's `weights_only` refuses a whole file for one unknown class, and torch 1.12 does not have it.
_INERT_PICKLE = types.SimpleNamespace(__name__="pickle", Unpickler=_InertUnpickler, load=_unpickle)


def _arrays(value: object, name: str, ancestors: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, _NumpyArray):
        value = value.floats()
    if isinstance(value, torch.Tensor) and not value.is_complex():
        yield name, value.detach().float().numpy()
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield name, value
    elif id(value) not in ancestors:
        for key, inner in _children(value).items():
            yield from _arrays(inner, f"{name}.{key}" if name else str(key), (*ancestors, id(value)))


def _children(value: object) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if not isinstance(value, _StandIn):
        return {}
    state = value.state
    if not (isinstance(state, dict) and "_modules" in state):
        return value.items
    # A whole module, from torch.save(model).
    unsaved = state.get("_non_persistent_buffers_set", ())
    unsaved = unsaved.arguments[0] if isinstance(unsaved, _StandIn) else unsaved  # a set, in protocol 2
    buffers = {key: buffer for key, buffer in _children(state["_buffers"]).items() if key not in unsaved}
    return {**_children(state["_parameters"]), **buffers, **_children(state["_modules"])}
