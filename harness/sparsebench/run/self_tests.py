"""A deployed package's self-test: points, and the oracle's outputs for the frame that a measurement makes of them."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsebench.common import channel
from sparsebench.common.arrays import COLOUR, ArrayFormat, needed_columns
from sparsebench.common.deployment import TEST_FORMAT, TEST_POINTS
from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays, save_arrays
from sparsebench.common.fitting import FILLABLE, fit, sector
from sparsebench.common.frame import Frame
from sparsebench.common.scales import FRACTION
from sparsebench.common.specs import NetworkSpec
from sparsebench.common.voxels import voxelise
from sparsebench.config.workload import Workload
from sparsebench.inputs.points import fitting, prepare
from sparsebench.inputs.source import find_source, load_cloud
from sparsebench.run.oracle import IMPORTS, ensure_references
from sparsebench.scans.cloud import Cloud

SIMULATED_POINTS = 8000  # enough to fill every level, and few enough for a test of seconds and a small file


def scanned_cloud(workload: Workload) -> Cloud:
    """The first of the user's scans."""
    return load_cloud(find_source(workload, frames=1, batch=1).samples[0], workload.input)


def simulated_cloud(workload: Workload) -> Cloud:
    """A sector of what is in range. Columns that the simulator cannot give are random."""
    unscanned: dict[str, object] = {"scans": [], **dict.fromkeys(("poses", "positions", "scan_dataset", "topic"))}
    workload = workload.model_copy(update={"input": workload.input.model_copy(update=unscanned)})
    cloud, random = scanned_cloud(workload), np.random.RandomState(0)
    others = [name for name in needed_columns(workload.voxels) if name not in (*FILLABLE, *cloud.attributes)]
    made_up = {name: random.random_sample(len(cloud.xyz)).astype(np.float32) for name in others}
    cloud = replace(cloud, attributes=cloud.attributes | made_up, labels=None)
    fitted = fit(cloud.xyz, cloud.attributes, cloud.intensity_range, fitting(workload.input), workload.voxels)
    try:
        seen = voxelise(fitted.xyz, fitted.feats, workload.voxels, np.arange(len(cloud.xyz))[fitted.kept]).frame.labels
    except InputError as error:
        raise InputError(f"no self-test can be simulated, so give --scan and --keep-scan: {error}") from None
    cloud = cloud.select(np.asarray(seen))
    return cloud.select(sector(cloud.xyz, SIMULATED_POINTS))


@dataclass(frozen=True)
class SelfTest:
    file: Path
    frame: Frame
    read: list[Path]  # what the network imported or opened, beside torch, numpy and our own code


def write_self_test(file: Path, cloud: Cloud, workload: Workload, network: NetworkSpec, scratch: Path) -> SelfTest:
    """Of the cloud it keeps only the columns that the network reads."""
    points = prepare(cloud, workload)
    frame = voxelise(points.xyz, points.feats, workload.voxels).frame
    frame.save(scratch / "frame.npz")
    (reference,) = ensure_references(workload, network, [scratch / "frame.npz"], threads=None, card=None).paths
    outputs = {
        name: array.astype(np.float32) if array.dtype == np.float64 else array
        for name, array in load_arrays(reference).items()
    }
    needed = needed_columns(workload.voxels)
    needed += ["intensity"] if set(needed) & set(COLOUR) else []
    columns = dict(zip("xyz", cloud.xyz.T, strict=True)) | {
        name: values for name, values in cloud.attributes.items() if name in needed
    }
    meaning = ArrayFormat(list(columns), stated=True, intensity=cloud.intensity_range, colour=FRACTION)
    stored = {
        TEST_POINTS: np.rec.fromarrays(list(columns.values()), names=list(columns)),  # type: ignore[call-overload]
        TEST_FORMAT: np.frombuffer(channel.encode(meaning), np.uint8),
    }
    save_arrays(file, outputs | stored)
    read = json.loads(reference.with_name(IMPORTS).read_bytes())
    return SelfTest(file, frame, [Path(name).expanduser() for name in read])
