"""Flags that several commands share: one by one, and in groups that a command takes as one parameter."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sparsebench.common.precisions import MEASURED

if TYPE_CHECKING:
    from sparsebench.config.request import Request

PRECISIONS = f"{', '.join(MEASURED[:-1])} or {MEASURED[-1]}"

Suite = Annotated[str, Argument(help="A suite's name or file.")]
Target = Annotated[str, Option(metavar="NAME", help="The hardware target.")]
Workloads = Annotated[
    list[str] | None, Option(metavar="NAME", help="Run this workload in place of the suite's; repeatable.")
]
Engine = Annotated[str, Option(metavar="NAME[@VERSION]")]
Engines = Annotated[list[str] | None, Option(metavar="NAME[@VERSION]", help="Use this engine; repeatable.")]
Scans = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A scan, a folder or a glob, in place of simulated frames; repeatable."),
]
Poses = Annotated[str | None, Option(metavar="FILE", help="A pose for each scan, to merge sweeps with.")]
Weights = Annotated[str | None, Option(metavar="FILE", help="The authors' checkpoint, in place of seeded weights.")]
Model = Annotated[
    str | None,
    Option(metavar="FILE.py:NAME", help="Your own model, in place of the workload's network, on its voxels and input."),
]
Threads = Annotated[int | None, Option(metavar="N", help="CPU threads for each engine.")]
Precision = Annotated[str, Option(metavar="P", help=f"{PRECISIONS}.")]
Calibrate = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Scans to calibrate int8 on, none of them timed or scored; repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(kw_only=True)
class ScanFlags:
    """Of every command that reads scans."""

    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The data set whose conventions the scans follow, or its YAML file.")
    ] = None
    topic: Annotated[str | None, Option(metavar="NAME", help="The PointCloud2 topic, where a ROS bag has several.")] = (
        None
    )
    columns: Annotated[int | None, Option(metavar="N", help="Numbers per point in a raw file.")] = None
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="float16, float32 or float64: the numbers in a raw file.")
    ] = None


@dataclass(kw_only=True)
class MeasureFlags(ScanFlags):
    """Of `compare`, `run` and `pack`."""

    model: Model = None
    skip_as_written: Annotated[
        bool, Option("--skip-as-written", help="Run your own model only through the adapters, not on its real engine.")
    ] = False
    poses: Poses = None
    weights: Weights = None
    threads: Threads = None
    precision: Annotated[list[str] | None, Option(metavar="P", help=f"{PRECISIONS}; repeatable.")] = None
    calibrate: Calibrate = None
    batch: Annotated[int | None, Option(metavar="N", help="Samples in each frame.")] = None
    frames: Annotated[int | None, Option(metavar="N", help="Frames to rotate through (default 4).")] = None
    train: Annotated[
        bool, Option("--train", help="Time a training step, forward and backward, in place of inference.")
    ] = False


@dataclass(kw_only=True)
class RunFlags(MeasureFlags):
    """Of `run` and `pack`."""

    positions: Annotated[
        str | None, Option(metavar="FILE", help="A CSV of where each scan was taken, for recall@1.")
    ] = None
    sustain: Annotated[
        float | None, Option(metavar="SECONDS", help="Also run each engine alone at the sensor's rate.")
    ] = None
    keep_sites: Annotated[
        bool, Option("--keep-sites", help="Keep some sites of your first scan in the record, for the report's picture.")
    ] = False


@dataclass(kw_only=True)
class NetworkFlags:
    """Of `infer` and `map`, which run one network on one engine."""

    model: Model = None
    weights: Weights = None
    target: Target = "cpu"
    precision: Precision = "fp32"
    calibrate: Calibrate = None
    threads: Threads = None


def request(**flags: object) -> "Request":
    """Each flag is named as the field that it sets, and is None where it was not given."""
    from sparsebench.config.request import Request
    from sparsebench.config.schema import from_flags

    return from_flags(Request, **flags)


def with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Typer makes one flag of each parameter. So it is shown a group's fields, and the command gets the group."""
    flags: list[Parameter] = []
    groups = {}
    for name, parameter in signature(command, eval_str=True).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flags += signature(parameter.annotation).parameters.values()
        else:
            flags.append(parameter)

    @wraps(command)
    def expanded(**values: object) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    expanded.__signature__ = Signature(flags)  # type: ignore[attr-defined]
    expanded.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return expanded
