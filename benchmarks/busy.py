"""The share of a run's wall time in which some network is running.

    python benchmarks/busy.py DIRECTORY full [more flags of `sparsebench run`]

It runs a copy of this checkout whose workers log each pass, so frames and reference outputs are not yet in the cache.
Build the engines first, with `sparsebench doctor --engine NAME`. The run's results and report stay in DIRECTORY.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOGGING = """

def _logged(run, log=open({log!r}, "a", buffering=1)):
    import time

    def logged(self, *arguments, **options):
        start = time.monotonic()
        outputs = run(self, *arguments, **options)
        print(start, time.monotonic(), "oracle" if self.adapter.dtype == torch.float64 else "engines", file=log)
        return outputs

    return logged


Network.run = _logged(Network.run)
"""

if __name__ == "__main__":
    directory = Path(sys.argv[1]).resolve()
    copy, log = directory / "copy", directory / "passes.log"
    for folder in ("harness", "adapters", "envs", "profiles", "workloads"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "Snakefile", copy)
    with (copy / "harness/sparsebench/worker/model/network.py").open("a") as file:
        file.write(LOGGING.format(log=str(log)))

    began = time.monotonic()
    command = [sys.executable, "-m", "sparsebench", "run", *sys.argv[2:]]
    subprocess.run(command, cwd=directory, env=os.environ | {"PYTHONPATH": str(copy / "harness")}, check=True)
    wall_s = time.monotonic() - began

    busy_s, reached = Counter[str](), began
    for start, end, who in sorted((float(a), float(b), c) for a, b, c in map(str.split, log.read_text().splitlines())):
        busy_s[who] += max(end - max(start, reached), 0)  # reference outputs are computed side by side
        reached = max(reached, end)
    shares = ", ".join(f"{who} {seconds / wall_s:.1%}" for who, seconds in busy_s.items())
    print(f"Networks ran for {busy_s.total() / wall_s:.1%} of {wall_s:.0f} s: {shares}")
