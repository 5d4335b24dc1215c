"""Finding an engine that keeps kernel maps or outputs from one frame to the next.

Timed frames repeat and a sensor's never do, so such an engine would seem faster than it is. A tuner or a compiler is
faster the second time too, but it knows a frame by its sizes. So the frames here differ in every level's sites and in
no level's size: one piece of a scan slides between two fixed sites, by whole cells of the coarsest level.
"""

from __future__ import annotations

import gc
import statistics
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame, batch, selected
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.model.user_model import ModelNetwork, WrittenNetwork
from sparsebench.worker.probes.profile import layer_times, watching_maps, watching_strides

FEWEST_TRIALS, MOST_TRIALS = 2, 12
GAP = 3  # cells of the coarsest level around the piece, so that no layer joins it to a fixed site
GAIN, LEAST_SHARE = 1.25, 0.01  # a suspect layer is this much slower on new sites, and by this share of a pass
MAPS, MAPS_GAIN = "its kernel maps", 1.6


def run_decoys(network: Network, frame: Frame, voxels: VoxelSpec) -> None:
    """Run frames that a careless cache would take for this one, so that its next pass fails parity."""
    coords = frame.coords.copy()
    if len(coords):
        column = 1 + voxels.axes.index("x")
        coords[:, column] = coords[:, column].min() + coords[:, column].max() - coords[:, column]
    steps = [0.25 * voxels.size["xyz".index(name)] if name in ("x", "y", "z") else 0.25 for name in voxels.features]
    for decoy in (_moved(frame, coords, voxels), replace(frame, feats=frame.feats + np.array(steps, np.float32))):
        network.run(network.upload(decoy))


def find(network: Network, frame: Frame, voxels: VoxelSpec, sites: int, maps: bool = False) -> str | None:
    """The evidence that the engine remembers, from a piece of the frame with that many sites.

    With `maps`, the adapter's kernel-map clock is read too, since a wide layer's arithmetic would hide its map.
    Noise only ever adds time, so one quick pass over new sites clears a layer.
    """
    if isinstance(network, WrittenNetwork):  # it has no layers of ours to time
        return None
    piece = _piece(frame, sites)
    with watching_strides(network) as strides:
        try:
            network.run(network.upload(_slid(piece, voxels, 64, 0)))
        except InputError:
            if not isinstance(network, ModelNetwork):
                raise
            return None  # a user's model may need its own grid, or a whole frame
    repeated, *others = (network.upload(_slid(piece, voxels, max(strides), step)) for step in range(MOST_TRIALS + 1))
    seen, new = [], []
    for trial, other in enumerate(others, 1):
        network.run(repeated)
        seen.append(_layer_times(network, repeated, maps))
        new.append(_layer_times(network, other, maps))
        seen_ms = {name: statistics.median(times.get(name, 0.0) for times in seen) for name in seen[0]}
        new_ms = {name: min(times.get(name, 0.0) for times in new) for name in seen[0]}
        least_ms = LEAST_SHARE * sum(ms for name, ms in seen_ms.items() if name != MAPS)
        limits = {
            name: MAPS_GAIN * ms if name == MAPS else max(GAIN * ms, ms + least_ms) for name, ms in seen_ms.items()
        }
        suspects = [name for name in limits if new_ms[name] > limits[name]]
        if not suspects and trial >= FEWEST_TRIALS:
            return None
    name = max(suspects, key=lambda name: new_ms[name] - seen_ms[name])
    return (
        f"it keeps work from frame to frame, which a sensor's frames would not reward: {name} took "
        f"{seen_ms[name]:.3g} ms on sites that it had seen, and at least {new_ms[name]:.3g} ms on as many new ones"
    )


def _layer_times(network: Network, frame: DeviceFrame, maps: bool) -> dict[str, float]:
    gc.disable()  # trials allocate alike, so Python's collector could strike the same layer in each of them
    try:
        with watching_maps(network) if maps else nullcontext() as clock:
            times = layer_times(network, frame)
    finally:
        gc.enable()
    return {**times, MAPS: clock.ms} if clock else times


def _piece(frame: Frame, sites: int) -> Frame:
    """The sites of one sample that are nearest to its middle."""
    rows = np.flatnonzero(frame.coords[:, 0] == frame.coords[0, 0])
    distances = np.abs(frame.coords[rows] - np.median(frame.coords[rows], axis=0)).max(axis=1)
    return selected(frame, np.isin(np.arange(len(frame.coords)), rows[np.argsort(distances, kind="stable")[:sites]]))


def _slid(piece: Frame, voxels: VoxelSpec, stride: int, step: int) -> Frame:
    """On a grid of its own, which keeps the dense parts of a network small. The last two rows are the fixed sites."""
    x, y = (1 + voxels.axes.index(axis) for axis in "xy")
    coords = piece.coords.copy()
    coords[:, [x, y]] -= coords[:, [x, y]].min(axis=0)
    length, width = (coords[:, [x, y]].max(axis=0) // stride + 1 + (2 * GAP + MOST_TRIALS, 1)) * stride
    ends = coords[[0, 0]]
    ends[:, x] = 0, length - 1
    coords[:, x] += (GAP + step) * stride
    first = selected(piece, np.arange(len(coords)) == 0)
    slid = _moved(batch([piece, first, first]), np.concatenate([coords, ends]), voxels)
    if piece.shape is None:
        return slid
    shape = piece.shape.copy()
    shape[[x - 1, y - 1]] = length, width
    return replace(slid, shape=shape)


def _moved(frame: Frame, coords: np.ndarray, voxels: VoxelSpec) -> Frame:
    """With other sites. Features that are positions go along."""
    cells = coords - frame.coords
    cells, feats = cells[frame.point_rows] if frame.per_point else cells, frame.feats.copy()
    for column, name in enumerate(voxels.features):
        if name in ("x", "y"):
            feats[:, column] += cells[:, 1 + voxels.axes.index(name)] * voxels.size["xy".index(name)]
    return replace(frame, coords=coords, feats=feats)
