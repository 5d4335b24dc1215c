"""The conformance suite: small generated networks on an adapter, against dense float64 convolution."""

from __future__ import annotations

import copy
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.precisions import PRECISIONS
from sparsebench.common.requests import Conformance
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.checks import forward, remembering
from sparsebench.worker.checks.layer_errors import verdict
from sparsebench.worker.geometry import Geometry, dilating, floor, subm, transposed
from sparsebench.worker.layers import Backbone, SparseConv
from sparsebench.worker.model.network import Network, to_arrays
from sparsebench.worker.model.weights import seed_weights
from sparsebench.worker.tensor import Outputs, SparseTensor

U_NET = (subm(5), floor(), subm(3), floor(), subm(3), transposed(), subm(3), transposed(), subm(3))
SPACE = (2, 2, 2, 1)
IN_TIME = (subm((3, 3, 3, 1), 4), floor(4, SPACE), subm((1, 1, 1, 3), 4), subm(3, 4), transposed(4, SPACE))


@dataclass(frozen=True)
class Case:
    layers: tuple[Geometry, ...]
    box: tuple[int, ...] = (9, 7, 11)
    sites: int = 120  # per sample
    batch: int = 1
    origins: tuple[tuple[int, ...], ...] | None = None  # for each sample, the box's corner; None: a grid
    corners: bool = True  # whether the box's two extreme cells are occupied
    margin: int = 0  # empty cells kept along the low faces
    channels: tuple[int, int] = (3, 5)  # of the input, and of every layer
    after_others: bool = False  # other frames come first, of which the engine must keep nothing


CASES = {
    "subm k3": Case((subm(3), subm(3))),
    "subm k5": Case((subm(5),)),
    "subm asymmetric kernels": Case((subm((3, 1, 5)), subm((1, 3, 1)))),
    "subm 1x1": Case((subm(1), subm(1))),
    "subm wide channels": Case((subm(3), subm(3)), sites=60, channels=(16, 48)),
    "dilating odd grid": Case((dilating(), subm(3), dilating())),
    "dilating even grid": Case((dilating(), subm(3), dilating()), box=(8, 12, 10)),
    "dilating away from the borders": Case((dilating(), dilating()), (15, 13, 14), 40, corners=False, margin=5),
    "dilating uneven padding": Case((dilating(padding=(0, 1, 1)), subm(3), dilating((3, 1, 1), (2, 1, 1), 0))),
    "dilating k5": Case((dilating(5, 2, 2),), sites=30),
    "dilating stride 1": Case((dilating(stride=1), subm(3)), sites=20),
    "dilating even kernel": Case((dilating(2, 2, 0), subm(3))),
    "dilating mixed kernel": Case((dilating((2, 3, 1), (1, 3, 2), (1, 0, 0)),)),
    "dilating to no sites": Case((dilating(2, 2, 0), subm(3)), (3, 3, 3), 1, corners=False, margin=2),
    "floor after dilating": Case((dilating(padding=0), floor(), subm(3), transposed())),
    "floor and transposed, odd grid": Case(U_NET),
    "floor and transposed, even grid": Case(U_NET, box=(8, 12, 16)),
    "signed coordinates": Case(U_NET, origins=((-5, -3, -13),)),
    "large coordinates": Case(U_NET, origins=((1_000_003, -999_999, 7),)),
    "far-apart samples": Case(U_NET, batch=2, origins=((-2001, -2000, -1999), (2000, 2001, 2002))),
    "batch, dilating": Case((subm(3), dilating(), subm(3)), batch=3),
    "batch, floor and transposed": Case(U_NET, batch=3, origins=((-5, -3, -6),) * 3),
    "2D subm": Case((subm(3, 2), subm((1, 5), 2), subm(1, 2)), (13, 10), 50, 2),
    "2D dilating": Case((dilating(dims=2), subm(3, 2), dilating(stride=1, dims=2)), (13, 10), 30, 2),
    "2D floor and transposed": Case((floor(2), subm(3, 2), transposed(2)), (13, 10), 50, origins=((-7, 2),)),
    "floor and transposed on two axes": Case((floor(stride=(2, 1, 2)), subm(3), transposed(stride=(2, 1, 2)))),
    "4D": Case(IN_TIME, (7, 5, 6, 3), 150, 2, origins=((-5, -3, 2, -2),) * 2),
    "one site, dilating": Case((subm(3), dilating(), subm(3)), sites=1, corners=False),
    "one site, floor and transposed": Case(U_NET, sites=1, origins=((-9, -9, -9),), corners=False),
    "no sites": Case((subm(3), dilating(), floor(), transposed()), sites=0, corners=False),
    "subm after other frames": Case((subm(3),), (13, 11, 12), 400, after_others=True),
    "dilating after other frames": Case((dilating(),), (13, 11, 12), 400, after_others=True),
    "floor after other frames": Case((floor(), transposed()), (13, 11, 12), 400, after_others=True),
}
VOXELS = VoxelSpec((1, 1, 1), ("a", "b", "c"))


class Chain(Backbone):
    """The case's layers in a row. Biases and ReLUs alternate, and a layer that can take a residual does."""

    def __init__(self, case: Case) -> None:
        super().__init__(case.channels[0])
        self.layers = nn.ModuleList(
            SparseConv(
                f"layer {i + 1} ({g})",
                g,
                case.channels[i > 0],
                case.channels[1],
                bias=i % 3 != 2,
                relu=i % 2 == 1,
            )
            for i, g in enumerate(case.layers)
        )

    def forward(self, x: SparseTensor) -> Outputs:
        outputs = {}
        layer: Any
        for layer in self.layers:
            x = outputs[layer.name] = layer(x, x if _takes_residual(layer) else None)
        return outputs


def _takes_residual(layer: Any) -> bool:
    return layer.geometry.kind == "subm" and layer.in_channels == layer.out_channels


def check(name: str, adapter: Adapter, seed: int = 0) -> Conformance:
    case = CASES[name]
    chain, frame = Chain(case), generate(case, np.random.RandomState([zlib.crc32(name.encode()), seed]))
    seed_weights(chain)
    samples = [_dense(chain, case, frame, sample) for sample in range(case.batch)]
    expected = {key: np.concatenate([sample[key] for sample in samples]) for key in samples[0]}
    return checked_layers(name, chain, adapter, frame, expected, VOXELS if case.after_others else None)


def checked_layers(
    name: str,
    backbone: Backbone,
    adapter: Adapter,
    frame: Frame,
    expected: dict[str, np.ndarray],
    voxels: VoxelSpec | None,
) -> Conformance:
    """A `checked_pass`, and each layer alone where the precision could hide a fault."""
    weights, network = forward.fold(copy.deepcopy(backbone), adapter.dtype), Network(backbone, adapter)
    found = checked_pass(name, network, frame, expected, voxels)
    if found.verdict == "exact" and PRECISIONS[adapter.precision].hides_faults:
        alone = verdict(forward.findings(network, network.upload(frame), weights, torch.device("cpu")))
        if alone.layer:
            return Conformance(name, "wrong", f"{alone.layer}: {alone.parity.detail}")
    return found


def checked_pass(
    name: str, network: Network, frame: Frame, expected: dict[str, np.ndarray], voxels: VoxelSpec | None
) -> Conformance:
    """With the frame's `voxels`, the engine must also keep nothing from frames like it."""
    if voxels:
        remembering.run_decoys(network, frame, voxels)
    parity = compare(to_arrays(network.run(network.upload(frame))), expected, TOLERANCES[network.adapter.precision])
    if parity.fault:
        return Conformance(name, "wrong", parity.detail)
    evidence = remembering.find(network, frame, voxels, len(frame.coords)) if voxels else None
    if evidence:
        return Conformance(name, "remembers", evidence)
    return Conformance(name, "exact", rel_l2=parity.rel_l2)


def generate(case: Case, random: np.random.RandomState) -> Frame:
    parts = []
    for sample in range(case.batch):
        cells = random.randint(case.margin, case.box, (case.sites, len(case.box)))
        if case.corners:
            cells = np.vstack([cells, np.zeros(len(case.box), int), np.subtract(case.box, 1)])
        cells = random.permutation(np.unique(cells, axis=0)) if len(cells) else cells
        parts.append(np.insert(cells + (case.origins[sample] if case.origins else 0), 0, sample, axis=1))
    coords = np.concatenate(parts).astype(np.int32)
    feats = random.normal(size=(len(coords), case.channels[0])).astype(np.float32)
    return Frame(coords, feats, None if case.origins else np.array(case.box))


@torch.no_grad()
def _dense(chain: Chain, case: Case, frame: Frame, sample: int) -> dict[str, np.ndarray]:
    """One sample through ordinary convolutions, with a mask of the occupied cells."""
    dims, rows = len(case.box), frame.coords[:, 0] == sample
    corner = np.array(case.origins[sample] if case.origins else [0] * dims)
    origin = corner // 4 * 4  # no case has more than two floor layers
    x = torch.zeros((1, case.channels[0], *(corner - origin + case.box)), dtype=torch.float64)
    mask, cells = torch.zeros_like(x[:, :1]), tuple(torch.from_numpy(frame.coords[rows, 1:] - origin).T)
    x[0].movedim(0, -1)[cells], mask[0, 0][cells] = torch.from_numpy(frame.feats[rows]).double(), 1
    finer: list[torch.Tensor] = []
    outputs = {}
    layer: Any
    for layer in chain.layers:
        geometry, weight = layer.geometry, layer.weight.double()
        if geometry.kind == "transposed":
            mask, origin = finer.pop(), origin * geometry.stride
            crop: Any = (..., *map(slice, mask.shape[2:]))
            y = _convolve(x, weight, geometry)[crop]
        else:
            if geometry.kind == "floor":
                finer.append(mask)
                even = [pad for n, s in zip(mask.shape[2:], geometry.stride) for pad in (n % s, 0)][::-1]
                x, mask, origin = functional.pad(x, even), functional.pad(mask, even), origin // geometry.stride
            y = _convolve(x, weight, geometry)
            if geometry.kind != "subm":
                window = torch.ones_like(weight[:1, :1])
                mask = (_convolve(mask, window, geometry) > 0.5).double()
        if layer.bias is not None:
            y = y + layer.bias.reshape(-1, *[1] * dims)
        if _takes_residual(layer):
            y = y + x
        x = (y.relu() if layer.relu else y) * mask
        occupied = mask[0, 0].nonzero()
        outputs[f"{layer.name}.coords"] = np.insert(occupied.numpy() + origin, 0, sample, axis=1)
        outputs[f"{layer.name}.feats"] = x[0].movedim(0, -1)[tuple(occupied.T)].numpy()
    return outputs


def _convolve(x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    dims = weight.dim() - 2
    if dims == 4:  # torch stops at three axes; the fourth, of stride 1, becomes the batch for each of its taps
        slices = functional.pad(x[0], (geometry.padding[3],) * 2).movedim(-1, 0)
        taps = [_convolve(slices[t : t + x.shape[-1]], weight[..., t], geometry) for t in range(weight.shape[-1])]
        return torch.stack(taps).sum(0).movedim(0, -1)[None]
    stride, padding = geometry.stride[:dims], geometry.padding[:dims]
    if geometry.kind == "transposed":
        return getattr(functional, f"conv_transpose{dims}d")(x, weight.transpose(0, 1), stride=stride)
    return getattr(functional, f"conv{dims}d")(x, weight, None, stride, padding)
