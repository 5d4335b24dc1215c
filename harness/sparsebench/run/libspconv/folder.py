"""The folder that goes to the board, and what the user is told about it."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from sparsebench import __version__
from sparsebench.common import libspconv_check
from sparsebench.common.precisions import INT8
from sparsebench.run.libspconv.backbone import Exported
from sparsebench.run.libspconv.example import FEATURES, INDICES, save_example

MODEL, CHECK = "backbone.onnx", "check.py"


def save(backbone: Exported, folder: Path) -> None:
    (folder / MODEL).write_bytes(backbone.model.SerializeToString())
    shutil.copyfile(libspconv_check.__file__, folder / CHECK)
    manifest = {
        "sparsebench": __version__,
        "workload": backbone.workload.name,
        "precision": backbone.precision,
        "calibration": backbone.calibration,
        "voxels": asdict(backbone.workload.voxels),
        "axes": backbone.axes,
        "example": backbone.scan,
        "grid_size": backbone.example.grid,
        "origin": backbone.grid.origin,
        "commands": _commands(backbone),
        "notes": backbone.notes,
        "outputs": save_example(backbone.example, backbone.errors, folder),
    }
    (folder / libspconv_check.MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def _commands(backbone: Exported) -> list[str]:
    grid, int8 = ",".join(map(str, backbone.example.grid)), " --int8" if backbone.precision == INT8 else ""
    return [
        f"infer --onnx={MODEL} --feature={FEATURES} --indice={INDICES} --grid_size={grid}{int8}",
        f"python3 {CHECK}",
    ]


def summary(backbone: Exported, folder: Path) -> list[str]:
    example, nodes = backbone.example, backbone.model.graph.node
    precisions = Counter(
        attribute.s.decode()
        for node in nodes
        for attribute in node.attribute
        if node.op_type == "SparseConvolution" and attribute.name == "precision"
    )
    counts = " and ".join(f"{count} in {name}" for name, count in precisions.most_common())
    sites, features = example.features.shape
    columns = f", indices in {backbone.axes} order" if backbone.axes else ""
    lines = [f"Wrote {folder / MODEL}. Its convolutions: {counts}."]
    if backbone.calibration:
        lines.append(f"Calibrated on {backbone.calibration}.")
    lines += [
        f"The example beside it is {backbone.scan}: {sites:,} sites, {features} features{columns}.",
        "Relative L2 error against the oracle, in onnx's reference evaluator (libspconv itself has not run this file):",
    ]
    for number, output in enumerate(example.outputs):
        shape = " x ".join(map(str, output.values.shape))
        errors = ", ".join(f"{each[number].rel_l2:.1e} in {name}" for name, each in backbone.errors.items())
        lines.append(f"  {output.name} ({'dense' if output.indices is None else 'sparse'}, {shape}): {errors}")
    lines += [f"Note: {note}." for note in backbone.notes]
    lines.append("On the board, in that folder, with the `infer` program of NVIDIA's 3DSparseConvolution:")
    return lines + [f"  {command}" for command in _commands(backbone)]
