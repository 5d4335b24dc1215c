"""Which results the gate compares. Whatever finds no partner is named, never dropped."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sparsebench.common.errors import InputError
from sparsebench.results.analysis.attribution import differences
from sparsebench.results.analysis.gate import Pairing
from sparsebench.results.analysis.newest import current, newest_results, recency
from sparsebench.results.analysis.questions import CANDIDATE, family, grouped, label, question
from sparsebench.results.analysis.results import Result, results
from sparsebench.results.tiled_records import AnyRecord

Key = TypeVar("Key", bound=Hashable)
Machine = tuple[str, str]  # a target and a host's name
Selection = Mapping[str, Sequence[str]]  # the values of each flag that was given, by its name


@dataclass(frozen=True)
class _Newest:
    """An engine's newest result for one question on one machine."""

    result: Result
    superseded: bool  # by another version of the engine


def pair_measured(records: list[AnyRecord]) -> Pairing:
    """For records that were measured for the gate: each holds the baseline's case and then the candidate's."""
    return Pairing([(old, new) for old, new in map(results, records)])


def pair_stored(baseline: list[AnyRecord], candidate: list[AnyRecord], selection: Selection) -> Pairing:
    """Refuses runs that hold the same results, but all of them under other conditions."""
    olds, news = _newest(baseline, selection), _newest(candidate, selection)
    baseline_ids = {record.id for record in baseline}
    measured_anew = [one for one in news if one.result.record.id not in baseline_ids]
    matched = _match(olds, measured_anew, "engine" in selection and _is_a_swap(olds, news))
    pairs = [(old, new) for old, new in matched if not differences(old.record, new.record)]
    compared = {id(result): result for pair in pairs for result in pair}
    missed = [one.result for one in olds if not one.superseded and id(one.result) not in compared]
    leftovers = [one for one in measured_anew if id(one.result) not in compared]

    unlike = [_unlike(old, [one.result for one in leftovers]) for old in missed]
    uncompared = [
        f"{_describe(old)}: {reason or _absence(old, news, baseline_ids)}"
        for old, reason in zip(missed, unlike, strict=True)
    ]
    if missed and all(unlike) and not pairs:
        raise InputError("\n  ".join(["the runs cannot be compared; measure both alike", *uncompared]))

    added = [one.result for one in leftovers if not _is_outdated(one, olds)]
    uncompared += [
        f"{_describe(new)}: the baseline has nothing like it, and it is {new.case.status}: {new.case.reason}"
        for new in added
        if new.case.status != "ok"
    ]
    for values in itertools.product(*selection.values()):
        asked = {flag: [value] for flag, value in zip(selection, values, strict=True)}
        if asked and not any(_is_selected(one, asked) for one in (*missed, *compared.values())):
            flags = " ".join(f"--{flag} {value}" for flag, (value,) in asked.items())
            uncompared.append(f"{flags}: the baseline has no such result to compare")
    return Pairing(pairs, uncompared, [_describe(new) for new in added if new.case.status == "ok"])


def names(result: Result, flag: str) -> set[str]:
    """The values of a flag that select this result. An engine's NAME takes every version, and NAME@VERSION one."""
    record, engine = result.record, result.case.engine
    if flag == "engine":
        return {engine, family(engine)}
    return {{"target": record.target, "workload": record.workload.name, "precision": record.precision}[flag]}


def _is_selected(result: Result, selection: Selection) -> bool:
    return all(names(result, flag).intersection(values) for flag, values in selection.items())


def _machine(record: AnyRecord) -> Machine:
    return record.target, record.host.name


def _newest(records: list[AnyRecord], selection: Selection) -> list[_Newest]:
    """Oldest first. Each engine and machine is followed apart, so that no run of another can hide its result."""
    selected = [one for record in records for one in _once_each(record) if _is_selected(one, selection)]
    found = []
    for alike in grouped(selected, lambda one: (_machine(one.record), family(one.case.engine))):
        by_record = grouped(alike, lambda one: one.record.id)
        versions = {kin[0].record.id: [one.case.engine for one in kin] for kin in by_record}
        standing = {record.id for record in current([kin[0].record for kin in by_record], only=versions)}
        found += [_Newest(one, one.record.id not in standing) for one in newest_results(alike)]
    return sorted(found, key=lambda one: recency(one.result.record))


def _once_each(record: AnyRecord) -> list[Result]:
    """An engine that `compare` measured against itself counts once, and has failed if either side has."""
    found: dict[str, Result] = {}
    for one in results(record):
        name = one.case.engine.removesuffix(CANDIDATE)
        if name not in found or one.case.status != "ok":
            found[name] = replace(one, case=replace(one.case, engine=name))
    return list(found.values())


def _is_a_swap(olds: list[_Newest], news: list[_Newest]) -> bool:
    """Whether --engine names one engine of the baseline and another of the candidate, to compare them."""
    before, after = ({family(one.result.case.engine) for one in run} for run in (olds, news))
    return len(before) == len(after) == 1 and before != after


def _subject(result: Result, swap: bool = False) -> Hashable:
    return question(result.record, "target"), None if swap else family(result.case.engine)


def _is_outdated(new: _Newest, olds: list[_Newest]) -> bool:
    """Whether this is a version that the candidate had given up before the baseline was measured."""
    return new.superseded and any(
        _subject(old.result) == _subject(new.result) and recency(old.result.record) > recency(new.result.record)
        for old in olds
    )


def _match(olds: list[_Newest], news: list[_Newest], swap: bool) -> list[tuple[Result, Result]]:
    """For each question and engine: machines with each other, and then on each pair of them, versions."""

    def index(run: list[_Newest]) -> dict[Hashable, dict[Machine, dict[str, _Newest]]]:
        found: dict[Hashable, dict[Machine, dict[str, _Newest]]] = defaultdict(lambda: defaultdict(dict))
        for one in run:
            found[_subject(one.result, swap)][_machine(one.result.record)][one.result.case.engine] = one
        return found

    before, after = index(olds), index([one for one in news if not _is_outdated(one, olds)])
    pairs = []
    for subject, new_machines in after.items():
        old_machines = before[subject]
        for old_machine, new_machine in _partners(list(old_machines), list(old_machines), list(new_machines)):
            old, new = old_machines[old_machine], new_machines[new_machine]
            standing = [name for name in old if not old[name].superseded]
            pairs += [(old[a].result, new[b].result) for a, b in _partners(list(old), standing, list(new))]
    return pairs


def _partners(old: list[Key], standing: list[Key], new: list[Key]) -> list[tuple[Key, Key]]:
    """Each new name with the same old one; failing that, with the standing ones that are left, or else the last."""
    left = [name for name in standing if name not in new] or standing[-1:]
    return [(partner, name) for name in new for partner in ([name] if name in old else left)]


def _describe(result: Result) -> str:
    record = result.record
    return (
        f"{result.case.engine} on {label(record)} in {record.precision} ({', '.join([*_machine(record), record.id])})"
    )


def _unlike(old: Result, news: list[Result]) -> str | None:
    """How the nearest of the candidate's unpaired results differs, if it ran this engine on this workload."""
    found = [
        differences(old.record, new.record)
        for new in news
        if (label(new.record), family(new.case.engine)) == (label(old.record), family(old.case.engine))
    ]
    nearest = min(filter(None, found), key=len, default=None)
    return f"the runs differ in {' and '.join(nearest)}" if nearest else None


def _absence(old: Result, news: list[_Newest], baseline_ids: set[str]) -> str:
    def place(result: Result) -> Hashable:
        return _subject(result), _machine(result.record), result.case.engine

    reason = "it is missing from the candidate"
    if any(place(new.result) == place(old) and new.result.record.id in baseline_ids for new in news):
        reason = "the candidate's newest result is the baseline's own, and would be compared with itself; run --again"
    return reason if old.case.status == "ok" else f"it is {old.case.status} in the baseline, and {reason}"
