"""How often the upgrade gate errs, and how long it takes beside pyperf: MinkLoc3D on real spconv workers.

    python benchmarks/gate.py DIRECTORY [PART...]

It needs a quiet machine, and about an hour on two cores. It resumes from DIRECTORY.
"""

from __future__ import annotations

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
from pathlib import Path
from typing import Any

import numpy as np
from pyperf._utils import is_significant
from scipy.stats import mannwhitneyu
from trials import HERE, Trials

from sparsebench.common import channel
from sparsebench.config.engine import Engine
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan

WORKLOAD = ("--workload", "minkloc3d")


def planted(trials: Trials, name: str, **settings: float) -> str:
    trials.write(f"envs/{name}.yaml", {"extends": "spconv", "adapter": "planted", "settings": settings})
    return name


def series(trials: Trials, name: str, candidate: str, count: int) -> list[dict[str, Any]]:
    found = [trials.once(f"{name}-{i}", lambda: trials.compare("spconv", candidate, *WORKLOAD)) for i in range(count)]
    ratio = statistics.median(one["latency_ratio"]["estimate"] for one in found)
    called = sum(bool(one["regressions"]) or one["verdict"] == "faster" for one in found)
    print(
        f"{name}: {dict(Counter(one['verdict'] for one in found))}; a regression or improvement on any metric in "
        f"{called} of {count}; median ratio {ratio:.3f}, "
        f"{statistics.median(one['processes'] for one in found):g} pairs, "
        f"{statistics.median(one['seconds'] for one in found):.1f} s"
    )
    print(f"  called different by other tools' rules on the same samples: {dict(sum(map(peers, found), Counter()))}")
    return found


def peers(trial: dict[str, Any]) -> Counter[str]:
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


def quiet(trials: Trials) -> None:
    series(trials, "quiet", "spconv", 40)


def loaded(trials: Trials) -> None:
    with bursty_load():
        series(trials, "loaded", "spconv", 40)


def slowdown(trials: Trials) -> None:
    series(trials, "slowdown", planted(trials, "slow", slowdown=0.05), 20)


def probes(trials: Trials) -> None:
    def against(name: str, **settings: float) -> dict[str, Any]:
        engine = planted(trials, name, **settings)
        return trials.once(name, lambda: trials.compare("spconv", engine, *WORKLOAD, "--max-processes", 4))

    before, after = against("allocation", hold_mb=100)["peak_memory_mb"]
    print(f"100 MB outside torch: reported as {after - before:.1f} MB")
    print(f"10% more memory ({before / 10:.2f} MB): {against('growth', hold_mb=before / 10)['regressions']}")
    print(f"a leak of 0.1 MB a frame: {against('leak', leak_mb=0.1)['regressions']}")
    cases = against("map-delay", map_delay_ms=2)["cases"]
    old, new = (statistics.median(ms for p in case["processes"] for ms in p["kernel_map_ms"]) for case in cases)
    print(f"{2 * cases[1]['kernel_maps']} ms of delay in kernel maps: reported as {new - old:.2f} ms")


def pyperf(trials: Trials) -> None:
    slow = planted(trials, "slow", slowdown=0.05)
    os.chdir(trials.directory)
    (job,) = make_plan(Request(workload=["minkloc3d"], engine=["spconv", slow])).jobs
    prepared = job.prepared()
    if not Path("pyperf-package").exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", "pyperf-package", "pyperf"], check=True
        )

    def side(engine: Engine, output: Path) -> None:
        worker = job.setup(engine).worker_spec(job.workload.plugin, str)
        paths = [worker.code, str(Path("pyperf-package").resolve())]
        case = channel.encode([worker.engine, prepared.network, list(map(str, prepared.frames.paths))])
        variables = {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1", "CASE": case.decode()}
        output.unlink(missing_ok=True)
        command = [worker.interpreter.python, "-P", HERE / "pyperf_side.py", "--output", output]
        inherit = ["--inherit-environ", ",".join(variables), "--quiet"]
        subprocess.run([*command, *inherit], env=os.environ | variables, check=True, capture_output=True)

    def theirs() -> dict[str, Any]:
        outputs = [Path("old.pyperf"), Path("new.pyperf")]
        for engine, output in zip(job.engines, outputs, strict=True):
            side(engine, output)
        command = [sys.executable, "-m", "pyperf", "compare_to", *outputs]
        return {"verdict": subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()}

    seconds = []
    for i in range(5):
        ours = trials.once(f"slowdown-{i}", lambda: trials.compare("spconv", slow, *WORKLOAD))
        other = trials.once(f"pyperf-{i}", theirs)
        print(f"  ours {ours['seconds']:.0f} s, {ours['verdict']}; pyperf {other['seconds']:.0f} s, {other['verdict']}")
        seconds.append((ours["seconds"], other["seconds"]))
    mine, pyperfs = map(statistics.median, zip(*seconds, strict=True))
    print(f"median time to a verdict: {mine:.1f} s against pyperf's {pyperfs:.1f} s, a ratio of {mine / pyperfs:.2f}")


if __name__ == "__main__":
    # pyperf comes first, so that the first five slowdown trials alternate with its runs.
    parts = {part.__name__: part for part in (pyperf, slowdown, probes, quiet, loaded)}
    trials = Trials(Path(sys.argv[1]))
    trials.once("caches", lambda: trials.compare("spconv", "spconv", *WORKLOAD, "--max-processes", 4))
    for name in sys.argv[2:] or parts:
        parts[name](trials)
