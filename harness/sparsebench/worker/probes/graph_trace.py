"""One pass on the oracle, traced into a graph.

Sparse layers are seen where they reach the adapter, and the code between them as torch's own operations. So it makes no
difference how a network is written, or when it makes its layers. The graph ends where no sparse layer follows.
"""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Callable, Iterator
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame
from sparsebench.common.graph import Graph
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.adapter import Adapter, Compute, Convolve
from sparsebench.worker.geometry import Geometry, Layer, Level, Pooling
from sparsebench.worker.layers import SparseConv, units
from sparsebench.worker.model.network import start_oracle
from sparsebench.worker.model.training import bound
from sparsebench.worker.probes.graph_builder import GraphBuilder, Inexpressible
from sparsebench.worker.probes.graph_operations import as_scatter, as_step
from sparsebench.worker.probes.origins import Origin, Origins, Traced, Untraced, in_words
from sparsebench.worker.tensor import Outputs, SparseTensor

READS_NO_VALUES = ("new_zeros", "new_ones", "new_empty", "new_full", "zeros_like", "ones_like", "empty_like")
NO_BACKBONE = "none of its outputs comes from a sparse convolution on voxels"
FAMILIAR_NAMES = {"cat": "a concatenation", "index": "a choice of rows", "addmm": "a linear layer"}


def trace(spec: NetworkSpec, frame: Frame) -> tuple[Graph, dict[str, np.ndarray]]:
    """Raises InputError, with the layer's name, if a sparse layer reads what the graph cannot compute."""
    tracer = _Tracer(start_oracle())
    network = bound(spec, tracer.adapter)
    made = units(network.backbone)  # a user's model has none yet
    if made and not any(isinstance(unit, SparseConv) for unit in made):
        raise InputError(NO_BACKBONE)
    uploaded = network.upload(frame)
    tracer.note_sites(uploaded.coords)
    if not frame.per_point:
        tracer.start(uploaded.feats)
    try:
        with tracer.tracing():
            outputs = network.run(uploaded)
    except Inexpressible as error:
        raise InputError(str(error)) from None
    return tracer.finish(outputs)


class _Tracer(TorchDispatchMode):
    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self.adapter, self.graph, self.origins = adapter, GraphBuilder(), Origins()
        self.active = False
        self.in_python: Untraced | None = None  # features that were taken out of torch, where code may branch on them
        self._unit, self._tensor, self._coords = adapter.unit, adapter.tensor, adapter.coords
        self._pooling = adapter.pooling
        vars(adapter).update(unit=self.unit, tensor=self.tensor, coords=self.coords, pooling=self.pooling)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name in ("numpy", "tolist"):  # these two are no operations
                stack.enter_context(mock.patch.object(torch.Tensor, name, self._reading(name)))
            stack.enter_context(self._switched(True))
            stack.enter_context(self)
            yield

    @contextmanager
    def _switched(self, active: bool) -> Iterator[None]:
        before, self.active = self.active, active
        try:
            yield
        finally:
            self.active = before

    def start(self, feats: torch.Tensor) -> None:
        with self._switched(False):
            self.origins.overwrite(feats, self.graph.start(feats))

    def note_sites(self, coords: torch.Tensor) -> torch.Tensor:
        self.origins.note(coords, Untraced("code that reads the sites"))
        return coords

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        if self.active and not self.graph.steps:  # a point encoder has made these
            self.start(feats)
        return self._tensor(coords, feats, level)

    def coords(self, x: Any, level: Level) -> torch.Tensor:
        return self.note_sites(self._coords(x, level))

    def unit(self, layer: Layer) -> Compute:
        with self._switched(False):
            compute = self._unit(layer)

        def traced(x: Any, source: Level, target: Level, residual: torch.Tensor | None) -> Any:
            if not self.active:
                return compute(x, source, target, residual)
            with self._switched(False):
                read = self._rows(layer, self.adapter.feats(x))
                added = None if residual is None else self._rows(layer, residual)
                self.graph.enter(layer.name, read, self._coords(x, source), source)
                y = compute(x, source, target, residual)
                convolved = self.graph.convolution(layer, read, self._coords(y, target), target)
                result = self._with_ending(layer, convolved, added)
                self.origins.overwrite(self.adapter.feats(y), self.graph.measured(result, self.adapter.feats(y)))
                return y

        return traced

    def pooling(self, name: str, geometry: Geometry, how: Pooling) -> Convolve:
        pool = self._pooling(name, geometry, how)

        def traced(x: Any, source: Level, target: Level) -> Any:
            y = pool(x, source, target)
            origin = self.origins.of(self.adapter.feats(y))
            if isinstance(origin, Untraced):
                self.origins.overwrite(self.adapter.feats(y), replace(origin, code=f"{how} pooling ({name})"))
            return y

        return traced

    def _with_ending(self, layer: Layer, convolved: Traced, residual: Traced | None) -> Traced:
        result = convolved if residual is None else self.graph.sum(convolved, residual)
        if result is None:
            raise Inexpressible(f"{layer.name} adds features that lie on other sites than its own")
        return self.graph.relu(result) if layer.relu else result

    def _rows(self, layer: Layer, feats: torch.Tensor) -> Traced:
        origin = self.origins.of(feats)
        if isinstance(origin, Untraced):
            raise Inexpressible(
                f"{layer.name} reads the result of {origin.code}, which no node of libspconv's computes"
            )
        if origin is None or origin.shape:
            raise Inexpressible(f"{layer.name} reads features that come from neither the input nor a sparse layer")
        if self.in_python:
            raise Inexpressible(f"{layer.name} follows {self.in_python.code}, so the layers may depend on their values")
        return origin

    def _reading(self, name: str) -> Callable[..., Any]:
        method = getattr(torch.Tensor, name)

        def read(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
            origin = self.origins.of(tensor) if self.active else None
            with self._switched(False):
                if origin is not None:
                    self._note_python_read(self._untraced(name, [(tensor, origin)]))
                return method(tensor, *arguments, **keywords)

        return read

    def _note_python_read(self, read: Untraced) -> None:
        if read.reads:
            earlier = self.in_python or Untraced(in_words("Python code that reads features"))
            self.in_python = replace(earlier, reads=earlier.reads + read.reads)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.rstrip("_")
        if not self.active or name in READS_NO_VALUES:
            return func(*args, **kwargs)
        inputs = [(tensor, known) for tensor in _tensors_in((args, kwargs)) if (known := self.origins.of(tensor))]
        if not inputs:
            return func(*args, **kwargs)
        with self._switched(False):
            parameters = func._schema.arguments
            arguments = {**{parameter.name: value for parameter, value in zip(parameters, args)}, **kwargs}
            changed = [arguments.get(one.name) for one in parameters if one.alias_info and one.alias_info.is_write]
            if name == "index_put" and (dense := as_scatter(arguments, self.origins, self.graph)):
                result = func(*args, **kwargs)
                self._note_step(dense, result.movedim(-1, 1), in_place=True)
                return result
            if "out" not in arguments and (step := as_step(name, arguments, self.origins, self.graph)):
                result = func(*args, **kwargs)
                self._note_step(step, _tensors_in(result)[0], in_place=bool(changed))
                return result
            origin = self._untraced(name, inputs)
            result = func(*args, **kwargs)
            for tensor in _tensors_in(changed):
                self.origins.overwrite(tensor, origin)
            for tensor in _tensors_in(result):
                self.origins.note(tensor, origin)
            if not changed and not _tensors_in(result):
                self._note_python_read(origin)
            return result

    def _note_step(self, step: Traced, result: torch.Tensor, in_place: bool) -> None:
        self.graph.measured(step, result)
        if not in_place:
            self.origins.note(result, step)
            return
        if step.shape or self.origins.has_other_views(result):  # through which the network may read it unseen
            self.graph.keep(step, result)
        self.origins.overwrite(result, step)

    def _untraced(self, name: str, inputs: list[tuple[torch.Tensor, Origin]]) -> Untraced:
        reads: list[Traced] = []
        earlier = []
        for tensor, origin in inputs:
            if isinstance(origin, Traced):
                self.graph.keep(origin, tensor)
                reads.append(origin)
            elif origin.reads:
                reads += origin.reads
                earlier.append(origin.code)
        code = earlier[0] if earlier else in_words(FAMILIAR_NAMES.get(name, f"torch's {name}"))
        return Untraced(code, tuple(dict.fromkeys(reads)))

    def finish(self, outputs: Outputs) -> tuple[Graph, dict[str, np.ndarray]]:
        ends: dict[Traced, str] = {}
        cuts: list[Traced] = []
        beyond = {}
        for name, output in outputs.items():
            tensor = output.feats if isinstance(output, SparseTensor) else output
            origin = self.origins.of(tensor) or self.in_python
            if isinstance(origin, Traced):
                self.graph.keep(origin, tensor)
                if not isinstance(output, SparseTensor) or self.graph.lies_on(origin, output.coords):
                    ends.setdefault(origin, name)
                    continue
                origin = Untraced("code that changes the sites", (origin,))
            if origin is not None and any(read.step for read in origin.reads):
                cuts += origin.reads
                beyond[name] = origin.code
        for cut in cuts:
            rows = self.graph.steps[cut.step].name
            ends.setdefault(cut, rows if not cut.shape else "bev" if len(cut.shape) == 4 else "dense")
        scattered = {end.step for end in ends if end.shape}  # whose rows would only repeat the dense tensor
        ends = {end: name for end, name in ends.items() if end.step and (end.shape or end.step not in scattered)}
        if not self.graph.sites or not ends:
            raise InputError(NO_BACKBONE)
        return self.graph.finish(ends, beyond)


def _tensors_in(value: object) -> list[torch.Tensor]:
    return [one for one in tree_flatten(value)[0] if isinstance(one, torch.Tensor)]
