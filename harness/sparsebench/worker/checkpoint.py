"""Reading the authors' checkpoints into our layout, without running any code that they hold."""

from __future__ import annotations

import argparse
import math
import pickle
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy as np
import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays
from sparsebench.worker.layers import Backbone, DenseUp, Unit

# Where spconv has kept a weight's output channels (K), kernel axes (RS) and input channels (C).
SPCONV_LAYOUTS = ("KRSC", "RSCK", "RSKC")
BOOKKEEPING = re.compile(r"num_batches_tracked$|^(optimizer|scheduler|epoch$|global_step$)")


@dataclass(frozen=True)
class Entry:
    key: str  # in our state dict
    shape: tuple[int, ...]  # in our layout
    sparse: bool = False  # a sparse convolution's weight
    row: bool = False  # stored as (1, channels)
    swapped: bool = False  # stored as (in, out, ...)

    def stored_shape(self, layout: str) -> tuple[int, ...]:
        if self.swapped:
            return self.shape[1], self.shape[0], *self.shape[2:]
        if not self.sparse:
            return (1, *self.shape) if self.row else self.shape
        out, channels, *kernel = self.shape
        if layout not in SPCONV_LAYOUTS:
            return (channels, out) if math.prod(kernel) == 1 else (math.prod(kernel), channels, out)
        return {
            "KRSC": (out, *kernel, channels),
            "RSCK": (*kernel, channels, out),
            "RSKC": (*kernel, out, channels),
        }[layout]

    def to_ours(self, stored: np.ndarray, layout: str) -> np.ndarray:
        if not self.sparse:
            return stored.swapaxes(0, 1) if self.swapped else stored.reshape(self.shape)
        out, channels, *kernel = self.shape
        if math.prod(kernel) == 1:  # spconv reads this memory as (in, out), whatever shape it declares
            return stored.reshape(channels, out).T.reshape(self.shape)
        if layout == "torchsparse" and math.prod(kernel) % 2 == 0:  # then the last axis runs fastest
            stored, layout = stored.reshape(*kernel, channels, out), "RSCK"
        if layout not in SPCONV_LAYOUTS:  # the first axis runs fastest
            return stored.reshape(*reversed(kernel), channels, out).T
        axes = {"KRSC": (0, -1), "RSCK": (-1, -2), "RSKC": (-2, -1)}[layout]
        return np.moveaxis(stored, axes, (0, 1))


def convert(backbone: Backbone, path: Path, prefix: str | None, layout: str | None) -> dict[str, np.ndarray]:
    """Return the backbone's state dict, filled from a checkpoint."""
    stored = read_checkpoint(path)
    state = {key: value.numpy() for key, value in backbone.state_dict().items()}
    styles = {style: _entries(backbone, style) for style in (backbone.checkpoint_style, *backbone.other_styles)}
    style = max(styles, key=lambda style: max(_votes(stored, styles[style][0]).values(), default=0))
    body, encoder = styles[style]
    prefix = _find_prefix(stored, body, prefix)
    found = {prefix + name: entry for name, entry in body.items()}
    # A detector keeps its point encoder beside the backbone.
    beside = prefix[: prefix.rstrip(".").rfind(".") + 1]
    home = prefix if any(prefix + name in stored for name in encoder) else beside
    found.update({home + name: entry for name, entry in encoder.items()})

    _refuse("is missing", [name for name in found if name not in stored])
    unused = tuple(prefix + start for start in backbone.unused_entries)
    spare = [name for name in stored if name.startswith(prefix) and name not in found and not name.startswith(unused)]
    _refuse("is not used by this backbone", [name for name in spare if not BOOKKEEPING.search(name)])
    layout = _find_layout(stored, found, style, layout)
    _refuse("is not finite", [name for name in found if not np.isfinite(stored[name]).all()])
    for name, entry in found.items():
        state[entry.key] = np.ascontiguousarray(entry.to_ours(stored[name], layout), state[entry.key].dtype)
    return state


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """Every tensor in the file, under its path through nested dictionaries."""
    try:
        if path.suffix == ".npz":
            return load_arrays(path)
        with torch.serialization.safe_globals(_plain_data()):
            return dict(_tensors(torch.load(path, map_location="cpu", weights_only=True), ""))
    except (
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        EOFError,
        ValueError,
        LookupError,
    ) as error:
        code = re.search(r"GLOBAL (\S+)", str(error))
        if code:
            raise InputError(
                f"it holds a pickled {code[1]}, and loading that could run code. "
                "Save the state dict alone: torch.save(model.state_dict(), ...)"
            ) from None
        raise InputError("it is not a readable torch checkpoint or .npz of arrays; is it complete?") from None


def _plain_data() -> list[Any]:
    """Containers that training scripts put in checkpoints, which hold numbers and no code."""
    rebuilders = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    renamed = [(function, f"numpy.core.multiarray.{function.__name__}") for function in rebuilders]  # type: ignore[union-attr]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    logs = [(_Discarded, name) for name in ("mmengine.logging.history_buffer.HistoryBuffer", "builtins.getattr")]
    return [*rebuilders, *renamed, *dtypes, np.dtype, np.ndarray, argparse.Namespace, *logs]


class _Discarded:
    """Stands in for the training logs in mmengine's checkpoints, and for the getattr that fetches their methods."""

    def __init__(self, *_: object) -> None:
        pass


def _tensors(value: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, torch.Tensor):
        yield name, value.detach().float().numpy()
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield name, value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _tensors(inner, f"{name}.{key}" if name else str(key))


def _entries(backbone: Backbone, style: str) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """The entries of the backbone proper and of its point encoder, by the authors' names."""
    minkowski, weight = style == "minkowski", "weight" if style == "spconv" else "kernel"
    modules: dict[str, nn.Module] = dict(backbone.named_modules())
    body: dict[str, Entry] = {}
    encoder: dict[str, Entry] = {}
    for key, value in backbone.state_dict().items():
        path, _, leaf = key.rpartition(".")
        if leaf == "num_batches_tracked":
            continue
        owner, outer = modules[path], modules[path.rpartition(".")[0]]
        name, entry = key, Entry(key, tuple(value.shape))
        if isinstance(owner, Unit) and owner.sparse:
            name = f"{backbone.name_in(style, owner.name)}.{weight if leaf == 'weight' else leaf}"
            entry = Entry(key, entry.shape, sparse=leaf == "weight", row=minkowski)
        elif isinstance(owner, Unit):
            name = f"{backbone.name_in(style, owner.name)}.{leaf}"
            entry = Entry(key, entry.shape, swapped=isinstance(owner, DenseUp) and leaf == "weight")
        elif isinstance(outer, Unit) and outer.norm_spec:
            wrapped = ".bn" if minkowski and outer.sparse else ""
            name = f"{backbone.name_in(style, outer.norm_spec.name)}{wrapped}.{leaf}"
        (encoder if key.startswith("point_encoder.") else body)[name] = entry
    return body, encoder


def _votes(stored: Mapping[str, np.ndarray], entries: Mapping[str, Entry]) -> Counter[str]:
    """How many of the entries lie under each prefix."""
    votes: Counter[str] = Counter()
    for name in stored:
        starts = [0] + [dot.end() for dot in re.finditer(r"\.", name)]
        votes.update(name[:start] for start in starts if name[start:] in entries)
    return votes


def _find_prefix(stored: Mapping[str, np.ndarray], entries: Mapping[str, Entry], given: str | None) -> str:
    if given is not None:
        return given if not given or given.endswith(".") else f"{given}."
    votes = _votes(stored, entries)
    if not votes:
        raise InputError(
            f"it has none of this backbone's entries, such as {next(iter(entries))}; is it another network's?"
        )
    best = [prefix for prefix, count in votes.items() if count == max(votes.values())]
    if len(best) > 1:
        raise InputError(
            f"it holds the backbone {len(best)} times, under {' and '.join(map(repr, best[:4]))}. "
            "Choose one with `checkpoint: {prefix: ...}` in a workload file"
        )
    return best[0]


def _find_layout(stored: Mapping[str, np.ndarray], entries: Mapping[str, Entry], style: str, given: str | None) -> str:
    layouts = [style] if style != "spconv" else [given] if given else list(SPCONV_LAYOUTS)
    misfits = {
        layout: [name for name, entry in entries.items() if stored[name].shape != entry.stored_shape(layout)]
        for layout in layouts
    }
    closest = min(layouts, key=lambda layout: len(misfits[layout]))
    if misfits[closest]:
        name = misfits[closest][0]
        _refuse(f"has shape {stored[name].shape}, not {entries[name].stored_shape(closest)}", misfits[closest])
    fitting = [layout for layout in layouts if not misfits[layout]]
    if len(fitting) > 1:
        example = next(name for name, entry in entries.items() if entry.sparse)
        raise InputError(
            f"shapes such as {example} {stored[example].shape} fit spconv's layouts {' and '.join(fitting)} alike. "
            "Say which with `checkpoint: {layout: ...}` in a workload file"
        )
    return closest


def _refuse(fault: str, names: list[str]) -> None:
    if names:
        more = f" ({len(names) - 1} more: {', '.join(names[1:4])}{', ...' * (len(names) > 4)})" if names[1:] else ""
        raise InputError(f"entry {names[0]} {fault}{more}")
