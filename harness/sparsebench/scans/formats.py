"""The formats that describe themselves, each read by its own library."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsebench.common.columns import SPELLINGS, is_index, record_columns
from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import build_cloud, canonical_names
from sparsebench.scans.layouts import Layout, table_cloud
from sparsebench.scans.limits import check_complete, check_point_count
from sparsebench.scans.paths import SCENE_POINTS, label_file
from sparsebench.scans.scenes import load_array, read_scene
from sparsebench.scans.text import Table, check_rows_are_whole, read_table

PTS_COLUMNS = ["x", "y", "z", "intensity", "r", "g", "b"]
PCD_HEADER_BYTES = 65536
PCD_FIELD_LINES = ("FIELDS", "SIZE", "TYPE", "COUNT")


def read_feather(path: Path, layout: Layout) -> Cloud:
    from pyarrow import dataset

    source = dataset.dataset(path, format="feather")
    check_point_count(source.count_rows())
    table = source.to_table()
    return build_cloud({name: table[name].to_numpy() for name in table.column_names}, "Arrow feather", layout.metres)


def read_pcd(path: Path, layout: Layout) -> Cloud:
    # PointCloud.from_fileobj would parse the header again, and refuse the fields that are taken out here.
    from pydantic import ValidationError
    from pypcd4.pypcd4 import MetaData, _parse_pc_data

    with path.open("rb") as file:
        head = file.readlines(PCD_HEADER_BYTES)
        lines = [line.decode("utf-8-sig", "replace").strip() for line in head]
        end = next((number + 1 for number, line in enumerate(lines) if line.startswith("DATA")), None)
        if end is None:
            raise InputError("has no PCD header. If it holds raw numbers, rename it to end in .bin.")
        try:
            header = MetaData.parse_header(_without_empty_fields(lines[:end]))
        except ValidationError as error:
            line = str(error.errors()[0]["loc"][0]).upper()
            raise InputError(f"the {line} line of its PCD header is missing or wrong. Export it again.") from None
        check_point_count(header.points)
        file.seek(sum(map(len, head[:end])))
        if header.data.value == "ascii" and header.points:
            # pypcd4 makes this same call, but allows only single spaces between the numbers.
            records = np.loadtxt(file, header.build_dtype(), ndmin=1)
        else:
            records = _parse_pc_data(file, header)
    check_complete(len(records), header.points)
    # pypcd4 gives padding fields random names that start with "#".
    columns = {name: values for name, values in record_columns(records).items() if not name.startswith("#")}
    return build_cloud(columns, f"PCD {header.data.value}", layout.metres)


def _without_empty_fields(header: list[str]) -> list[str]:
    """PCL writes a padding field of COUNT 0 between fields that need no padding."""
    lines = {words[0]: words for words in map(str.split, header) if words}
    empty = {place for place, count in enumerate(lines.get("COUNT", ())) if count == "0"}
    return [
        " ".join(word for place, word in enumerate(words) if key not in PCD_FIELD_LINES or place not in empty)
        for key, words in lines.items()
    ]


def read_ply(path: Path, layout: Layout) -> Cloud:
    from plyfile import PlyData

    ply = PlyData.read(str(path))
    if "vertex" not in ply:
        raise InputError("has no element named vertex. Export it again with its points as vertices.")
    columns = record_columns(ply["vertex"].data)
    if labels := label_file(path):
        vertices = PlyData.read(str(labels))["vertex"].data
        if "label" not in vertices.dtype.names or len(vertices) != len(ply["vertex"].data):
            raise InputError(f"{labels} does not hold a label for each of its points. Move that file away.")
        columns["label"] = vertices["label"]
    return build_cloud(columns, "PLY ascii" if ply.text else "PLY binary", layout.metres)


def read_npy(path: Path, layout: Layout) -> Cloud:
    array = load_array(path)
    if array.dtype.names:
        return build_cloud(record_columns(array.ravel()), "NumPy structured array", layout.metres)
    table = array.reshape(-1, array.shape[-1]) if array.ndim == 3 else array
    if table.ndim != 2 or table.dtype.kind not in "fiu" or not 3 <= table.shape[1] <= max(len(table), 16):
        raise InputError(
            f"holds {array.dtype} of shape {array.shape}. Save numbers with one row for each point, "
            "and x, y and z in the first three columns."
        )
    if path.name == SCENE_POINTS and table.shape[1] == 3:
        return read_scene(path, table, layout)
    return table_cloud(table, path, layout, f"NumPy {array.dtype.name}")


def read_text(path: Path, layout: Layout) -> Cloud:
    table = read_table(path, least_numbers=3)
    check_rows_are_whole(path, table)
    is_pts = path.suffix.lower() == ".pts" and len(table.rows.columns) == len(PTS_COLUMNS)
    if table.header is None and is_pts and table.rows.count().all():  # no column is empty
        table = replace(table, header=PTS_COLUMNS)
    if table.header is None:
        numbers = _unnamed_numbers(table)
        if not (layout.dataset and layout.dataset.columns) and _starts_with_a_count(numbers):
            raise InputError(
                "its first column only counts up, like row numbers or times, so it may not be x. "
                "Add a header that names x, y and z."
            )
        return table_cloud(numbers, path, layout, "text", metres=table.metres)
    names = canonical_names(table.header)
    columns = {
        heading: table.numbers(place)
        for place, (heading, name) in enumerate(zip(table.header, names, strict=True))
        if name in SPELLINGS.keys() - {"label"} or (name and table.rows[place].dtype.kind in "fiu")
    }
    known = " ".join(name for name in names if name in SPELLINGS)
    return build_cloud(columns, f"text {known}", table.metres or layout.metres)


def _unnamed_numbers(table: Table) -> np.ndarray:
    filled = [place for place in table.rows if place < 3 or table.rows[place].notna().any()]
    numbers = np.column_stack([table.numbers(place) for place in filled])
    # pandas heads unnamed columns with their numbers.
    if np.array_equal(numbers[0], range(numbers.shape[1])) and (numbers[1:2] % 1).any():
        return numbers[1:]
    return numbers


def _starts_with_a_count(numbers: np.ndarray) -> bool:
    """Points sorted by x rise too, but unevenly, and their fourth column is no coordinate."""
    rows = numbers[np.isfinite(numbers[:, :4]).all(axis=1)]
    if rows.shape[1] < 4 or len(rows) < 5:
        return False
    first, fourth, steps = rows[:, 0], rows[:, 3], np.diff(rows[:, 0])
    if (steps < 0).any() or not steps.any():
        return False
    counts = steps.all() and (is_index(first).all() or np.allclose(steps, steps[0], rtol=0.05))
    return bool(counts or ((fourth % 1).any() and np.abs(fourth).max() > 1))
