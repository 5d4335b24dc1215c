"""The opening: for each target and workload, which engine to take and how sure that is."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from sparsebench.common.records import Record
from sparsebench.report.content import MOST_PANELS, Answer, MachineAnswers
from sparsebench.report.costliest import stored_summary
from sparsebench.report.formatting import number
from sparsebench.report.scores import score_text
from sparsebench.report.sections.scaling import axis_name, curves
from sparsebench.report.sections.time_spent import stage_times
from sparsebench.report.study import Study
from sparsebench.results.analysis.accuracy import accuracy_of, wrong_in
from sparsebench.results.analysis.caveats import OWN, bounds, counted, engine_label, labels, listed, warnings
from sparsebench.results.analysis.questions import grouped, machine, typical_voxels
from sparsebench.results.analysis.standings import Ranked, is_oracle, leaders, speedup

CLEAR_LEAD = 1.1  # stages are timed less often than whole passes, and cannot explain a smaller one
FAILURES = {
    "mismatch": "computed a wrong answer",
    "unsupported": "cannot run it",
    "unavailable": "could not be used here",
    "out_of_memory": "ran out of memory",
    "timeout": "timed out",
    "crashed": "crashed",
}


def overview(study: Study) -> list[str]:
    first, last = (f"{pick(record.created for record in study.records):%Y-%m-%d}" for pick in (min, max))
    lines = [
        f"Measured {f'on {last}' if first == last else f'from {first} to {last}'}, in PyTorch eager mode. "
        "An engine has a speed here only if every timed pass matched a float64 computation of the same network."
    ]
    if own := dict.fromkeys(case.engine for record in study.records for case in record.cases if case.own):
        lines.append(f"{OWN} engine ({', '.join(own)}) is timed and checked like any other.")
    if study.left_out:
        lines.append(f"{counted(study.left_out, 'older result')} left out for length; sparsebench export lists all.")
    if len(study.as_configured) > MOST_PANELS:
        lines.append(f"Figures and layer tables show the {MOST_PANELS} most recent results.")
    return lines


def by_machine(study: Study) -> list[MachineAnswers]:
    found = []
    for records in grouped(study.records, machine):
        single = [record for record in records if not record.sweep]
        answers = [_answer(study, record) for record in single] + [
            _parameter_sweep(study, curve) for curve in curves(records)
        ]
        summary = _tally(study, single) + _regressions(study, records)
        shared = [line for line in answers[0].warnings if all(line in answer.warnings for answer in answers)]
        answers = [replace(one, warnings=[line for line in one.warnings if line not in shared]) for one in answers]
        found.append(MachineAnswers(f"{records[0].target}: {records[0].host.hardware.name}", summary, shared, answers))
    return found


def _outcome(ranked: list[Ranked]) -> str:
    names = [one.case.engine for one in leaders(ranked)]
    if len(names) != 1:
        return f"{listed(sorted(names))} tie" if names else "no engine passed"
    return f"{names[0]} is fastest" if len(ranked) > 1 else f"only {names[0]} has a result"


def _tally(study: Study, records: list[Record]) -> list[str]:
    outcomes = Counter(_outcome(study.rankings[record.id]) for record in records).most_common()
    counts = "; ".join(f"{outcome} on {count}" for outcome, count in outcomes)
    kind = "workloads" if len({record.workload.name for record in records}) == len(records) else "measurements"
    return [f"Of {len(records)} {kind}, {counts}."] if len(records) > 1 else []


def _regressions(study: Study, records: list[Record]) -> list[str]:
    shown = {record.id for record in records}
    steps = [step for history in study.histories for step in history.steps if step.after.record.id in shown]
    named = dict.fromkeys(f"{s.after.case.engine} on {study.names[s.after.record.id]}" for s in steps if s.regression)
    return [f"Worse than in the run before (see History): {'; '.join(named)}."] if named else []


def _answer(study: Study, record: Record) -> Answer:
    ranked = study.rankings[record.id]
    basis = [f"{counted(len(record.input.frames), 'frame')} of about {typical_voxels(record):,} voxels"]
    if ranked:
        passes, processes = counted(ranked[0].passes, "pass"), counted(len(ranked[0].case.processes), "process")
        basis.append(f"{passes} in {processes}")
    return Answer(
        subject=study.names[record.id],
        sentence=_sentence(record, ranked) + _best_other(ranked) + _accuracy(study, ranked),
        leaders=[study.engine(one.case.engine) for one in leaders(ranked)],
        basis="; ".join([*basis, record.precision, counted(record.threads, "thread")]),
        labels=labels(record),
        warnings=_failures([record]) + _wrong_elsewhere(study, ranked) + warnings(record),
        costliest=stored_summary(ranked[0].case) if ranked else "",
    )


def _sentence(record: Record, ranked: list[Ranked]) -> str:
    if not ranked:
        return "No engine passed, so there is no speed to show."
    front = leaders(ranked)
    names = listed([engine_label(one.case) for one in front])
    unit = "step" if record.workload.training else "frame"
    times = f"{listed([number(one.latency_ms.estimate) for one in front])} ms a {unit}"
    if len(record.cases) == 1:
        return f"{names} passed and takes {times}. No other engine was measured with it."
    if len(ranked) == 1:
        return f"Only {names} passed. It takes {times}."
    best = ranked[0]
    usual = next(one for one in ranked if one.case.engine == one.baseline)
    if len(front) > 1:
        tie = f"{names} tie, at {times}: this run cannot tell them apart."
        return tie if usual in front else f"{tie} {best.case.engine} is {_lead(best, usual)}."
    other = min(ranked[1:], key=lambda one: is_oracle(one.case)) if usual is best else usual
    cause = _cause(best, other) if speedup(record, best.case, other.case).estimate > CLEAR_LEAD else ""
    return f"{names} is fastest, at {times}: {_lead(best, other)}.{cause}"


def _lead(best: Ranked, other: Ranked) -> str:
    ratio = speedup(best.record, best.case, other.case)
    return f"{ratio.estimate:.2f} times as fast as {other.case.engine} ({bounds(ratio)})"


def _best_other(ranked: list[Ranked]) -> str:
    others = [one for one in ranked if not one.case.own and not is_oracle(one.case)]
    if len(others) < 2 or not ranked[0].case.own:
        return ""
    return f" Of the other engines, {_outcome(others)}, at {number(others[0].latency_ms.estimate)} ms."


def _accuracy(study: Study, ranked: list[Ranked]) -> str:
    score = accuracy_of(ranked[0], study.evaluations) if ranked else None
    return f" {ranked[0].case.engine} scores {score_text(score)}." if score else ""


def _cause(best: Ranked, second: Ranked) -> str:
    ours, theirs = stage_times(best), stage_times(second)
    gains = {stage: b - a for stage in ours if (a := ours[stage]) is not None and (b := theirs[stage]) is not None}
    stage = max(gains, key=lambda stage: gains[stage])
    if len(gains) < len(ours) or gains[stage] <= 0:
        return ""
    return f" It gains most {'' if stage.startswith('Between') else 'in '}{stage.lower()}."


def _wrong_elsewhere(study: Study, ranked: list[Ranked]) -> list[str]:
    wrong = [one.case.engine for one in ranked if wrong_in(one, study.evaluations)]
    return [f"{listed(wrong)} {FAILURES['mismatch']} on labelled scans (see Accuracy)."] if wrong else []


def _failures(records: list[Record]) -> list[str]:
    failed = [case for record in records for case in record.cases if case.status != "ok"]
    return [
        f"{listed(list(dict.fromkeys(case.engine for case in cases)))} {FAILURES[cases[0].status]}."
        for cases in grouped(failed, lambda case: case.status)
    ]


def _parameter_sweep(study: Study, curve: list[Record]) -> Answer:
    stretches = [
        f"{_outcome(study.rankings[records[0].id])} at {listed([f'{r.sweep[1]:.10g}' for r in records if r.sweep])}"
        for records in grouped(curve, lambda record: _outcome(study.rankings[record.id]))
    ]
    front = dict.fromkeys(one.case.engine for record in curve for one in leaders(study.rankings[record.id]))
    return Answer(
        subject=f"{curve[0].workload.name} by {axis_name(curve[0])}",
        sentence=f"By {axis_name(curve[0])}, {'; '.join(stretches)}.",
        leaders=[study.engine(engine) for engine in front],
        basis=f"{counted(len(curve[0].input.frames), 'frame')} at each value; {curve[0].precision}",
        labels=labels(curve[0]),
        warnings=_failures(curve) + list(dict.fromkeys(line for record in curve for line in warnings(record))),
    )
