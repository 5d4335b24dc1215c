"""The native engine on real scans: against the best other engine, across precisions, and on one and two threads.

    python benchmarks/native.py SUBMAP KITTI_SCAN NUSCENES_SWEEPS [--sweeps-input YAML] [--before CHECKOUT]

`sparsebench run` gives each precision and thread count a job of its own, so their ratios would drift with the host.
Here they all take turns, pass by pass, in the same workers and under the same checks. It needs a quiet machine.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import random
import shutil
import tempfile
import time
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import yaml

from sparsebench.common.errors import EngineFailed
from sparsebench.common.frame import Frame
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.config.workload import Workload, load_workload
from sparsebench.inputs.frames import ensure_frames
from sparsebench.inputs.held_out import held_out
from sparsebench.inputs.source import find_source
from sparsebench.run.calibration import calibrated_on
from sparsebench.run.oracle import ensure_references, network_spec
from sparsebench.targets.connection import connect
from sparsebench.targets.workers import OpenWorker, Setup, open_worker

Variant = tuple[str, str, int]  # engine, precision, threads
PRECISIONS = ("fp32", "bf16", "int8")
NATIVE, BEFORE = ("native", "fp32", 1), ("native-before", "fp32", 1)
SMALL = "minkloc3d"  # which the geometric means leave out
LEAST_SECONDS = 4  # of timed passes for each workload


@dataclass
class Timed:
    worker: OpenWorker
    outputs: str = ""  # a hash
    latency_ms: list[float] = field(default_factory=list)
    kernel_map_ms: list[float] = field(default_factory=list)

    def time_pass(self) -> None:
        done = self.worker.ask.timed_pass(0)
        if done.parity.fault:
            raise SystemExit(f"a pass was wrong: {done.parity.detail}")
        self.latency_ms.append(done.ms)

    def time_kernel_maps(self) -> None:
        self.kernel_map_ms.append(sum(self.worker.ask.kernel_maps(0).ms_by_layer.values()))


def measure(name: str, scan: dict[str, object], variants: list[Variant], rounds: int) -> dict[Variant, Timed]:
    simulated = load_workload(name).overridden({"int8": {"frames": 1}}, "the benchmark")
    workload: Workload = simulated.overridden({"input": scan}, "the command line")
    network, target = network_spec(workload, None), load_target("cpu")
    (path,) = ensure_frames(workload, find_source(workload, frames=1, batch=1)).paths
    (reference,) = ensure_references(workload, network, [path], None, None).paths
    calibrated, frame = calibrated_on(simulated, network, held_out(simulated, None), None), Frame.load(path)
    with ExitStack() as stack:
        verified, found = stack.enter_context(tempfile.TemporaryDirectory()), {}
        for engine, precision, threads in variants:
            setup = Setup(load_engine(engine, target), target, precision, threads)
            try:
                worker = stack.enter_context(open_worker(setup, workload.plugin))
            except EngineFailed as failure:
                print(f"{engine} in {precision}: {failure}")
                continue
            worker.load(calibrated if precision == "int8" else network)
            worker.ask.open_frames([str(path)], [str(reference)], None, verified if precision == "int8" else None)
            timed = found[engine, precision, threads] = Timed(worker)
            if threads == 1:
                worker.ask.pin(max(os.sched_getaffinity(0)))
            if engine == "native":
                outputs = worker.exchange(frame, worker.ask.infer)[1]
                timed.outputs = hashlib.sha256(b"".join(array.tobytes() for array in outputs.values())).hexdigest()
            if precision == "bf16" and threads == 2 and (layer := worker.ask.check_layers(0).layer):
                raise SystemExit(f"{name}: {layer} is wrong in bf16")
            if precision == "int8":  # its first checked pass checks every layer too, which slows the next
                worker.ask.timed_pass(0)
        for _ in range(rounds if name == SMALL else 2):  # these also warm the other engines up
            for variant, timed in found.items():
                if variant[1:] == NATIVE[1:]:
                    timed.time_kernel_maps()
        start = time.monotonic()
        while len(found[NATIVE].latency_ms) < rounds or time.monotonic() - start < LEAST_SECONDS:
            for timed in random.sample(list(found.values()), len(found)):
                timed.time_pass()
    return found


def ratios(found: dict[Variant, Timed], others: list[str]) -> dict[str, float]:
    """Each is the median over neighbouring passes."""

    def faster(ours: Variant, theirs: Variant) -> float:
        return median(b / a for a, b in zip(found[ours].latency_ms, found[theirs].latency_ms, strict=True))

    rivals = [variant for variant in found if variant[0] in others]
    best = min(rivals, key=lambda variant: median(found[variant].latency_ms))
    offered = [precision for precision in PRECISIONS if ("native", precision, 1) in found]
    rows = {f"{one} against the best other engine": faster(("native", one, 1), best) for one in offered}
    rows |= {f"{one} against fp32": faster(("native", one, 1), NATIVE) for one in offered[1:]}
    rows |= {f"Two threads against one, {one}": faster(("native", one, 2), ("native", one, 1)) for one in offered}
    fastest_maps = min(min(found[variant].kernel_map_ms) for variant in rivals)
    rows["Kernel maps against the best other engine's"] = fastest_maps / min(found[NATIVE].kernel_map_ms)
    if BEFORE in found:
        rows["fp32 against the earlier version"] = faster(NATIVE, BEFORE)
    return rows


def print_table(results: dict[str, dict[Variant, Timed]], others: list[str]) -> None:
    def line(*cells: str) -> None:
        print("|", " | ".join(cells), "|")

    columns = {name: ratios(found, others) for name, found in results.items()}
    line("", *results, f"Geometric mean, without {SMALL}")
    line("---", *["--:"] * (len(results) + 1))
    first = next(iter(results))
    for variant in sorted(results[first]):
        label = "{}, {}, {} thread(s): ms".format(*variant)
        line(label, *(f"{median(found[variant].latency_ms):,.1f}" for found in results.values()), "")
    for label in columns[first]:
        large = [column[label] for name, column in columns.items() if name != SMALL]
        mean = f"**{geometric_mean(large):.2f}**" if large else ""
        line(label, *(f"{column[label]:.2f}" for column in columns.values()), mean)
    same = [
        all(timed.outputs == found[engine, precision, 1].outputs for (engine, precision, _), timed in found.items())
        for found in results.values()
    ]
    line("The same bits on one and two threads", *("yes" if one else "NO" for one in same), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for scan in ("submap", "kitti_scan", "nuscenes_sweeps"):
        parser.add_argument(scan, type=lambda path: {"scans": [str(Path(path).resolve(strict=True))]})
    parser.add_argument("--sweeps-input", type=yaml.safe_load, default={}, help="more keys of the sweeps' `input`")
    parser.add_argument("--before", type=Path, help="an earlier checkout, whose native engine is timed too")
    parser.add_argument("--others", nargs="+", default=["spconv", "minkowski"])
    parser.add_argument("--workloads", nargs="+", help="only these")
    parser.add_argument("--rounds", type=int, default=4)
    given = parser.parse_args()
    scans = {SMALL: given.submap, "minkunet34": given.kitti_scan}
    scans |= dict.fromkeys(["pillarnet18", "pillarnet34", "voxelnext"], given.nuscenes_sweeps | given.sweeps_input)
    variants = [("native", precision, threads) for precision in PRECISIONS for threads in (2, 1)]
    variants += [(engine, "fp32", 1) for engine in given.others]
    with tempfile.TemporaryDirectory() as project:
        if given.before:
            shutil.copytree(given.before / "adapters/native", Path(project, "adapters/native_before"))
            Path(project, "envs").mkdir()
            Path(project, "envs/native-before.yaml").write_text("{extends: native, adapter: native_before}")
            variants.append(BEFORE)
        with chdir(project), connect(load_target("cpu")).held(exclusive=True):
            results = {name: measure(name, scans[name], variants, given.rounds) for name in given.workloads or scans}
    print_table(results, given.others)


if __name__ == "__main__":
    main()
