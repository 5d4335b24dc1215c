"""Names the columns of a table that has no header: by its data set, or else by what they hold."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsebench.common.columns import is_index, spread_rows, table_names
from sparsebench.common.errors import InputError
from sparsebench.config.dataset import Dataset, all_datasets
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import build_cloud
from sparsebench.scans.units import METRES


@dataclass(frozen=True)
class Layout:
    """What is known about a scan before it is opened."""

    columns: int | None = None
    dtype: str | None = None
    dataset: Dataset | None = None  # the user's word on the scan
    trained_on: Dataset | None = None  # the workload's, which a scan is taken to follow where it fits

    @property
    def metres(self) -> float:
        return metres_of(self.dataset)

    def candidates(self, path: Path) -> list[Dataset]:
        """The data sets that a file of this name can be from without the user saying so, the likeliest first."""
        known = [self.trained_on, *(one for one in all_datasets() if one.unmistakable)]
        name = path.name.lower()
        fitting = [one for one in known if one and one.columns and one.ending and name.endswith(one.ending)]
        return sorted(fitting, key=lambda one: -len(str(one.ending)))


def table_cloud(
    table: np.ndarray,
    path: Path,
    layout: Layout,
    kind: str,
    labels: np.ndarray | None = None,
    metres: float | None = None,
) -> Cloud:
    """A cloud from an (N, 3 or more) table without a header. `metres` is a unit that the file states."""
    sample = spread_rows(table, 2000).astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    dataset = layout.dataset or _recognise(sample, path, layout)
    names = _names(sample, dataset)
    names += [f"column{number + 1}" for number in range(len(names), table.shape[1])]
    columns = dict(zip(names, table.T, strict=True))
    if labels is not None:
        columns["label"] = labels
    return replace(build_cloud(columns, f"{kind} {' '.join(names)}", metres or metres_of(dataset)), dataset=dataset)


def datasets_with(width: int) -> str:
    """The flags for a table of this many columns."""
    return " or ".join(f"--dataset {one.name}" for one in all_datasets() if len(one.columns) == width)


def metres_of(dataset: Dataset | None) -> float:
    return METRES[dataset.unit.lower()] if dataset else 1


def _recognise(sample: np.ndarray, path: Path, layout: Layout) -> Dataset | None:
    for dataset in layout.candidates(path):
        if len(dataset.columns) != sample.shape[1]:
            continue
        flags = [(sample[:, dataset.columns.index(name)], values) for name, values in dataset.flags.items()]
        fits = all(np.isin(column, values).all() for column, values in flags)
        if dataset is layout.trained_on:
            if not fits:
                raise InputError(
                    f"has the {sample.shape[1]} columns of {dataset.name}, but other values in "
                    f"{', '.join(dataset.flags)}. Say what it is: {datasets_with(sample.shape[1])}."
                )
            return dataset
        if fits and all(values[0] in column for column, values in flags) and not _are_normals(sample[:, 3:6]):
            return dataset
    return None


def _names(sample: np.ndarray, dataset: Dataset | None) -> list[str]:
    if dataset is None or not dataset.columns:
        return ["x", "y", "z", *_name_extras(sample[:, 3:])]
    return table_names(dataset.columns, sample)


def _name_extras(extra: np.ndarray) -> list[str]:
    width = extra.shape[1]
    if width == 0:
        return []
    if width == 1 or len(extra) == 0:
        return ["intensity"]
    if width == 2:
        fifth = extra[:, 1]
        if is_index(fifth).all() and fifth.max() > 1:
            return ["intensity", "ring"]
        one_for_each_sweep = len(np.unique(fifth)) <= 64 and np.abs(fifth).max() <= 10
        return ["intensity", "time_lag"] if one_for_each_sweep else ["intensity"]
    if _are_normals(extra[:, :3]) and extra[:, :3].min() < 0:
        return ["nx", "ny", "nz"]
    # Colour may follow the coordinates or an intensity. Its channels agree more than other columns do.
    triples = {start: extra[:, start : start + 3] for start in range(min(width - 2, 2))}
    colours = {start: np.ptp(rgb, axis=1).mean() for start, rgb in triples.items() if _is_colour(rgb)}
    if not colours:
        return ["intensity"]
    if min(colours, key=lambda start: colours[start]) == 0:
        return ["r", "g", "b"]
    return ["intensity", "r", "g", "b"]


def _are_normals(triple: np.ndarray) -> bool:
    return triple.shape[1] == 3 and np.allclose(np.linalg.norm(triple, axis=1), 1, atol=0.01)


def _is_colour(rgb: np.ndarray) -> bool:
    return bool(((rgb >= 0) & (rgb <= 1)).all() or (is_index(rgb) & (rgb <= 65535)).all())
