"""A 10-million-point map: under 4 GB, in time linear in its size, and the same labels after kills.

    python benchmarks/large_map.py [ENGINE]

Every run checks two tiles against float64, the fullest among them, and computes the others twice. The last is killed
every minute until it finishes.
Memory is sampled from outside, over all of the command's processes, so it includes the oracle.
"""

import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from pydantic import TypeAdapter

from sparsebench.results.tiled_records import TiledRecord

ENGINE = sys.argv[1] if sys.argv[1:] else "native"
SIZES = 1_000_000, 3_000_000, 10_000_000
MOST_MB, MOST_GROWTH = 4000, 1.25  # the growth of the time that a point takes
KILL_AFTER_S = 60


def run(folder, points, kill_after_s=math.inf):
    """The record, unless the run is killed, and the largest sum of its processes' resident sizes."""
    command = [sys.executable, "-m", "sparsebench", "map", "minkunet18-w16", f"--points={points}", f"--engine={ENGINE}"]
    process = psutil.Popen([*command, "--check=2", "--output=labels.npy", "--json"], cwd=folder, stdout=subprocess.PIPE)
    start, peak = time.monotonic(), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        if time.monotonic() - start > kill_after_s:
            process.kill()
            process.communicate()
            return None, peak / 1e6
        time.sleep(0.05)
    printed = process.communicate()[0]
    if process.returncode:
        sys.exit(f"the run failed: {printed.decode()}")
    record = TypeAdapter(TiledRecord).validate_json(printed)
    case = record.cases[0]
    print(
        f"{points:,} points: {record.points_per_s(case):,.0f} points/s "
        f"({', '.join(f'{stage} {seconds:.1f} s' for stage, seconds in case.seconds.items())}); "
        f"{time.monotonic() - start:.0f} s in all; driver {case.memory.driver_mb:.0f} MB, worker "
        f"{case.memory.worker_mb:.0f} MB, oracle {case.memory.oracle_mb:.0f} MB, all at once {peak / 1e6:.0f} MB; "
        f"{case.voxels:,} voxels; relative L2 {case.parity.rel_l2:.1e} on {case.parity.passes} of {record.map.tiles} "
        f"tiles; labels {case.labels_digest}",
        flush=True,
    )
    return record, peak / 1e6


def main(folder):
    records, peaks = zip(*(run(folder, points) for points in SIZES), strict=True)
    speeds = [record.points_per_s(record.cases[0]) for record in records]
    growth = max(speeds) / speeds[-1]
    print(f"A point of the largest map takes {growth:.2f} times as long as in the fastest", flush=True)

    resumed, kills, peak = None, -1, max(peaks)
    while resumed is None:
        resumed, own_peak = run(folder, SIZES[-1], kill_after_s=KILL_AFTER_S)
        kills, peak = kills + 1, max(peak, own_peak)
    same = resumed.cases[0].labels_digest == records[-1].cases[0].labels_digest
    print(f"Killed {kills} times: {'the same' if same else 'OTHER'} labels; at most {peak:.0f} MB")
    return same and kills > 0 and growth < MOST_GROWTH and peak < MOST_MB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(folder) else 1)
