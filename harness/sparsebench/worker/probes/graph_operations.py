"""Which of torch's operations are a step of a graph: norms, sums, ReLUs, and scattering into a dense tensor."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Mapping

import torch

from sparsebench.worker.probes.graph_builder import GraphBuilder
from sparsebench.worker.probes.origins import Origins, Traced

NORMS = ("native_batch_norm", "_native_batch_norm_legit_no_training")
# The orders of a dense tensor's axes that NVIDIA's own exports have. After any other, the graph ends before it.
DENSE_ORDERS = ((0, 1, 2, 4, 3), (0, 1, 4, 2, 3))


def as_step(name: str, arguments: Mapping[str, Any], origins: Origins, graph: GraphBuilder) -> Traced | None:
    """Add one aten operation to the graph, before it runs. None if the graph cannot hold it."""
    first = arguments.get("self", arguments.get("input"))
    if name in ("add", "mul") and origins.of(first) is None:
        if arguments.get("alpha", 1) != 1:
            return None
        first, arguments = arguments["other"], {"other": first}
    if name == "copy" and first.shape == arguments["src"].shape:
        name, first, arguments = "_to_copy", arguments["src"], {"dtype": first.dtype}
    x = origins.of(first)
    if not isinstance(x, Traced):
        return None
    if name == "clone" or (name == "_to_copy" and (arguments.get("dtype") or first.dtype).is_floating_point):
        return x
    if x.shape:
        return _dense_view(name, arguments, x, first, graph)
    if name == "relu" or (name in ("clamp", "clamp_min") and _is_relu(arguments)):
        return graph.relu(x)
    other = origins.of(arguments.get("other"))
    if name == "add" and isinstance(other, Traced) and not other.shape and arguments.get("alpha", 1) == 1:
        return graph.sum(x, other)
    constants = [value for value in arguments.values() if value is not first]
    if all(origins.of(value) is None and _by_channel(value, first) for value in constants):
        scale_and_shift = _as_norm(name, arguments, first)
        if scale_and_shift is not None:
            return graph.norm(x, *scale_and_shift)
    return None


def as_scatter(arguments: Mapping[str, Any], origins: Origins, graph: GraphBuilder) -> Traced | None:
    """The dense tensor, channels first, if this `index_put` writes rows to their sites in zeros with channels last."""
    grid, indices, x = arguments["self"], arguments["indices"], origins.of(arguments["values"])
    if not (graph.sites and isinstance(x, Traced) and not x.shape) or origins.of(grid) or grid.any():
        return None
    step = graph.steps[x.step]
    sites = graph.sites[step.sites]
    if sites.shape is None or grid.shape != (1, *sites.shape, step.channels):
        return None
    if any(column is None or column.shape != (sites.count,) for column in indices):
        return None
    if not graph.lies_on(x, torch.stack(list(indices), dim=1)):
        return None
    return Traced(x.step, tuple(range(grid.dim())), (1, step.channels, *sites.shape))


def _is_relu(arguments: Mapping[str, Any]) -> bool:
    low = arguments.get("min")
    return isinstance(low, (int, float)) and low == 0 and arguments.get("max") is None


def _by_channel(value: object, rows: torch.Tensor) -> bool:
    channels = rows.shape[1]
    return not isinstance(value, torch.Tensor) or value.shape in ((), (1,), (1, 1), (channels,), (1, channels))


def _as_norm(name: str, arguments: Mapping[str, Any], rows: torch.Tensor) -> tuple[Any, Any] | None:
    if name in NORMS and not arguments.get("training"):
        weight, bias = arguments["weight"], arguments["bias"]
        scale = (1 if weight is None else weight) / torch.sqrt(arguments["running_var"].double() + arguments["eps"])
        return scale, (0 if bias is None else bias) - arguments["running_mean"] * scale
    other = arguments.get("other")
    if other is None or other is rows or arguments.get("rounding_mode"):
        return None
    if name in ("add", "sub"):
        return 1.0, other * arguments.get("alpha", 1) * (1 if name == "add" else -1)
    if name in ("mul", "div"):
        return other if name == "mul" else 1 / other, 0.0
    return None


def _dense_view(
    name: str, arguments: Mapping[str, Any], x: Traced, tensor: torch.Tensor, graph: GraphBuilder
) -> Traced | None:
    if name in ("view", "_unsafe_view") and "size" in arguments:
        sizes = arguments["size"]
        rest = tensor.numel() // max(1, abs(math.prod(sizes)))
        return replace(x, shape=tuple(rest if size == -1 else size for size in sizes))
    step = graph.steps[x.step]
    scattered = (1, step.channels, *(graph.sites[step.sites].shape or ()))
    if name == "permute" and x.shape == tuple(scattered[axis] for axis in x.order):
        order = tuple(x.order[axis] for axis in arguments["dims"])
        if order in DENSE_ORDERS or order == tuple(sorted(order)):
            return replace(x, order=order, shape=tuple(scattered[axis] for axis in order))
    return None
