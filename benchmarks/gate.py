"""How often the upgrade gate errs, and how long it takes beside pyperf: MinkLoc3D on real spconv workers.

    python benchmarks/gate.py DIRECTORY SCAN [--columns N] [--dtype D] [--part PART]...

| Part | Trials |
|---|---|
| pyperf | a verdict on a slowdown of 5%, three times, in turns with pyperf's |
| slowdown | 20 on a slowdown of 3% |
| identical | 60 on identical code |
| loaded, only if named | 20 on identical code, beside a bursty load |
| probes, only if named | planted memory, a leak and slow kernel maps |

It needs a quiet machine, and about a quarter of an hour. It resumes from DIRECTORY, and prints its figures so far
after each trial.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyperf._utils import is_significant
from scipy.stats import mannwhitneyu
from trials import HERE, Trials

from sparsebench.cache.digests import digest, file_digest
from sparsebench.common import channel
from sparsebench.config.engine import Engine
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan

Trial = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    trials: Trials
    request: dict[str, Any]  # the flags that every comparison shares

    def compare(self, name: str, candidate: str, *more: object) -> Trial:
        flags = [f"--{key}={value}" for key, value in self.request.items()]
        return self.trials.once(name, lambda: self.trials.compare("spconv", candidate, *flags, *more))

    def planted(self, name: str, **settings: float) -> str:
        self.trials.write(f"envs/{name}.yaml", {"extends": "spconv", "adapter": "planted", "settings": settings})
        return name

    def fill_caches(self, candidate: str) -> None:
        """Outside any trial, as pyperf gets its environment and its frame ready made."""
        self.compare(f"caches-{candidate}", candidate, "--max-processes", 4)


def series(bench: Bench, name: str, candidate: str, count: int) -> None:
    bench.fill_caches(candidate)
    found: list[Trial] = []
    for number in range(count):
        found.append(bench.compare(f"{name}-{number}", candidate))
        ratios = [one["latency_ratio"]["estimate"] for one in found]
        called = sum(bool(one["regressions"]) or one["verdict"] == "faster" for one in found)
        print(
            f"{name}, {len(found)} of {count}: {dict(Counter(one['verdict'] for one in found))}; "
            f"a change on any metric in {called}; ratios {min(ratios):.3f} to {max(ratios):.3f}, "
            f"median {statistics.median(ratios):.3f}; {statistics.median(one['processes'] for one in found):g} pairs, "
            f"{statistics.median(one['seconds'] for one in found):.1f} s",
            flush=True,
        )
    print(f"  called different by other tools' rules on the same samples: {dict(sum(map(peers, found), Counter()))}")


def peers(trial: Trial) -> Counter[str]:
    old, new = (np.concatenate([p["latency_ms"] for p in case["processes"]]) for case in trial["cases"])
    change = np.median(new) / np.median(old)
    return Counter(
        {
            "pyperf": int(is_significant(old.tolist(), new.tolist())[0]),
            "asv": int(max(change, 1 / change) > 1.1 and mannwhitneyu(old, new).pvalue < 0.002),
            "pytest-benchmark median:5%": int(change > 1.05),
        }
    )


def _bursts() -> None:
    """Memory-heavy work on one core, on and off for 50 to 500 ms at a time."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    block = np.ones(8_000_000)
    while True:
        end = time.monotonic() + random.uniform(0.05, 0.5)
        while time.monotonic() < end:
            block *= 1.0
        time.sleep(random.uniform(0.05, 0.5))


@contextmanager
def bursty_load() -> Iterator[None]:
    load = multiprocessing.Process(target=_bursts, daemon=True)
    load.start()
    try:
        yield
    finally:
        load.kill()


def identical(bench: Bench) -> None:
    series(bench, "identical", "spconv", 60)


def loaded(bench: Bench) -> None:
    with bursty_load():
        series(bench, "loaded", "spconv", 20)


def slowdown(bench: Bench) -> None:
    series(bench, "slowdown", bench.planted("slow-3", slowdown=0.03), 20)


def probes(bench: Bench) -> None:
    def against(name: str, **settings: float) -> Trial:
        return bench.compare(name, bench.planted(name, **settings))

    before, after = against("allocation", hold_mb=100)["peak_memory_mb"]
    print(f"100 MB outside torch: reported as {after - before:.1f} MB")
    print(f"10% more memory ({before / 10:.2f} MB): {against('growth', hold_mb=before / 10)['regressions']}")
    print(f"a leak of 0.1 MB a frame: {against('leak', leak_mb=0.1)['regressions']}")
    cases = against("map-delay", map_delay_ms=2)["cases"]
    old, new = (statistics.median(ms for p in case["processes"] for ms in p["kernel_map_ms"]) for case in cases)
    print(f"{2 * cases[1]['kernel_maps']} ms of delay in kernel maps: reported as {new - old:.2f} ms")


def under_pyperf(bench: Bench, candidate: str) -> Trial:
    """Its time is that of its own commands alone."""
    (job,) = make_plan(Request(**bench.request, engine=["spconv", candidate])).jobs
    prepared = job.prepared()

    def side(engine: Engine, output: Path) -> float:
        worker = job.setup(engine).worker_spec(job.workload.plugin, str)
        paths = [worker.code, str(Path("pyperf-package").resolve())]
        case = channel.encode([worker.engine, prepared.network, list(map(str, prepared.frames.paths))])
        variables = {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1", "CASE": case.decode()}
        output.unlink(missing_ok=True)
        command = [worker.interpreter.python, "-P", HERE / "pyperf_side.py", "--output", output]
        inherit = ["--inherit-environ", ",".join(variables), "--quiet"]
        start = time.monotonic()
        subprocess.run([*command, *inherit], env=os.environ | variables, check=True, capture_output=True)
        return time.monotonic() - start

    outputs = [Path("old.pyperf"), Path("new.pyperf")]
    seconds = sum(map(side, job.engines, outputs))
    command = [sys.executable, "-m", "pyperf", "compare_to", *outputs]
    verdict = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {"verdict": " ".join(verdict.split()), "own_seconds": seconds}


def pyperf(bench: Bench) -> None:
    slow = bench.planted("slow-5", slowdown=0.05)
    bench.fill_caches(slow)
    if not Path("pyperf-package").exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", "pyperf-package", "pyperf"], check=True
        )
    seconds = []
    for number in range(3):
        ours = bench.compare(f"ours-{number}", slow)
        print(f"ours: {ours['seconds']:.1f} s, {ours['verdict']}, {ours['latency_ratio']['estimate']:.3f}", flush=True)
        theirs = bench.trials.once(f"pyperf-{number}", lambda: under_pyperf(bench, slow))
        seconds.append((ours["seconds"], theirs["own_seconds"]))
        mine, pyperfs = map(statistics.median, zip(*seconds, strict=True))
        print(f"pyperf: {theirs['own_seconds']:.1f} s, {theirs['verdict']}")
        print(f"medians of {len(seconds)}: {mine:.1f} s against {pyperfs:.1f} s, {mine / pyperfs:.3f}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (pyperf, slowdown, identical, loaded, probes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--columns")
    parser.add_argument("--dtype")
    parser.add_argument("--part", action="append", choices=parts)
    given = parser.parse_args()
    layout = {key: value for key in ("columns", "dtype") if (value := getattr(given, key))}
    request = {"workload": "minkloc3d", "scan": str(given.scan.resolve()), **layout}
    trials = Trials(given.directory / digest(file_digest(given.scan), layout))  # no scan resumes another's trials
    os.chdir(trials.directory)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled, and so is pyperf
    for name in given.part or ("pyperf", "slowdown", "identical"):
        parts[name](Bench(trials, request))


if __name__ == "__main__":
    main()
