"""A real scan's numbers, given as an array, make the very frame that its file makes."""

import numpy as np
import pytest

from sparsebench.common.arrays import read_array
from sparsebench.common.fitting import fit
from sparsebench.common.voxels import voxelise
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.points import fitting
from sparsebench.run.deployment import array_format
from sparsebench.run.infer import frame_from_scan
from sparsebench.run.plan import with_flags
from support.paths import SCANS, needs_scans

KITTI = "semantickitti_000000.bin", "float32", 4
NUSCENES = "nuscenes_n015_sweep.pcd.bin", "float32", 5


@needs_scans
@pytest.mark.parametrize(
    ("name", "scan"),
    [
        *((name, KITTI) for name in ("minkunet34", "minkunet18-w16", "minkunet4d", "kpfcnn", "minkloc3d", "voxelnext")),
        ("centerpoint", NUSCENES),
        ("pillarnet18", NUSCENES),
        ("pillarnet18", ("nuscenes_10sweeps_float16.bin", "float16", 5)),
        ("minkloc3d", ("oxford_104_4096_derived.bin", "float64", 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_an_array_and_its_file_make_the_same_frame(name, scan):
    file, dtype, columns = scan
    workload = load_workload(name)
    expected = frame_from_scan(with_flags(workload, Request(scan=[str(SCANS / file)], columns=columns, dtype=dtype)))

    points, spec = np.fromfile(SCANS / file, dtype).reshape(-1, columns), fitting(workload.input)
    cloud = read_array(points, array_format(workload), spec, workload.voxels)
    fitted = fit(cloud.xyz, cloud.attributes, cloud.intensity_range, spec, workload.voxels)
    frame = voxelise(fitted.xyz, fitted.feats, workload.voxels).frame
    assert np.array_equal(frame.coords, expected.coords) and np.array_equal(frame.feats, expected.feats)
