"""A cloud as the points, features and classes of a workload."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sparsebench.common.fitting import RECENTRED, Fitting, far_centre, fit
from sparsebench.config.input import Input
from sparsebench.config.workload import Workload
from sparsebench.inputs.labels import NoScore, classes_of
from sparsebench.scans.cloud import Cloud


@dataclass(frozen=True)
class Points:
    xyz: np.ndarray  # for a workload with a time axis, the number of each point's sweep too
    feats: np.ndarray
    labels: np.ndarray | None
    notes: list[str]


def prepare(cloud: Cloud, workload: Workload) -> Points:
    fitted = fit(cloud.xyz, cloud.attributes, cloud.intensity_range, fitting(workload.input), workload.voxels)
    notes = cloud.drop_notes + fitted.notes
    labels = None if cloud.labels is None else _classes(cloud, cloud.labels[fitted.kept], workload, notes)
    return Points(fitted.xyz, fitted.feats, labels, list(dict.fromkeys(notes)))


def fitting(spec: Input) -> Fitting:
    own = Fitting(
        spec.transform, spec.submap_points, spec.max_points, spec.rate_hz, spec.intensity_max, spec.intensity_scale
    )
    network = spec.trained_on
    return (
        replace(own, dataset=network.name, dataset_intensity=network.intensity, tanh=network.tanh) if network else own
    )


def recentred(cloud: Cloud, notes: list[str]) -> Cloud:
    centre = far_centre(cloud.xyz)
    if centre is None:
        return cloud
    notes.append(RECENTRED)
    return replace(cloud, xyz=cloud.xyz - centre)


def _classes(cloud: Cloud, labels: np.ndarray, workload: Workload, notes: list[str]) -> np.ndarray | None:
    try:
        return classes_of(cloud, labels, workload)
    except NoScore as reason:
        if workload.task and workload.task.kind == "segmentation":
            notes.append(f"no mIoU: {reason}")
        return None
