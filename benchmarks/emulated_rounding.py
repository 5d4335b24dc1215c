"""What the tolerances below fp32 rest on: the errors of honest arithmetic, and whether small faults are still found.

    python benchmarks/emulated_rounding.py errors WORKLOAD... [--scan FILE] [--precision P]... [--train] [--keep DIR]
    python benchmarks/emulated_rounding.py gains WORKLOAD... --small
    python benchmarks/emulated_rounding.py epsilons WORKLOAD... [--scan FILE]

A card's arithmetic is emulated on the CPU, by tests/plugins/adapters/emulated.py. Nothing here is timed. Each command
uses one frame and the checks of a run, and exits with 1 if honest arithmetic fails or a fault goes untraced.
"""

from __future__ import annotations

import argparse
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparsebench.cache.digests import bytes_digest, digest
from sparsebench.common.files import load_arrays, save_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.parity import compare, tolerance_of
from sparsebench.common.specs import ORACLE, PLUGIN_PACKAGE, NetworkSpec
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.run.infer import frame_from_scan
from sparsebench.run.oracle import network_spec
from sparsebench.run.plan import weights_digest, with_flags
from sparsebench.worker.checks import diagnosis, forward
from sparsebench.worker.checks.layer_errors import Finding, verdict
from sparsebench.worker.checks.twins import values_of
from sparsebench.worker.layers import Unit, units
from sparsebench.worker.model.network import DeviceFrame, Network, start_oracle
from sparsebench.worker.model.plugins import adapter_class, build_backbone
from sparsebench.worker.model.training import bound
from sparsebench.worker.model.weights import load_weights
from sparsebench.worker.tensor import Outputs

ROOT, CPU = Path(__file__).parents[1], torch.device("cpu")
INPUT_FLAGS = ("scan", "dataset", "columns", "dtype", "weights")
GAIN = 1.005
OTHER_EPSILON = {1e-5: 1e-3, 1e-3: 1e-5}  # torch's default, and the detectors'
CORNER = {"voxels": {"range": [6, -3.6, -5, 13.2, 3.6, 3]}, "input": {"usual_voxels": None}}
FEW = {"input": {"max_points": 1200, "usual_voxels": None}}

sys.modules[PLUGIN_PACKAGE] = types.ModuleType(PLUGIN_PACKAGE)
sys.modules[PLUGIN_PACKAGE].__path__ = [str(ROOT), str(ROOT / "tests" / "plugins")]
emulated = importlib.import_module(f"{PLUGIN_PACKAGE}.adapters.emulated")


def exact_outputs(spec: NetworkSpec, frame: Frame, keep: Path | None) -> dict[str, np.ndarray]:
    name = digest(spec, bytes_digest(frame.coords.tobytes() + frame.feats.tobytes()))
    if keep and (keep / f"{name}.npz").exists():
        return load_arrays(keep / f"{name}.npz")
    oracle = bound(spec, start_oracle())
    arrays = oracle.arrays(oracle.run(oracle.upload(frame)))
    if keep:
        save_arrays(keep / f"{name}.npz", arrays)
    return arrays


def errors(spec: NetworkSpec, frame: Frame, precision: str, exact: dict[str, np.ndarray]) -> Iterator[tuple[bool, str]]:
    """fp32 needs no emulation. That is slow, so one pass serves both checks."""
    network = bound(spec, adapter_class(ORACLE if precision == "fp32" else "emulated")(CPU, precision, {}))
    run, passes = network.run, []

    def run_and_keep(uploaded: DeviceFrame) -> Outputs:
        passes.append(run(uploaded))
        return passes[-1]

    network.run = run_and_keep
    found = diagnosis.checked_on(network, spec, network.upload(frame), CPU).findings
    alone = verdict(found)
    yield not alone.layer, f"layers alone: {f'{alone.layer}: {alone.parity.detail}' if alone.layer else largest(found)}"
    for outputs in passes:
        whole = compare(network.arrays(outputs), exact, tolerance_of(precision, spec.training))
        figures = {"relative L2": whole.rel_l2, "worst row": whole.worst_row, "gradient": whole.gradient}
        shown = ", ".join(f"{name} {value:.1e}" for name, value in figures.items() if value is not None)
        yield not whole.fault, f"whole network: {shown} {whole.detail}"


def largest(found: list[Finding]) -> str:
    """Each error's largest value, and the most of its limit that any layer uses."""
    pairs = {
        "relative L2": [(one.parity.rel_l2, one.limits.rel_l2) for one in found],
        "worst row": [(one.parity.worst_row, one.limits.worst_row) for one in found],
        "gain": [(abs(one.gain), one.limits.gain) for one in found],
    }
    return ", ".join(
        f"{name} {max(value for value, _ in each):.1e} ({max(value / limit for value, limit in each):.0%})"
        for name, each in pairs.items()
    )


def scaled_output(layer: Callable[..., Any], *inputs: Any) -> Any:
    output = layer(*inputs)
    values_of(output).mul_(GAIN)
    return output


def blamed(network: Network, frame: Frame, weights: dict[str, forward.Folded], stop: bool) -> list[str]:
    return [
        one.layer for one in forward.findings(network, network.upload(frame), weights, CPU, stop) if one.parity.fault
    ]


def traced(what: str, wanted: list[Unit], found: list[str]) -> tuple[bool, str]:
    missed = [unit.name for unit in wanted if unit.name not in found]
    return not missed, f"{what}: {len(wanted) - len(missed)} of {len(wanted)} traced {' '.join(missed)}"


def gains(spec: NetworkSpec, frame: Frame, precision: str) -> Iterator[tuple[bool, str]]:
    adapter = emulated.Emulated(CPU, precision, {})
    network, weights = bound(spec, adapter), forward.folded_weights(spec, adapter.dtype)
    layers, found = units(network.backbone), []
    for unit in layers:
        folded = weights[unit.name]
        unit._bind(adapter, folded.weight * GAIN, folded.bias)
        if blamed(network, frame, weights, stop=True) == [unit.name]:
            found.append(unit.name)
        unit._bind(adapter, folded.weight, folded.bias)
    yield traced(f"weights times {GAIN}, in one layer at a time", layers, found)
    # A layer is judged on its own input, so one pass can also try a fault in all of them.
    for unit in layers:
        unit.forward = partial(scaled_output, unit.forward)
    yield traced(f"outputs times {GAIN}", layers, blamed(network, frame, weights, stop=False))


def epsilons(spec: NetworkSpec, frame: Frame, precision: str) -> Iterator[tuple[bool, str]]:
    adapter, backbone = emulated.Emulated(CPU, precision, {}), build_backbone(spec)
    load_weights(backbone, spec.weights)
    normed = [unit for unit in units(backbone) if unit.norm]
    for unit in normed:
        unit.norm.eps = OTHER_EPSILON[unit.norm.eps]
    weights = forward.folded_weights(spec, adapter.dtype)
    yield traced("a wrong epsilon", normed, blamed(Network(backbone, adapter), frame, weights, stop=False))


FAULTS = {"gains": gains, "epsilons": epsilons}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["errors", *FAULTS])
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--precision", action="append", choices=["fp32", "tf32", "fp16", "bf16"])
    for flag in INPUT_FLAGS:
        parser.add_argument(f"--{flag}", help="as for `sparsebench run`")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--small", action="store_true", help="a frame like the quick suite's")
    parser.add_argument("--keep", type=Path, help="a folder for the float64 outputs; empty it if a network changes")
    flags, passed = parser.parse_args(), True
    request = Request(**{key: value for key, value in vars(flags).items() if value and key in INPUT_FLAGS})
    torch.set_num_threads(1)
    for name in flags.workloads:
        workload = with_flags(load_workload(name), request)
        if flags.small:
            workload = workload.overridden(CORNER if workload.voxels.range else FEW, "--small")
        spec = replace(network_spec(workload, weights_digest(workload)), training=flags.train)
        frame = frame_from_scan(workload)
        if flags.command == "errors":
            command, precisions = (
                partial(errors, exact=exact_outputs(spec, frame, flags.keep)),
                ["tf32", "fp16", "bf16"],
            )
        else:
            command, precisions = FAULTS[flags.command], ["fp16"]
        for precision in flags.precision or precisions:
            with nullcontext() if precision == "fp32" else emulated.DenseLayers():
                for good, line in command(spec, frame, precision):
                    print(workload.name, f"{len(frame.coords):,} sites", precision, "ok" if good else "FAILED", line)
                    sys.stdout.flush()
                    passed &= good
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
