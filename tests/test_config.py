"""Files as people write them work, or get a message that names the key."""

import pytest

from sparsebench.common.errors import InputError
from sparsebench.config.engine import load_engine
from sparsebench.config.request import Request
from sparsebench.config.target import load_target
from sparsebench.config.workload import load_workload
from sparsebench.locations import yaml_files
from sparsebench.plan import make_plan


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_windows_file_with_a_version_typed_as_a_number_works(here, encoding):
    text = "# für Tests\r\nextends: spconv\r\nversion: 2.10\r\ntorch: 2.10\r\n"
    here.write("envs/mön engine.yaml", text.encode(encoding))
    build = load_engine("mön engine", load_target("cpu")).build
    assert (build.requirements, build.torch) == (["spconv==2.10"], "2.10")


def test_a_users_workload_overrides_only_what_it_names(here):
    here.write(
        "workloads/coarse.yml", "extends: voxelnext\nvoxels: {size: [1e-1, .1, 0.2]}\nnetwork: {out_channels: 64}"
    )
    coarse = load_workload("coarse")
    assert (coarse.voxels.shape, coarse.voxels.max_voxels) == ([41, 1080, 1080], 160_000)
    assert (coarse.name, coarse.network) == ("coarse", {"out_channels": 64})


def test_a_file_named_like_one_of_ours_extends_it(here):
    here.write("envs/spconv.yaml", "python: /opt/jetpack/bin/python3")
    engine = load_engine("spconv", load_target("cpu"))
    assert (engine.adapter, engine.python, engine.build) == ("spconv", "/opt/jetpack/bin/python3", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: tiny\nvoxel: {size: 1}", "unknown key voxel; did you mean voxels"),
        ("extends: tiny\nvoxels: {sise: 1}", "unknown key voxels.sise; did you mean size"),
        ("extends: tiny\nvoxels: {size: 0}", "voxels: size must be three positive lengths"),
        ("extends: tiny\nvoxels:\n  size: 0,05", r"voxels.size.0: .*\(got '0,05'\)"),
        ("extends: tiny\nvoxels: {range: [1, 1, 1, 0, 0, 0]}", "range must be x, y, z minima"),
        ("extends: tiny\nvoxels: {size: 0.0000001}", "past the limit"),
        ("extends: tiny\ninput: {simulate: moon}", "input.simulate: 'moon' is not one of street64"),
        ("extends: tiny\ntitle: a\ntitle: b", "line 3: the key title is given twice"),
        ("extends: tiny\nvoxels:\n\tsize: 1", "line 3"),
        ("extends: tinny", "unknown workload 'tinny'. Did you mean tiny"),
        ("extends: mine", "extending itself"),
        ("extends: tiny\nbackbone: absent:Net", "there is no workloads/absent.py"),
        ("extends:\N{NO-BREAK SPACE}tiny\ntitle: a", "line 2.*no-break spaces"),
        ("", "found nothing"),
        ("title: caf\xe9".encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_a_faulty_workload_gets_a_message_that_names_the_cause(here, text, message):
    here.write("workloads/mine.yaml", text)
    with pytest.raises(InputError, match=message):
        make_plan(Request(workload=["mine"]))


@pytest.mark.parametrize("suite", yaml_files("workloads/suites"))
def test_every_suite_plans(suite):
    jobs = make_plan(Request(suite=suite)).jobs
    assert len({job.label for job in jobs}) == len(jobs) >= 2


def test_a_sweep_varies_one_axis_at_a_time_and_a_flag_pins_its_axis(here):
    sweep = {"voxel_size": [0.02], "batch": [1, 3], "threads": [2], "points": [500]}
    here.write("workloads/suites/swept.yaml", {"extends": "brief", "sweep": sweep})

    def points(**flags):
        jobs = make_plan(Request(suite="swept", **flags)).jobs
        return {
            (j.workload.voxels.size[2], len(j.source.frames[0]), j.threads, j.workload.input.max_points) for j in jobs
        }

    assert points() == {
        (0.02, 1, 1, None),
        (0.04, 1, 1, None),
        (0.04, 3, 1, None),
        (0.04, 1, 2, None),
        (0.04, 1, 1, 500),
    }
    assert {batch for _, batch, _, _ in points(batch=2)} == {2}


def test_the_quick_suite_shrinks_simulated_frames_and_never_a_users_scan(here):
    here.write("scan.xyz", "1 2 0\n3 4 1\n5 6 1\n")
    (simulated,), (own,) = (make_plan(Request(workload=["voxelnext"], scan=scan)).jobs for scan in ([], ["scan.xyz"]))
    assert simulated.reduced
    assert (own.reduced, own.workload.voxels.shape) == (False, [41, 1440, 1440])


def test_an_openpcdet_configuration_gives_the_geometry_and_widths(here):
    here.write(
        "pcdet/tools/cfgs/dataset_configs/mine.yaml",
        "DATASET: WaymoDataset\nPOINT_CLOUD_RANGE: [-75.2, -75.2, -2, 75.2, 75.2, 4]\n"
        "POINT_FEATURE_ENCODING: {used_feature_list: [x, y, z, intensity, elongation, timestamp]}\n"
        "DATA_PROCESSOR:\n- NAME: shuffle_points\n- NAME: transform_points_to_voxels\n  VOXEL_SIZE: [0.1, 0.1, 0.15]\n"
        "  MAX_POINTS_PER_VOXEL: 5\n  MAX_NUMBER_OF_VOXELS: {train: 80000, test: 150000}\n",
    )
    here.write(
        "pcdet/tools/cfgs/models/large.yaml",
        "DATA_CONFIG:\n  _BASE_CONFIG_: cfgs/dataset_configs/mine.yaml\n"
        "MODEL:\n  VFE: {NAME: MeanVFE}\n  BACKBONE_3D:\n"
        "    NAME: VoxelResBackBone8xVoxelNeXt\n    CHANNELS: [32, 64, 128, 256, 256]\n    OUT_CHANNEL: 256\n",
    )
    here.write("workloads/large.yaml", {"extends": "voxelnext", "openpcdet": "pcdet/tools/cfgs/models/large.yaml"})
    large = load_workload("large")
    assert (large.voxels.shape, large.voxels.max_points_per_voxel, large.voxels.max_voxels) == (
        [41, 1504, 1504],
        5,
        150_000,
    )
    assert large.voxels.features[3:] == ("intensity", "elongation", "time_lag")
    assert (large.network, large.input.intensity_max) == ({"widths": [32, 64, 128, 256, 256], "out_channels": 256}, 1)

    here.write("workloads/wrong.yaml", {"extends": "centerpoint", "openpcdet": "pcdet/tools/cfgs/models/large.yaml"})
    with pytest.raises(InputError, match="its backbone is VoxelResBackBone8xVoxelNeXt"):
        load_workload("wrong")
