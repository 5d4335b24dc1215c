"""A 10-million-point map: under 4 GB, in time linear in its size, and the same labels after a kill.

    python benchmarks/large_map.py [ENGINE]

Memory is sampled from outside, over all of the command's processes, so it includes the oracle.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from sparsebench.locations import cache_dir
from sparsebench.maps.records import MapRecord

ENGINE = sys.argv[1] if sys.argv[1:] else "native"
SMALL, LARGE = 2_000_000, 10_000_000
MOST_MB, MOST_GROWTH = 4000, 1.25  # the growth of the time that a point takes


def run(points, folder, kill_when=lambda: False):
    """The record, if the run ends by itself, and the largest sum of its processes' resident sizes."""
    command = [sys.executable, "-m", "sparsebench", "map", "minkunet18-w16", f"--points={points}", f"--engine={ENGINE}"]
    process, peak = psutil.Popen([*command, "--output=labels.npy", "--json"], cwd=folder, stdout=subprocess.PIPE), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children())))
        if kill_when():
            process.kill()
        time.sleep(0.05)
    printed = process.communicate()[0]
    return MapRecord(**json.loads(printed)) if process.returncode == 0 else None, peak / 1e6


def main(folder):
    speeds, peaks, records = {}, {}, {}
    for points in (SMALL, LARGE):
        start = time.monotonic()
        record, peaks[points] = run(points, folder)
        case, records[points] = record.cases[0], record
        speeds[points] = record.points_per_s(case)
        stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in case.seconds.items())
        print(
            f"{points:,} points in {record.map.tiles} tiles: {speeds[points]:,.0f} points/s ({stages}); "
            f"{time.monotonic() - start:.0f} s in all; driver {case.memory.driver_mb:.0f} MB, worker "
            f"{case.memory.worker_mb:.0f} MB, all processes {peaks[points]:.0f} MB; "
            f"relative L2 {case.parity.rel_l2:.1e} on {case.checked_voxels / case.voxels:.1%} of the voxels",
            flush=True,
        )
    growth = speeds[SMALL] / speeds[LARGE]
    print(f"A point of the large map takes {growth:.2f} times as long. The timings are over.", flush=True)

    whole = records[LARGE]
    scratch = cache_dir() / "maps" / whole.identity
    killed, _ = run(LARGE, folder, lambda: len(list(scratch.glob("0/*.json"))) >= whole.map.tiles // 5)
    resumed = run(LARGE, folder)[0].cases[0]
    same = killed is None and resumed.resumed_tiles > 0 and resumed.labels_digest == whole.cases[0].labels_digest
    print(f"Killed after {resumed.resumed_tiles} tiles and resumed: {'the same' if same else 'OTHER'} labels")
    return same and growth < MOST_GROWTH and max(peaks[LARGE], whole.cases[0].memory.total_mb) < MOST_MB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(folder) else 1)
