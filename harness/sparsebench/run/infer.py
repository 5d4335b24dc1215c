"""One forward pass, and checking it against outputs from the user's own framework."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sparsebench.common import terminal
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.files import load_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.parity import ANY_ERROR, TOLERANCES, Parity, compare, compare_output, output_names
from sparsebench.common.precisions import INT8
from sparsebench.common.requests import Sizes
from sparsebench.common.specs import ORACLE, NetworkSpec
from sparsebench.common.voxels import MAX_CELLS_PER_AXIS, MAX_VOXELS, check_grid
from sparsebench.config.request import MAX_BATCH, Request
from sparsebench.config.workload import Workload, load_workload
from sparsebench.inputs.frames import density_notes, voxelise_sample
from sparsebench.inputs.source import find_source
from sparsebench.run.calibration import calibrated
from sparsebench.run.oracle import ensure_calibration, network_spec
from sparsebench.run.plan import setup_for, weights_digest, with_flags
from sparsebench.targets.connection import connect
from sparsebench.targets.workers import Setup, open_worker, oracle_setup

MAX_NPZ_BYTES = 8 * 10**9
AXES: dict[int, Any] = {2: "xy", 3: "xyz", 4: "xyzt"}


@dataclass(frozen=True)
class Inference:
    workload: Workload
    frame: Frame
    setup: Setup
    outputs: dict[str, np.ndarray]
    sizes: Sizes
    against_oracle: dict[str, Parity] | None = None  # by output


def one_pass(name: str, engine: str, request: Request, check: bool) -> Inference:
    """Of that workload, over the request's one scan or .npz file."""
    setup, workload = setup_for(engine, request), with_flags(load_workload(name), request)
    connection = connect(setup.target)
    connection.station.describe()
    (file,) = request.scan
    if file.endswith(".npz"):
        frame = frame_from_arrays(Path(file), workload)
        workload = _taking(frame.coords, frame.feats, workload)
    else:
        frame = frame_from_scan(workload)
    with connection.held(exclusive=False):
        done = infer(
            workload, frame, setup, check, _int8_network(workload, frame, file) if setup.precision == INT8 else None
        )
        if not check:
            return done
        return replace(done, against_oracle=check_with_oracle(workload, frame, done.outputs, setup.precision))


def _int8_network(workload: Workload, frame: Frame, file: str) -> NetworkSpec:
    """Without scans to calibrate on, the input serves: nothing is timed or scored here."""
    network = network_spec(workload, weights_digest(workload), from_points=frame.point_rows is not None)
    if workload.int8.calibrate:
        return calibrated(workload, network, None, None if file.endswith(".npz") else find_source(workload, 1, 1))
    terminal.say("note: int8 is calibrated on this input itself, which flatters it; --calibrate takes other scans")
    with TemporaryDirectory() as folder:
        frame.save(Path(folder, "frame.npz"))
        return replace(network, int8=ensure_calibration(workload, network, [Path(folder, "frame.npz")], threads=None))


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Of a user's. Its size is checked first, since numpy makes room for whatever an array claims to be."""
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # loading names these
        if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
            raise InputError(f"{path}: its arrays may take at most {MAX_NPZ_BYTES / 1e9:g} GB")
    try:
        return load_arrays(path)
    except MemoryError:
        raise InputError(f"{path}: this is damaged, for an array claims more rows than the file holds") from None


def frame_from_scan(workload: Workload) -> Frame:
    source = find_source(workload, frames=1, batch=1)
    if (source.available or 0) > len(source.samples[0].files):
        raise InputError(
            f"--input names {source.available} scans, and one pass takes one (or its sweeps, with --poses)"
        )
    points, voxels = voxelise_sample(source.samples[0], workload)
    notes = list(points.notes)
    if voxels.outside:
        notes.append(f"{voxels.outside:,} of {len(points.xyz):,} points are outside the range")
    if voxels.capped:
        notes.append(f"{voxels.capped:,} voxels are beyond the workload's cap")
    for note in notes + density_notes(workload, len(voxels.frame.coords)):
        terminal.say(f"note: {note}")
    return voxels.frame


def frame_from_arrays(path: Path, workload: Workload) -> Frame:
    """Engines are silently wrong on repeated or out-of-grid sites, so those never reach one."""
    arrays = {name.removeprefix("input."): array for name, array in read_npz(path).items()}
    try:
        return _checked_frame(arrays, workload)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _taking(coords: np.ndarray, feats: np.ndarray, workload: Workload) -> Workload:
    """A user's model says by its own layers what it takes, and `voxels` only how scans would become that."""
    voxels = workload.voxels
    if not workload.model or workload.int8.calibrate:
        return workload
    if feats.ndim == 2 and feats.size and feats.shape[1] != len(voxels.features):
        voxels = replace(voxels, features=("random",) * feats.shape[1])
    if coords.ndim == 2 and coords.shape[1] - 1 != len(voxels.axes) and voxels.range is None:
        voxels = replace(voxels, axes=AXES.get(coords.shape[1] - 1, voxels.axes))
    return workload.model_copy(update={"voxels": voxels})


def _checked_frame(arrays: dict[str, np.ndarray], workload: Workload) -> Frame:
    if not {"coords", "feats"} <= arrays.keys():
        raise ValueError(f"it needs arrays named coords and feats, and has {', '.join(arrays) or 'none'}")
    coords, feats = arrays["coords"], arrays["feats"]
    axes = _taking(coords, feats, workload).voxels.axes
    if coords.ndim != 2 or coords.shape[1] != 1 + len(axes):
        raise ValueError(f"coords has shape {coords.shape}; {workload.name} takes the columns batch, {', '.join(axes)}")
    if feats.ndim != 2 or len(feats) != len(coords):
        raise ValueError(f"feats has shape {feats.shape}; it needs a row for each of the {len(coords):,} sites")
    if not 0 < len(coords) <= MAX_VOXELS:
        raise ValueError(f"it has {len(coords):,} sites; a frame has from 1 to {MAX_VOXELS:,}")
    if not all(array.dtype.kind in "iuf" and np.isfinite(array).all() for array in (coords, feats)):
        raise ValueError("coords and feats must hold finite numbers")
    if (coords % 1).any() or np.abs(coords).max() > MAX_CELLS_PER_AXIS or coords[:, 0].min() < 0:
        raise ValueError(f"coords must be whole numbers within ±{MAX_CELLS_PER_AXIS:,}, and batch indices not negative")
    if coords[:, 0].max() >= MAX_BATCH:
        raise ValueError(f"the first column of coords is the batch index, which must be below {MAX_BATCH}")
    if repeats := len(coords) - len(np.unique(coords, axis=0)):
        raise ValueError(f"{repeats:,} rows of coords repeat an earlier row; each site may occur once")
    shape = arrays.get("shape", workload.voxels.shape)
    if shape is not None:
        shape = np.asarray(shape).astype(np.int64)
        if shape.shape != (len(axes),):
            raise ValueError(f"shape must be {len(axes)} numbers: the cells along {', '.join(axes)}")
        check_grid(shape.tolist())
        if (coords < 0).any() or (coords[:, 1:] >= shape).any():
            span = f"{coords[:, 1:].min(0).tolist()} to {coords[:, 1:].max(0).tolist()}"
            raise ValueError(
                f"coords span {span}, beyond the grid {shape.tolist()}; the columns are batch, {', '.join(axes)}"
            )
    return Frame(coords.astype(np.int32), feats.astype(np.float32), shape)


def infer(
    workload: Workload, frame: Frame, setup: Setup, check: bool = False, network: NetworkSpec | None = None
) -> Inference:
    network = network or network_spec(workload, weights_digest(workload), from_points=frame.point_rows is not None)
    with open_worker(setup, workload.plugin) as worker:
        sizes, (_, outputs) = worker.load(network), worker.exchange(frame, worker.ask.infer)
        if setup.threads > 1:  # threads that race give themselves away on a second pass
            again = compare(worker.exchange(frame, worker.ask.infer)[1], outputs, TOLERANCES[setup.precision])
            if again.fault:
                advice = f"two passes on {setup.threads} threads differ; use --threads 1"
                raise EngineFailed("mismatch", f"{advice}. {again.detail}")
        if check:
            worker.check_layers(frame, setup.precision)
    return Inference(workload, frame, setup, outputs, sizes)


def check_with_oracle(
    workload: Workload, frame: Frame, outputs: dict[str, np.ndarray], precision: str
) -> dict[str, Parity]:
    try:
        exact = infer(workload, frame, oracle_setup(threads=1)).outputs
    except EngineFailed as failure:
        raise InputError(f"{workload.name} cannot be checked, as it fails on the {ORACLE} engine: {failure}") from None
    limits = ANY_ERROR if precision == INT8 else TOLERANCES[precision]  # its layers were checked; the rest is its cost
    return {name: compare_output(name, outputs, exact, limits) for name in output_names(exact)}


def check_against(
    theirs: dict[str, np.ndarray], ours: dict[str, np.ndarray], frame: Frame, precision: str
) -> dict[str, Parity]:
    """In the network's order, so that the first fault is where the two part. `input` tests the preprocessing."""
    feats = {} if frame.per_point else {"input.feats": frame.feats}
    ours = {"input.coords": frame.coords, **feats, **ours}
    theirs = dict(theirs)
    if "input.coords" in theirs and not (feats and "input.feats" in theirs):  # then only the sites can be compared
        ours["input.feats"], theirs["input.feats"] = (
            np.ones((len(side["input.coords"]), 1)) for side in (ours, theirs)
        )
    names = [name for name in output_names(theirs) if not name.startswith("input.")]
    known = list(dict.fromkeys(["input", *output_names(ours)]))
    for name in names:
        wanted = [name] if name in ours else [f"{name}.coords", f"{name}.feats"]
        if name not in known or not all(key in theirs for key in wanted):
            raise InputError(
                f"the expected output {name} cannot be compared. Save NAME.coords and NAME.feats for a sparse "
                f"output and NAME for a dense one; this network has {', '.join(known)}"
            )
    if not names:
        raise InputError(f"the expected outputs name none of this network's: {', '.join(known)}")
    return {name: compare_output(name, ours, theirs, TOLERANCES[precision]) for name in known if name in names}
