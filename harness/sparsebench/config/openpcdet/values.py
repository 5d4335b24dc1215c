"""Kinds of value that several sections of a configuration hold."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from sparsebench.config.openpcdet.section import Section

Options = dict[str, Any]  # a part of a workload's `network`
Fraction = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[list[float], Field(min_length=6, max_length=6)]
Size = Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)]

NMS_KEYS = {
    "nms_threshold": ("NMS_THRESH", Fraction),
    "nms_candidates": ("NMS_PRE_MAXSIZE", PositiveInt),
    "nms_kept": ("NMS_POST_MAXSIZE", PositiveInt),
}


def list_of(kind: Any, length: int) -> Any:
    return Annotated[list[kind], Field(min_length=length, max_length=length)]


def read_nms(nms: Section, classes: int | None = None) -> Options:
    """With `classes`, each value is a list by class."""
    return {name: nms.get(key, list_of(kind, classes) if classes else kind) for name, (key, kind) in NMS_KEYS.items()}
