"""Several sweeps of a moving sensor, merged into one frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud

if TYPE_CHECKING:
    from sparsebench.config.dataset import EgoReturns


def merge_sweeps(
    clouds: Sequence[Cloud], matrices: np.ndarray, times: np.ndarray, ego: EgoReturns | None = None
) -> Cloud:
    """Merge sweeps, given oldest first with their sensor-to-world matrices and times in seconds.

    The result is in the last sweep's frame and holds the newest sweep first, as OpenPCDet orders them.
    It keeps the attributes and labels that every sweep has, and gains `time_lag`. Earlier sweeps lose their `ego`
    returns, which would trail behind the vehicle.
    """
    if not clouds or not len(clouds) == len(matrices) == len(times):
        raise InputError(
            f"Cannot merge {len(clouds)} sweeps with {len(matrices)} poses and {len(times)} times. "
            "Give one pose and one time for each scan."
        )
    times = np.asarray(times, dtype=np.float64)
    if not (np.diff(times) >= 0).all():
        raise InputError("The sweeps' times go backwards. List the scans and their poses oldest first.")
    matrices = np.asarray(matrices, dtype=np.float64)
    # The newest sweep is left untouched: rounding could move its points across voxel boundaries.
    newest = clouds[-1]
    to_newest = np.linalg.inv(matrices[-1]) @ matrices[:-1]
    earlier = [_earlier_sweep(cloud, matrix, ego) for cloud, matrix in zip(clouds[:-1], to_newest, strict=True)]
    newest_first = [newest, *reversed(earlier)]
    attributes = {
        name: np.concatenate([cloud.attributes[name] for cloud in newest_first])
        for name in newest.attributes
        if all(name in cloud.attributes for cloud in clouds)
    }
    lags = (times[-1] - times[::-1]).astype(np.float32)
    attributes["time_lag"] = np.repeat(lags, [len(cloud.xyz) for cloud in newest_first])
    labels = [cloud.labels for cloud in newest_first if cloud.labels is not None]
    if len({cloud.intensity_range for cloud in clouds} - {None}) > 1:
        raise InputError("The sweeps store intensity in different ranges. Merge the scans of one sensor only.")
    return replace(
        newest,
        xyz=np.concatenate([cloud.xyz for cloud in newest_first]),
        attributes=attributes,
        labels=np.concatenate(labels) if len(labels) == len(clouds) else None,
        format=newest.format if len(clouds) == 1 else f"{len(clouds)} sweeps of {newest.format}",
        dropped=sum(cloud.dropped for cloud in clouds),
        no_returns=sum(cloud.no_returns for cloud in clouds),
        gaps=None,
    )


def _earlier_sweep(cloud: Cloud, to_newest: np.ndarray, ego: EgoReturns | None) -> Cloud:
    moved = cloud.moved(to_newest)
    if ego is None:
        return moved
    x, y, _ = (cloud if ego.frame == "own" else moved).xyz.T
    return moved.select((np.abs(x) >= ego.x) | (np.abs(y) >= ego.y))
