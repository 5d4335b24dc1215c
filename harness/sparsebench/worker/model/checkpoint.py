"""Fitting a checkpoint's entries to a backbone, and converting them to our layout."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Mapping

import numpy as np
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.model import Model
from sparsebench.worker.layers import Backbone, DenseUp, Unit
from sparsebench.worker.model.checkpoint_files import read_checkpoint, unwrapped
from sparsebench.worker.model.weights import as_array, state_of
from sparsebench.worker.naming import Naming

# Where spconv has kept a weight's output channels (K), kernel axes (RS) and input channels (C).
SPCONV_LAYOUTS = ("KRSC", "RSCK", "RSKC")
BOOKKEEPING = re.compile(r"num_batches_tracked$|^(optimizer|scheduler|epoch$|global_step$|n_averaged$)")


class Misfit(InputError):
    """The file's names or shapes are not this backbone's."""


@dataclass(frozen=True)
class Entry:
    key: str  # in our state dict
    name: str  # in a checkpoint with the backbone's own names
    shape: tuple[int, ...]  # in our layout
    sparse: bool = False  # a sparse convolution's weight
    row: bool = False  # stored as (1, channels)
    swapped: bool = False  # stored as (in, out, ...)
    optional: bool = False  # a bias before a norm, which some code bases leave out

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
    try:
        if isinstance(backbone, Model):
            return _fit_model(backbone, stored, prefix, layout)
        weights = _fit(backbone, stored, prefix, layout)
    except Misfit as misfit:
        raise InputError(f"{misfit}. {_describe(stored, backbone.known_checkpoints)}") from None
    backbone.check_variant(stored)
    return {
        key: np.ascontiguousarray(weights[key], value.numpy().dtype) if key in weights else value.numpy()
        for key, value in backbone.state_dict().items()
    }


def _fit(
    backbone: Backbone, stored: Mapping[str, np.ndarray], prefix: str | None, layout: str | None
) -> dict[str, np.ndarray]:
    namings = [Naming(backbone.checkpoint_style), *backbone.other_namings()]
    naming = max(namings, key=lambda one: max(_votes(stored, _entries(backbone, one)[0]).values(), default=0))
    body, encoder = _entries(backbone, naming)
    prefix = _find_prefix(stored, body, prefix)
    found = {prefix + name: entry for name, entry in body.items()}
    # A detector keeps its point encoder beside the backbone.
    beside = prefix[: prefix.rstrip(".").rfind(".") + 1]
    home = prefix if any(prefix + name in stored for name in encoder) else beside
    found.update({home + name: entry for name, entry in encoder.items()})

    # A network that was built without these biases is ours with zeros. One that lacks only some is damaged.
    biases = [name for name, entry in found.items() if entry.optional]
    zeros = [] if any(name in stored for name in biases) else [found.pop(name) for name in biases]

    _refuse("is missing", [name for name in found if name not in stored])
    unused = tuple(prefix + start for start in backbone.unused_entries)
    spare = [name for name in stored if name.startswith(prefix) and name not in found and not name.startswith(unused)]
    _refuse("is not used by this backbone", [name for name in spare if not BOOKKEEPING.search(name[len(prefix) :])])
    arrays = {name: naming.adapt(entry.name, stored[name]) for name, entry in found.items()}
    layout = _find_layout(arrays, found, naming.style, layout)
    _refuse("is not finite", [name for name in found if not np.isfinite(arrays[name]).all()], InputError)
    weights = {entry.key: entry.to_ours(arrays[name], layout) for name, entry in found.items()}
    return {**weights, **{entry.key: np.zeros(entry.shape) for entry in zeros}}


def _fit_model(
    model: Model, stored: Mapping[str, np.ndarray], prefix: str | None, layout: str | None
) -> dict[str, np.ndarray]:
    """A user's model keeps its own names and layout. Only spconv's older layouts are converted."""
    own = {key: as_array(value) for key, value in state_of(model.module).items()}
    body = {
        unwrapped(key): _model_entry(model, key, array.shape)
        for key, array in own.items()
        if not key.endswith("num_batches_tracked")
    }
    if not body:
        raise Misfit("the model has no weights to load")
    # A wrapper holds the network under a name of its own, which the checkpoint need not share.
    by_depth = zip(*(name.split(".")[:-1] for name in body))
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, by_depth)]
    starts = ["".join(f"{part}." for part in shared[:depth]) for depth in range(len(shared) + 1)]

    def matches(start: str) -> int:
        votes = _votes(stored, {name[len(start) :]: entry for name, entry in body.items()})
        return max(votes.values(), default=0) if prefix is None else votes[_find_prefix(stored, {}, prefix)]

    start = max(starts, key=matches)
    entries = {name[len(start) :]: entry for name, entry in body.items()}
    home = _find_prefix(stored, entries, prefix)
    found, within = {home + name: entry for name, entry in entries.items()}, home + starts[-1][len(start) :]
    _refuse("is missing", [name for name in found if name not in stored])
    spare = [name for name in stored if name.startswith(within) and name not in found]
    _refuse("is not used by this model", [name for name in spare if not BOOKKEEPING.search(name[len(home) :])])
    if layout is None and all(stored[name].shape == own[entry.key].shape for name, entry in found.items()):
        layout = SPCONV_LAYOUTS[0]  # as `load_state_dict` would take it
    layout = _find_layout(stored, found, "spconv", layout or (None if model.engine == "spconv" else SPCONV_LAYOUTS[0]))
    _refuse("holds NaN", [name for name in found if np.isnan(stored[name]).any()], InputError)
    for name, entry in found.items():
        array = np.moveaxis(entry.to_ours(stored[name], layout), 1, -1) if _moves(entry) else stored[name]
        own[entry.key] = np.array(array, own[entry.key].dtype, order="C").reshape(own[entry.key].shape)
    return own


def _model_entry(model: Model, key: str, shape: tuple[int, ...]) -> Entry:
    path, _, leaf = key.rpartition(".")
    if model.engine == "spconv" and path in model.layers and leaf == model.layers[path].weight_name:
        return Entry(key, key, (shape[0], shape[-1], *shape[1:-1]), sparse=True)
    return Entry(key, key, shape)


def _moves(entry: Entry) -> bool:
    """A 1x1 weight is the same memory in all of spconv's layouts."""
    return entry.sparse and math.prod(entry.shape[2:]) > 1


def _entries(backbone: Backbone, naming: Naming) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """The entries of the backbone proper and of its point encoder, by their names in the checkpoint."""
    minkowski, weight = naming.style == "minkowski", "weight" if naming.style == "spconv" else "kernel"
    modules: dict[str, nn.Module] = dict(backbone.named_modules())
    body: dict[str, Entry] = {}
    encoder: dict[str, Entry] = {}
    for key, value in backbone.state_dict().items():
        path, _, leaf = key.rpartition(".")
        if leaf == "num_batches_tracked":
            continue
        owner, outer, shape = modules[path], modules[path.rpartition(".")[0]], tuple(value.shape)
        name, entry = key, Entry(key, key, shape)
        if isinstance(owner, Unit):
            sparse = owner.sparse and leaf == "weight"
            name = f"{naming.rename(owner.name)}.{weight if sparse else leaf}"
            entry = Entry(
                key,
                f"{owner.name}.{leaf}",
                shape,
                sparse=sparse,
                row=owner.sparse and minkowski,
                swapped=isinstance(owner, DenseUp) and leaf == "weight",
                optional=leaf == "bias" and owner.norm_spec is not None,
            )
        elif isinstance(outer, Unit) and outer.norm_spec:
            wrapped = ".bn" if minkowski and outer.sparse else ""
            name = f"{naming.rename(outer.norm_spec.name)}{wrapped}.{leaf}"
            entry = Entry(key, f"{outer.norm_spec.name}.{leaf}", shape)
        (encoder if key.startswith("point_encoder.") else body)[unwrapped(name)] = entry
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
        return unwrapped(given if not given or given.endswith(".") else f"{given}.")
    votes = _votes(stored, entries)
    if not votes:
        raise Misfit(
            f"it has none of this backbone's entries, such as {next(iter(entries))}, so it is another network's"
        )
    best = [prefix for prefix, count in votes.items() if count == max(votes.values())]
    if len(best) > 1 and 2 * votes[best[0]] > len(entries):  # fewer are names that many networks share
        first, *others = ([stored.get(prefix + name, np.empty(0)) for name in entries] for prefix in best)
        if not all(all(map(np.array_equal, first, other)) for other in others):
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


def _refuse(fault: str, names: list[str], kind: type[InputError] = Misfit) -> None:
    if not names:
        return
    listed = [*names[1:4], "..."] if len(names) > 4 else names[1:]
    more = f" ({len(names) - 1} more: {', '.join(listed)})" if listed else ""
    raise kind(f"entry {names[0]} {fault}{more}")


def _describe(stored: Mapping[str, np.ndarray], known: Mapping[str, str]) -> str:
    """What the file seems to be, or else what it holds."""
    for pattern, description in known.items():
        if any(re.search(rf"(^|\.)(?:{pattern})$", name) for name in stored):
            return f"The file seems to be {description}"
    weights = [name for name, array in stored.items() if array.ndim > 1 and "optimizer" not in name] or list(stored)
    examples = " to ".join(f"{name} {stored[name].shape}" for name in dict.fromkeys([weights[0], weights[-1]]))
    return f"The file's weights run from {examples}"
