"""`sparsebench deploy --format libspconv`: what can be refused without the onnx library, and without a pass."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from sparsebench.common.errors import InputError
from sparsebench.common.precisions import INT8
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.run.output_folder import check_replaceable, whole_folder
from sparsebench.run.plan import with_flags


def export(name: str, request: Request, output: Path) -> list[str]:
    """Write that workload's sparse backbone into the folder `output`. Returns what to tell the user."""
    precision, *more = request.precision or ["fp16"]
    if more or precision not in ("fp16", INT8):
        raise InputError(f"libspconv computes in fp16 or in int8, not in {', '.join(request.precision)}")
    if importlib.util.find_spec("onnx") is None:
        raise InputError("--format libspconv needs the onnx library: pip install 'sparsebench[onnx]'")
    check_replaceable(output)
    from sparsebench.run.libspconv.backbone import exported
    from sparsebench.run.libspconv.folder import save, summary

    backbone = exported(with_flags(load_workload(name), request), precision)
    with whole_folder(output) as folder:
        save(backbone, folder)
    return summary(backbone, output)
