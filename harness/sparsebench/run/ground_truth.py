"""What each task's answers are scored against: the labels of points, a table of boxes, or tables of positions."""

from __future__ import annotations

import glob
import math
import os
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sparsebench.cache.digests import digest
from sparsebench.common.agreement import CENTRE
from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame
from sparsebench.common.voxels import voxelise
from sparsebench.config.workload import Workload
from sparsebench.inputs.labels import UNLABELLED, AllUnlabelled, NoScore, classes_of
from sparsebench.inputs.points import prepare, recentred
from sparsebench.inputs.source import Sample, load_cloud
from sparsebench.results.metrics import Scores
from sparsebench.results.metrics.detection import AveragePrecision
from sparsebench.results.metrics.retrieval import Place, Recall, searches
from sparsebench.results.metrics.segmentation import IntersectionOverUnion, PointClasses
from sparsebench.scans.boxes import read_boxes
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.paths import scan_name
from sparsebench.scans.positions import read_positions


class Metric(Protocol):
    def add(self, truth: Any, answer: np.ndarray, /) -> None: ...
    def scores(self) -> Scores: ...


@dataclass(frozen=True)
class Labelled:
    frame: Frame
    truth: object  # as the task's metric takes it
    notes: list[str]


class GroundTruth(ABC):
    def __init__(self, workload: Workload, samples: list[Sample], classes: list[str], content: object) -> None:
        """`samples` are those that may be labelled, and `content` is whatever of the truth their files do not hold."""
        self.workload, self.samples, self.classes = workload, samples, classes
        self.digest = digest(classes, content)

    @abstractmethod
    def metric(self) -> Metric:
        """With nothing counted yet."""

    @abstractmethod
    def _labelled(self, number: int, cloud: Cloud) -> Labelled | None: ...

    def read(self, number: int) -> Labelled | None:
        """Of that sample; None if it has no labels."""
        sample = self.samples[number]
        cloud = load_cloud(sample, self.workload.input)
        try:
            return self._labelled(number, cloud)
        except (InputError, NoScore) as error:
            raise InputError(f"{sample.name} as {self.workload.name}: {error}") from None

    def in_scan_frame(self, answer: np.ndarray) -> np.ndarray:
        return answer

    def _voxelised(self, cloud: Cloud, classes: np.ndarray | None = None) -> tuple[Frame, list[str]]:
        points = prepare(replace(cloud, labels=None), self.workload)
        return voxelise(points.xyz, points.feats, self.workload.voxels, classes).frame, points.notes


class PointLabels(GroundTruth):
    def __init__(self, workload: Workload, samples: list[Sample]) -> None:
        spec = workload.input
        if spec.max_points or spec.submap_points:
            raise InputError(f"{workload.name} cuts its scans (input.max_points or submap_points); remove that key")
        super().__init__(workload, samples, _class_names(workload), None)

    def metric(self) -> Metric:
        return IntersectionOverUnion(len(self.classes))

    def _labelled(self, number: int, cloud: Cloud) -> Labelled | None:
        if cloud.labels is None:
            return None
        try:
            classes = classes_of(cloud, cloud.labels, self.workload)
        except AllUnlabelled:
            return None
        if self.samples[number].poses:  # an earlier sweep is scored in its own turn
            classes[cloud.attributes["time_lag"] > 0] = UNLABELLED
        frame, notes = self._voxelised(cloud, classes)
        assert frame.labels is not None
        return Labelled(replace(frame, labels=None), PointClasses(frame.labels, classes), notes)


def _class_names(workload: Workload) -> list[str]:
    """The data set's. The classes of a label map that is not that data set's have numbers for names."""
    spec = workload.input
    names = spec.classes or (spec.trained_on.classes if spec.trained_on else [])
    label_map = spec.label_map or (spec.trained_on.label_map if spec.trained_on else None)
    count = max(label_map.values()) + 1 if label_map else 0
    outputs = workload.network.get("classes", count)
    if spec.classes and count > len(names):
        raise InputError(f"{workload.name}: input.classes has {len(names)} names, and its labels {count} classes")
    if names and (spec.classes or spec.label_map is None or (count <= len(names) and outputs == len(names))):
        return names
    return [f"class {number}" for number in range(count)]


class Boxes(GroundTruth):
    def __init__(self, workload: Workload, samples: list[Sample], path: Path) -> None:
        dataset = workload.input.trained_on
        classes = workload.input.classes or (dataset.classes if dataset else [])
        if not classes:
            raise InputError(f"{workload.name}: nothing names its classes; list them, in order, in input.classes")
        boxes, ranges_m = read_boxes(path, classes), dataset.class_ranges if dataset else {}
        labelled = [sample for sample in samples if scan_name(sample.name) in boxes]
        if not labelled:
            raise InputError(f"{path} names none of the scans, such as {samples[0].name}")
        _refuse_namesakes(labelled, path)
        self._boxes = [boxes[scan_name(sample.name)] for sample in labelled]
        self._ranges_m = [ranges_m.get(name, math.inf) for name in classes]
        every = np.concatenate(self._boxes)
        if not (np.hypot(*every[:, 1:].T) < np.array(self._ranges_m)[every[:, 0].astype(int)]).any():
            raise InputError(f"{path}: no box of these scans is in range; give x and y in the scan's frame, in metres")
        content = [str(self._ranges_m), [rows.tolist() for rows in self._boxes]]
        super().__init__(workload, labelled, classes, content)

    def metric(self) -> Metric:
        return AveragePrecision(self._ranges_m)

    def _labelled(self, number: int, cloud: Cloud) -> Labelled:
        transform = self.workload.input.transform
        moved = cloud.moved(np.array(transform)) if transform else cloud
        if recentred(moved, []) is not moved:
            raise InputError("it is georeferenced, and boxes are scored in the sensor's frame; give both in that")
        frame, notes = self._voxelised(cloud)
        return Labelled(frame, self._boxes[number], notes)

    def in_scan_frame(self, answer: np.ndarray) -> np.ndarray:
        if self.workload.input.transform is None:
            return answer
        matrix, boxes = np.array(self.workload.input.transform), answer.copy()
        boxes[:, CENTRE] = np.linalg.solve(matrix[:3, :3], (boxes[:, CENTRE] - matrix[:3, 3]).T).T
        return boxes


class Places(GroundTruth):
    """Each folder of scans, and each bag, is one traversal of the route."""

    def __init__(self, workload: Workload, samples: list[Sample], patterns: list[str]) -> None:
        tables = {path: read_positions(path) for pattern in patterns for path in _matching(pattern)}
        dataset = workload.input.scans_from or workload.input.trained_on
        regions = dataset.query_regions if dataset else []
        traversals: dict[Path, int] = {}
        by_table: dict[Path, list[Sample]] = {}
        labelled, self._places = [], []
        for sample in samples:
            scan, name = sample.files[-1], scan_name(sample.name)
            folder = Path(scan.path) if scan.message else Path(scan.path).parent
            if table := _nearest([path for path, rows in tables.items() if name in rows], folder):
                position = tables[table][name]
                is_query = not regions or any(region.holds(position) for region in regions)
                self._places.append(Place(traversals.setdefault(folder, len(traversals)), position, is_query))
                by_table.setdefault(table, []).append(sample)
                labelled.append(sample)
        for table, named in by_table.items():
            _refuse_namesakes(named, table)
        if not labelled:
            raise InputError(f"{patterns[0]} names none of the scans, such as {samples[0].name}")
        if len(traversals) < 2:
            raise InputError("recall needs two or more traversals of a route: give each one's scans in its own folder")
        if next(searches(self._places), None) is None:
            where = f" in the query regions of {dataset.name}" if dataset and regions else ""
            raise InputError(f"no scan{where} lies within 25 m of one from another traversal; check the positions")
        super().__init__(workload, labelled, [], self._places)

    def metric(self) -> Metric:
        return Recall()

    def _labelled(self, number: int, cloud: Cloud) -> Labelled:
        frame, notes = self._voxelised(cloud)
        return Labelled(frame, self._places[number], notes)


def _matching(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser().absolute()
    names = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207  (Path.glob takes no absolute pattern)
    return list(map(Path, names)) or [path]


def _nearest(tables: list[Path], folder: Path) -> Path | None:
    """Traversals may reuse their scans' names, and then each has a table of its own beside them."""
    return max(tables, key=lambda table: len(os.path.commonpath([table, folder])), default=None)


def _refuse_namesakes(samples: list[Sample], table: Path) -> None:
    name, count = Counter(scan_name(sample.name) for sample in samples).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} scans are named {name}, and {table} cannot tell them apart; rename them")


def ground_truth(workload: Workload, samples: list[Sample], boxes: Path | None, positions: list[str]) -> GroundTruth:
    assert workload.task
    kind = workload.task.kind
    for flag, given, needed in (("--boxes", boxes, "detection"), ("--positions", positions, "retrieval")):
        if given and kind != needed:
            raise InputError(f"{flag} scores {needed}, and the task of {workload.name} is {kind}")
        if not given and kind == needed:
            raise InputError(f"{kind} is scored against a table: give it with {flag} FILE (see docs/accuracy.md)")
    if boxes:
        return Boxes(workload, samples, boxes.expanduser())
    return Places(workload, samples, positions) if positions else PointLabels(workload, samples)
