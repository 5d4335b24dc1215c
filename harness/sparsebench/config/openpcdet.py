"""A workload's geometry and widths, taken from an OpenPCDet model configuration."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sparsebench.common.errors import InputError
from sparsebench.config.yaml_files import merged, read_yaml

FEATURE_NAMES = {"timestamp": "time_lag"}


def read(path: Path, names: dict[str, Any]) -> dict[str, Any]:
    """`names` is the extended workload's `openpcdet_names`: its class there, and its options' names."""
    config = _with_bases(read_yaml(path), path)

    def need(section: Any, *keys: str) -> Any:
        for key in keys:
            if not isinstance(section, dict) or key not in section:
                raise InputError(f"{path}: {'.'.join(keys)} is missing; is this an OpenPCDet model's configuration?")
            section = section[key]
        return section

    backbone = need(config, "MODEL", "BACKBONE_3D", "NAME")
    if backbone != names.get("backbone"):
        ours = names.get("backbone", "not one of OpenPCDet's")
        raise InputError(f"{path}: its backbone is {backbone}, but that of the workload which you extend is {ours}")
    steps = [s for s in need(config, "DATA_CONFIG", "DATA_PROCESSOR") if isinstance(s, dict) and "VOXEL_SIZE" in s]
    if not steps:
        raise InputError(f"{path}: no step of DATA_CONFIG.DATA_PROCESSOR has a VOXEL_SIZE")
    dynamic = "Dyn" in str(need(config, "MODEL", "VFE", "NAME"))  # dynamic voxelisation has no caps
    features = need(config, "DATA_CONFIG", "POINT_FEATURE_ENCODING", "used_feature_list")
    voxels = {
        "size": steps[0]["VOXEL_SIZE"],
        "range": need(config, "DATA_CONFIG", "POINT_CLOUD_RANGE"),
        "features": [FEATURE_NAMES.get(name, name) for name in features],
        "max_points_per_voxel": None if dynamic else need(steps[0], "MAX_POINTS_PER_VOXEL"),
        "max_voxels": None if dynamic else need(steps[0], "MAX_NUMBER_OF_VOXELS", "test"),
        "arithmetic": "float32",
    }
    data, options = config["DATA_CONFIG"], config["MODEL"]["BACKBONE_3D"]
    network = {ours: options[theirs] for theirs, ours in names.get("options", {}).items() if theirs in options}
    intensity_max = 255 if data.get("DATASET") in ("NuScenesDataset", "LyftDataset") else 1
    source = {"sweeps": data.get("MAX_SWEEPS", 1), "intensity_max": intensity_max, "usual_voxels": None}
    return {"voxels": voxels, "network": network, "input": source}


def _with_bases(section: dict[str, Any], path: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """OpenPCDet resolves _BASE_CONFIG_ from its tools/ folder, which is some folder above the file."""
    own = {key: _with_bases(value, path, seen) if isinstance(value, dict) else value for key, value in section.items()}
    if "_BASE_CONFIG_" not in own:
        return own
    name = str(own.pop("_BASE_CONFIG_"))
    base = next((folder / name for folder in (*path.resolve().parents, Path()) if (folder / name).is_file()), None)
    if base is None or base in seen:
        raise InputError(
            f"{path}: _BASE_CONFIG_: {name} {'includes itself' if base else 'is in no folder above this file'}"
        )
    return merged(_with_bases(read_yaml(base), base, (*seen, base)), own)
