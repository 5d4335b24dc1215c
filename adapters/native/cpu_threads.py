"""Running a numba function on several threads.

The threads are torch's own OpenMP team. numba's `prange` would start a pool as large as the machine, reset OpenMP's
thread count for the whole process, and take seconds to compile.
"""

from __future__ import annotations

import ctypes
from typing import Any, Callable

import numba
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

START_TEAM = "sparsebench_start_team"
# Shorter work stays on one thread: waking a team takes 45 microseconds, and the inputs are in this core's cache.
LEAST_SHARED_NS = 300_000

binding.add_symbol(START_TEAM, ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value)


def threads_for(nanoseconds: float) -> int:
    """For work of about that length. It is one or all, since OpenMP ends the threads that a smaller team leaves out."""
    return torch.get_num_threads() if nanoseconds >= LEAST_SHARED_NS else 1


def on_threads(function: Callable[..., None]) -> Any:
    """Compiles `function(*arguments)` into `shared(threads, arguments)`, which runs it once on each thread.

    OpenMP may give fewer threads, so they must take their work by ticket. The function can neither raise nor
    allocate. It counts no references, which all threads would contend for.
    """
    compiled = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")(function)

    @intrinsic
    def shared(typing: Any, threads: Any, arguments: Any) -> Any:
        compiled.compile(arguments.types)
        target = compiled.overloads[arguments.types]

        def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
            context.add_linking_libs([target.library])
            packed = cgutils.alloca_once_value(b, values[1])
            kind = ir.FunctionType(ir.VoidType(), [packed.type])
            entry = ir.Function(b.module, kind, b.module.get_unique_name("thread"))
            entry.linkage = "internal"
            inner = ir.IRBuilder(entry.append_basic_block())
            unpacked = cgutils.unpack_tuple(inner, inner.load(entry.args[0]), len(arguments))
            context.call_internal_no_propagate(inner, target.fndesc, target.signature, unpacked)
            inner.ret_void()
            operands = [entry, packed, b.trunc(values[0], cgutils.int32_t), cgutils.int32_t(0)]
            kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
            b.call(cgutils.get_or_insert_function(b.module, kind, START_TEAM), operands)

        return types.void(types.int64, arguments), generate

    return shared


@intrinsic
def take_ticket(typing: Any, counter: Any) -> Any:
    """counter[0], which goes up by one in the same atomic step."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(counter)(context, b, values[0])
        return b.atomic_rmw("add", array.data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate
