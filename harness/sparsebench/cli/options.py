"""Flags that several commands share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from sparsebench.config.request import Request

Suite = Annotated[str, Argument(help="A suite's name or file.")]
Target = Annotated[str, Option(metavar="NAME", help="The hardware target.")]
Workloads = Annotated[
    list[str] | None, Option(metavar="NAME", help="Run this workload in place of the suite's; repeatable.")
]
Engines = Annotated[list[str] | None, Option(metavar="NAME[@VERSION]", help="Use this engine; repeatable.")]
Scans = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A scan, a folder or a glob, in place of simulated frames; repeatable."),
]
Dataset = Annotated[
    str | None, Option(metavar="NAME", help="The data set whose conventions the scans follow, or its YAML file.")
]
Topic = Annotated[str | None, Option(metavar="NAME", help="The PointCloud2 topic, where a ROS bag has several.")]
Columns = Annotated[int | None, Option(metavar="N", help="Numbers per point in a raw file.")]
Dtype = Annotated[str | None, Option(metavar="TYPE", help="float16, float32 or float64: the numbers in a raw file.")]
Poses = Annotated[str | None, Option(metavar="FILE", help="A pose for each scan, to merge sweeps with.")]
Positions = Annotated[str | None, Option(metavar="FILE", help="A CSV of where each scan was taken, for recall@1.")]
Weights = Annotated[str | None, Option(metavar="FILE", help="The authors' checkpoint, in place of seeded weights.")]
Threads = Annotated[int | None, Option(metavar="N", help="CPU threads for each engine.")]
Precisions = Annotated[list[str] | None, Option(metavar="P", help="fp32, tf32, fp16 or bf16; repeatable.")]
Precision = Annotated[str, Option(metavar="P", help="fp32, tf32, fp16 or bf16.")]
Batch = Annotated[int | None, Option(metavar="N", help="Samples in each frame.")]
Frames = Annotated[int | None, Option(metavar="N", help="Frames to rotate through (default 4).")]
Sustain = Annotated[float | None, Option(metavar="SECONDS", help="Also run each engine alone at the sensor's rate.")]
Train = Annotated[bool, Option("--train", help="Time a training step, forward and backward, in place of inference.")]
KeepSites = Annotated[
    bool, Option("--keep-sites", help="Keep some sites of your first scan in the record, for the report's picture.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def as_request(flags: dict[str, Any]) -> Request:
    """From a command's own arguments, which are named as the request's fields are."""
    from sparsebench.config.request import Request
    from sparsebench.config.schema import validated

    given = {key: value for key, value in flags.items() if key in Request.model_fields and value is not None}
    return validated(Request, given, "the command line")
