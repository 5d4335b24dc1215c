"""Where a pass's time goes. Each probe disturbs timing, so each has a pass of its own."""

from __future__ import annotations

import math
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Callable, Iterable, Iterator

import torch

from sparsebench.common.records import LayerFacts
from sparsebench.common.requests import KernelMaps
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.clocks import MapClock, now_ms
from sparsebench.worker.geometry import Layer
from sparsebench.worker.layers import SparseConv, Unit
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.model.user_model import ModelNetwork, WrittenNetwork
from sparsebench.worker.nearest_layers import NearestConv
from sparsebench.worker.point_layers import PointConv
from sparsebench.worker.probes.timeline import Timeline, watching_layers
from sparsebench.worker.tensor import Outputs, SparseTensor

DENSE_BUDGET_MS = 100  # for one product


@contextmanager
def watching_maps(network: Network, clock: MapClock | None = None) -> Iterator[MapClock | None]:
    """The clock of the adapter's kernel-map work, unless it cannot show that."""
    clock = clock or MapClock(network.adapter.device)
    watch = network.adapter.watch_maps(clock)
    with watch or nullcontext():
        network.adapter.clock = clock if watch else None
        yield network.adapter.clock
        network.adapter.clock = None


def kernel_maps(network: Network, frame: DeviceFrame) -> KernelMaps | None:
    """Kernel-map time under the name of the layer that spent it, and the number of maps."""
    by_layer: dict[str, float] = {}
    with watching_maps(network) as clock:
        if clock is None:
            return None

        def book(name: str) -> None:
            if clock.ms:
                by_layer[name], clock.ms = by_layer.get(name, 0.0) + clock.ms, 0.0

        with watching_layers(network, lambda _: book("(input)"), lambda name, _: book(name)):
            network.run(frame)
        book("(other)")
    if isinstance(network, WrittenNetwork) and not clock.maps:  # the adapter sees only the maps that it asks for
        return None
    return KernelMaps(clock.maps, by_layer)


def layer_times(network: Network, frame: DeviceFrame) -> dict[str, float]:
    """Each unit's time, its kernel map included, and under "(other)" all that lies between units.

    In a backward pass, a unit's time runs from the arrival of its output's gradient to the arrival of the next.
    """
    device = network.adapter.device
    timeline = Timeline(device)
    arrivals: list[tuple[str, float]] = []

    def after(name: str, output: Any) -> None:
        timeline.leave_layer(name)
        values = output.matrix if isinstance(output, SparseTensor) else output
        if isinstance(values, torch.Tensor) and values.requires_grad:
            values.register_hook(lambda _: arrivals.append((name, now_ms(device))))

    with watching_layers(network, timeline.enter_layer, after), timeline.whole_pass():
        outputs = network.run(frame)
    del outputs
    times = {span.name: span.ms for span in timeline.spans if span.kind == "layer"}
    for (name, begun), (_, ended) in zip(arrivals, [*arrivals[1:], ("", timeline.booked_until_ms)]):
        times[name] += ended - begun
    return {**times, "(other)": sum(span.ms for span in timeline.spans) - sum(times.values())}


@contextmanager
def watching_strides(network: Network) -> Iterator[list[int]]:
    """Collects the strides of the levels that passes reach."""
    strides = [1]

    def note(unit: Unit, inputs: tuple[Any, ...], result: Any) -> None:
        if isinstance(result, SparseTensor):
            strides.extend(result.level.stride)
        elif isinstance(unit, PointConv):
            strides.append(inputs[1].search.queries.stride)

    with network.watching(note):
        yield strides


def run_and_count(network: Network, frame: DeviceFrame) -> tuple[Outputs, list[LayerFacts]]:
    """Run the oracle, and count each unit's output sites, input-output pairs and useful FLOPs."""
    layers: list[LayerFacts] = []

    def count(unit: Unit, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(unit, SparseConv):
            kind, sites = str(unit.geometry), len(output.feats)
            pairs = _pairs(network.adapter, unit, inputs[0], output)
        elif isinstance(unit, NearestConv):
            kind, sites = f"{'depthwise' if unit.depthwise else 'nearest'} k{unit.kernel[0]}", len(output)
            pairs = inputs[1].count_pairs()
        elif isinstance(unit, PointConv):
            kind, sites = f"{'deformed' if inputs[2:] else 'rigid'} k{unit.kernel[0]}", len(output)
            pairs = sites * unit.kernel[0]  # neighbours are summed for each kernel point before they meet its weights
        else:
            kind, sites = "dense" if unit.kernel else "linear", output.numel() // unit.out_channels
            pairs = sites * math.prod(unit.kernel)
        entering = inputs[0].feats if isinstance(unit, SparseConv) else inputs[0]
        values = entering.numel() + unit.out_channels * (unit.in_channels * math.prod(unit.kernel) + sites)
        layers.append(LayerFacts(unit.name, kind, unit.in_channels, unit.out_channels, sites, pairs, values))

    with network.watching(count), ExitStack() as stack:
        if isinstance(network, ModelNetwork):  # whose first pass may start again
            stack.enter_context(network.backbone.module.register_forward_pre_hook(lambda *_: layers.clear()))
        return network.run(frame), layers


def _pairs(oracle: Adapter, unit: SparseConv, x: Any, y: Any) -> int:
    """Convolving ones with ones counts the pairs."""
    ones = x.feats.new_ones
    layer = Layer(unit.name, unit.geometry, ones((1, 1, *unit.kernel)), None, False)
    counts = oracle.convolution(layer)(oracle.with_feats(x.data, ones((len(x.feats), 1))), x.level, y.level)
    return int(oracle.feats(counts).sum())


@torch.no_grad()
def dense_gflops(adapter: Adapter) -> float:
    """The best dense rate that torch reaches here, in this precision and with these threads."""
    # A device needs a large problem to fill it, but a slow one, or one that lacks the precision, would take seconds.
    side, largest, rate = 8, 256 if adapter.device.type == "cuda" else 32, _dense_gflops(adapter, 8)
    while side < largest and _dense_flop(2 * side) / rate / 1e6 < DENSE_BUDGET_MS:
        side *= 2
        rate = max(rate, _dense_gflops(adapter, side))
    return rate


def _dense_flop(side: int) -> int:
    return 2 * 256 * 256 * 9 * side * side


def _dense_gflops(adapter: Adapter, side: int) -> float:
    image = torch.ones((1, 256, side, side), device=adapter.device, dtype=adapter.dtype)
    weight = image.new_ones((256, 256, 3, 3))
    matrix, rows = weight.flatten(1), image.new_ones((2304, side * side))
    works = [lambda: torch.conv2d(image, weight, padding=1), lambda: matrix @ rows]
    return _dense_flop(side) / shortest_ms(works * 4, adapter.device) / 1e6


def shortest_ms(works: Iterable[Callable[[], object]], device: torch.device) -> float:
    times = []
    for work in works:
        start = now_ms(device)
        work()
        times.append(now_ms(device) - start)
    return min(times)
