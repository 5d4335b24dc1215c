"""KITTI's calibration files, and the part of a scan that its camera sees."""

import re
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import beside_folder

LIDAR_TO_CAMERA = ("Tr", "Tr_velo_to_cam", "Tr_velo_cam")  # in the odometry, object and tracking benchmarks
RECTIFICATION = ("R0_rect", "R_rect")
USUAL_IMAGE_SIZE = (1242, 375)
ENTRY = re.compile(r"[\s\"]*(\w+)[\s\":=,;]+(.*)")


def read_matrix(path: Path, names: tuple[str, ...]) -> np.ndarray | None:
    """The 3x3 or 3x4 matrix on the line that starts with one of `names`, as 4x4."""
    with reading(path, "a calibration file"):
        for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            entry = ENTRY.fullmatch(line)
            if entry and entry[1].lower() in map(str.lower, names):
                try:
                    numbers = np.array(re.findall(r"[^\s,;\"\[\]]+", entry[2].partition("#")[0]), np.float64)
                except ValueError:
                    numbers = np.empty(0)
                if len(numbers) not in ((9,) if names == RECTIFICATION else (12, 16)):
                    raise InputError(f"its {entry[1]} is not a whole matrix of numbers like 1.5. Correct that line.")
                rows = numbers[:12].reshape(3, -1)
                matrix = np.eye(4)
                matrix[:3, : rows.shape[1]] = rows
                return matrix
    return None


def camera_files(scan: Path) -> list[Path]:
    """The scan's calibration and its image, where it lies in the folders of KITTI's object benchmark."""
    calibration, image = beside_folder(scan, "calib", ".txt"), beside_folder(scan, "image_2", ".png")
    return [path for path in (calibration, image) if path.is_file()] if calibration.is_file() else []


def in_camera_view(cloud: Cloud, calibration: Path, image: Path | None = None) -> Cloud:
    """The points that fall into the left colour image."""
    from PIL import Image

    lines = (("P2",), RECTIFICATION, LIDAR_TO_CAMERA)
    projection, rectification, to_camera = (read_matrix(calibration, names) for names in lines)
    if projection is None or rectification is None or to_camera is None:
        raise InputError(f"{calibration}: input.camera_view needs its lines P2, R0_rect and Tr_velo_to_cam")
    width, height = USUAL_IMAGE_SIZE
    if image:
        with reading(image, "an image"), Image.open(image) as picture:
            width, height = picture.size
    rectified = cloud.moved(rectification @ to_camera)
    depth = rectified.xyz[:, 2]
    # Pixels times depth. OpenPCDet too divides by the rectified depth, which leaves out P2's few millimetres.
    u, v, _ = rectified.moved(projection).xyz.T
    seen = (depth > 0) & (u >= 0) & (u < width * depth) & (v >= 0) & (v < height * depth)
    if not seen.any():
        raise InputError(f"{calibration}: its camera sees no point of the scan. Check that they belong together.")
    return cloud.select(seen)
