"""Following a pass from layer to layer, through its kernel maps and whatever lies between."""

from __future__ import annotations

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, ContextManager, Iterator, Sequence

import torch
from torch import nn

from sparsebench.common.profiles import Kind, Span
from sparsebench.worker.clocks import MapClock, now_ms
from sparsebench.worker.model.network import Network
from sparsebench.worker.model.user_model import WrittenNetwork

Marker = Callable[[str], ContextManager[Any]]
"""Opens a named range for a profiler."""


class Timeline(MapClock):
    """Books each moment to the innermost layer or map, or else to the gap after the last layer.

    Unless it is `timed` it only marks, and never waits for the device.
    """

    def __init__(self, device: torch.device, markers: Sequence[Marker] = (), timed: bool = True) -> None:
        super().__init__(device)
        self._markers, self._timed = markers, timed
        self._ms: dict[tuple[Kind, str], float] = defaultdict(float)
        self._open: list[tuple[Kind, str, ExitStack]] = []
        self._gap = "before the first layer"
        self.booked_until_ms = 0.0

    @property
    def spans(self) -> list[Span]:
        return [Span(kind, name, ms) for (kind, name), ms in self._ms.items()]

    @contextmanager
    def whole_pass(self) -> Iterator[None]:
        with self._marked("pass"):
            self.booked_until_ms = now_ms(self.device)
            yield
            self._book()

    def enter_layer(self, name: str) -> None:
        self._enter("layer", name, name)

    def leave_layer(self, name: str, output: object = None) -> None:
        self._leave()
        self._gap = f"after {name}"

    @contextmanager
    def span(self, new_map: bool = True) -> Iterator[None]:
        kind, name = self._place
        if kind == "map":
            yield
            return
        self._enter("map", name, f"kernel map: {name}")
        try:
            yield
        finally:
            self._leave()

    @property
    def _place(self) -> tuple[Kind, str]:
        return self._open[-1][:2] if self._open else ("between", self._gap)

    def _marked(self, title: str) -> ExitStack:
        ranges = ExitStack()
        for marker in self._markers:
            ranges.enter_context(marker(title))
        return ranges

    def _enter(self, kind: Kind, name: str, title: str) -> None:
        self._book()
        self._open.append((kind, name, self._marked(title)))

    def _leave(self) -> None:
        self._book()
        self._open.pop()[2].close()

    def _book(self) -> None:
        if self._timed:
            now = now_ms(self.device)
            self._ms[self._place] += now - self.booked_until_ms
            self.booked_until_ms = now


@contextmanager
def watching_layers(
    network: Network, before: Callable[[str], None], after: Callable[[str, Any], None]
) -> Iterator[None]:
    """Calls `before(name)` and `after(name, output)` around each layer, also of a model as written."""
    with ExitStack() as stack:
        if isinstance(network, WrittenNetwork):
            names = _layers_of(network.module)
            for layer in names:
                stack.enter_context(layer.register_forward_pre_hook(lambda one, _: before(names[one])))
                stack.enter_context(layer.register_forward_hook(lambda one, _, output: after(names[one], output)))
        else:
            stack.enter_context(
                network.watching(lambda unit, _, output: after(unit.name, output), lambda unit, _: before(unit.name))
            )
        yield


def _layers_of(model: nn.Module) -> dict[nn.Module, str]:
    """The innermost modules with a weight matrix, named as in the state dict."""

    def has_matrix(module: nn.Module) -> bool:
        return any(value.dim() > 1 for value in module.parameters())

    return {
        module: name or type(module).__name__
        for name, module in model.named_modules()
        if has_matrix(module)
        and not isinstance(module, torch.jit.ScriptModule)  # which takes no hooks
        and not any(map(has_matrix, module.children()))
    }
