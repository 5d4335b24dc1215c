"""A backbone bound to an engine, and the arrays that go in and come out."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import numpy as np
import torch

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.frame import Frame
from sparsebench.common.precisions import INT8
from sparsebench.common.specs import ORACLE, EngineSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.geometry import Level
from sparsebench.worker.layers import Backbone, Unit, units
from sparsebench.worker.model.plugins import adapter_class
from sparsebench.worker.pooling import SparsePool
from sparsebench.worker.tensor import Outputs, Pass, SparseTensor


@dataclass(frozen=True)
class DeviceFrame:
    coords: torch.Tensor
    feats: torch.Tensor
    point_rows: torch.Tensor | None
    shape: tuple[int, ...] | None
    batch_size: int


def start_engine(spec: EngineSpec) -> Adapter:
    device = torch.device(spec.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ImportError(f"torch {torch.__version__} in this environment sees no CUDA device")
    if device.type == "cpu" and spec.precision == "tf32":
        raise Unsupported("tf32 exists only on CUDA")
    torch.set_num_threads(spec.threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = spec.precision == "tf32"
    return adapter_class(spec.adapter)(device, spec.precision, spec.settings)


def start_oracle() -> Adapter:
    """Beside an engine, whose settings in torch stay as they are."""
    return adapter_class(ORACLE)(torch.device("cpu"), "fp64", {})


class Network:
    def __init__(self, backbone: Backbone, adapter: Adapter) -> None:
        self.backbone, self.adapter = backbone, adapter
        sizes = {name: value.numel() for name, value in backbone.named_parameters()}
        self.encoder_parameters = sum(size for name, size in sizes.items() if name.startswith("point_encoder."))
        self.parameters = sum(sizes.values()) - self.encoder_parameters
        names = [unit.name for unit in units(backbone)]
        if len(set(names)) < len(names):
            raise InputError(f"two layers of the backbone are named {max(names, key=names.count)}")
        for unit in units(backbone):
            self._bind(unit)
        for module in backbone.modules():
            if isinstance(module, SparsePool):
                module.bind(adapter)
        if adapter.precision == INT8 and not (adapter.calibration and adapter.calibration.layers):
            raise Unsupported("this network has no convolution that could be in int8")
        # What is left is plain torch. Half precision would round a learned exponent or a range's corner.
        backbone.to(adapter.device, self._full_dtype)
        for module in backbone.modules():
            if any(value.dim() > 1 for value in module.parameters(recurse=False)):
                module.to(adapter.dtype)

    def _bind(self, unit: Unit) -> None:
        unit.bind(self.adapter)

    @property
    def _full_dtype(self) -> torch.dtype:
        return torch.promote_types(self.adapter.dtype, torch.float32)

    def upload(self, frame: Frame) -> DeviceFrame:
        device = self.adapter.device
        if not frame.per_point and frame.feats.shape[1] != self.backbone.in_channels:
            raise InputError(
                f"the input has {frame.feats.shape[1]} features per site, "
                f"but this backbone takes {self.backbone.in_channels}"
            )
        return DeviceFrame(
            torch.tensor(frame.coords, dtype=torch.int32, device=device).contiguous(),
            torch.tensor(
                frame.feats, dtype=self._full_dtype if frame.per_point else self.adapter.dtype, device=device
            ).contiguous(),
            torch.tensor(frame.point_rows, dtype=torch.int64, device=device) if frame.per_point else None,
            None if frame.shape is None else tuple(frame.shape.tolist()),
            frame.batch_size,
        )

    @torch.no_grad()
    def run(self, frame: DeviceFrame, everything: bool = False) -> Outputs:
        """One pass, kernel maps included. With `everything`, the exposed tensors are outputs too."""
        return self._forward(frame, everything)

    def compared(self, outputs: Outputs) -> Outputs:
        """What parity compares of a pass."""
        return outputs

    def arrays(self, outputs: Outputs) -> dict[str, np.ndarray]:
        return to_arrays(self.compared(outputs))

    def _forward(self, frame: DeviceFrame, everything: bool) -> Outputs:
        feats = frame.feats
        if frame.point_rows is not None and self.backbone.point_encoder is not None:
            feats = self.backbone.point_encoder(feats, frame.point_rows, frame.coords)
        level = Level("input", frame.batch_size, frame.shape, (1,) * (frame.coords.shape[1] - 1))
        within = Pass(self.adapter, {} if everything else None)
        outputs = self.backbone(SparseTensor(self.adapter.tensor(frame.coords, feats, level), level, within))
        return {**(within.exposed or {}), **outputs}

    @contextmanager
    def watching(
        self,
        after: Callable[[Unit, tuple[Any, ...], Any], None],
        before: Callable[[Unit, tuple[Any, ...]], None] | None = None,
    ) -> Iterator[None]:
        """While open, call `before(unit, inputs)` and `after(unit, inputs, output)` around every unit."""
        with ExitStack() as stack:
            for unit in units(self.backbone):
                stack.enter_context(unit.register_forward_hook(after))
                if before is not None:
                    stack.enter_context(unit.register_forward_pre_hook(before))
            yield


def to_tensors(outputs: Outputs) -> dict[str, torch.Tensor]:
    """Under parity's names, where they are, and in at least 32 bits."""

    def widened(values: torch.Tensor) -> torch.Tensor:
        return values.detach().to(torch.promote_types(values.dtype, torch.float32))

    tensors = {}
    for name, output in outputs.items():
        if isinstance(output, SparseTensor):
            tensors[f"{name}.coords"], tensors[f"{name}.feats"] = output.coords.int(), widened(output.feats)
        else:
            tensors[name] = widened(output)
    return tensors


def to_arrays(outputs: Outputs) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in to_tensors(outputs).items()}
