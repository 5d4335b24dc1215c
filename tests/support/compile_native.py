"""Compiles the native engine's GPU kernels for one compute capability. It runs in an interpreter that has Triton."""

import runpy
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

gpu = runpy.run_path(sys.argv[1])
target = GPUTarget("cuda", int(sys.argv[2]), 32)


def build(label, kernel, pointers, constants):
    signature = {name: "constexpr" if name in constants else pointers.get(name, "i32") for name in kernel.arg_names}
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    built = triton.compile(triton.compiler.ASTSource(kernel, signature, constants, aligned), target=target)
    products = {word.split(".")[-2] for word in built.asm["ptx"].split() if word.startswith("mma.sync")}
    print(label, len(built.asm["cubin"]), built.metadata.shared, "+".join(products) or "none")


pointers = {"table": "*i32", "keys": "*i64", "queries": "*i64", "columns": "*i64"}
build("search", gpu["search_kernel"], pointers, {"RUN": 3, "SYMMETRIC": True, "ROWS": gpu["SEARCH_ROWS"]})
for precision, dtype, pointer in [
    ("fp32", torch.float, "*fp32"),
    ("tf32", torch.float, "*fp32"),
    ("fp16", torch.half, "*fp16"),
]:
    pointers = dict.fromkeys(["y", "x", "weight", "bias", "residual"], pointer) | {"table": "*i32"}
    for shape in [(125, 3, 20), (27, 256, 256)]:
        constants = gpu["constants"](torch.empty(shape, dtype=dtype), True, precision) | {"RESIDUAL": True}
        build(precision, gpu["convolution_kernel"], pointers, constants)
