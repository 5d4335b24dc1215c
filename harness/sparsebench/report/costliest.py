"""Where an engine's time goes, in the words that open both a profile and the report."""

from __future__ import annotations

from sparsebench.common.records import Case
from sparsebench.results.analysis.caveats import listed
from sparsebench.results.analysis.costs import Cost, costs, stored_passes

NAMED = 3
KINDS = {"layer": "in layers", "map": "on kernel maps", "between": "between layers"}


def place(cost: Cost) -> str:
    """Unlike a layer's name, a gap's has a space in it."""
    if cost.kind == "map":
        return f"kernel map{'s' if ' ' in cost.name else ' of'} {cost.name}"
    return f"code {cost.name}" if cost.kind == "between" else cost.name


def summary(engine: str, found: list[Cost]) -> str:
    shares = {words: sum(cost.share for cost in found if cost.kind == kind) for kind, words in KINDS.items()}
    split = listed([f"{share:.0%} {words}" for words, share in shares.items() if share])
    costliest = listed([f"{place(cost)} ({cost.share:.0%})" for cost in found[:NAMED]])
    return f"{engine} spends {split}. Costliest: {costliest}."


def stored_summary(case: Case) -> str:
    """Empty where its layers were not timed."""
    found = costs(stored_passes(case))
    return summary(case.engine, found) if found else ""
