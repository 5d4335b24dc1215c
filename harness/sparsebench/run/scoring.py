"""Every labelled scan through one worker, and its answers into the task's metric."""

from __future__ import annotations

import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from sparsebench.common import terminal
from sparsebench.common.errors import EngineFailed
from sparsebench.common.files import load_arrays
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.evaluations import EvaluatedCase
from sparsebench.results.metrics import Scores
from sparsebench.run.ground_truth import GroundTruth, Labelled
from sparsebench.targets.workers import OpenWorker

PROGRESS_S = 10
MOST_NOTES = 8


def score_scans(
    worker: OpenWorker, truth: GroundTruth, case: EvaluatedCase, name: str, repeat_every: int | None
) -> Scores:
    """Counts the passes in `case`. Raises EngineFailed where outputs are not finite, or differ when repeated.

    While the engine works on one scan, a thread scores the one before and reads the one after, in that order. So two
    files each way are enough, and the thread never touches the connection.
    """
    connection, task, count = worker.connection, truth.workload.task, len(truth.samples)
    assert task
    metric, progress = truth.metric(), _Progress(name, count)
    with connection.scratch() as folder, ThreadPoolExecutor(1) as thread:

        def file(kind: str, number: int) -> Path:
            return folder / f"{kind}-{number % 2}.npz"

        def read(number: int) -> Labelled | None:
            scan = truth.read(number) if number < count else None
            if scan:
                scan.frame.save(file("frame", number))
            return scan

        def score(scan: Labelled, answer: Path) -> None:
            metric.add(scan.truth, truth.in_scan_frame(load_arrays(answer)["answer"]))

        upcoming = thread.submit(read, 0)
        scoring: Future[None] = thread.submit(lambda: None)
        for number, sample in enumerate(truth.samples):
            scan, upcoming = upcoming.result(), thread.submit(read, number + 1)
            if scan is None:
                continue
            twice, answer = repeat_every is not None and case.scans % repeat_every == 0, file("answer", number)
            ms, fault = worker.ask.answer(connection.ship(file("frame", number)), connection.name(answer), task, twice)
            if fault:
                raise EngineFailed("mismatch", f"on {sample.name}, {fault}")
            connection.fetch(answer)
            scoring.result()
            scoring = thread.submit(score, scan, answer)
            case.scans += 1
            case.scans_repeated += twice
            case.network_s += ms / 1e3
            case.notes = list(dict.fromkeys([*case.notes, *scan.notes]))[:MOST_NOTES]
            progress.reached(number + 1)
        scoring.result()
    return metric.scores()


class _Progress:
    """In whole lines, which suit a log as well as a terminal."""

    def __init__(self, name: str, scans: int) -> None:
        self.name, self.scans = name, scans
        self.began_s = self.told_s = time.monotonic()
        terminal.say(f"{name}: scoring {counted(scans, 'scan')}")

    def reached(self, done: int) -> None:
        now_s = time.monotonic()
        if now_s - self.told_s >= PROGRESS_S and done < self.scans:
            left_s = (now_s - self.began_s) / done * (self.scans - done)
            left = f"{left_s / 60:.0f} min" if left_s > 120 else f"{left_s:.0f} s"
            terminal.say(f"{self.name}: {done:,} of {self.scans:,} scans, about {left} left")
            self.told_s = now_s
