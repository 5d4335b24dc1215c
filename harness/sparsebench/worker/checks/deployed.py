"""What a deployed package does: load its model, and test it against the oracle's stored outputs."""

from __future__ import annotations

import argparse
import atexit
import functools
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsebench.common import channel
from sparsebench.common.arrays import ArrayFormat, read_array
from sparsebench.common.deployment import DEPLOYMENT, SELF_TEST, TEST_FORMAT, TEST_POINTS, Deployment
from sparsebench.common.errors import EngineFailed, InputError, Unsupported
from sparsebench.common.files import load_arrays, with_zeros
from sparsebench.common.parity import ANY_ERROR, TOLERANCES, Parity, compare, worst
from sparsebench.common.precisions import INT8, PRECISIONS
from sparsebench.worker.model.application import Model

PASSES = 2  # threads that race give themselves away on the second


def load(folder: Path, **options: Any) -> Model:
    model = _unchecked(folder, **options)
    if not (model.deployment.checked and model.device.type == model.deployment.engine.device):
        self_test(model, folder / SELF_TEST)
    return model


def _unchecked(folder: Path, **options: Any) -> Model:
    deployment: Deployment = channel.decode((folder / DEPLOYMENT).read_bytes())
    network, variables = deployment.network, deployment.variables
    if network.model:
        model = network.model
        folders, directory = [str(folder / one) for one in model.folders], model.directory
        model = replace(model, folders=folders, directory=directory and str(folder / directory))
        network = replace(network, model=model)
    if network.weights:
        network = replace(network, weights=str(folder / network.weights))
    if not (_is_writable(Path(__file__).parent) or _is_writable(_user_cache())):
        variables = {"XDG_CACHE_HOME": _temporary_cache(), **variables}  # or numba refuses to compile
    return Model(replace(deployment, network=network, variables=variables), **options)


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111  # it never raises


def _is_writable(folder: Path) -> bool:
    """Or can be made."""
    return os.access(next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK)), os.W_OK)


@functools.lru_cache(maxsize=None)
def _temporary_cache() -> str:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def self_test(model: Model, file: Path) -> Parity:
    """Raises EngineFailed unless the file's points lead to its outputs."""
    stored = load_arrays(file)
    if TEST_POINTS not in stored:
        raise InputError(f"{file}: this is not a self-test")
    points, meaning = stored.pop(TEST_POINTS), channel.decode(stored.pop(TEST_FORMAT).tobytes())
    expected, precision, checks = with_zeros(stored), model.deployment.engine.precision, []
    tolerance = ANY_ERROR if precision == INT8 else TOLERANCES[precision]  # there the layers carry the verdict
    for _ in range(PASSES):
        outputs = model.parts(points, meaning, raw=True, tune=False)["outputs"]()
        checks.append(compare({name: value.cpu().numpy() for name, value in outputs.items()}, expected, tolerance))
    parity = worst(checks)
    if parity.fault:
        raise EngineFailed("mismatch", f"{model} differs from the float64 oracle. {parity.detail}")
    if PRECISIONS[precision].hides_faults and not model.deployment.engine.as_written:
        _check_layers(model, points, meaning)
    return parity


def _check_layers(model: Model, points: np.ndarray, meaning: ArrayFormat) -> None:
    from sparsebench.worker.checks.diagnosis import check_layers  # which an application's start does without

    spec = model.deployment
    frame = model.voxelised(read_array(points, meaning, spec.fitting, spec.network.voxels))[0]
    with model.importing(), model.working():
        found = check_layers(model.network, spec.network, model.network.upload(frame))
    if found.layer:
        raise EngineFailed("mismatch", f"{model}: layer {found.layer} is the first to diverge. {found.parity.detail}")


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(
        f"python -m {folder.name}", description="Check this model, on this machine, against the float64 oracle."
    )
    parser.add_argument("files", nargs="*", type=Path, default=[folder / SELF_TEST], help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--device", help="cpu, cuda or cuda:N")
    flags = parser.parse_args()
    try:
        model = _unchecked(folder, threads=flags.threads, device=flags.device)
        parity = worst([self_test(model, file) for file in flags.files])
    except (EngineFailed, InputError, Unsupported, ImportError) as error:
        print(f"failed: {error}")
        return 1
    cost = ", which is what int8 costs: each layer is exact" if model.deployment.engine.precision == INT8 else ""
    print(f"ok: {model}: relative L2 {parity.rel_l2:.1e}, worst row {parity.worst_row:.1e}{cost}")
    return 0
