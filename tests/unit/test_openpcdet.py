"""An OpenPCDet configuration is applied whole, or refused by the key that cannot be."""

import copy
import math

import numpy as np
import pytest
import torch

from sparsebench.common.errors import InputError
from sparsebench.common.specs import EngineSpec, NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import voxelise_sample
from sparsebench.inputs.source import find_source
from sparsebench.worker.layers import units
from sparsebench.worker.model.network import Network, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import seed_weights

FEATURES = ["x", "y", "z", "intensity", "elongation"]
VOXELISE = {
    "NAME": "transform_points_to_voxels",
    "VOXEL_SIZE": [0.1, 0.1, 0.15],
    "MAX_POINTS_PER_VOXEL": 5,
    "MAX_NUMBER_OF_VOXELS": {"train": 100, "test": 90_000},
}
DATA = {
    "DATASET": "WaymoDataset",
    "POINT_CLOUD_RANGE": [-3.2, -3.2, -2, 3.2, 3.2, 4],
    "DISABLE_NLZ_FLAG_ON_POINTS": True,
    "DATA_AUGMENTOR": {"ANYTHING": 1},
    "POINT_FEATURE_ENCODING": {"used_feature_list": FEATURES, "src_feature_list": FEATURES},
    "DATA_PROCESSOR": [{"NAME": "shuffle_points", "SHUFFLE_ENABLED": {"test": False}}, VOXELISE],
}
NMS = {"NMS_TYPE": "nms_gpu", "NMS_THRESH": 0.7, "NMS_PRE_MAXSIZE": 4096, "NMS_POST_MAXSIZE": 500}
BRANCHES = {"center": 2, "center_z": 1, "dim": 3, "rot": 2}
CENTRE_HEAD = {
    "NAME": "CenterHead",
    "CLASS_NAMES_EACH_HEAD": [["van", "walker", "rider"]],
    "SHARED_CONV_CHANNEL": 64,
    "USE_BIAS_BEFORE_NORM": True,
    "NUM_HM_CONV": 2,
    "SEPARATE_HEAD_CFG": {
        "HEAD_ORDER": list(BRANCHES),
        "HEAD_DICT": {name: {"out_channels": channels, "num_conv": 2} for name, channels in BRANCHES.items()},
    },
    "TARGET_ASSIGNER_CONFIG": {"FEATURE_MAP_STRIDE": 8, "MIN_RADIUS": 2},
    "LOSS_CONFIG": {"ANYTHING": 1},
    "POST_PROCESSING": {
        "SCORE_THRESH": 0.1,
        "POST_CENTER_LIMIT_RANGE": [-9, -9, -9, 9, 9, 9],
        "MAX_OBJ_PER_SAMPLE": 500,
        "NMS_CONFIG": NMS,
    },
}
NECK = {
    "NAME": "BaseBEVBackbone",
    "LAYER_NUMS": [5, 5],
    "LAYER_STRIDES": [1, 2],
    "NUM_FILTERS": [128, 256],
    "UPSAMPLE_STRIDES": [1, 2],
    "NUM_UPSAMPLE_FILTERS": [256, 256],
}
MODEL = {
    "NAME": "CenterPoint",
    "VFE": {"NAME": "MeanVFE"},
    "BACKBONE_3D": {"NAME": "VoxelResBackBone8x"},
    "MAP_TO_BEV": {"NAME": "HeightCompression", "NUM_BEV_FEATURES": 256},
    "BACKBONE_2D": NECK,
    "DENSE_HEAD": CENTRE_HEAD,
}
HEAD, POST = "MODEL.DENSE_HEAD", "MODEL.DENSE_HEAD.POST_PROCESSING"
USED, STORED = (f"DATA_CONFIG.POINT_FEATURE_ENCODING.{name}_feature_list" for name in ("used", "src"))
SMALL_NECK = {"MODEL.BACKBONE_2D": NECK | {"LAYER_NUMS": [1, 0], "NUM_FILTERS": [8, 8], "NUM_UPSAMPLE_FILTERS": [8, 8]}}
VOXELNEXT = {
    "MODEL.NAME": "VoxelNeXt",
    "MODEL.BACKBONE_3D": {"NAME": "VoxelResBackBone8xVoxelNeXt", "CHANNELS": [4, 4, 8, 8, 8], "OUT_CHANNEL": 8},
    "MODEL.MAP_TO_BEV": None,
    "MODEL.BACKBONE_2D": None,
    f"{HEAD}.NAME": "VoxelNeXtHead",
}
ANCHOR = {"anchor_sizes": [[4, 3, 2]], "anchor_rotations": [0, 1.5], "anchor_bottom_heights": [-1.5]}
SECOND = {
    **SMALL_NECK,
    "MODEL.NAME": "SECONDNet",
    "MODEL.BACKBONE_3D.NAME": "VoxelBackBone8x",
    HEAD: {
        "NAME": "AnchorHeadSingle",
        "USE_DIRECTION_CLASSIFIER": True,
        "DIR_OFFSET": 0.8,
        "DIR_LIMIT_OFFSET": 0,
        "NUM_DIR_BINS": 2,
        "ANCHOR_GENERATOR_CONFIG": [ANCHOR],
        "TARGET_ASSIGNER_CONFIG": {"BOX_CODER": "ResidualCoder"},
    },
    "MODEL.POST_PROCESSING": {"SCORE_THRESH": 0.3, "NMS_CONFIG": NMS},
}


def four_columns(loader):
    return {
        "DATA_CONFIG.DATASET": loader,
        USED: FEATURES[:4],
        STORED: FEATURES[:4],
        "DATA_CONFIG.DISABLE_NLZ_FLAG_ON_POINTS": None,
    }


@pytest.fixture
def configured(here):
    """Writes a configuration with changes by dotted key, of which None removes one, and loads it."""

    def load(changes=(), extends="centerpoint-detector", **own):
        config = {"CLASS_NAMES": ["van", "walker", "rider"], "DATA_CONFIG": DATA, "MODEL": MODEL, "OPTIMIZATION": {}}
        config = copy.deepcopy(config)
        for dotted, value in copy.deepcopy(dict(changes)).items():
            *parents, key = dotted.split(".")
            section = config
            for parent in parents:
                section = section[parent]
            section[key] = value
            if value is None:
                del section[key]
        here.write("tools/cfgs/data/base.yaml", config["DATA_CONFIG"])
        here.write("tools/cfgs/models/mine.yaml", config | {"DATA_CONFIG": {"_BASE_CONFIG_": "cfgs/data/base.yaml"}})
        if extends is None:
            return load_workload("tools/cfgs/models/mine.yaml")
        return load_workload({"extends": extends, "openpcdet": "tools/cfgs/models/mine.yaml", **own})

    return load


def built(workload):
    return build_backbone(NetworkSpec(workload.backbone, workload.network, workload.voxels))


def frame_of(workload, scans, **source):
    workload = workload.overridden({"input": {"scans": scans, **source}}, "the test")
    return voxelise_sample(find_source(workload, 1, 1).samples[0], workload)[1].frame


def test_the_head_is_the_configurations_and_not_that_of_nuscenes(configured):
    workload = configured()
    detector = built(workload)
    assert sum(value.numel() for value in detector.parameters()) == 7_758_811
    assert (detector.decoder.groups, detector.decoder.velocity) == ([3], False)
    assert (detector.decoder.settings.nms_threshold, detector.decoder.settings.nms_kept) == (0.7, 500)
    voxels = workload.voxels
    assert (voxels.shape, voxels.max_points_per_voxel, voxels.max_voxels) == ([41, 64, 64], 5, 90_000)


def test_a_configuration_is_a_workload_by_itself(configured):
    alone, extending = configured(VOXELNEXT, extends=None), configured(VOXELNEXT, "voxelnext-detector")
    assert alone.name == "mine"
    assert alone.model_dump(exclude={"name"}) == extending.model_dump(exclude={"name"})
    assert load_workload({"name": "mine", "openpcdet": "tools/cfgs/models/mine.yaml"}) == alone


def test_a_backbone_alone_takes_any_head_and_the_files_own_keys_win(configured):
    changes = {"MODEL.NAME": "TransFusion", HEAD: {"NAME": "TransFusionHead"}, "MODEL.BACKBONE_3D.USE_BIAS": False}
    workload = configured(changes, "centerpoint", network={"out_channels": 64})
    assert (workload.task, workload.network["block_bias"], workload.network["out_channels"]) == (None, False, 64)
    with pytest.raises(InputError, match=r"DENSE_HEAD\.NAME: TransFusionHead cannot.*`extends: centerpoint`"):
        configured(changes)


def boxes(detector, *candidates):
    """Each candidate is a cell's x, a heatmap channel, a score and a predicted overlap. Its box is 4 x 2 m."""
    decoder = detector.decoder
    heatmap, regression = torch.full((len(candidates), 3), -9.0), torch.zeros((len(candidates), 9))
    regression[:, 3:7] = torch.tensor([math.log(4), math.log(2), 0, 1])
    for row, (_, channel, score, overlap) in enumerate(candidates):
        heatmap[row, channel], regression[row, 8] = math.log(score / (1 - score)), 2 * overlap - 1
    coords = torch.tensor([(0, 4, x) for x, *_ in candidates])
    found = decoder.sparse(coords, heatmap, regression.repeat(1, len(decoder.groups)), 1)
    return [(int(label), round(score, 2), round(x, 1)) for _, label, score, x, *_ in found.tolist()]


BY_CLASS = {"NMS_THRESH": [0.5] * 3, "NMS_PRE_MAXSIZE": [9] * 3, "NMS_POST_MAXSIZE": [9] * 3}
IOU = {f"{HEAD}.SEPARATE_HEAD_CFG.HEAD_DICT.iou": {"out_channels": 1, "num_conv": 2}}


@pytest.mark.parametrize("family", [SMALL_NECK, VOXELNEXT], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [(0, 0.9, 0), (0, 0.8, 0.8), (1, 0.4, 1.6)]),  # neighbours overlap by 2/3, and the outer two by 3/7
        ({f"{POST}.SCORE_THRESH": 0.5}, [(0, 0.9, 0), (0, 0.8, 0.8)]),
        ({f"{POST}.NMS_CONFIG.NMS_THRESH": 0.5}, [(0, 0.9, 0), (1, 0.4, 1.6)]),
        ({f"{POST}.NMS_CONFIG.NMS_POST_MAXSIZE": 1}, [(0, 0.9, 0)]),
        ({f"{POST}.NMS_CONFIG.NMS_PRE_MAXSIZE": 2}, [(0, 0.9, 0), (0, 0.8, 0.8)]),
        ({f"{POST}.MAX_OBJ_PER_SAMPLE": 1}, [(0, 0.9, 0)]),
        ({f"{POST}.POST_CENTER_LIMIT_RANGE": [1, -9, -9, 9, 9, 9]}, [(1, 0.4, 1.6)]),
        (
            {f"{HEAD}.CLASS_NAMES_EACH_HEAD": [["rider"], ["van", "absent", "walker"]]},
            [(2, 0.9, 0), (2, 0.8, 0.8), (0, 0.4, 1.6)],
        ),
    ],
)
def test_each_key_of_the_post_processing_changes_the_boxes(configured, family, changes, expected):
    detector = built(configured(family | changes, extends=None))
    assert boxes(detector, (4, 0, 0.9, 1), (5, 0, 0.8, 1), (6, 1, 0.4, 1)) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {
            **VOXELNEXT,
            f"{HEAD}.IOU_BRANCH": True,
            f"{HEAD}.RECTIFIER": [0.5, 0, 0],
            f"{POST}.NMS_CONFIG": NMS | BY_CLASS,
        },
        {
            **SMALL_NECK,
            f"{POST}.USE_IOU_TO_RECTIFY_SCORE": True,
            f"{POST}.IOU_RECTIFIER": [0.5, 0, 0],
            f"{POST}.NMS_CONFIG": {"NMS_TYPE": "class_specific_nms", **BY_CLASS},
        },
    ],
    ids=["sparse", "dense"],
)
def test_a_predicted_overlap_reorders_the_boxes_and_each_class_suppresses_apart(configured, changes):
    detector = built(configured(changes | IOU, extends=None))
    assert boxes(detector, (4, 0, 0.9, 0.1), (5, 0, 0.8, 0.2), (6, 1, 0.4, 0.1)) == [(0, 0.4, 0.8), (1, 0.4, 1.6)]


def test_an_anchor_head_refines_its_anchors(configured):
    head = built(configured(SECOND)).head
    heatmap, regression = torch.full((1, 6, 8, 8), -9.0), torch.zeros((1, 18, 8, 8))
    heatmap[0, 5, 0, 7], heatmap[0, 0, 7, 0] = 0, -1  # the second is below the threshold
    regression[0, 7:14, 0, 7] = torch.tensor([0.1, 0.2, 0.5, math.log(2), 0, 0, 0.25])
    regression[0, 17, 0, 7] = 1  # the second anchor faces backwards
    (box,) = head.decode(heatmap, regression).tolist()
    assert box == pytest.approx([0, 2, 0.5, 3.2 + 0.5, -3.2 + 1, 0.5, 8, 3, 2, 1.75 + math.pi, 0, 0], abs=1e-5)


def test_groups_of_anchors_have_their_own_layers_and_each_class_its_own_nms(configured):
    coder = {"code_size": 9, "encode_angle_by_sincos": True}
    changes = {
        f"{HEAD}.NAME": "AnchorHeadMulti",
        f"{HEAD}.USE_DIRECTION_CLASSIFIER": None,
        f"{HEAD}.USE_MULTIHEAD": True,
        f"{HEAD}.SEPARATE_MULTIHEAD": True,
        f"{HEAD}.SHARED_CONV_NUM_FILTER": 4,
        f"{HEAD}.ANCHOR_GENERATOR_CONFIG": [ANCHOR | {"anchor_rotations": [0], "align_center": True}] * 3,
        f"{HEAD}.RPN_HEAD_CFGS": [{"HEAD_CLS_NAME": ["rider"]}, {"HEAD_CLS_NAME": ["van", "walker"]}],
        f"{HEAD}.SEPARATE_REG_CONFIG": {"NUM_MIDDLE_CONV": 1, "NUM_MIDDLE_FILTER": 4, "REG_LIST": ["box:8", "velo:2"]},
        f"{HEAD}.TARGET_ASSIGNER_CONFIG.BOX_CODER_CONFIG": coder,
        "MODEL.POST_PROCESSING.NMS_CONFIG.MULTI_CLASSES_NMS": True,
    }
    head = built(configured(SECOND | changes)).head
    shapes = {unit.name: tuple(unit.weight.shape) for unit in units(head)}
    assert (
        shapes["dense_head.rpn_heads.1.conv_box.conv_velo.3"]
        == shapes["dense_head.rpn_heads.1.conv_cls.3"]
        == (4, 4, 3, 3)
    )

    heatmap, regression = torch.full((1, 5, 8, 8), -9.0), torch.zeros((1, 30, 8, 8))
    heatmap[0, 1:3, 0, 0] = 0  # one anchor, for both classes of the second group
    regression[0, 16:20, 0, 0] = torch.tensor([0, 1, 5, 6])
    box = [0.5, -2.8, -2.8, -0.5, 4, 3, 2, math.pi / 4, 5, 6]
    np.testing.assert_allclose(head.decode(heatmap, regression), [[0, 0, *box], [0, 1, *box]], atol=1e-6)


@pytest.mark.parametrize("family", [SMALL_NECK, VOXELNEXT, SECOND], ids=["dense", "sparse", "anchors"])
def test_a_configured_detector_runs_from_points_to_boxes(configured, family):
    threshold = "MODEL.POST_PROCESSING.SCORE_THRESH" if family is SECOND else f"{POST}.SCORE_THRESH"
    workload = configured(family | {threshold: 0.0}, extends=None)
    np.save("scan.npy", waymo_points(200))
    detector = built(workload)
    seed_weights(detector)
    network = Network(detector, start_engine(EngineSpec("reference")))
    found = to_arrays(network.run(network.upload(frame_of(workload, ["scan.npy"]))))["objects.boxes"]
    assert len(found) > 3 and np.isfinite(found).all()
    assert set(found[:, 1]) <= {0, 1, 2} and (np.diff(found[:, 2]) <= 0).all()


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"MODEL.NAME": "PVRCNN"}, "MODEL.NAME"),
        ({"MODEL.ROI_HEAD": {"NAME": "VoxelRCNNHead"}}, "MODEL.ROI_HEAD"),
        ({"MODEL.BACKBONE_3D": None}, "MODEL.BACKBONE_3D"),
        ({"MODEL.BACKBONE_3D.NAME": "UNetV2"}, "MODEL.BACKBONE_3D.NAME"),
        ({"MODEL.BACKBONE_3D.last_pad": 1}, "MODEL.BACKBONE_3D.last_pad"),
        ({"MODEL.BACKBONE_3D.CHANNELS": [8] * 4}, "MODEL.BACKBONE_3D.CHANNELS"),
        ({"MODEL.VFE.NAME": "PillarVFE"}, "MODEL.VFE.NAME"),
        ({"MODEL.BACKBONE_2D.UPSAMPLE_STRIDES": [0.5, 1]}, "MODEL.BACKBONE_2D.UPSAMPLE_STRIDES"),
        ({"MODEL.BACKBONE_2D.NUM_FILTERS": [64]}, "MODEL.BACKBONE_2D.NUM_FILTERS"),
        ({f"{HEAD}.CLASS_NAMES_EACH_HEAD": [["van"]]}, f"{HEAD}.CLASS_NAMES_EACH_HEAD"),
        ({f"{HEAD}.SEPARATE_HEAD_CFG.HEAD_DICT.depth": {}}, f"{HEAD}.SEPARATE_HEAD_CFG.HEAD_DICT.depth"),
        ({f"{HEAD}.SEPARATE_HEAD_CFG.HEAD_DICT.rot.num_conv": 3}, f"{HEAD}.SEPARATE_HEAD_CFG.HEAD_DICT.rot.num_conv"),
        ({f"{POST}.NMS_CONFIG.NMS_TYPE": "circle_nms"}, f"{POST}.NMS_CONFIG.NMS_TYPE"),
        ({f"{POST}.NMS_CONFIG.NMS_THRESH": "high"}, f"{POST}.NMS_CONFIG.NMS_THRESH"),
        ({f"{POST}.SOFT_NMS": True}, f"{POST}.SOFT_NMS"),
        (VOXELNEXT | {f"{HEAD}.DOUBLE_FLIP": True}, f"{HEAD}.DOUBLE_FLIP"),
        (SECOND | {"MODEL.POST_PROCESSING.OUTPUT_RAW_SCORE": True}, "MODEL.POST_PROCESSING.OUTPUT_RAW_SCORE"),
        (
            {"DATA_CONFIG.DATA_PROCESSOR": [VOXELISE | {"DOUBLE_FLIP": True}]},
            "DATA_CONFIG.DATA_PROCESSOR.transform_points_to_voxels.DOUBLE_FLIP",
        ),
        (
            {"DATA_CONFIG.DATA_PROCESSOR": [{"NAME": "sample_points"}, VOXELISE]},
            "DATA_CONFIG.DATA_PROCESSOR.sample_points.NAME",
        ),
        ({"DATA_CONFIG.DATASET": "MyDataset"}, "DATA_CONFIG.DATASET"),
        ({"DATA_CONFIG.POINTS_TANH_DIM": [3, 4]}, "DATA_CONFIG.POINTS_TANH_DIM"),
        (
            {"DATA_CONFIG.SEQUENCE_CONFIG": {"ENABLED": True, "SAMPLE_OFFSET": [-1, 1]}},
            "DATA_CONFIG.SEQUENCE_CONFIG.SAMPLE_OFFSET",
        ),
        ({"DATA_CONFIG.SHIFT_COOR": [0, 0, 1.8]}, "DATA_CONFIG.SHIFT_COOR"),
        ({STORED: [*FEATURES, "timestamp"]}, STORED),
        ({USED: ["x", "y", "z", "ring"]}, USED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_key_that_cannot_be_applied_is_named(configured, changes, key):
    with pytest.raises(InputError, match=f"mine.yaml: {key}: "):
        configured(changes, extends=None)


def test_a_file_of_another_kind_is_said_to_be_that(configured, here):
    with pytest.raises(InputError, match=r"its backbone is VoxelResBackBone8xVoxelNeXt.*`extends: voxelnext`"):
        configured(VOXELNEXT, "centerpoint")
    with pytest.raises(InputError, match="`extends: centerpoint`"):
        configured(extends="voxelnext")
    with pytest.raises(InputError, match="a data set's configuration"):
        load_workload("tools/cfgs/data/base.yaml")
    here.write("net.py", "_base_ = ['../_base_/default_runtime.py']\nmodel = dict(type='CenterPoint')\n")
    for entry in ("net.py", {"extends": "centerpoint", "openpcdet": "net.py"}):
        with pytest.raises(InputError, match=r"a Python file, as mmdetection3d's.*`extends`"):
            load_workload(entry)


def test_the_number_of_cells_is_rounded_as_openpcdet_does(configured):
    workload = configured({"DATA_CONFIG.POINT_CLOUD_RANGE": [0, 0, -2, 6.43, 6.47, 4.1]})
    assert workload.voxels.shape == [42, 65, 64]
    assert workload.voxels.range[3:] == (6.4, 6.47, 4.15)


def waymo_points(count, seed=0):
    """Each in a voxel of its own, clear of the vehicle. One is a retroreflector, and one in a no-label zone."""
    random = np.random.default_rng(seed)
    cells = np.column_stack(np.unravel_index(random.permutation(15 * 60)[:count], (15, 60)))
    xy = (cells + 0.5) * 0.1 + [1.5, -3]
    points = np.column_stack([xy, np.full(count, 0.2), random.random((count, 2)), np.full(count, -1)])
    points[0, 3], points[1, 5] = 40_000, 1
    return points.astype(np.float32)


def as_waymo_loads(points):
    return np.column_stack([points[:, :3], np.tanh(points[:, 3]), points[:, 4]])


def test_waymos_intensity_goes_through_tanh_and_its_no_label_zones_go_unless_that_is_disabled(configured):
    points = waymo_points(300)
    np.save("0000.npy", points)
    np.testing.assert_allclose(frame_of(configured(), ["0000.npy"]).feats, as_waymo_loads(points), rtol=1e-6)
    labelled = frame_of(configured({"DATA_CONFIG.DISABLE_NLZ_FLAG_ON_POINTS": None}), ["0000.npy"])
    np.testing.assert_allclose(labelled.feats, as_waymo_loads(np.delete(points, 1, axis=0)), rtol=1e-6)


def test_a_sequence_merges_its_sweeps_at_ten_hertz(configured, here):
    timed = [*FEATURES, "timestamp"]
    sequence = {"DATA_CONFIG.SEQUENCE_CONFIG": {"ENABLED": True, "SAMPLE_OFFSET": [-3, 0]}, USED: timed, STORED: timed}
    sweeps, poses = [waymo_points(50, seed) for seed in range(4)], np.tile(np.eye(4)[:3], (4, 1, 1))
    poses[:, 0, 3], poses[:, 2, 3] = np.arange(4) * 0.01, np.arange(4) * 0.3  # each sweep lands on a plane of its own
    (here.path / "seq").mkdir()
    for number, points in enumerate(sweeps):
        np.save(f"seq/{number:04}.npy", points)
    np.savetxt("poses.txt", poses.reshape(4, 12))

    frame = frame_of(configured(sequence), ["seq"], poses="poses.txt", pose_frame="lidar")
    expected = [
        np.column_stack([as_waymo_loads(sweeps[3 - age]) - [0.01 * age, 0, 0.3 * age, 0, 0], np.full(50, 0.1 * age)])
        for age in range(4)
    ]
    np.testing.assert_allclose(frame.feats, np.concatenate(expected), atol=1e-6)


@pytest.mark.parametrize("loader", ["Argo2Dataset", "ONCEDataset", "CustomDataset"])
def test_intensity_in_bytes_stays_as_its_loader_leaves_it(configured, loader):
    points = waymo_points(300)[:, :4]
    points[:, 3] = np.arange(300) % 256
    points.tofile("0000.bin")
    np.testing.assert_array_equal(frame_of(configured(four_columns(loader)), ["0000.bin"]).feats, points)


def test_each_loader_brings_its_data_sets_conventions(configured):
    kitti = configured(four_columns("KittiDataset") | {"DATA_CONFIG.FOV_POINTS_ONLY": True}).input
    assert (kitti.dataset, kitti.camera_view, kitti.sweeps, kitti.intensity_max) == ("kitti", True, 1, 1)
    timed = [*FEATURES[:4], "timestamp"]
    lyft = configured(four_columns("LyftDataset") | {"DATA_CONFIG.MAX_SWEEPS": 5, USED: timed, STORED: timed})
    assert (lyft.input.dataset, lyft.input.sweeps, lyft.input.rate_hz) == ("lyft", 5, 5)
    assert lyft.voxels.features[3:] == ("intensity", "time_lag")


def test_a_users_own_loader_is_described_by_their_own_data_set(configured, here):
    here.write("workloads/datasets/rig.yaml", {"columns": ["x", "y", "z", "ring", "intensity"], "intensity": [0, 4095]})
    changes = four_columns("RigDataset") | {STORED: ["x", "y", "z", "beam", "power"], USED: ["x", "y", "z", "power"]}
    workload = configured(changes, input={"dataset": "rig"})
    assert (workload.voxels.features, workload.input.intensity_max) == (("x", "y", "z", "intensity"), 4095)


def test_a_detectors_labels_count_the_classes_of_its_configuration(configured):
    assert configured().input.classes == ["van", "walker", "rider"]
