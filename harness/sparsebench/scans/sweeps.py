"""Several sweeps of a moving sensor, merged into one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import plain_name
from sparsebench.scans.limits import reading
from sparsebench.scans.text import read_table

# Rounded poses are a little off. Numbers in another order are off by far more.
ROTATION_TOLERANCE = 0.02


@dataclass(frozen=True)
class Poses:
    """Sensor-to-world matrices, (n, 4, 4) float64, and their times in seconds where the file has them."""

    matrices: np.ndarray
    times: np.ndarray | None


def read_poses(path: Path) -> Poses:
    """One row for each scan: a row-major 3x4 or 4x4 matrix, with or without a time before it, or TUM's."""
    with reading(path, "a table of poses"):
        table = read_table(path, least_numbers=3)
        rows = np.column_stack([table.numbers(place) for place in table.rows])
        blank = np.isnan(rows)
        rows = rows[~blank.all(axis=1)][:, ~blank.all(axis=0)]
        width = rows.shape[1]
        if width not in (8, 12, 13, 16, 17):
            raise InputError(
                f"has {width} numbers in a row. Give 12 or 16 of a row-major matrix, with or without a time "
                "before them, or the 8 of `t x y z qx qy qz qw`."
            )
        _require(np.isfinite(rows).all(axis=1), f"does not have {width} finite numbers")
        times = None if width in (12, 16) else rows[:, 0]
        matrices = np.tile(np.eye(4), (len(rows), 1, 1))
        if width == 8:
            matrices[:, :3, :3] = _rotations(rows[:, 4:], table.header)
            matrices[:, :3, 3] = rows[:, 1:4]
        else:
            matrices[:, : width // 4] = rows[:, width % 4 :].reshape(len(rows), -1, 4)
        rotations = matrices[:, :3, :3]
        error = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
        rigid = (error < ROTATION_TOLERANCE) & (np.linalg.det(rotations) > 0)
        rigid &= np.isclose(matrices[:, 3], (0, 0, 0, 1), atol=1e-6).all(axis=1)
        _require(rigid, "is not a rotation and a translation, written row by row")
        return Poses(matrices, times)


def _rotations(quaternions: np.ndarray, header: list[str] | None) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    unit = np.abs(np.linalg.norm(quaternions, axis=1) - 1) < ROTATION_TOLERANCE
    _require(unit, "does not end in a unit quaternion, qx qy qz qw")
    scalar_first = header is not None and plain_name(header[4]).endswith("w")
    return Rotation.from_quat(np.roll(quaternions, -scalar_first, axis=1)).as_matrix()


def _require(holds: np.ndarray, otherwise: str) -> None:
    if not holds.all():
        raise InputError(f"pose {holds.argmin() + 1} {otherwise}. Correct that row.")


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
