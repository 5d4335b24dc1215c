"""How much of `sparsebench evaluate` is spent in the network, and whether its memory grows with the scans.

    python benchmarks/evaluate.py WORKLOAD WEIGHTS SEQUENCE [--engine E]... [--scans N]...

SEQUENCE has velodyne/ and labels/, as in SemanticKITTI. Its scans are repeated until there are N. Nothing is cached by
content but the oracle's outputs for the first scan, so run it twice for a figure without those and without compiling.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def repeat_scans(sequence, count, folder):
    scans = sorted((sequence / "velodyne").glob("*.bin"))
    for number in range(count):
        scan = scans[number % len(scans)]
        shutil.copy(scan, folder / f"{number:06}.bin")
        shutil.copy(sequence / "labels" / f"{scan.stem}.label", folder / f"{number:06}.label")


def measure(arguments, engine, count):
    with tempfile.TemporaryDirectory() as folder:
        repeat_scans(arguments.sequence, count, Path(folder))
        command = [sys.executable, "-m", "sparsebench", "evaluate", arguments.workload.absolute(), "--json"]
        command += ["--weights", arguments.weights.absolute(), "--scan", folder, "--engine", engine]
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            (found,) = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - began
    print(
        f"{engine}, {count} scans: {found['network_s']:.1f} of {seconds:.1f} s in the network "
        f"({found['network_s'] / seconds:.1%}); largest process {usage.ru_maxrss / 1e3:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("workload", "weights", "sequence"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--engine", action="append")
    parser.add_argument("--scans", action="append", type=int)
    arguments = parser.parse_args()
    for engine in arguments.engine or ["native"]:
        for count in arguments.scans or [100]:
            measure(arguments, engine, count)
