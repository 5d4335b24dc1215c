"""Which results of two stored runs the gate compares. Whatever finds no partner is named, never dropped."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sparsebench.common.errors import InputError
from sparsebench.common.records import Case, Record
from sparsebench.results.analysis.attribution import differences
from sparsebench.results.analysis.gate import Pairing
from sparsebench.results.analysis.newest import current, newest_results, recency
from sparsebench.results.analysis.results import Side, label
from sparsebench.results.analysis.standings import CANDIDATE, family, grouped, question

Key = TypeVar("Key", bound=Hashable)
Machine = tuple[str, str]  # a target and a host's name


@dataclass(frozen=True)
class Selection:
    """What the flags ask for. One that is empty takes everything."""

    targets: Sequence[str] = ()
    workloads: Sequence[str] = ()
    precisions: Sequence[str] = ()
    engines: Sequence[str] = ()  # NAME takes every version, and NAME@VERSION that one

    def takes(self, target: str, workload: str, precision: str, engine: str) -> bool:
        return (
            (not self.targets or target in self.targets)
            and (not self.workloads or workload in self.workloads)
            and (not self.precisions or precision in self.precisions)
            and (not self.engines or engine in self.engines or family(engine) in self.engines)
        )

    def takes_case(self, record: Record, case: Case) -> bool:
        return self.takes(record.target, record.workload.name, record.precision, case.engine)

    def combinations(self) -> list[Selection]:
        """One for each way to pick a single value of each flag that was given."""
        flags = self.targets, self.workloads, self.precisions, self.engines
        choices = [[[value] for value in values] or [[]] for values in flags]
        return [Selection(*picked) for picked in itertools.product(*choices)]

    def __str__(self) -> str:
        flags = {"target": self.targets, "workload": self.workloads, "precision": self.precisions}
        words = [f"--{flag} {value}" for flag, values in (flags | {"engine": self.engines}).items() for value in values]
        return " ".join(words)


@dataclass(frozen=True)
class _Newest:
    """An engine's newest result for one question on one machine."""

    side: Side
    superseded: bool  # by another version of the engine


def pair(baseline: list[Record], candidate: list[Record], selection: Selection) -> Pairing:
    """Refuses runs that hold the same results, but all of them under other conditions."""
    olds, news = _newest(baseline, selection), _newest(candidate, selection)
    baseline_ids = {record.id for record in baseline}
    measured_anew = [one for one in news if one.side.record.id not in baseline_ids]
    matched = _match(olds, measured_anew, _is_a_swap(olds, news, selection))
    pairs = [(old, new) for old, new in matched if not differences(old.record, new.record)]
    compared = {id(side) for sides in pairs for side in sides}

    missed = [one.side for one in olds if not one.superseded and id(one.side) not in compared]
    unlike = [_unlike(side, [one.side for one in measured_anew if id(one.side) not in compared]) for side in missed]
    uncompared = [
        f"{_describe(side)}: {reason or _absence(side, news, baseline_ids)}"
        for side, reason in zip(missed, unlike, strict=True)
    ]
    if missed and all(unlike) and not pairs:
        raise InputError("\n  ".join(["the runs cannot be compared; measure both alike", *uncompared]))

    leftovers = [one for one in measured_anew if id(one.side) not in compared]
    added = [one.side for one in leftovers if not _is_outdated(one, olds)]
    uncompared += [
        f"{_describe(side)}: the baseline has nothing like it, and it is {side.case.status}: {side.case.reason}"
        for side in added
        if side.case.status != "ok"
    ]
    accounted = missed + [side for sides in pairs for side in sides]
    uncompared += [
        f"{asked}: the baseline has no such result to compare"
        for asked in selection.combinations()
        if str(asked) and not any(asked.takes_case(side.record, side.case) for side in accounted)
    ]
    return Pairing(pairs, uncompared, [_describe(side) for side in added if side.case.status == "ok"])


def _machine(record: Record) -> Machine:
    return record.target, record.host.name


def _newest(records: list[Record], selection: Selection) -> list[_Newest]:
    """Oldest first. Each engine and machine is followed apart, so that no run of another can hide its result."""
    parts = [
        replace(record, cases=versions)
        for record in records
        for versions in grouped(_cases(record, selection), lambda case: family(case.engine))
    ]
    found = []
    for alike in grouped(parts, lambda part: (_machine(part), family(part.cases[0].engine))):
        standing = {part.id for part in current(alike)}
        found += [_Newest(side, side.record.id not in standing) for side in newest_results(alike)]
    whole = {record.id: record for record in records}
    found = [_Newest(Side(whole[one.side.record.id], one.side.case), one.superseded) for one in found]
    return sorted(found, key=lambda one: recency(one.side.record))


def _cases(record: Record, selection: Selection) -> list[Case]:
    """An engine that `compare` measured against itself counts once, and has failed if either side has."""
    cases: dict[str, Case] = {}
    for case in record.cases:
        name = case.engine.removesuffix(CANDIDATE)
        if name not in cases or case.status != "ok":
            cases[name] = replace(case, engine=name)
    return [case for case in cases.values() if selection.takes_case(record, case)]


def _is_a_swap(olds: list[_Newest], news: list[_Newest], selection: Selection) -> bool:
    """Whether --engine names one engine of the baseline and another of the candidate, to compare them."""
    before, after = ({family(one.side.case.engine) for one in side} for side in (olds, news))
    return bool(selection.engines) and len(before) == len(after) == 1 and before != after


def _subject(side: Side, swap: bool = False) -> Hashable:
    return question(side.record, "target"), None if swap else family(side.case.engine)


def _is_outdated(new: _Newest, olds: list[_Newest]) -> bool:
    """Whether this is a version that the candidate had given up before the baseline was measured."""
    return new.superseded and any(
        _subject(old.side) == _subject(new.side) and recency(old.side.record) > recency(new.side.record) for old in olds
    )


def _match(olds: list[_Newest], news: list[_Newest], swap: bool) -> list[tuple[Side, Side]]:
    """For each question and engine: machines with each other, and then on each pair of them, versions."""

    def index(results: list[_Newest]) -> dict[Hashable, dict[Machine, dict[str, _Newest]]]:
        found: dict[Hashable, dict[Machine, dict[str, _Newest]]] = defaultdict(lambda: defaultdict(dict))
        for one in results:
            found[_subject(one.side, swap)][_machine(one.side.record)][one.side.case.engine] = one
        return found

    before, after = index(olds), index([one for one in news if not _is_outdated(one, olds)])
    pairs = []
    for subject, new_machines in after.items():
        old_machines = before[subject]
        for old_machine, new_machine in _partners(list(old_machines), list(old_machines), list(new_machines)):
            old, new = old_machines[old_machine], new_machines[new_machine]
            standing = [name for name in old if not old[name].superseded]
            pairs += [(old[a].side, new[b].side) for a, b in _partners(list(old), standing, list(new))]
    return pairs


def _partners(old: list[Key], standing: list[Key], new: list[Key]) -> list[tuple[Key, Key]]:
    """Each new name with the same old one; failing that, with the standing ones that are left, or else the last."""
    left = [name for name in standing if name not in new] or standing[-1:]
    return [(partner, name) for name in new for partner in ([name] if name in old else left)]


def _describe(side: Side) -> str:
    record = side.record
    return f"{side.case.engine} on {label(record)} in {record.precision} ({', '.join([*_machine(record), record.id])})"


def _unlike(old: Side, news: list[Side]) -> str | None:
    """How the nearest of the candidate's unpaired results differs, if it ran this engine on this workload."""
    found = [
        differences(old.record, new.record)
        for new in news
        if (label(new.record), family(new.case.engine)) == (label(old.record), family(old.case.engine))
    ]
    nearest = min(filter(None, found), key=len, default=None)
    return f"the runs differ in {' and '.join(nearest)}" if nearest else None


def _absence(old: Side, news: list[_Newest], baseline_ids: set[str]) -> str:
    def place(side: Side) -> Hashable:
        return _subject(side), _machine(side.record), side.case.engine

    reason = "it is missing from the candidate"
    if any(place(new.side) == place(old) and new.side.record.id in baseline_ids for new in news):
        reason = "the candidate's newest result is the baseline's own, and would be compared with itself; run --again"
    return reason if old.case.status == "ok" else f"it is {old.case.status} in the baseline, and {reason}"
