"""A suite's parameter sweeps: the values on each axis, and a workload at one of them."""

from __future__ import annotations

from sparsebench.common.errors import InputError
from sparsebench.config.request import MAX_BATCH, Request
from sparsebench.config.suite import Suite
from sparsebench.config.workload import Workload


def parameter_values(request: Request, suite: Suite) -> list[tuple[str, float] | None]:
    """One axis varies at a time. A flag for an axis pins it."""
    pinned = {"batch": request.batch, "threads": request.threads}
    varied: list[tuple[str, float] | None] = []
    for axis, values in suite.sweep.items():
        if axis not in ("voxel_size", "range") and any(value % 1 for value in values):
            raise InputError(f"suite {suite.name}: sweep.{axis} takes whole numbers")
        if axis == "batch" and max(values, default=0) > MAX_BATCH:
            raise InputError(f"suite {suite.name}: sweep.batch may be at most {MAX_BATCH}")
        varied += [(axis, value) for value in dict.fromkeys(values) if not pinned.get(axis)]
    return varied or [None]


def with_voxel_size(workload: Workload, metres: float, where: str) -> Workload:
    x, _, z = workload.voxels.size
    # A detector's layers are laid out for the height of its grid, so only cubes change in z.
    size = [metres, metres, metres if z == x else z]
    return workload.overridden({"voxels": {"size": size}, "input": {"usual_voxels": None}}, where)


def with_parameter(workload: Workload, axis: str, value: float) -> Workload:
    if axis == "points":
        return workload.overridden({"input": {"max_points": int(value)}}, "sweep.points")
    if axis == "voxel_size":
        return with_voxel_size(workload, value, "sweep.voxel_size")
    if axis == "range":
        if workload.voxels.range is None:
            raise InputError(f"sweep.range: {workload.name} has no voxels.range to take the heights from")
        bottom, top = workload.voxels.range[2::3]
        # A cap that was set for one range would drop, at a longer one, the very voxels that the longer range adds.
        voxels = {"range": [-value, -value, bottom, value, value, top], "max_voxels": None}
        return workload.overridden({"voxels": voxels, "input": {"usual_voxels": None}}, "sweep.range")
    return workload
