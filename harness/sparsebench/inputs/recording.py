"""The scans that the user named: files and the messages of bags, in order, with their poses."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsebench.cache.digests import digest, file_digest
from sparsebench.common.errors import InputError
from sparsebench.config.dataset import Dataset, all_datasets
from sparsebench.config.input import Input
from sparsebench.config.schema import Strict
from sparsebench.scans.bags import Message, list_messages, message_bytes
from sparsebench.scans.calibration import camera_files, in_camera_view
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.layouts import Layout
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import SCENE_POINTS, companions, ending, find_scans, is_bag
from sparsebench.scans.poses import Poses, in_lidar_frame, read_poses
from sparsebench.scans.readers import read_stored
from sparsebench.scans.scales import Scales, find_scales, with_scales

SCANS_FOR_SCALES = 8


class Scan(Strict):
    path: str
    message: Message | None = None
    scales: Scales | None = None  # shared by the scans of its ending; None for one that is alone

    @property
    def name(self) -> str:
        path = Path(self.path)
        if self.message:
            return f"{path.name}#{self.message.number}"
        return path.parent.name if path.name == SCENE_POINTS else path.name


@dataclass(frozen=True)
class Recording:
    scans: list[Scan]
    poses: Poses | None  # of the LiDAR, one for each scan


def find_recording(spec: Input) -> Recording:
    paths = find_scans(spec.scans)
    if spec.topic is not None and not any(map(is_bag, paths)):
        raise InputError("--topic chooses among the topics of a ROS bag, and none of the scans is a bag")
    scans = [scan for path in paths for scan in _scans_in(path, spec.topic)]
    used = [number for number, scan in enumerate(scans) if not (scan.message and scan.message.is_empty)]
    poses = None
    if spec.poses is not None:
        file = Path(spec.poses).expanduser()
        poses = read_poses(file)
        if len(poses.matrices) != len(scans):
            raise InputError(f"{spec.poses} has {len(poses.matrices)} poses for {len(scans)} scans; give one per scan")
        stated = spec.scans_from
        # A data set's `camera` is only what to expect: its poses may have been converted since.
        frame = spec.pose_frame or ("lidar" if stated and stated.pose_frame == "lidar" else None)
        poses = in_lidar_frame(poses, file, paths[0], frame).select(used)
    return Recording(_sharing_scales([scans[number] for number in used], spec), poses)


def read(scan: Scan, spec: Input) -> Cloud:
    cloud = read_stored(Path(scan.path), _layout(spec), scan.message)
    return with_scales(cloud, scan.scales or find_scales([cloud], spec.trained_on, ending(scan.path) == ".pts"))


def read_for_network(scan: Scan, spec: Input) -> Cloud:
    """Without the points that the network's own loader leaves out."""
    cloud = read(scan, spec)
    for name, value in spec.keep_only.items():
        if name in cloud.attributes:
            cloud = cloud.select(cloud.attributes[name] == value)
            if len(cloud.xyz) == 0:
                raise InputError(f"{scan.name}: input.keep_only leaves no point, as none has {name} {value:g}")
    camera = camera_files(Path(scan.path)) if spec.camera_view else []
    return in_camera_view(cloud, *camera) if camera else cloud


def scan_digest(scan: Scan, spec: Input) -> str:
    """Of all that is read for a scan, and how, wherever its files lie."""
    path = Path(scan.path)
    if scan.message:
        contents = [hashlib.sha256(message_bytes(path, scan.message)).hexdigest()]
    else:
        files = [*companions(path), *(camera_files(path) if spec.camera_view else [])]
        contents = [file_digest(path), *(file.name + file_digest(file) for file in files)]
    return digest(contents, ending(scan.path), scan.scales)


def conventions(spec: Input) -> list[Dataset | None]:
    """Those that can change how the scans are read."""
    recognisable = [dataset for dataset in all_datasets() if dataset.unmistakable or dataset.scene_labels]
    return [spec.trained_on, spec.scans_from, *recognisable]


def _layout(spec: Input) -> Layout:
    return Layout(spec.columns, spec.dtype, spec.scans_from, spec.trained_on)


def _scans_in(path: Path, topic: str | None) -> list[Scan]:
    if is_bag(path):
        return [Scan(path=str(path.absolute()), message=message) for message in list_messages(path, topic)]
    with reading(path, "a scan"):  # refuses an empty or oversized file, used or not
        return [Scan(path=str(path.absolute()))]


def _sharing_scales(scans: list[Scan], spec: Input) -> list[Scan]:
    """From scans spread over the whole recording, so that the answer does not depend on which become frames."""
    by_ending: dict[str, list[Scan]] = {}
    for scan in scans:
        by_ending.setdefault(ending(scan.path), []).append(scan)
    layout, scales = _layout(spec), {}
    for key, alike in by_ending.items():
        if len(alike) > 1:
            picks = np.linspace(0, len(alike) - 1, min(len(alike), SCANS_FOR_SCALES)).round().astype(int)
            clouds = (read_stored(Path(alike[pick].path), layout, alike[pick].message) for pick in picks)
            scales[key] = find_scales(clouds, layout.trained_on, key == ".pts")
    return [scan.model_copy(update={"scales": scales.get(ending(scan.path))}) for scan in scans]
