"""What can be counted of the native engine's GPU path without a GPU: work, launches, waits, registers and spills.

    python benchmarks/native_counts.py [passes] [kernels]

`passes` takes one full-size simulated frame through each network, on a simulated A100. `kernels` compiles every tile
shape that the tuner can choose, for each card and precision. Each takes some minutes, and neither times anything.
"""

from __future__ import annotations

import importlib
import itertools
import sys
from pathlib import Path

from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import ensure_frames
from sparsebench.inputs.source import find_source
from sparsebench.run.oracle import network_spec

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
call = importlib.import_module("native_gpu.driver").call

WORKLOADS = ["minkunet34", "voxelnext", "pillarnet18"]
CAPABILITIES, PRECISIONS = [80, 87, 90], ["fp32", "tf32", "fp16"]
# Every side that a tile can have, and the stems of the bundled networks.
CHANNELS = [*itertools.product([16, 32, 64], [16, 32, 48, 64, 96, 128, 192, 256]), (1, 32), (3, 32), (4, 32), (5, 16)]


def passes() -> None:
    for name in WORKLOADS:
        workload = load_workload(name)
        (frame,) = ensure_frames(workload, find_source(workload, frames=1, batch=1)).paths
        found = call("counted", "count_pass", network_spec(workload, None), str(frame))
        useful, multiplied = (found[kind] + found["cublas"] for kind in ("useful", "multiplied"))
        print(
            f"{name}: multiplies {multiplied / 1e9:.1f} GFLOP for {useful / 1e9:.1f} useful, "
            f"{multiplied / useful:.3f} times; {found['cublas'] / 1e9:.1f} of each are cuBLAS's; "
            f"{found['site_sets']} sets of sites"
        )
        for kind in ("waits", "launches", "operators"):
            print(f"  {sum(found[kind].values())} {kind}: {found[kind]}", flush=True)


def kernels() -> None:
    for capability, precision in itertools.product(CAPABILITIES, PRECISIONS):
        built = call("compiled", "resources", capability, precision, CHANNELS, True)
        tiles = [one for one in built if one["kernel"] == "convolution_kernel"]
        registers, spilling = [one["registers"] for one in tiles], [one for one in built if one["spilled_bytes"]]
        pipelined = [one["pipelined"] for one in tiles if not one["constants"]["THIN"]]
        shared = max(one["shared_bytes"] for one in built)
        print(
            f"sm_{capability} {precision}: {len(tiles)} tile shapes with {min(registers)} to {max(registers)} "
            f"registers and up to {shared / 1024:.0f} KiB shared; "
            f"{sum(pipelined)} of the {len(pipelined)} that are not for stems are pipelined; "
            f"{len(spilling)} of {len(built)} kernels spill",
            flush=True,
        )
        for one in spilling:
            print(f"  {one['kernel']} {one['constants']}: {one['spilled_bytes']} bytes", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["passes", "kernels"]:
        {"passes": passes, "kernels": kernels}[part]()
