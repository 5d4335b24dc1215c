"""A user's module as a Backbone."""

from __future__ import annotations

import importlib
import inspect
import operator
from contextlib import nullcontext
from types import ModuleType
from typing import Any, Callable

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ModelSpec, NetworkSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.dropin.api import LOOK_ALIKES, Input, api_of
from sparsebench.worker.dropin.casting import casting
from sparsebench.worker.dropin.errors import told
from sparsebench.worker.dropin.features import plain, value_of
from sparsebench.worker.dropin.fused import Units
from sparsebench.worker.dropin.imports import Imports
from sparsebench.worker.dropin.layers import Sparse, SparseLayer
from sparsebench.worker.dropin.outputs import Returned, named
from sparsebench.worker.dropin.running import CURRENT, MustBeEager, Run, seeded
from sparsebench.worker.layers import Backbone, Unit
from sparsebench.worker.tensor import Outputs, Pass, SparseTensor

CPU = torch.device("cpu")
_IMPORTED: dict[str, Imports] = {}  # some code bases register their classes, and so cannot be imported twice


def build_model(spec: NetworkSpec, seed: int = 0) -> Model:
    """With whatever weights its own code gives it."""
    assert spec.model is not None
    if repr(spec.model) not in _IMPORTED or _IMPORTED[repr(spec.model)].edited:
        _IMPORTED[repr(spec.model)] = Imports(spec.model, stand_in=True)
    imports = _IMPORTED[repr(spec.model)]
    for_card: list[torch.Tensor] = []
    try:
        with imports.importing(), casting(CPU, torch.float32, set(), for_card):
            module = build_module(spec.model, spec.options, seed)
    except Exception as error:
        raise told(error) from None
    return Model(spec, module, imports, for_card)


def build_module(model: ModelSpec, options: dict[str, Any], seed: int) -> nn.Module:
    """Call the user's class or function."""
    with seeded(seed, CPU):
        source = importlib.import_module(model.module)
    try:
        make = operator.attrgetter(model.name)(source)
    except AttributeError:
        raise InputError(f"model: {source.__file__ or model.module} defines nothing named {model.name}") from None
    if isinstance(make, nn.Module) or not callable(make):
        raise InputError(f"model: {model.name} must be a class or a function, not a {type(make).__name__}")
    signature = inspect.signature(make)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise InputError(f"network: {model.name} {error} (it takes: {', '.join(signature.parameters)})") from None
    with seeded(seed, CPU):
        module = make(**options)
    if not isinstance(module, nn.Module):
        raise InputError(f"model: {model.name} returned a {type(module).__name__}, not a torch module")
    try:
        inspect.signature(module.forward).bind(None)
    except TypeError as error:
        raise InputError(
            f"model: {type(module).__name__}.forward must take one argument, the sparse tensor ({error}). "
            "Wrap it in a module that does"
        ) from None
    module.eval()  # some `train` methods return nothing
    return module


@torch.inference_mode()
def _restore(saved: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    for tensor, values in saved:
        if tensor.shape == values.shape and not torch.equal(tensor, values):
            tensor.copy_(values)


class Model(Backbone):
    """Its only children are its units. The user's own module, which keeps its weights, is `module`."""

    module: nn.Module

    def __init__(self, spec: NetworkSpec, module: nn.Module, imports: Imports, for_card: list[torch.Tensor]) -> None:
        super().__init__(len(spec.voxels.features))
        vars(self)["module"] = module
        self.spec, self._imports, self._for_card = spec, imports, for_card
        self.layers = {path: one for path, one in module.named_modules() if isinstance(one, SparseLayer)}
        self.package = self._package()
        self.engine = LOOK_ALIKES[self.package]  # the one that it was written for
        self.units = Units(module, self._bind)
        self.watchers: list[Callable[[Unit], None]] = []  # each is told of every new unit
        self._adapter: Adapter | None = None
        self.eager = False  # set for good once a pass has failed with waiting work, and passed without
        self._strict: set[Any] = set()
        self._coarsest: dict[int, tuple[int, ...]] = {}

    def _package(self) -> str:
        packages = sorted({layer.package for layer in self.layers.values()} or self._imports.packages)
        if not packages:
            raise InputError(f"model: it uses none of {', '.join(LOOK_ALIKES)}")
        if len(packages) > 1:
            raise InputError(f"model: it must be built from one engine's layers, but it uses {' and '.join(packages)}")
        return packages[0]

    def place(self, adapter: Adapter) -> None:
        """Onto an engine. Sparse weights and norms keep 32 bits or more, since they are folded first."""
        self._adapter = adapter
        self.module.to(adapter.device, torch.promote_types(adapter.dtype, torch.float32))
        for module in self.module.modules():
            own = list(module.parameters(recurse=False))
            if not isinstance(module, SparseLayer) and any(value.dim() > 1 for value in own):
                for value in filter(torch.is_floating_point, own):
                    value.data = value.data.to(adapter.dtype)
        for tensor in self._for_card:
            tensor.data = tensor.data.to(adapter.device)
        for layer in self.layers.values():
            for geometry in layer.geometries():
                adapter.expect(geometry)
        self.units = Units(self.module, self._bind)

    def _bind(self, unit: Unit) -> None:
        assert self._adapter is not None
        with seeded(0, CPU):  # an engine draws weights for its own layers, and the model's next draw must not move
            unit.bind(self._adapter)
        for watcher in self.watchers:
            watcher(unit)

    def unbound(self) -> Backbone:
        """The units that passes have met so far, made anew from the model's weights."""
        backbone = Backbone(self.in_channels)
        backbone.add_module("units", nn.ModuleList(self.units.unbound()))
        return backbone

    def forward(self, x: SparseTensor) -> Outputs:
        return self.run(Input(x.coords, x.feats, x.level.shape, x.level.batch_size), x.within)

    def run(self, given: Input, within: Pass) -> Outputs:
        if within.adapter is not self._adapter:
            self.place(within.adapter)
        before = self.eager, self.units
        buffers = [(one, one.clone()) for one in self.module.buffers()] if self.units.first_pass else []
        while True:
            run = Run(given, within, self.units, self._imports, self.eager, self._coarsest)
            try:
                return self._pass(run)
            except Exception as error:
                if run.failure is not None:
                    raise run.failure from None
                _restore(buffers)  # or a norm in training mode would count this frame twice
                if run.misplaced:
                    continue
                if self.eager:
                    self.eager, self.units = before
                    raise told(error) from None
                # Compiled code may have met a matrix that had no values yet.
                self.eager, self.units = True, Units(self.module, self._bind)

    def _pass(self, run: Run) -> Outputs:
        device, dtype = run.within.adapter.device, run.within.adapter.dtype
        expected = device.type == "cuda" and dtype == torch.float32
        token = CURRENT.set(run)
        try:
            with self._imports.active(), seeded(0, device), torch.inference_mode(False), torch.no_grad():
                package = importlib.import_module(self.package)
                self.units.start_pass()
                copy = run.frame.copy()
                with nullcontext() if expected else casting(device, dtype, self._strict):
                    returned = self.module(api_of(self.package).tensor(package, copy))
                    outputs = named(returned, lambda value: self._sparse(package, value))
                for finish in list(run.unfinished.values()):  # the model as written computes these too
                    finish()
        finally:
            CURRENT.reset(token)
            run.state.clear()  # or a cycle would keep the pass's tensors until Python's next collection
        if run.failure is not None or run.bypassed or run.misplaced:  # and the model has caught the error
            raise MustBeEager
        if run.too_late:
            raise MustBeEager
        self.units.end_pass()
        return outputs

    def _sparse(self, package: ModuleType, output: Any) -> SparseTensor | None:
        held = output.rows_and_feats() if isinstance(output, Sparse) else None
        value = held and value_of(held[1])
        if held and value and value.rows is held[0] and value.dtype == value.run.within.adapter.dtype:
            return value.tensor()
        found = api_of(self.package).read(package, output)
        return found and Returned(found[0], plain(found[1]))
