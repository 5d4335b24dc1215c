"""Whatever happened to two results folders, the gate never exits 0 with anything uncompared.

What should have been compared is worked out from the runs as they were planned, without the gate's own code.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from hypothesis import event, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from sparsebench.cli import app
from sparsebench.common.errors import InputError
from sparsebench.common.records import Telemetry
from sparsebench.common.schedule import Thresholds
from sparsebench.results.analysis import gate
from sparsebench.results.analysis.results import FrameResult
from support.made_up_records import save
from support.sampled_records import sampled

WORKLOADS, ENGINES, PRECISIONS, TARGETS = ("one", "two"), ("a", "b"), ("fp32", "fp16"), ("cpu", "orin")
FLAGS = ("workload", "engine", "precision")
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
FAILURES = ("mismatch", "crashed", "unavailable", "out_of_memory")
FAULTS = ("slower", "contended", "no memory", "other network", "other input", "damaged", *FAILURES)


@dataclass(frozen=True)
class Run:
    """Of every workload on every engine. A fault strikes the first engine on the first workload."""

    workloads: tuple[str, ...]
    engines: tuple[str, ...]
    precision: str
    target: str
    day: int = 0
    fault: str | None = None
    jobs: int = len(WORKLOADS)  # it is killed after so many


@dataclass(frozen=True)
class Result:
    slot: tuple[str, str, str, str, str]  # workload, engine, precision, target and input
    day: int
    id: str
    fault: str | None


def some(names):
    return st.lists(st.sampled_from(names), min_size=1, unique=True).map(tuple)


def rarely(strategy, usual):
    return st.integers(0, 3).flatmap(lambda number: strategy if number == 3 else st.just(usual))


RUNS = st.builds(Run, some(WORKLOADS), some(ENGINES), st.sampled_from(PRECISIONS), st.sampled_from(TARGETS))


@st.composite
def histories(draw):
    """The baseline's runs, and the candidate's: mostly the same again, with something going wrong now and then."""

    def as_it_went(run, days):
        fault, jobs = draw(rarely(st.sampled_from(FAULTS), None)), draw(rarely(st.integers(0, 1), run.jobs))
        return replace(run, day=draw(days), fault=fault, jobs=jobs)

    plans = draw(st.lists(RUNS, min_size=1, max_size=2))
    baseline = [replace(plan, day=draw(st.integers(0, 2))) for plan in plans]
    baseline += [as_it_went(plan, st.integers(0, 2)) for plan in draw(rarely(some(plans), ()))]
    again = [*plans, *draw(rarely(some(plans), ())), *draw(rarely(st.lists(RUNS, max_size=2), ()))]
    return baseline, [as_it_went(plan, rarely(st.integers(0, 5), 4)) for plan in again]  # also out of order, or tied


def measure(folder, runs, random):
    results = []
    for run in runs:
        for workload in run.workloads[: run.jobs]:
            fault = run.fault if workload == run.workloads[0] else None
            engines = dict.fromkeys(run.engines, 10.0)
            engines[run.engines[0]] = fault if fault in FAILURES else 20.0 if fault == "slower" else 10.0
            scan = "other" if fault == "other input" else "usual"
            made = sampled(
                engines,
                random,
                between=0.005,
                drift=0.005,
                id=random.bytes(4).hex(),
                day=run.day,
                workload=workload,
                precision=run.precision,
                target=run.target,
                device="Orin" if run.target == "orin" else None,
                digest=scan,
                network_code="other" if fault == "other network" else "usual",
            )
            if fault == "contended":
                made.cases[0].telemetry = Telemetry(readings=1, other_processes=1)
            if fault == "no memory":
                made.cases[0].memory = None
            (path,) = save(folder / run.target, made)
            if fault == "damaged":
                path.write_bytes(path.read_bytes()[:-99])
            for engine in run.engines:
                struck = engine == run.engines[0] or fault in ("other network", "damaged")
                slot = workload, engine, run.precision, run.target, scan
                results.append(Result(slot, run.day, made.id, fault if struck and scan == "usual" else None))
    return results


def newest(results, asked):
    ordered = sorted(results, key=lambda result: (result.day, result.id))
    return {one.slot: one for one in ordered if all(not names or one.slot[i] in names for i, names in enumerate(asked))}


def holds(old, new):
    if new is None or new.id == old.id or (old.fault == "other network") != (new.fault == "other network"):
        return False
    fine = (None, "other network")
    return (old.fault in fine and new.fault in fine) or (old.fault == "slower" and new.fault in (None, "slower"))


@SEEDED
@given(
    history=histories(),
    copied=st.booleans(),
    merged_back=rarely(st.just(True), False),
    asked=st.tuples(*(rarely(some(names), ()) for names in (WORKLOADS, ENGINES, PRECISIONS))),
)
def test_exit_0_means_that_everything_was_compared_with_another_measurement_and_held(
    history, copied, merged_back, asked
):
    random = np.random.default_rng(0)
    flags = [f"--{flag}={name}" for flag, names in zip(FLAGS, asked, strict=True) for name in names]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        before, after = Path("before"), Path("after")
        old = measure(before, history[0], random)
        new = measure(after, history[1], random)
        after.mkdir(exist_ok=True)
        if copied:
            shutil.copytree(before, after / "merged")
            new += old
        if merged_back:
            shutil.copytree(after, before / "merged")
            old += new
        result = CliRunner().invoke(app, ["compare", "before", "after", "--drift=0", "--json", *flags])
    code = 2 if isinstance(result.exception, InputError) else result.exit_code
    event(f"exit {code}")
    printed = json.loads(result.stdout) if code != 2 else None

    olds, news = newest(old, asked), newest(new, asked)
    baseline_ids = {one.id for one in old}
    swapped = asked[1] and len({slot[1] for slot in olds}) == len({slot[1] for slot in news}) == 1
    if swapped and olds:  # one engine against another, both by name
        engine = next(iter(olds))[1]
        engines = {engine, next(iter(news))[1]}
        asked = asked[0], tuple(engine if name in engines else name for name in asked[1]), asked[2]
        news = {(slot[0], engine, *slot[2:]): one for slot, one in news.items()}
    should_pass = (
        bool(olds)
        and not any(one.fault == "damaged" for one in old + new)
        and all(holds(one, news.get(slot)) and news[slot].id not in baseline_ids for slot, one in olds.items())
        and not any(one.fault in FAILURES for one in news.values())
        and all(
            any(all(name in (None, slot[i]) for i, name in enumerate(names)) for slot in olds)
            for names in product(*(names or [None] for names in asked))
        )
    )
    assert (code == 0) == should_pass, result.output
    if printed:
        compared = {tuple(one["records"]) for one in printed["comparisons"]}
        assert all(first != second for first, second in compared)
        if not any(one.fault == "damaged" for one in old + new):
            for slot, one in olds.items():
                named = any(f"{slot[1]} on {slot[0]}" in line and one.id in line for line in printed["uncompared"])
                assert named or (one.id, news[slot].id) in compared


@SEEDED
@given(
    baseline=rarely(st.sampled_from(FAILURES), 10.0),
    candidate=rarely(st.sampled_from(FAILURES), 10.0) | st.floats(8, 13),
    between=st.sampled_from([0.005, 0.026, 0.2]),
    budget_s=st.integers(1, 20),
    seed=st.integers(0, 999),
)
def test_the_stopping_rule_and_the_verdict_agree_on_when_a_measured_comparison_is_over(
    baseline, candidate, between, budget_s, seed
):
    thresholds = Thresholds()
    engines = {"old": baseline, "new": candidate}
    made = sampled(engines, np.random.default_rng(seed), thresholds, between, budget_s=budget_s)
    outcome = gate.judge(gate.Pairing([tuple(FrameResult(made, case) for case in made.cases)]), thresholds)
    (found,) = outcome.comparisons

    if isinstance(candidate, str):
        assert outcome.exit_code == 1
    elif isinstance(baseline, str):
        assert outcome.exit_code == 3
    else:
        assert (found.verdict != "inconclusive") == (made.sampling.stopped_by == "settled")
        assert outcome.exit_code != 0 or (made.sampling.stopped_by == "settled" and found.latency_ratio.high < 1.05)
