"""What a pass asks of a simulated A100. The maps are made by their own kernels, and the products are only counted."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from _sparsebench_plugins.adapters.native import Native, gpu, gpu_maps, gpu_tuning
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from triton.runtime.interpreter import GridExecutor

from simulated_card.simulated_card import CARD, simulated_card
from sparsebench.common.frame import Frame
from sparsebench.common.specs import NetworkSpec  # noqa: F401 - a message can name only the types that are loaded
from sparsebench.worker.layers import SparseConv
from sparsebench.worker.model.training import bound


def multiplied(layer, kernel_map, shape):
    """The operations in a launch's products, with the padding of their rows, depth and width."""
    live = kernel_map.taps[:, 0].long()
    steps = -(-live * layer.thin // shape.depth) if layer.thin else live * -(-layer.in_channels // shape.depth)
    width = layer.out_channels + -layer.out_channels % shape.width
    return 2 * int(steps.sum()) * kernel_map.rows.shape[2] * shape.depth * width


def useful(layer, kernel_map):
    live = torch.arange(layer.taps) < kernel_map.taps[:, :1]
    return 2 * int((kernel_map.rows[:, 1:][live] >= 0).sum()) * layer.in_channels * layer.out_channels


@contextmanager
def unseen():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Operators(TorchDispatchMode):
    """Those that make a card work. One may launch several kernels, as a sort does."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.overloadpacket.__name__
        if not operator.is_view and "empty" not in name and name != "_unsafe_view":
            self.counts[name] += 1
        return operator(*arguments, **options or {})


def count_pass(spec, frame):
    work, levels = dict.fromkeys(["useful", "multiplied", "cublas"], 0), set()
    launch, interpret = gpu.Convolution._launch, GridExecutor.__call__

    def counted_launch(layer, y, x, kernel_map, residual, shape):
        launch(layer, y, x, kernel_map, residual, shape)
        with unseen():
            y.zero_()
            pair = layer.in_channels, layer.out_channels
            shapes = [one for precision in gpu_tuning.SHAPES for one in gpu_tuning.shapes_for(*pair, precision)]
            work["useful"] += useful(layer, kernel_map)
            work["multiplied"] += max(multiplied(layer, kernel_map, one) for one in shapes)

    def maps_only(executor, *arguments, **options):
        if executor.fn.__name__ not in ("convolution_kernel", "join_kernel"):
            with unseen():
                interpret(executor, *arguments, **options)

    def note(unit, inputs, output):
        if isinstance(unit, SparseConv):
            levels.update([inputs[0].level, output.level])
            if unit.geometry.pointwise:
                work["cublas"] += 2 * len(output.feats) * unit.in_channels * unit.out_channels

    with (
        patch.object(gpu.Convolution, "_launch", counted_launch),
        patch.object(GridExecutor, "__call__", maps_only),
        patch.object(gpu_maps, "BLOCK", 2**17),  # the same maps from fewer programs, which the interpreter runs slowly
        simulated_card() as card,
    ):
        network = bound(spec, Native(CARD, "fp32", {}))
        uploaded = network.upload(Frame.load(frame))
        card.waits.clear()
        card.launches.clear()
        with network.watching(note), Operators() as operators:
            network.run(uploaded)
    return {
        **work,
        "site_sets": len(levels),
        "waits": +card.waits,
        "launches": card.launches,
        "operators": operators.counts,
    }
