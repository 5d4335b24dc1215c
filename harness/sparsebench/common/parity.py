"""Parity: whether two sets of network outputs are the same answer.

Outputs are named arrays: `NAME.coords` and `NAME.feats` for a sparse one, `NAME` for a dense one. `NAME.boxes` holds
decoded boxes. A rounding error can tip their selection, so they are left to task-level agreement. A training step
also has `NAME.gradient` for each parameter.

The arrays may be torch's, on a card, so this keeps to what numpy and torch have in common.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable, Literal, Mapping

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.precisions import PRECISIONS, Tolerance

BOXES, GRADIENT = ".boxes", ".gradient"


Array = Any
Arrays = Mapping[str, Array]
Fault = Literal["sites", "values", "non-finite"]
TOLERANCES = {name: precision.inference for name, precision in PRECISIONS.items()}
STEP_TOLERANCES = {name: precision.training for name, precision in PRECISIONS.items() if precision.training}
ANY_ERROR = Tolerance(math.inf, math.inf)  # which leaves wrong sites and non-finite numbers as faults
SHORT_GRADIENT = 1e-2  # of the median parameter's: one that is shorter is judged against that length


def tolerance_of(precision: str, training: bool) -> Tolerance:
    return (STEP_TOLERANCES if training else TOLERANCES)[precision]


@dataclass(frozen=True)
class Parity:
    """The errors are None where sites or non-finite numbers make them meaningless."""

    rel_l2: float | None = None
    worst_row: float | None = None
    fault: Fault | None = None
    detail: str = ""
    gradient: float | None = None  # the worst parameter's error, in a training step


def worst(checks: list[Parity]) -> Parity:
    """Combine checks: the first fault, and the largest of each error."""
    first = next((check for check in checks if check.fault), checks[0])
    if first.rel_l2 is None:
        return first
    return Parity(
        max(check.rel_l2 or 0.0 for check in checks),
        max(check.worst_row or 0.0 for check in checks),
        first.fault,
        first.detail,
        max((check.gradient for check in checks if check.gradient is not None), default=None),
    )


def output_names(outputs: Arrays) -> list[str]:
    """Of those that parity applies to."""
    keys = [key for key in outputs if not key.endswith((".coords", BOXES, GRADIENT))]
    return [key[: -len(".feats")] if key.endswith(".feats") else key for key in keys]


def row_order(coords: np.ndarray) -> np.ndarray:
    return np.lexsort(coords.T[::-1])


@dataclass(frozen=True)
class Library:
    module: Any
    row_order: Callable[[Array], Array]


NUMPY = Library(np, row_order)


def compare(actual: Arrays, expected: Arrays, tolerance: Tolerance, library: Library = NUMPY) -> Parity:
    checks = [compare_output(name, actual, expected, tolerance, library) for name in output_names(expected)]
    if not checks:
        raise InputError(f"the network has no output to check: return the tensors that {BOXES} are decoded from too")
    if tolerance.gradient is not None:
        checks.append(_compare_gradients(actual, expected, tolerance.gradient))
    return worst(checks)


def _compare_gradients(actual: Arrays, expected: Arrays, limit: float) -> Parity:
    keys = [key for key in expected if key.endswith(GRADIENT)]
    if odd := [key for key in keys if key not in actual or actual[key].shape != expected[key].shape]:
        return Parity(fault="sites", detail=f"{odd[0]} is missing, or has another shape")
    pairs = {key[: -len(GRADIENT)]: (actual[key], expected[key]) for key in keys}
    lengths = np.array([_length(theirs) for _, theirs in pairs.values()])
    errors = np.array([_length(ours - theirs) for ours, theirs in pairs.values()])
    errors /= np.maximum(lengths, SHORT_GRADIENT * np.median(lengths[lengths > 0]) if lengths.any() else 1)
    name, error = list(pairs)[errors.argmax()], float(errors.max())
    if not np.isfinite(error):
        return Parity(fault="non-finite", detail=f"the gradient of {name}: NaN or infinity")
    if error <= limit:
        return Parity(0.0, 0.0, gradient=error)
    past = f"which {np.count_nonzero(errors > limit):,} of {len(errors):,} parameters exceed"
    return Parity(
        0.0, 0.0, "values", f"the gradient of {name}: relative L2 {error:.2g} (limit {limit:g}, {past})", error
    )


def _length(values: Array) -> float:
    return math.sqrt((values * values).sum())


def _equal(ours: Array, theirs: Array) -> bool:
    return ours.shape == theirs.shape and bool((ours == theirs).all())


def compare_output(
    name: str, actual: Arrays, expected: Arrays, tolerance: Tolerance, library: Library = NUMPY
) -> Parity:
    keys = [name] if name in expected else [f"{name}.coords", f"{name}.feats"]
    if absent := [key for key in keys if key not in actual]:
        return Parity(fault="sites", detail=f"{name}: there is no output {absent[0]}")
    ours, theirs = actual[keys[-1]], expected[keys[-1]]
    if name not in expected:
        sites, wanted = actual[keys[0]], expected[keys[0]]
        for side, coords, feats in (("it has", sites, ours), ("the expected output has", wanted, theirs)):
            if coords.ndim != 2 or feats.shape[:1] != coords.shape[:1]:
                shapes = f"coordinates of shape {tuple(coords.shape)} and features of shape {tuple(feats.shape)}"
                return Parity(fault="sites", detail=f"{name}: {side} {shapes}")
        if not _equal(sites, wanted):
            order, wanted_order = library.row_order(sites), library.row_order(wanted)
            if not _equal(sites[order], wanted[wanted_order]):
                return Parity(fault="sites", detail=f"{name}: {_site_difference(sites, wanted)}")
            ours, theirs = ours[order], theirs[wanted_order]
    if ours.shape != theirs.shape:
        return Parity(fault="sites", detail=f"{name}: shape {tuple(ours.shape)}, expected {tuple(theirs.shape)}")
    return _compare_values(name, ours, theirs, tolerance, library.module)


def _site_difference(sites: Array, wanted: Array) -> str:
    ours, theirs = set(map(tuple, sites.tolist())), set(map(tuple, wanted.tolist()))
    return (
        f"{len(sites):,} sites, expected {len(wanted):,} ({len(theirs - ours):,} missing, "
        f"{len(ours - theirs):,} extra, {len(sites) - len(ours):,} repeated)"
    )


def _compare_values(name: str, ours: Array, theirs: Array, tolerance: Tolerance, module: Any) -> Parity:
    if 0 in ours.shape:
        return Parity(0.0, 0.0)
    ours, theirs = module.atleast_1d(ours), module.asarray(module.atleast_1d(theirs), dtype=module.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        errors, sizes = _row_squares(ours - theirs, module), _row_squares(theirs, module)
    if broken := int((~module.isfinite(errors)).sum()):
        return Parity(fault="non-finite", detail=f"{name}: NaN or infinity in {broken:,} of {len(errors):,} rows")
    # A short row is judged against the typical occupied row, or rounding beside a ReLU's zero would fail it.
    total = float(sizes.sum())
    typical = total / int((sizes != 0).sum()) if total else 1.0
    rows = module.sqrt(errors / sizes.clip(min=typical))
    rel_l2, worst_row = math.sqrt(float(errors.sum()) / (total or 1.0)), float(rows.max())
    if rel_l2 <= tolerance.rel_l2 and worst_row <= tolerance.worst_row:
        return Parity(rel_l2, worst_row)
    past = int((rows > tolerance.worst_row).sum())
    detail = (
        f"{name}: relative L2 {rel_l2:.2g} (limit {tolerance.rel_l2:g}), worst row {worst_row:.2g} "
        f"(limit {tolerance.worst_row:g}, which {past:,} of {len(rows):,} rows exceed)"
    )
    return Parity(rel_l2, worst_row, "values", detail)


def _row_squares(values: Array, module: Any) -> Array:
    """Squared length of each row. Channels are axis 1, in sparse and dense outputs alike."""
    values = values.reshape(len(values), values.shape[1] if values.ndim > 1 else 1, -1)
    return module.einsum("ncp,ncp->np", values, values).ravel()
