"""DATA_CONFIG and the voxel encoder, as a workload's `voxels` and `input`."""

from __future__ import annotations

from pydantic import PositiveInt

from sparsebench.config.dataset import load_dataset
from sparsebench.config.openpcdet.section import Section
from sparsebench.config.openpcdet.values import Range, Size
from sparsebench.config.yaml_files import Yaml

XYZ = ("x", "y", "z")
DATASETS = {
    "KittiDataset": "kitti",
    "NuScenesDataset": "nuscenes",
    "WaymoDataset": "waymo",
    "Argo2Dataset": "argoverse2",
    "LyftDataset": "lyft",
    "ONCEDataset": None,
    "CustomDataset": None,
}
OWN_DATASET = "Describe your data in workloads/datasets/NAME.yaml, and put `input: {dataset: NAME}` beside `openpcdet`"
# Where the files lie, which of them are used, and what only training, labels or evaluation read.
NO_EFFECT = (
    *("DATA_PATH", "CLOUD_DATA_PATH", "DATA_SPLIT", "INFO_PATH", "VERSION", "PROCESSED_DATA_TAG", "SAMPLED_INTERVAL"),
    *("USE_SHARED_MEMORY", "SHARED_MEMORY_FILE_LIMIT"),
    *("GET_ITEM_LIST", "CAMERA_CONFIG", "USE_PREDBOX", "ROI_BOXES_PATH"),
    *("DATA_AUGMENTOR", "BALANCED_RESAMPLING", "FILTER_EMPTY_BOXES_FOR_TRAIN", "FILTER_MIN_POINTS_IN_GT"),
    *("PRED_VELOCITY", "SET_NAN_VELOCITY_TO_ZEROS", "TRAIN_WITH_SPEED", "INFO_WITH_FAKELIDAR"),
    *("MAP_CLASS_TO_KITTI", "EVALUATE_RANGE", "EVAL_LYFT_IOU_LIST"),
)
# Steps that leave the voxels as they are. Points outside the range are dropped in any case, and the scan's own order
# is one of those that shuffling draws.
IDLE_STEPS = ("mask_points_and_boxes_outside_range", "shuffle_points", "image_normalize", "image_calibrate")
CAPPED_STEP = "transform_points_to_voxels"
GRID_STEPS = (CAPPED_STEP, "transform_points_to_voxels_placeholder", "calculate_grid_size")


def read_data(data: Section, encoder: Section, own_dataset: str | None) -> Yaml:
    """`own_dataset` is the user's `input.dataset`, which stands in for the conventions of the configuration's own."""
    data.pass_over(*NO_EFFECT)
    source, columns = _source(data, own_dataset)
    return {"voxels": {**_grid(data, encoder), "features": _features(data, columns)}, "input": source}


def _grid(data: Section, encoder: Section) -> Yaml:
    steps = []
    for step in data.sections("DATA_PROCESSOR"):
        if step.expect("NAME", *IDLE_STEPS, *GRID_STEPS) in GRID_STEPS:
            steps.append(step)
        else:
            step.pass_over("REMOVE_OUTSIDE_BOXES", "USE_CENTER_TO_FILTER", "min_num_corners", "STRICT_MASK")
            step.pass_over("SHUFFLE_ENABLED", "mean", "std")
    if len(steps) != 1:
        raise data.refusal("DATA_PROCESSOR", f"it needs one step with a VOXEL_SIZE, and has {len(steps)}")
    (step,) = steps
    step.expect("DOUBLE_FLIP", False, default=False, advice="It merges four mirrored passes; the weights are the same")
    size = step.get("VOXEL_SIZE", Size)
    grid = {"size": size, "range": _whole_cells(data.get("POINT_CLOUD_RANGE", Range), size), "arithmetic": "float32"}
    if encoder.expect("NAME", "MeanVFE", "DynMeanVFE") == "DynMeanVFE":
        step.pass_over("MAX_POINTS_PER_VOXEL", "MAX_NUMBER_OF_VOXELS")
        return {**grid, "max_points_per_voxel": None, "max_voxels": None}
    step.expect("NAME", CAPPED_STEP, advice="MeanVFE reads the voxels that it makes")
    caps = step.section("MAX_NUMBER_OF_VOXELS")
    caps.pass_over("train")
    points = step.get("MAX_POINTS_PER_VOXEL", PositiveInt)
    return {**grid, "max_points_per_voxel": points, "max_voxels": caps.get("test", PositiveInt)}


def _whole_cells(box: list[float], size: list[float]) -> list[float]:
    """OpenPCDet rounds the number of cells, where we would count any last part of one. It crops x and y first."""
    lows, highs = box[:3], box[3:]
    x, y, z = (low + round((high - low) / cell) * cell for low, high, cell in zip(lows, highs, size, strict=True))
    return [*lows, min(round(x, 9), highs[0]), min(round(y, 9), highs[1]), round(z, 9)]


def _features(data: Section, loaded: list[str]) -> list[str]:
    """OpenPCDet names the loader's columns by their places, so only those count."""
    encoding = data.section("POINT_FEATURE_ENCODING")
    encoding.expect("encoding_type", "absolute_coordinates_encoding", default="absolute_coordinates_encoding")
    encoding.expect("filter_sweeps", False, default=False)
    encoding.pass_over("max_sweeps")
    used = encoding.get("used_feature_list", list[str])
    theirs = encoding.get("src_feature_list", list[str], used)
    if len(theirs) > len(loaded):
        reason = f"it has {len(theirs)} columns, and the data set gives {', '.join(loaded)}. {OWN_DATASET}"
        raise encoding.refusal("src_feature_list", reason)
    if strays := [name for name in used if name not in theirs]:
        raise encoding.refusal("used_feature_list", f"{strays[0]} is not in src_feature_list")
    return [*XYZ, *(loaded[theirs.index(name)] for name in used if name not in XYZ)]


def _source(data: Section, own_dataset: str | None) -> tuple[Yaml, list[str]]:
    """The workload's `input`, and our names for the columns that OpenPCDet's loader gives."""
    # Those that are null come from the data set, not from the workload that is extended.
    source: Yaml = {"rate_hz": None, "intensity_max": None, "intensity_scale": None, "usual_voxels": None}
    source |= {"sweeps": 1, "camera_view": False}
    loader = data.get("DATASET", str)
    if own_dataset is None:
        data.expect("DATASET", *DATASETS, advice=OWN_DATASET)
    source["dataset"] = name = own_dataset or DATASETS[loader]
    dataset = None if name is None else load_dataset(name)
    columns = dataset.columns if dataset and dataset.columns else [*XYZ, "intensity"]
    if dataset is None:
        source["intensity_scale"] = 1  # as stored, which is how these loaders pass it on

    is_own_class = loader not in DATASETS
    if is_own_class or loader in ("NuScenesDataset", "LyftDataset"):
        source["sweeps"] = data.get("MAX_SWEEPS", PositiveInt, 1)
        columns = [*columns, "time_lag"] if is_own_class else [*columns[:4], "time_lag"]
    if loader == "KittiDataset":
        source["camera_view"] = data.get("FOV_POINTS_ONLY", bool, False)
    if not is_own_class:  # OpenPCDet's other loaders ignore these
        data.pass_over("MAX_SWEEPS", "FOV_POINTS_ONLY")
    if loader == "WaymoDataset" and dataset:
        columns = columns[:5]
        tanh = [place for place, column in enumerate(columns) if column in dataset.tanh]
        data.expect("POINTS_TANH_DIM", tanh, default=[3], advice=OWN_DATASET)
        if not data.get("DISABLE_NLZ_FLAG_ON_POINTS", bool, False):
            source["keep_only"] = {"no_label_zone": -1}
        if sweeps := _sequence(data.section("SEQUENCE_CONFIG", {})):
            source["sweeps"], columns = sweeps, [*columns, "time_lag"]
    data.expect("POINT_PAINTING", False, default=False)
    source["simulate"] = _preset(loader, source["sweeps"])
    return source, columns


def _preset(loader: str, sweeps: int) -> str:
    """The simulator's nearest, for a run without scans."""
    if loader == "WaymoDataset":
        return "waymo" if sweeps == 1 else "waymox3"
    if sweeps == 1:
        return "street64"
    return "street32x3" if sweeps < 7 else "street32x10"


def _sequence(sequence: Section) -> int | None:
    """The number of sweeps, where Waymo's are merged."""
    if not sequence.get("ENABLED", bool, False):
        sequence.pass_over("SAMPLE_OFFSET", "ONEHOT_TIMESTAMP")
        return None
    sequence.expect("ONEHOT_TIMESTAMP", False, default=False)
    first, end = sequence.get("SAMPLE_OFFSET", tuple[int, int])
    if end != 0 or first > 0:
        raise sequence.refusal("SAMPLE_OFFSET", "only the sweeps just before a frame can be merged, as in [-3, 0]")
    return 1 - first
