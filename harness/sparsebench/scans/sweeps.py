"""Several sweeps of a moving sensor, merged into one frame."""

from collections.abc import Sequence

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud


def merge_sweeps(clouds: Sequence[Cloud], matrices: np.ndarray, times: np.ndarray) -> Cloud:
    """Merge sweeps, given oldest first with their sensor-to-world matrices and times in seconds.

    The result is in the last sweep's frame and holds the newest sweep first, as OpenPCDet orders them.
    It keeps the attributes and labels that every sweep has, and gains `time_lag`.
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
    newest_first = list(reversed(clouds))
    newest = newest_first[0]
    # The newest sweep is left untouched: rounding could move its points across voxel boundaries.
    to_newest = np.linalg.inv(matrices[-1]) @ matrices[:-1][::-1]
    moved = [c.xyz @ m[:3, :3].T + m[:3, 3] for c, m in zip(newest_first[1:], to_newest, strict=True)]
    attributes = {
        name: np.concatenate([cloud.attributes[name] for cloud in newest_first])
        for name in newest.attributes
        if all(name in cloud.attributes for cloud in clouds)
    }
    lags = (times[-1] - times[::-1]).astype(np.float32)
    attributes["time_lag"] = np.repeat(lags, [len(cloud.xyz) for cloud in newest_first])
    labels = [cloud.labels for cloud in newest_first if cloud.labels is not None]
    scales = [cloud.intensity_max for cloud in clouds if cloud.intensity_max is not None]
    return Cloud(
        xyz=np.concatenate([newest.xyz, *moved]),
        attributes=attributes,
        labels=np.concatenate(labels) if len(labels) == len(clouds) else None,
        format=newest.format if len(clouds) == 1 else f"{len(clouds)} sweeps of {newest.format}",
        dropped=sum(cloud.dropped for cloud in clouds),
        intensity_max=max(scales) if len(scales) == len(clouds) else None,
    )
