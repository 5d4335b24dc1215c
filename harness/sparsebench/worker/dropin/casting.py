"""Running a model in a precision, or on a device, that its code does not expect."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, ContextManager, Iterator, Sequence

import torch
from torch import Tensor, overrides
from torch.nn import functional

MOVES = {Tensor.to, Tensor.cuda}
UNFOLDED_BYTES = 2**28  # the most that a float64 convolution may unfold at once


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """A call's arguments, each changed."""
    if type(value) in (list, tuple):
        return type(value)(mapped(change, item) for item in value)
    if type(value) is dict:
        return {key: mapped(change, item) for key, item in value.items()}
    return change(value)


class Casting(overrides.TorchFunctionMode):
    """On a CPU, "cuda" means the CPU. Where torch refuses to mix floating types, all become the run's.

    The model's own float32 constants stay as they are until then, so that they round alike in every precision.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype, strict: set[Any], moved: list[Tensor] | None) -> None:
        self.on_cpu, self.dtype = device.type == "cpu", dtype
        self.strict = strict  # the functions that have refused before
        self.moved = moved  # collects the tensors that were meant for a card

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.on_cpu and (func in MOVES or "device" in kwargs) and _names_cuda(func, args, kwargs):
            return self._on_cpu(func, args, kwargs)
        if self.dtype == torch.float32:
            return func(*args, **kwargs)
        if self.dtype == torch.float64 and func is Tensor.float and args[0].dtype == self.dtype:
            return args[0]
        if func not in self.strict:
            try:
                return self._call(func, args, kwargs)
            except RuntimeError:
                if not _mixed(args, kwargs):
                    raise
                self.strict.add(func)
        if _mixed(args, kwargs):
            name = getattr(func, "__name__", "")
            writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
            target = kwargs.get("out", args[0] if writes else None)
            dtype = target.dtype if _is_floating(target) else self.dtype
            args, kwargs = mapped(lambda one: one.to(dtype) if _is_floating(one) else one, (args, kwargs))
        return self._call(func, args, kwargs)

    def _call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is torch.conv2d and self.dtype == torch.float64:
            return _conv2d_in_bands(*args, **kwargs)
        return func(*args, **kwargs)

    def _on_cpu(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is Tensor.cuda:
            result = args[0]
        else:
            args, kwargs = mapped(lambda one: "cpu" if _is_cuda(one) else one, (args, kwargs))
            result = func(*args, **{name: "cpu" if name == "device" else one for name, one in kwargs.items()})
        if self.moved is not None:
            self.moved.append(result)
        return result


def casting(
    device: torch.device, dtype: torch.dtype, strict: set[Any], moved: list[Tensor] | None = None
) -> ContextManager[Any]:
    make: Any = partial(Casting, device, dtype, strict, moved)
    if hasattr(Casting, "__enter__"):
        return make()
    return overrides.push_torch_function_mode(make)  # type: ignore[attr-defined]  # torch 1.12


def _is_cuda(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).startswith("cuda")


def _names_cuda(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    device = kwargs.get("device")
    return func is Tensor.cuda or isinstance(device, int) or any(map(_is_cuda, [device, *args[1:2]]))


def _is_floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _mixed(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return len({one.dtype for one in leaves((args, kwargs)) if _is_floating(one)}) > 1


def _conv2d_in_bands(
    input: Tensor,  # torch's name
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """In float64 torch unfolds its whole input, which for a long-range grid takes tens of gigabytes."""
    bands = -(-8 * input.numel() * weight.shape[-2:].numel() // UNFOLDED_BYTES)
    if bands <= 1 or isinstance(padding, str):
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    (step, _), (above, beside), (spacing, _) = (
        (one, one) if isinstance(one, int) else (one[0], one[-1]) for one in (stride, padding, dilation)
    )
    padded, reach = functional.pad(input, (beside, beside, above, above)), (weight.shape[2] - 1) * spacing + 1
    height = max(padded.shape[-2] // bands // step, 1) * step
    parts = (
        padded[..., top : top + height - step + reach, :] for top in range(0, padded.shape[-2] - reach + 1, height)
    )
    return torch.cat([torch.conv2d(part, weight, bias, stride, 0, dilation, groups) for part in parts], dim=-2)
