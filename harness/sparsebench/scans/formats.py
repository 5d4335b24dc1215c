"""The formats that describe themselves, each read by its own library."""

from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import SPELLINGS, build_cloud, canonical_names, name_columns
from sparsebench.scans.limits import check_complete, check_point_count
from sparsebench.scans.text import Table, read_table

PCD_HEADER_BYTES = 65536


def read_feather(path: Path) -> Cloud:
    from pyarrow import dataset

    source = dataset.dataset(path, format="feather")
    check_point_count(source.count_rows())
    table = source.to_table()
    return build_cloud({name: table[name].to_numpy() for name in table.column_names}, "Arrow feather")


def read_pcd(path: Path) -> Cloud:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file:
        lines = [line.decode("utf-8-sig", "replace").strip() for line in file.readlines(PCD_HEADER_BYTES)]
        end = next((number + 1 for number, line in enumerate(lines) if line.startswith("DATA")), None)
        if end is None:
            raise InputError("has no PCD header. If it holds raw numbers, rename it to end in .bin.")
        header = MetaData.parse_header(lines[:end])
        check_point_count(header.points)
        file.seek(0)
        if header.data.value == "ascii" and header.points:
            # pypcd4 makes this same call, but allows only single spaces between the numbers.
            records = np.loadtxt(file, header.build_dtype(), skiprows=end, ndmin=1)
        else:
            records = PointCloud.from_fileobj(file).pc_data
    check_complete(len(records), header.points)
    # pypcd4 gives padding fields random names that start with "#".
    columns = {name: values for name, values in _fields(records).items() if not name.startswith("#")}
    for name in ("rgb", "rgba"):
        if name in columns and columns[name].itemsize == 4:
            blue, green, red, _ = columns.pop(name).copy().view(np.uint8).reshape(-1, 4).T
            columns |= {"r": red, "g": green, "b": blue}
    return build_cloud(columns, f"PCD {header.data.value}")


def read_ply(path: Path) -> Cloud:
    from plyfile import PlyData

    ply = PlyData.read(str(path))
    if "vertex" not in ply:
        raise InputError("has no element named vertex. Export it again with its points as vertices.")
    return build_cloud(_fields(ply["vertex"].data), "PLY ascii" if ply.text else "PLY binary")


def read_las(path: Path) -> Cloud:
    import laspy

    with laspy.open(path) as file:
        header, declared = file.header, file.header.point_count
        check_point_count(declared)
        points = file.read_points(declared)
    check_complete(len(points), declared)
    stored = set(header.point_format.dimension_names)
    extras = [name for name in ("intensity", "red", "green", "blue", "classification") if name in stored]
    kind = "LAZ" if header.are_points_compressed else "LAS"
    return build_cloud(
        {name: np.asarray(points[name]) for name in ("x", "y", "z", *extras)},
        f"{kind} {header.version}, point format {header.point_format.id}",
    )


def read_npy(path: Path) -> Cloud:
    # Unlike np.load, this can neither unpickle nor suggest doing so.
    array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    if array.dtype.names:
        return build_cloud(_fields(array.ravel()), "NumPy structured array")
    table = array.reshape(-1, array.shape[-1]) if array.ndim == 3 else array
    if table.ndim != 2 or table.dtype.kind not in "fiu" or not 3 <= table.shape[1] <= max(len(table), 16):
        raise InputError(
            f"holds {array.dtype} of shape {array.shape}. Save numbers with one row for each point, "
            "and x, y and z in the first three columns."
        )
    columns = name_columns(table)
    return build_cloud(columns, f"NumPy {array.dtype.name} {' '.join(columns)}")


def read_text(path: Path) -> Cloud:
    table = read_table(path, least_numbers=3)
    if table.header is None:
        columns = name_columns(_unnamed_numbers(table))
    else:
        columns = {
            name: table.numbers(place)
            for place, name in enumerate(canonical_names(table.header))
            if name in SPELLINGS.keys() - {"label"} or (name and table.rows[place].dtype.kind in "fiu")
        }
    return build_cloud(columns, f"text {' '.join(name for name in columns if name in SPELLINGS)}")


def _unnamed_numbers(table: Table) -> np.ndarray:
    filled = [place for place in table.rows if place < 3 or table.rows[place].notna().any()]
    numbers = np.column_stack([table.numbers(place) for place in filled])
    width = numbers.shape[1]
    if width > 3 and len(numbers) > 4 and (np.diff(numbers[1:, 0]) == 1).all():
        raise InputError("its first column looks like row numbers. Add a header that names x, y and z.")
    # pandas heads unnamed columns with their numbers.
    if np.array_equal(numbers[0], range(width)) and (numbers[1:2] % 1).any():
        return numbers[1:]
    return numbers


def _fields(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name] for name in records.dtype.names or ()}
