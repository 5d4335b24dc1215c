"""Users' unchanged models on native: against the same networks in our own layers, and against themselves as written.

python benchmarks/own_models.py DIRECTORY [--openpcdet CHECKOUT] [--pointcept CHECKOUT] [--small-unet FILE] [--scan F]

The first two are the examples of docs/models.md. The three sides take turns on one thread. Each pass of the model on
native is checked against the real engine's outputs. --scan replaces the simulated frames of the two U-Nets.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from trials import HERE, Trials

from sparsebench.common.files import load_arrays, save_arrays
from sparsebench.common.requests import Requests
from sparsebench.config.request import Request
from sparsebench.inputs.frames import ensure_frames
from sparsebench.run.frame_job import FrameJob
from sparsebench.run.oracle import network_spec
from sparsebench.run.plan import make_plan
from sparsebench.station import machine
from sparsebench.targets.workers import open_worker

OUTPUTS = ("out", "bev", "logits")
UNET = {"extends": "minkunet34", "input": {"usual_voxels": None}}
POINTS = {"features": ["x", "y", "z", "intensity"], "pooling": "first"}
SMALL = {"classes": 19, "widths": [32, 32, 64, 128, 64, 64, 32, 32], "blocks": [1] * 8}
IN_OUR_LAYERS: dict[str, dict[str, Any]] = {
    "second": {"extends": "centerpoint", "network": {"widths": [16, 32, 64, 64], "residual": False}},
    "spunet": {
        **UNET,
        "backbone": "own_spunet:SpUNet",
        "network": {"classes": 19},
        "voxels": {**POINTS, "origin": "lowest"},
    },
    "small": {**UNET, "network": SMALL, "voxels": {**POINTS, "size": 0.1}},
}


def write_workloads(trials: Trials, options: argparse.Namespace) -> list[str]:
    manual = (HERE.parent / "docs/models.md").read_text()
    for checkout, path in (("OpenPCDet", options.openpcdet), ("Pointcept", options.pointcept)):
        manual = manual.replace(f"~/{checkout}", str(path))
    for text in re.findall(r"^```(?:python|yaml)\n(.*?)^```", manual, re.M | re.S):
        (trials.directory / text.split()[1]).write_text(text)
    small = {**UNET, "model": f"{options.small_unet}:SmallUNet", "voxels": IN_OUR_LAYERS["small"]["voxels"]}
    trials.write("workloads/small.yaml", small)
    for name, workload in IN_OUR_LAYERS.items():
        trials.write(f"workloads/own-{name}.yaml", workload)
    given = {"second": options.openpcdet, "spunet": options.pointcept, "small": options.small_unet}
    return [name for name, path in given.items() if path]


def loaded(stack: ExitStack, job: FrameJob, engine: int, answer: Path, gives_answer: bool) -> Requests:
    """A worker that has run its frame once."""
    worker = stack.enter_context(open_worker(job.setup(job.engines[engine]), job.workload.plugin))
    worker.load(network_spec(job.workload, None))
    frame = str(ensure_frames(job.workload, job.source).paths[0])
    worker.ask.infer(frame, str(answer.with_name("inferred.npz")))
    if gives_answer:  # without the stages that only `infer` shows
        arrays = load_arrays(answer.with_name("inferred.npz"))
        save_arrays(answer, {name: array for name, array in arrays.items() if name.split(".")[0] in OUTPUTS})
    worker.ask.open_frames([frame], [str(answer)], task=None)
    return worker.ask


def measure(name: str, scans: list[str], rounds: int) -> dict[str, float]:
    """The median time of each side."""
    theirs, ours = (
        make_plan(Request(suite="full", workload=[one], engine=["native"], scan=scans, frames=1, threads=1)).jobs[0]
        for one in (name, f"own-{name}")
    )
    with ExitStack() as stack:
        sides = {
            "as written": loaded(stack, theirs, 0, Path("real.npz").resolve(), gives_answer=True),
            "look-alike": loaded(stack, theirs, 1, Path("real.npz").resolve(), gives_answer=False),
            "our layers": loaded(stack, ours, 0, Path("ours.npz").resolve(), gives_answer=True),
        }
        times: dict[str, list[float]] = {side: [] for side in sides}
        with machine.locked(exclusive=True):
            for turn in range(rounds):
                for side in list(sides)[:: -1 if turn % 2 else 1]:
                    done = sides[side].timed_pass(0)
                    if done.parity.fault:
                        raise SystemExit(f"{name}, {side}: {done.parity.detail}")
                    times[side].append(done.ms)
    return {side: statistics.median(found) for side, found in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("directory", "--openpcdet", "--pointcept", "--small-unet", "--scan"):
        parser.add_argument(argument, type=lambda typed: Path(typed).resolve())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    trials = Trials(options.directory)
    os.chdir(trials.directory)
    gains = []
    for name in write_workloads(trials, options):
        ms = measure(name, [str(options.scan)] if options.scan and name != "second" else [], options.rounds)
        gains.append(ms["as written"] / ms["look-alike"])
        print(
            f"{name}: {ms['look-alike']:.0f} ms, {ms['look-alike'] / ms['our layers']:.3f} of the time in our layers, "
            f"{gains[-1]:.2f} times as fast as written",
            flush=True,
        )
    print(f"geometric mean: {statistics.geometric_mean(gains):.2f} times as fast as written")
