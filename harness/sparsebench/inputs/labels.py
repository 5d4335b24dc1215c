"""From the labels in a scan to the classes of a workload's network."""

from __future__ import annotations

import numpy as np

from sparsebench.config.input import Input
from sparsebench.config.workload import Workload
from sparsebench.scans.cloud import Cloud

UNLABELLED = -1


class NoScore(Exception):
    """The labels cannot be told in the network's classes. The message says why, and what to do."""


class AllUnlabelled(NoScore):
    """The labels are understood, and no point has a class."""


def classes_of(cloud: Cloud, labels: np.ndarray, workload: Workload) -> np.ndarray:
    ids, places = np.unique(labels, return_inverse=True)
    label_map, source = _label_map(cloud, workload.input)
    outputs, needed = workload.network.get("classes"), max(label_map.values()) + 1
    if isinstance(outputs, int) and outputs < needed:
        raise NoScore(
            f"the network has {outputs} classes and {source} has {needed}; set input.dataset or input.label_map"
        )
    if strays := [raw for raw in ids.tolist() if raw not in label_map]:
        listed = ", ".join(map(str, strays[:8])) + (", ..." if len(strays) > 8 else "")
        raise NoScore(
            f"the labels hold ids that {source} does not cover ({listed}), so they follow another scheme; "
            "give every id its class, or -1, in input.label_map"
        )
    classes = np.array([label_map[raw] for raw in ids.tolist()], np.int32)
    if (classes == UNLABELLED).all():
        raise AllUnlabelled(f"{source} takes every point as unlabelled")
    return classes[places]


def _label_map(cloud: Cloud, spec: Input) -> tuple[dict[int, int], str]:
    """A class or UNLABELLED for every id that the scheme has, and the scheme's name."""
    if spec.label_map is not None:
        return {-1: UNLABELLED, 0: UNLABELLED} | spec.label_map, "input.label_map"
    network = spec.trained_on
    if network is None or network.label_map is None:
        raise NoScore("nothing says which class each label is; set input.dataset or input.label_map")
    scans = cloud.dataset if cloud.dataset and cloud.dataset.label_map else network
    if scans.classes != network.classes:
        raise NoScore(
            f"the labels are those of {scans.name}, and the network's classes those of {network.name}; "
            "input.label_map can take the first to the second"
        )
    if cloud.labels_are_classes:
        numbers = [UNLABELLED, *network.label_map.values()]
        return {number: number for number in numbers}, f"the list of {network.name}'s classes"
    return dict.fromkeys(scans.unlabelled, UNLABELLED) | (scans.label_map or {}), f"the label map of {scans.name}"
