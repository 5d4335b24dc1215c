"""Pointcept's scene folders: `coord.npy`, with an array beside it for each thing known about its points."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.config.dataset import Dataset, all_datasets
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import build_cloud
from sparsebench.scans.layouts import Layout, metres_of

ARRAYS = {"color.npy": ("r", "g", "b"), "normal.npy": ("nx", "ny", "nz"), "strength.npy": ("intensity",)}


def load_array(path: Path) -> np.ndarray:
    # Unlike np.load, this can neither unpickle nor suggest doing so.
    return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def read_scene(path: Path, xyz: np.ndarray, layout: Layout) -> Cloud:
    dataset = layout.dataset or _labelled_as(path.parent, layout)
    arrays = dict(ARRAYS)
    if dataset and dataset.scene_labels:
        arrays[dataset.scene_labels] = ("label",)
    columns = dict(zip("xyz", xyz.T, strict=True))
    for name, fields in arrays.items():
        if path.with_name(name).is_file():
            array = load_array(path.with_name(name))
            if array.shape[:1] != (len(xyz),) or array.size != len(xyz) * len(fields):
                raise InputError(
                    f"has {len(xyz):,} points, but {name} beside it has the shape {array.shape}. "
                    "Use the file of this scene, or move that one away."
                )
            columns |= dict(zip(fields, array.reshape(len(xyz), -1).T, strict=True))
    cloud = build_cloud(columns, f"Pointcept scene {' '.join(columns)}", metres_of(dataset))
    return replace(cloud, dataset=dataset, labels_are_classes=True)


def _labelled_as(folder: Path, layout: Layout) -> Dataset | None:
    known = filter(None, (layout.trained_on, *all_datasets()))
    return next((one for one in known if one.scene_labels and (folder / one.scene_labels).is_file()), None)
