"""The graph that a traced pass adds its steps to."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from sparsebench.common.graph import Dense, Graph, Operation, Output, Sites, Step, Window
from sparsebench.worker.geometry import Layer, Level
from sparsebench.worker.probes.origins import Traced


class Inexpressible(Exception):
    """The graph cannot hold a layer. It is no InputError, which would be taken for a fault of the network's code."""


class GraphBuilder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.sites: list[Sites] = []
        self.coords: list[torch.Tensor] = []  # of each of `sites`
        self.arrays: dict[str, np.ndarray] = {}
        self._values: dict[Traced, np.ndarray] = {}

    def start(self, feats: torch.Tensor) -> Traced:
        self.steps.append(Step("input", "input", [], 0, feats.shape[1]))
        self.arrays["input.feats"] = _array(feats)
        return self.measured(Traced(0), feats)

    def _add(self, step: Step, weight: torch.Tensor | None = None, bias: torch.Tensor | None = None) -> Traced:
        number = len(self.steps)
        self.steps.append(step)
        if weight is not None:
            self.arrays[f"{number}.weight"] = _array(weight)
            self.arrays[f"{number}.bias"] = np.zeros(step.channels, np.float32) if bias is None else _array(bias)
        return Traced(number)

    def _following(self, operation: Operation, *inputs: Traced) -> Step:
        """A step that works row by row, named after the latest layer that it reads."""
        latest = self.steps[max(one.step for one in inputs)]
        return Step(operation, latest.name, [one.step for one in inputs], latest.sites, latest.channels)

    def relu(self, x: Traced) -> Traced:
        return self._add(self._following("relu", x))

    def norm(self, x: Traced, scale: torch.Tensor | float, shift: torch.Tensor | float) -> Traced:
        step = self._following("norm", x)
        zeros = torch.zeros(step.channels, dtype=torch.float64)
        return self._add(step, (zeros + scale).flatten(), (zeros + shift).flatten())

    def sum(self, first: Traced, second: Traced) -> Traced | None:
        """None if their rows are not the same sites in every frame."""
        a, b = self.steps[first.step], self.steps[second.step]
        if (a.sites, a.channels) != (b.sites, b.channels):
            return None
        return self._add(self._following("sum", first, second))

    def lies_on(self, x: Traced, coords: torch.Tensor) -> bool:
        return bool(self.coords) and torch.equal(self.coords[self.steps[x.step].sites], coords.long())

    def enter(self, name: str, x: Traced, coords: torch.Tensor, level: Level) -> None:
        """Check that the features which a layer reads still lie where the graph has them."""
        if not self.sites:
            self.sites.append(Sites("input", len(coords), _shape_of(level)))
            self.coords.append(coords.long().clone())
        if not self.lies_on(x, coords) or self.sites[self.steps[x.step].sites].shape != _shape_of(level):
            raise Inexpressible(
                f"{name} reads the features of {self.steps[x.step].name} on sites or a grid that the network's own "
                "code has changed"
            )

    def convolution(self, layer: Layer, x: Traced, coords: torch.Tensor, target: Level) -> Traced:
        """Without its residual and ReLU. `coords` are its output's."""
        geometry, sites = layer.geometry, self.steps[x.step].sites
        window = Window(*map(list, (geometry.kernel, geometry.stride, geometry.padding, geometry.spacing)))
        operation: Operation
        if geometry.kind == "subm":
            operation = "subm"
        elif geometry.kind in ("dilating", "floor"):
            made = Sites(layer.name, len(coords), _shape_of(target), sites, window, geometry.kind == "floor")
            operation, sites = "strided", self._number_of(made, coords)
        elif self.sites[sites].window == window:
            operation, sites = "inverse", self.sites[sites].parent
        else:
            raise Inexpressible(
                f"{layer.name} ({geometry}) does not run {self.sites[sites].layer}, which made its sites, backwards "
                "with the same kernel, stride and padding"
            )
        if not torch.equal(self.coords[sites], coords.long()):
            raise Inexpressible(f"{layer.name} outputs sites that the network's own code has chosen")
        step = Step(operation, layer.name, [x.step], sites, len(layer.weight), window)
        return self._add(step, layer.weight, layer.bias)

    def _number_of(self, made: Sites, coords: torch.Tensor) -> int:
        """Layers with the same window on the same sites output the same sites."""
        for number, known in enumerate(self.sites):
            if replace(known, layer=made.layer) == made:
                return number
        self.sites.append(made)
        self.coords.append(coords.long().clone())
        return len(self.sites) - 1

    def measured(self, x: Traced, values: torch.Tensor) -> Traced:
        if not x.shape and values.numel():
            self.steps[x.step] = replace(self.steps[x.step], largest=float(values.abs().max()))
        return x

    def keep(self, x: Traced, values: torch.Tensor) -> None:
        """The graph may end here, and the network may yet change these values in place."""
        if x not in self._values:
            self._values[x] = _array(values)

    def finish(self, ends: dict[Traced, str], beyond: dict[str, str]) -> tuple[Graph, dict[str, np.ndarray]]:
        """`ends` are the graph's outputs, with their names."""
        arrays, outputs = {**self.arrays, "input.coords": self.coords[0].int().numpy()}, []
        for number, (end, name) in enumerate(ends.items()):
            outputs.append(Output(name, end.step, Dense(list(end.order), list(end.shape)) if end.shape else None))
            arrays[f"output{number}.feats"] = self._values[end]
            if not end.shape:
                arrays[f"output{number}.coords"] = self.coords[self.steps[end.step].sites].int().numpy()
        return Graph(self.sites, self.steps, outputs, beyond), arrays


def _shape_of(level: Level) -> list[int] | None:
    return None if level.shape is None else [int(cells) for cells in level.shape]


def _array(values: torch.Tensor) -> np.ndarray:
    return values.detach().to(torch.float32, copy=True).numpy()
