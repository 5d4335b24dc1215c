"""What a processor offers the tile: its vector registers, and a product for each precision.

Every product has one form. It takes a group of four bytes of input and one of weights in each 32-bit lane, and adds
their dot product to that lane's sum. A group is one float32, two bfloat16s, four 8-bit integers or two 16-bit ones.
"""

from __future__ import annotations

import ctypes
import functools
import platform
from typing import Any, Callable, NamedTuple

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from sparsebench.common.errors import Unsupported

GROUP_BYTES = 4
BYTE, INT16, INT32, NUMBER, FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
# Linux's hardware capabilities on Arm: the entry of the auxiliary vector, and the bit. LLVM does not report these.
ARM_CAPABILITIES = {"neon": (16, 1), "dotprod": (16, 20), "bf16": (26, 14)}


def _features() -> list[str]:
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    if platform.machine() == "aarch64" and numba.config.CPU_FEATURES is None:
        entry = ctypes.CDLL(None).getauxval
        features += [f"+{name}" for name, (index, bit) in ARM_CAPABILITIES.items() if entry(index) >> bit & 1]
    return list(filter(None, features))


FEATURES = _features()


def _has(feature: str) -> bool:
    return feature == "baseline" or f"+{feature}" in FEATURES


# The first of these that numba compiles for: its registers, the lanes in each, and the pairs in a tile that is 1, 2,
# 3... registers wide. A tile leaves room for a row of weights and one input, and each pair needs an address register.
REGISTERS = {
    "avx512f": (32, 16, (10, 10, 8, 6, 5, 4)),
    "avx2": (16, 8, (10, 6, 4)),
    "neon": (32, 4, (12, 12, 8, 5)),
    "baseline": (16, 4, (10, 5, 3)),
}
VECTORS = next(filter(_has, REGISTERS))
REGISTER_COUNT, LANES, TILE_PAIRS = REGISTERS[VECTORS]

MultiplyAdd = Callable[[Any, Any, Any, Any], Any]
"""(LLVM's instruction builder, sums, inputs, weights) -> the new sums. Operands come as lanes of 32-bit integers."""


def call(b: Any, name: str, result: Any, *arguments: Any) -> Any:
    """One of LLVM's intrinsics. LLVM upgrades an older signature as it reads it, so these serve every version."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, kind, f"llvm.{name}"), arguments)


def unpacked(context: Any, b: Any, signature: Any, values: Any) -> list[Any]:
    """An intrinsic's arguments, with the fields of each array by name."""
    pairs = zip(signature.args, values)
    return [context.make_array(kind)(context, b, value) if hasattr(kind, "ndim") else value for kind, value in pairs]


def broadcast(b: Any, value: Any, lanes: int) -> Any:
    one = b.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, NUMBER(0))
    return b.shuffle_vector(one, one, ir.VectorType(INT32, lanes)(None))


def _as(b: Any, element: Any, *vectors: Any) -> list[Any]:
    return [b.bitcast(vector, ir.VectorType(element, LANES * 32 // element.width)) for vector in vectors]


def _floats(b: Any, sums: Any, x: Any, weights: Any) -> Any:
    return call(b, f"fmuladd.v{LANES}f32", sums.type, b.bitcast(x, sums.type), b.bitcast(weights, sums.type), sums)


def _dot(name: str, element: Any = INT32) -> MultiplyAdd:
    return lambda b, sums, x, weights: call(b, name, sums.type, sums, *_as(b, element, x, weights))


def _words(name: str) -> MultiplyAdd:
    """x86 can multiply bytes without VNNI too, but the sum of two such products saturates."""
    return lambda b, sums, x, weights: b.add(sums, call(b, name, sums.type, *_as(b, INT16, x, weights)))


def _portable_words(b: Any, sums: Any, x: Any, weights: Any) -> Any:
    products = b.mul(*(b.sext(words, ir.VectorType(INT32, 2 * LANES)) for words in _as(b, INT16, x, weights)))
    even, odd = (b.shuffle_vector(products, products, sums.type(list(range(i, 2 * LANES, 2)))) for i in (0, 1))
    return b.add(sums, b.add(even, odd))


@functools.lru_cache(maxsize=None)
def size_of(dtype: torch.dtype) -> int:
    return torch.empty(0, dtype=dtype).element_size()


class Product(NamedTuple):
    feature: str  # that it needs
    lanes: int
    inputs: torch.dtype
    weights: torch.dtype
    multiply_add: MultiplyAdd

    @property
    def group(self) -> int:
        """Channels in a group."""
        return GROUP_BYTES // size_of(self.inputs)

    @property
    def widths(self) -> list[int]:
        """The channels of each tile that fits in the registers. A product of 16-bit integers takes one more."""
        room = REGISTER_COUNT - (2 if self.inputs == torch.int16 else 1)
        return [LANES * wide for wide, pairs in enumerate(TILE_PAIRS, start=1) if (pairs + 1) * wide <= room]


PRODUCTS = {  # the best first
    "fp32": [Product(VECTORS, LANES, torch.float32, torch.float32, _floats)],
    "bf16": [
        Product("avx512bf16", 16, torch.bfloat16, torch.bfloat16, _dot("x86.avx512bf16.dpbf16ps.512")),
        Product("bf16", 4, torch.bfloat16, torch.bfloat16, _dot("aarch64.neon.bfdot.v4f32.v16i8", BYTE)),
    ],
    "int8": [
        Product("avx512vnni", 16, torch.uint8, torch.int8, _dot("x86.avx512.vpdpbusd.512")),
        Product("avx512bw", 16, torch.int16, torch.int16, _words("x86.avx512.pmaddw.d.512")),
        Product("avxvnni", 8, torch.uint8, torch.int8, _dot("x86.avx512.vpdpbusd.256")),
        Product("avx2", 8, torch.int16, torch.int16, _words("x86.avx2.pmadd.wd")),
        Product("dotprod", 4, torch.int8, torch.int8, _dot("aarch64.neon.sdot.v4i32.v16i8", BYTE)),
        Product("baseline", LANES, torch.int16, torch.int16, _portable_words),
    ],
}


def product_for(precision: str) -> Product:
    for product in PRODUCTS[precision]:
        if _has(product.feature) and product.lanes == LANES:
            return product
    raise Unsupported(f"this processor has no {precision} arithmetic (it needs AVX-512 BF16, or Arm's BF16)")


def allow_features(function: Any) -> None:
    """Lets this LLVM function use the features that numba does not know of. llvmlite has no call for it."""
    if FEATURES:
        set.add(function.attributes, f'"target-features"="{",".join(FEATURES)}"')
