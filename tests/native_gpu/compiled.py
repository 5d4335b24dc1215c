"""The kernels as Triton compiles them for a card, from the engine's own launches and so for its real arguments."""

import re
import subprocess
import tempfile
from types import SimpleNamespace

import torch
import triton
from _sparsebench_plugins.adapters.interpreted_native import InterpretedNative
from triton.backends.compiler import GPUTarget

from native_gpu.chains import chain_on, frame_for
from sparsebench.worker.geometry import dilating, floor, subm, transposed

U_NET = (subm(5), floor(), subm(3), transposed())
ON_A_GRID = [(subm(3), dilating(), dilating(5, 2, 2)), (subm(3, 2), dilating(dims=2), dilating(stride=1, dims=2))]


class Compiler:
    """From now on, a launch in this process compiles its kernel and runs nothing."""

    def __init__(self, capability, precision):
        target, run, self.built = GPUTarget("cuda", capability, 32), triton.JITFunction.run, {}
        driver = SimpleNamespace(
            get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0
        )
        triton.runtime.driver.set_active(driver)

        def compile_only(kernel, *arguments, warmup, **options):
            built = run(kernel, *arguments, warmup=True, **options)
            self.built[built.hash] = built, {name: value for name, value in options.items() if name.isupper()}

        triton.JITFunction.run = compile_only
        torch.use_deterministic_algorithms(True)  # then unset memory holds the largest key, which means no site
        InterpretedNative.precisions = {"cpu": (precision,)}
        self.adapter = lambda: InterpretedNative(torch.device("cpu"), precision, {})


def resources(capability, precision, channels, maps):
    """Of every shape that the tuner may choose for these (in, out) channels; with `maps`, of the map kernels too."""
    compiler = Compiler(capability, precision)
    for pair in channels:
        network = chain_on(compiler.adapter(), (subm(3),), pair)
        (layer,) = network.adapter.layers
        for shape in layer.shapes:
            layer.shape = shape
            network.run(frame_for(network, 100))
    for layers in [U_NET, *ON_A_GRID] if maps else []:
        network = chain_on(compiler.adapter(), layers, channels[0])
        network.run(frame_for(network, 100, grid=layers != U_NET))
    return [_resources(*one) for one in compiler.built.values()]


def _resources(built, constants):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(built.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    ptx = built.asm["ptx"]
    return {
        "kernel": built.name,
        "constants": constants | {"warps": built.metadata.num_warps, "stages": built.metadata.num_stages},
        "registers": registers,
        "spilled_bytes": stack,
        "shared_bytes": built.metadata.shared,
        "tensor_cores": sorted(set(re.findall(r"mma(?:_async)?\.sync\S*?\.[fs]32\.(?!sat)(\w+)", ptx))),
        "pipelined": "async_copy_global_to_local" in built.asm["ttgir"],
    }


def kernels_after_each(sizes):
    """How many kernels there are after a frame of each size."""
    compiler, counts = Compiler(80, "fp16"), []
    network = chain_on(compiler.adapter(), (subm(3), floor(), transposed()), (64, 64))
    for layer in network.adapter.layers:
        layer.card = layer.card._replace(processors=4)  # so the small frames are split, and the large ones are not
    for sites in sizes:
        network.run(frame_for(network, sites, side=8 + sites // 8, grid=False))
        counts.append(len(compiler.built))
    return counts
