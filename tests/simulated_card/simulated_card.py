"""A card that is not there, so that our CUDA branches run on any machine. Nothing timed on it means anything.

The data stays on the CPU, and each storage that is "on the card" is marked. As on a real one, mixing devices and
`.numpy()` raise. Waits for the device and Triton's launches are counted. Compiled CUDA code is out of its reach.
"""

import os
import weakref
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode

CARD, TOTAL_BYTES, CONTEXT_BYTES, KERNEL_BYTES = torch.device("cuda", 0), 40 * 2**30, 400_000_000, 150_000_000
GETTERS = {torch.Tensor.device: CARD, torch.Tensor.is_cuda: True, torch.Tensor.is_cpu: False}
# What the host cannot go on from before the device has finished.
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "nonzero", "argwhere", "bincount"}
WAITS |= {"unique", "unique_consecutive", "masked_select"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
PRODUCTS = {"matmul", "__matmul__", "conv2d", "conv_transpose2d", "linear"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "grad"}


def tensors_in(value):
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _in_fp32(product, arguments, options):
    """As tensor cores sum. A CPU's own products in fp16 would take minutes."""
    if arguments[0].dtype != torch.float16:
        return product(*arguments, **options)
    return product(*(one.float() if isinstance(one, torch.Tensor) else one for one in arguments), **options).half()


class SimulatedCard(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.launches = Counter(), Counter()
        self.allocated = self.peak = 0
        self.has_multiplied = False

    @staticmethod
    def holds(value):
        return isinstance(value, torch.Tensor) and getattr(value.untyped_storage(), "on_card", False)

    def _mark(self, result):
        for tensor in tensors_in(result):
            if not self.holds(tensor):
                storage = tensor.untyped_storage()
                storage.on_card = True
                self._allocate(storage.nbytes())
                weakref.finalize(storage, self._allocate, -storage.nbytes())
        return result

    def _allocate(self, count):
        self.allocated += count
        self.peak = max(self.peak, self.allocated)

    def _move(self, name, tensor, *arguments, **options):
        device, dtype = {"cpu": "cpu", "cuda": CARD}.get(name), None
        for value in [*arguments, options.get("device"), options.get("dtype")]:
            if isinstance(value, torch.Tensor):
                device, dtype = CARD if self.holds(value) else "cpu", value.dtype
            device = value if isinstance(value, (str, torch.device)) else device
            dtype = value if isinstance(value, torch.dtype) else dtype
        to_card = self.holds(tensor) if device is None else torch.device(device).type == "cuda"
        crosses = to_card != self.holds(tensor)
        self.waits["copy"] += crosses and not (to_card and options.get("non_blocking"))
        layout = {"memory_format": options["memory_format"]} if "memory_format" in options else {}
        moved = tensor.to(dtype or tensor.dtype, copy=crosses or options.get("copy", False), **layout)
        return self._mark(moved) if to_card else moved

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__" and function.__self__ in GETTERS and self.holds(arguments[0]):
            return GETTERS[function.__self__]
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        tensors = tensors_in([*arguments, *options.values()])
        on_card = any(map(self.holds, tensors))
        if on_card:
            self._check(name, arguments, tensors)
        if options.get("device") is not None:
            on_card, options["device"] = torch.device(options["device"]).type == "cuda", "cpu"
            if name in ("as_tensor", "asarray"):
                return self._move("cuda" if on_card else "cpu", function(*arguments, **options))
        self.waits["copy"] += on_card and name in ("tensor", "new_tensor")
        self.has_multiplied |= on_card and name in PRODUCTS
        result = (
            _in_fp32(function, arguments, options) if on_card and name in PRODUCTS else function(*arguments, **options)
        )
        return self._mark(result) if on_card and name != "copy_" else result

    def _check(self, name, arguments, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        on_host = [tensor for tensor in tensors if not self.holds(tensor) and tensor.dim()]
        if name in INDEXING and self.holds(arguments[0]):  # its indices may be on the host
            self.waits["mask"] += any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
            self.waits["copy"] += bool(on_host)
        elif on_host and name not in MAY_MIX:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        elif name in WAITS or (name == "copy_" and on_host):
            self.waits[name] += 1

    def cuda_functions(self):
        def outside_torch():
            """As on a real card, kernels are loaded when they first run: here, with the first product."""
            return CONTEXT_BYTES + (KERNEL_BYTES if self.has_multiplied or self.launches else 0)

        properties = SimpleNamespace(
            name="NVIDIA A100-SXM4-40GB", is_integrated=0, multi_processor_count=108, major=8, minor=0
        )
        return {
            "is_available": lambda: True,
            "init": lambda: None,
            "current_device": lambda: 0,
            "synchronize": lambda *_: self.waits.update(["synchronize"]),
            "empty_cache": lambda: None,
            "get_device_name": lambda *_: properties.name,
            "get_device_capability": lambda *_: (properties.major, properties.minor),
            "get_device_properties": lambda *_: properties,
            "memory_allocated": lambda *_: self.allocated,
            "memory_reserved": lambda *_: self.allocated,
            "max_memory_allocated": lambda *_: self.peak,
            "reset_peak_memory_stats": lambda *_: setattr(self, "peak", self.allocated),
            "mem_get_info": lambda *_: (TOTAL_BYTES - self.allocated - outside_torch(), TOTAL_BYTES),
        }


@contextmanager
def _replaced(owner, values):
    originals = {name: getattr(owner, name) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)


@contextmanager
def _interpreting(card):
    """Triton's interpreter reads the tensors' memory itself, as a kernel would."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        yield
        return
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    launch = GridExecutor.__call__

    def counted(executor, *arguments, **options):
        card.launches[executor.fn.__name__] += 1
        with torch._C.DisableTorchFunction():
            tensors = tensors_in([*arguments, *options.values()])
            if not all(map(card.holds, tensors)):
                raise ValueError(f"{executor.fn.__name__}: a pointer argument cannot be accessed from Triton")
            return launch(executor, *arguments, **options)

    with _replaced(GridExecutor, {"__call__": counted}), _replaced(InterpreterBuilder, _with_bf16(InterpreterBuilder)):
        yield


def _with_bf16(builder):
    """The interpreter keeps bf16 as integers: it would multiply those, and cut where a card rounds to the nearest."""
    import numpy as np
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    dot, cast = builder.create_dot, builder.cast_impl

    def widened(values):
        if values.dtype.scalar != tl.bfloat16:
            return values
        return TensorHandle((values.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounding_cast(self, values, kind):
        if (values.dtype.scalar, kind.scalar) != (tl.float32, tl.bfloat16):
            return cast(self, values, kind)
        bits = values.data.view(np.uint32)
        return TensorHandle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), tl.bfloat16)

    return {
        "create_dot": lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest),
        "cast_impl": rounding_cast,
    }


@contextmanager
def simulated_card():
    card = SimulatedCard()
    functions, version = _replaced(torch.cuda, card.cuda_functions()), _replaced(torch.version, {"cuda": "12.6"})
    with functions, version, _interpreting(card), card:
        yield card
