"""Where the sensor was, and when, for each scan."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.config.dataset import PoseFrame
from sparsebench.scans.calibration import LIDAR_TO_CAMERA, read_matrix
from sparsebench.scans.columns import plain_name
from sparsebench.scans.limits import reading
from sparsebench.scans.text import read_table
from sparsebench.scans.units import PER_SECOND, metres_in, per_second

# Rounded poses are a little off. Numbers in another order are off by far more.
ROTATION_TOLERANCE = 0.02
LEAST_TRAVEL_M = 0.2  # a shorter path may be jitter, and shows no direction
UNIX_TIMES_S = (3e8, 5e9)  # the years 1979 to 2128
SWEEP_GAPS_S = (1e-3, 9.9)
TUM_COLUMNS = (
    ("t", "time", "timestamp", "stamp"),
    *((axis, f"t{axis}", f"p{axis}") for axis in "xyz"),
    *((f"q{part}", f"q_{part}") for part in "xyzw"),
)


@dataclass(frozen=True)
class Poses:
    """Sensor-to-world matrices, (n, 4, 4) float64, and their times as written, where the file has them."""

    matrices: np.ndarray
    times: np.ndarray | None
    per_second: float | None = None  # where the header states the times' unit

    def select(self, rows: list[int]) -> Poses:
        return replace(self, matrices=self.matrices[rows], times=None if self.times is None else self.times[rows])

    def seconds(self, rate_hz: float, usual_unit: str) -> np.ndarray:
        """Units are a thousand times apart, so the gaps between sweeps rule out the wrong ones."""
        if self.times is None:
            return np.arange(len(self.matrices)) / rate_hz
        gap = np.median(np.abs(np.diff(self.times))) if len(self.times) > 1 else 0
        if self.per_second or gap == 0:
            return self.times / (self.per_second or 1)
        units = sorted(set(PER_SECOND.values()))
        unix = [unit for unit in units if UNIX_TIMES_S[0] < self.times[0] / unit < UNIX_TIMES_S[1]]
        at_rate = [unit for unit in units if 1 / 3 < gap / unit * rate_hz < 3]
        for unit in (*unix, *at_rate, 1, PER_SECOND[usual_unit]):
            if SWEEP_GAPS_S[0] <= gap / unit <= SWEEP_GAPS_S[1]:
                return self.times / unit
        raise InputError(
            f"its times are {gap:g} apart, which does not fit a sensor of {rate_hz:g} Hz. "
            "State their unit in a header, as in t[s], t[ms], t[us] or t[ns]."
        )


def read_poses(path: Path) -> Poses:
    """One row for each scan: a row-major 3x4 or 4x4 matrix, with or without a time before it, or TUM's."""
    with reading(path, "a table of poses"):
        table = read_table(path, least_numbers=3)
        places = _named_places(table.header or []) or list(table.rows)
        rows = np.column_stack([table.numbers(place) for place in places])
        blank = np.isnan(rows)
        filled = np.flatnonzero(~blank.all(axis=0))
        rows = rows[~blank.all(axis=1)][:, filled]
        header = [table.header[places[column]] if table.header else "" for column in filled]
        rows *= [metres_in(name) for name in header]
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
            matrices[:, :3, :3] = _rotations(rows[:, 4:], header)
            matrices[:, :3, 3] = rows[:, 1:4]
        else:
            matrices[:, : width // 4] = rows[:, width % 4 :].reshape(len(rows), -1, 4)
        _require(_are_rigid(matrices), "is not a rotation and a translation, written row by row")
        return Poses(matrices, times, per_second(header[0]))


def _named_places(header: list[str]) -> list[int]:
    """The columns of TUM's eight numbers, where a header names them all, in whatever order and company."""
    names = [plain_name(name) for name in header]
    places = [[names.index(name) for name in spellings if name in names] for spellings in TUM_COLUMNS]
    return [found[0] for found in places] if all(places) else []


def in_lidar_frame(poses: Poses, file: Path, scan: Path, frame: PoseFrame | None) -> Poses:
    """KITTI's poses are those of a camera, which looks along its z axis. `frame` is the user's word on them."""
    forward = _share_along_z(poses.matrices)
    if frame == "lidar" or (frame is None and forward is not None and forward < 0.3):
        return poses
    folder = scan.absolute().parent
    for calibration in (file.with_name("calib.txt"), folder / "calib.txt", folder.parent / "calib.txt"):
        to_camera = read_matrix(calibration, LIDAR_TO_CAMERA) if calibration.is_file() else None
        if to_camera is not None:
            if not _are_rigid(to_camera[None]).all():
                raise InputError(f"{calibration}: its Tr is not a rotation and a translation. Correct that line.")
            return replace(poses, matrices=np.linalg.inv(to_camera) @ poses.matrices @ to_camera)
    if frame == "camera" or (forward is not None and forward > 0.7):
        cause = "input.pose_frame is camera" if frame else "its path runs along z, as that of KITTI's camera does"
        raise InputError(
            f"{file}: {cause}. Put the sequence's calib.txt, with its line Tr, beside it. If these are the poses "
            "of the scans themselves, set input.pose_frame: lidar in a workload file."
        )
    return poses


def _share_along_z(matrices: np.ndarray) -> float | None:
    """How much of its travel the sensor made along its own z axis. None if it stood still."""
    steps = np.einsum("nij,ni->nj", matrices[:-1, :3, :3], np.diff(matrices[:, :3, 3], axis=0))
    travel = np.linalg.norm(steps, axis=1).sum()
    return None if travel < LEAST_TRAVEL_M else float(np.abs(steps[:, 2]).sum() / travel)


def _are_rigid(matrices: np.ndarray) -> np.ndarray:
    rotations = matrices[:, :3, :3]
    error = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    rigid = (error < ROTATION_TOLERANCE) & (np.linalg.det(rotations) > 0)
    return rigid & np.isclose(matrices[:, 3], (0, 0, 0, 1), atol=1e-6).all(axis=1)


def _rotations(quaternions: np.ndarray, header: list[str]) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    unit = np.abs(np.linalg.norm(quaternions, axis=1) - 1) < ROTATION_TOLERANCE
    _require(unit, "does not end in a unit quaternion, qx qy qz qw")
    if plain_name(header[4]).endswith("w"):
        quaternions = quaternions[:, [1, 2, 3, 0]]
    return Rotation.from_quat(quaternions).as_matrix()


def _require(holds: np.ndarray, otherwise: str) -> None:
    if not holds.all():
        raise InputError(f"pose {holds.argmin() + 1} {otherwise}. Correct that row.")
