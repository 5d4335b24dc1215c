"""A data set's conventions: what the numbers in its files mean, and what its loader does to them."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from sparsebench.cache.locations import yaml_files
from sparsebench.config.schema import OneOrMore, Strict, Text, validated
from sparsebench.config.yaml_files import flattened, lineage

FOLDER = "workloads/datasets"

Range = tuple[float, float]
IntensityRange = Range | Literal["unbounded"]
PoseFrame = Literal["lidar", "camera"]
ClassNumber = Annotated[int, Field(ge=-1)]
Column = Annotated[str, BeforeValidator(lambda name: str(name).strip().lower())]


class EgoReturns(Strict):
    """The box around the sensor that is cleared in earlier sweeps, by its half-widths in metres."""

    x: PositiveFloat
    y: PositiveFloat
    frame: Literal["own", "newest"] = "own"


class Region(Strict):
    """A square, in the columns of a table of positions."""

    centre: tuple[float, float]
    half_width: PositiveFloat

    def holds(self, position: tuple[float, float]) -> bool:
        return all(abs(a - b) < self.half_width for a, b in zip(position, self.centre, strict=True))


class Dataset(Strict):
    name: Text
    title: Text | None = None
    ending: Column | None = None
    unmistakable: bool = False
    columns: list[Column] = Field(default_factory=list)
    dtype: Literal["float16", "float32", "float64"] = "float32"
    flags: dict[Column, Annotated[list[float], Field(min_length=1)]] = Field(default_factory=dict)
    unit: Literal["m", "cm", "mm", "ft", "ftUS", "in"] = "m"
    intensity: IntensityRange | None = None
    colour: Range | None = None
    tanh: OneOrMore[Column] = Field(default_factory=list)
    rate_hz: PositiveFloat = 10
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    pose_frame: PoseFrame | None = None
    ego_returns: EgoReturns | None = None
    classes: list[Text] = Field(default_factory=list)
    label_map: dict[int, ClassNumber] | None = None
    unlabelled: OneOrMore[int] = Field(default_factory=list)
    scene_labels: Text | None = None
    class_ranges: dict[Text, PositiveFloat] = Field(default_factory=dict)  # metres within which boxes are scored
    query_regions: list[Region] = Field(default_factory=list)  # where scans are queries; without any, everywhere

    @field_validator("intensity", "colour", mode="before")
    @classmethod
    def _is_a_pair(cls, scale: object) -> object:
        if scale in (None, "unbounded") or (isinstance(scale, list | tuple) and len(scale) == 2):
            return scale
        raise ValueError("give its lowest and highest value, as in [0, 255]")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.columns and not {"x", "y", "z"} <= set(self.columns):
            raise ValueError("columns: x, y and z must be among them")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("columns: each needs a name of its own")
        if strays := self.flags.keys() - set(self.columns):
            raise ValueError(f"flags: {strays.pop()} is not among the columns")
        if self.unmistakable and not (self.ending and self.columns):
            raise ValueError("unmistakable: give the ending and the columns by which its files are known")
        for key, scale in (("intensity", self.intensity), ("colour", self.colour)):
            if isinstance(scale, tuple) and scale[0] >= scale[1]:
                raise ValueError(f"{key}: give the lowest value first, then a higher one")
        if strays := self.class_ranges.keys() - set(self.classes):
            raise ValueError(f"class_ranges: {strays.pop()} is not among the classes")
        highest = max((self.label_map or {}).values(), default=-1)
        if self.classes and highest >= len(self.classes):
            raise ValueError(f"label_map: there is no class {highest} among {len(self.classes)}, counted from 0")
        return self


def load_dataset(name: str) -> Dataset:
    """By name, or by the path of a YAML file."""
    known = {dataset.name: dataset for dataset in all_datasets()}
    return known.get(name) or _load(name)


def all_datasets() -> tuple[Dataset, ...]:
    files = [path for paths in yaml_files(FOLDER).values() for path in paths]
    return _load_all(tuple((path, path.read_bytes()) for path in files))


@lru_cache(maxsize=1)
def _load_all(files: tuple[tuple[Path, bytes], ...]) -> tuple[Dataset, ...]:
    """Every scan asks for these, so they are parsed again only when a file changes."""
    return tuple(_load(name) for name in dict.fromkeys(path.stem for path, _ in files))


def _load(name: str) -> Dataset:
    chain = lineage("data set", FOLDER, name)
    path = chain[-1][0]
    data = flattened(chain)
    # A variant must not claim the files of the data set that it extends, and two label maps must not mix.
    data["unmistakable"] = flattened([one for one in chain if one[0].stem == path.stem]).get("unmistakable", False)
    # Ranges belong to the classes that they were given with.
    named = next((number for number, (_, own) in reversed(list(enumerate(chain))) if "classes" in own), 0)
    data["class_ranges"] = flattened(chain[named:]).get("class_ranges", {})
    data["label_map"] = next((own["label_map"] for _, own in reversed(chain) if "label_map" in own), None)
    return validated(Dataset, {**data, "name": path.stem}, path)
