"""The `input` section of a workload: where its points come from, and how they are read."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from sparsebench.config.dataset import ClassNumber, Dataset, PoseFrame, load_dataset
from sparsebench.config.schema import OneOrMore, Strict, Text

Row = Annotated[list[float], Field(min_length=4, max_length=4)]
DATASET_DEFAULTS = ("rate_hz", "intensity_max")


class Input(Strict):
    dataset: Text | None = None  # what the network was trained on
    simulate: str = "street64"
    scans: OneOrMore[Text] = Field(default_factory=list)
    scan_dataset: Text | None = None  # what the scans are from, as --dataset says
    columns: Annotated[int, Field(ge=3)] | None = None
    dtype: str | None = None
    topic: Text | None = None
    poses: Text | None = None
    pose_frame: PoseFrame | None = None
    sweeps: PositiveInt = 1  # merged into each frame where there are poses
    positions: Text | None = None
    rate_hz: PositiveFloat = 10
    keep_only: dict[str, float] = Field(default_factory=dict)
    camera_view: bool = False
    transform: Annotated[list[Row], Field(min_length=3, max_length=4)] | None = None
    intensity_max: PositiveFloat = 1  # the full scale that the network expects
    intensity_scale: PositiveFloat | None = None
    submap_points: PositiveInt | None = None
    max_points: PositiveInt | None = None
    usual_voxels: PositiveInt | None = None
    label_map: dict[int, ClassNumber] | None = None
    classes: list[Text] | None = None  # the names of the network's, where they are not the data set's

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_dataset(cls, data: Any) -> Any:
        """The data set gives the rate and the full scale, where they are left out or null."""
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if value is not None or key not in DATASET_DEFAULTS}
        if data.get("dataset") is None:
            return given
        dataset = load_dataset(str(data["dataset"]))
        intensity_max = dataset.intensity[1] if isinstance(dataset.intensity, tuple) else 1
        return {"rate_hz": dataset.rate_hz, "intensity_max": intensity_max, **given}

    @property
    def trained_on(self) -> Dataset | None:
        return None if self.dataset is None else load_dataset(self.dataset)

    @property
    def scans_from(self) -> Dataset | None:
        return None if self.scan_dataset is None else load_dataset(self.scan_dataset)
