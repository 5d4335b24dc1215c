"""Checks what libspconv computed from the example input against the outputs that are expected of it.

`sparsebench deploy` copies this file beside the ONNX file, as check.py. It needs only Python 3.8 and numpy.
Exit status 0: the outputs match. 1: they do not. 2: a file is missing or damaged. 3: nothing is wrong, but an output's
sites could not be checked.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MANIFEST = "export.json"
MAGIC = 0x33FF1101
TYPES = {1: "int32", 2: "float16", 3: "float32", 4: "int64", 5: "uint64", 6: "uint32", 7: "int8", 8: "uint8"}
STATUS = {"ok": 0, "mismatch": 1, "unchecked": 3}
BAD_FILE = 2


class BadFile(Exception):
    pass


def save_tensor(path: Path, array: np.ndarray) -> None:
    """In NVIDIA's format: int32 words (a mark, the rank, the type, the dimensions), and then the data."""
    code = next(code for code, name in TYPES.items() if name == array.dtype.name)
    path.write_bytes(np.array([MAGIC, array.ndim, code, *array.shape], "<i4").tobytes() + array.tobytes())


def load_tensor(path: Path) -> np.ndarray:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from None
    try:
        mark, rank, code = np.frombuffer(content, "<i4", 3).tolist()
        if mark == MAGIC and rank > 0:
            return np.frombuffer(content, TYPES[code], offset=12 + 4 * rank).reshape(
                np.frombuffer(content, "<i4", rank, 12)
            )
    except (ValueError, KeyError):
        pass
    raise BadFile(f"{path}: this is cut short, or is not in libspconv's tensor format")


@dataclass(frozen=True)
class Difference:
    """A row is all channels of one site, or of one cell of a dense output."""

    words: str
    rel_l2: float = math.inf
    worst_row: float = math.inf

    def within(self, limits: dict[str, float]) -> bool:
        return self.rel_l2 <= limits["rel_l2"] and self.worst_row <= limits["worst_row"]


def difference(
    values: np.ndarray, indices: np.ndarray | None, expected: np.ndarray, expected_indices: np.ndarray | None
) -> Difference:
    """A sparse output's rows may come in any order. Without `indices` they are taken to be in the expected one."""
    if expected_indices is None:
        if values.size != expected.size:  # libspconv may report the shape from before a Reshape
            return Difference(f"its shape is {values.shape}, and {expected.shape} is expected")
        channels = expected.shape[1] if expected.ndim > 1 else 1
        return _of_rows(values.reshape(channels, -1).T, expected.reshape(channels, -1).T, None, expected.shape[2:])
    if indices is not None:
        if indices.shape != (len(values), 4):
            return Difference(f"its features have the shape {values.shape}, and its indices {indices.shape}")
        order, expected_order = np.lexsort(indices.T), np.lexsort(expected_indices.T)
        if not np.array_equal(indices[order], expected_indices[expected_order]):
            return _of_sites(indices, expected_indices)
        values, expected, expected_indices = values[order], expected[expected_order], expected_indices[expected_order]
    if values.shape != expected.shape:
        return Difference(f"its shape is {values.shape}, and {expected.shape} is expected")
    return _of_rows(values, expected, expected_indices, ())


def _of_sites(indices: np.ndarray, expected: np.ndarray) -> Difference:
    found, wanted = set(map(tuple, indices.tolist())), set(map(tuple, expected.tolist()))
    words = f"it has {len(indices):,} sites, and {len(expected):,} are expected"
    for kind, sites in (("missing", wanted - found), ("extra", found - wanted)):
        if sites:
            words += f"; {len(sites):,} {kind}, such as {min(sites)}"
    return Difference(words)


def _of_rows(rows: np.ndarray, expected: np.ndarray, indices: np.ndarray | None, grid: tuple[int, ...]) -> Difference:
    def place(row: int) -> str:
        if indices is None:
            return f"cell {tuple(map(int, np.unravel_index(row, grid))) if grid else row}"
        return f"site {tuple(indices[row].tolist())}"

    if not expected.size:
        return Difference("it has no sites, as expected", 0.0, 0.0)
    broken = np.flatnonzero(~np.isfinite(rows).all(1))
    if len(broken):
        return Difference(f"NaN or infinity in {len(broken):,} of {len(rows):,} rows, first at {place(broken[0])}")
    gaps = np.subtract(rows, expected, dtype=np.float32)
    errors, sizes = (np.einsum("nc,nc->n", one, one, dtype=np.float64) for one in (gaps, expected))
    # A short row is judged against the typical occupied one, or rounding beside a ReLU's zero would fail it.
    total = float(sizes.sum()) or 1.0
    by_row = np.sqrt(errors / sizes.clip(min=total / max(1, int(np.count_nonzero(sizes)))))
    rel_l2, row = math.sqrt(errors.sum() / total), int(by_row.argmax())
    channel = int(np.abs(gaps[row]).argmax())
    words = (
        f"relative L2 error {rel_l2:.2g}, worst row {by_row[row]:.2g} at {place(row)}, where channel {channel} is "
        f"{rows[row, channel]:.4g} and {expected[row, channel]:.4g} is expected"
    )
    return Difference(words, rel_l2, float(by_row[row]))


def _check(output: dict, file: Path, folder: Path, limits: dict[str, float]) -> tuple[str, str]:
    """The verdict on one output, and the reason."""
    values, expected = load_tensor(file), load_tensor(folder / output["expected"])
    if output["expected_indices"] is None:
        indices = expected_indices = None
    else:
        beside = file.with_name(f"{file.stem}.indices{file.suffix}")
        indices = load_tensor(beside) if beside.exists() else None
        expected_indices = load_tensor(folder / output["expected_indices"])
        if indices is None and not output["in_input_order"] and values.shape == expected.shape:
            advice = f"Save the output's indices() as {beside.name} to check each site"
            found = difference(np.sort(values, 0), None, np.sort(expected, 0), expected_indices)
            words = f"with each channel's values sorted, relative L2 error {found.rel_l2:.2g}. {advice}"
            return "unchecked" if found.rel_l2 <= limits["rel_l2"] else "mismatch", words
    found = difference(values, indices, expected, expected_indices)
    return "ok" if found.within(limits) else "mismatch", found.words


def _files(given: list[Path], outputs: list[dict]) -> list[Path]:
    if len(given) == 1 and given[0].is_dir():
        return [given[0] / f"output{number}_{output['name']}.tensor" for number, output in enumerate(outputs)]
    if len(given) != len(outputs):
        raise BadFile(f"give a folder, or a file for each output: {', '.join(one['name'] for one in outputs)}")
    return given


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "the folder in which NVIDIA's `infer` saved the outputs (default: this one), or a file for each output"
    parser.add_argument("outputs", nargs="*", type=Path, default=[Path()], help=about)
    parser.add_argument("--fp16", action="store_true", help="an int8 file was run in fp16, so hold it to those limits")
    arguments, folder, verdicts = parser.parse_args(), Path(__file__).resolve().parent, set()
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        outputs = manifest["outputs"]
        for number, file in enumerate(_files(arguments.outputs, outputs)):
            output = outputs[number]
            limits = output["limits"]["fp16" if arguments.fp16 else manifest["precision"]]
            verdict, words = _check(output, file, folder, limits)
            print(f"{output['name']}: {verdict}: {words}")
            print(f"  limits: relative L2 error {limits['rel_l2']:.2g}, worst row {limits['worst_row']:.2g}")
            verdicts.add(verdict)
    except (BadFile, OSError, json.JSONDecodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_FILE
    return STATUS[next(verdict for verdict in ("mismatch", "unchecked", "ok") if verdict in verdicts)]


if __name__ == "__main__":
    sys.exit(main())
