"""One engine's pass over a map. Each tile's result is kept as soon as it is known, so a killed run resumes."""

from __future__ import annotations

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from sparsebench.cache.digests import digest
from sparsebench.common import system, terminal
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.files import load_arrays, save_arrays, whole_file
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES, Parity
from sparsebench.common.records import ParityFacts
from sparsebench.results.tiled_records import TiledCase, TiledMemory
from sparsebench.targets.workers import Setup
from sparsebench.tiling import labels
from sparsebench.tiling.bins import Bins, frame_of
from sparsebench.tiling.checks import Checker, against_itself
from sparsebench.tiling.plan import TilePlan
from sparsebench.tiling.segmenter import Segmenter, segmenter
from sparsebench.tiling.tiles import Tile

PROGRESS_S = 10


class TileFacts(BaseModel):
    voxels: int
    seconds: dict[str, float]
    memory: TiledMemory
    parity: Parity | None


@dataclass(frozen=True)
class Labelling:
    """A map in its bins, and how to label it."""

    plan: TilePlan
    checker: Checker
    bins: Bins
    local_xy: bool

    @property
    def checked(self) -> list[Tile]:
        """Evenly spaced through the map's points, fullest tile first: so never the nearly empty ones alone."""
        tiles, counts = zip(*self.bins.index.tiles, strict=True)
        wanted = min(self.plan.settings.check or len(tiles), len(tiles))
        ends, rank, ranks = np.cumsum(counts), -1, []
        for i in range(wanted):
            even = int(np.searchsorted(ends, ends[-1] * i / wanted))
            ranks.append(rank := min(max(even, rank + 1), len(tiles) - wanted + i))
        return [tiles[rank] for rank in ranks]

    def frame(self, tile: Tile) -> tuple[np.ndarray, Frame]:
        points, centre = self.bins.with_halo(tile), self.bins.tiling.centre(tile)
        return points, frame_of(points, self.bins.voxels, centre if self.local_xy else None)

    def run(self, setup: Setup, directory: Path, case: TiledCase) -> np.ndarray:
        """Fills in the case and returns the points' labels. Raises EngineFailed at the first wrong tile."""
        assert case.stack is not None
        checked = dict.fromkeys(self.checked)
        order = dict.fromkeys([*checked, *(tile for tile, _ in self.bins.index.tiles)])
        with segmenter(self.plan, setup, self.plan.timeout_s, case.stack) as segment, self.checker:
            # Tiles of other code are not resumed.
            directory /= digest(case.stack.code)
            paths = {tile: directory / f"{self.bins.path(tile).stem}.json" for tile in order}
            pending = [tile for tile, path in paths.items() if not _is_done(path)]
            case.resumed_tiles = len(paths) - len(pending)
            if case.resumed_tiles:
                terminal.say(f"  resuming after {case.resumed_tiles:,} of {len(paths):,} tiles")
            self.checker.oracle_mb = 0
            said = time.monotonic()
            for done, tile in enumerate(pending, case.resumed_tiles + 1):
                try:
                    if tile == next(iter(order)):  # the fullest
                        segment.worker.check_layers(self.frame(tile)[1], segment.precision)
                    self._tile(segment, tile, tile in checked, paths[tile])
                except EngineFailed as failure:
                    raise EngineFailed(failure.status, f"tile {tile}: {failure.reason}") from None
                if time.monotonic() - said > PROGRESS_S:
                    terminal.say(f"  {done:,} of {len(paths):,} tiles")
                    said = time.monotonic()
        start = time.perf_counter()
        merged = np.memmap(directory / "labels", labels.LABELLED, "w+", shape=self.bins.index.points)
        labels.merge({tile: path.with_suffix(".npz") for tile, path in paths.items()}, merged)
        self._sum_up(case, setup.precision, list(map(_facts, paths.values())), time.perf_counter() - start)
        case.labels_digest = hashlib.sha256(merged.data).hexdigest()[:16]
        return merged

    def _tile(self, segment: Segmenter, tile: Tile, check: bool, path: Path) -> None:
        start = time.perf_counter()
        points, frame = self.frame(tile)
        voxelised = time.perf_counter()
        scored = segment(frame)
        weights = self.bins.tiling.weights(tile, points["cell"][:, :2])
        votes = labels.votes(points["number"], np.asarray(frame.point_rows), scored.logits, weights)
        network_s, end = scored.ms / 1e3, time.perf_counter()
        if check:
            reference = self.bins.path(tile).with_suffix(".npz")
            parity = self.checker.against_oracle(frame, scored.logits, segment.precision, reference)
        else:
            parity = None
            self.checker.close()
            against_itself(frame, scored.logits, segment)
        saving = time.perf_counter()
        save_arrays(path.with_suffix(".npz"), votes)
        handling_s = end - voxelised - network_s + time.perf_counter() - saving
        facts = TileFacts(
            voxels=len(frame.coords),
            seconds={"voxelising": voxelised - start, "network": network_s, "handling": handling_s},
            memory=TiledMemory(
                driver_mb=system.peak_mb(),
                worker_mb=scored.worker_mb,
                device_mb=scored.device_mb,
                oracle_mb=self.checker.oracle_mb,
            ),
            parity=parity,
        )
        with whole_file(path) as file:
            file.write(facts.model_dump_json().encode())

    def _sum_up(self, case: TiledCase, precision: str, tiles: list[TileFacts], merging_s: float) -> None:
        case.parity = ParityFacts.of([tile.parity for tile in tiles if tile.parity], TOLERANCES[precision])
        case.voxels = sum(tile.voxels for tile in tiles)
        case.checked_voxels = sum(tile.voxels for tile in tiles if tile.parity)
        stages = {stage: sum(tile.seconds[stage] for tile in tiles) for stage in tiles[0].seconds}
        case.seconds = {"binning": self.bins.index.seconds, **stages, "merging": merging_s}
        case.memory = TiledMemory(
            driver_mb=max(system.peak_mb(), self.bins.index.peak_mb, *(tile.memory.driver_mb for tile in tiles)),
            worker_mb=max(tile.memory.worker_mb for tile in tiles),
            device_mb=max(tile.memory.device_mb or 0 for tile in tiles) or None,
            oracle_mb=max(tile.memory.oracle_mb or 0 for tile in tiles) or None,
        )


def _facts(path: Path) -> TileFacts:
    return TileFacts.model_validate_json(path.read_bytes())


def _is_done(path: Path) -> bool:
    with suppress(OSError, ValueError, InputError):
        return bool(_facts(path) and load_arrays(path.with_suffix(".npz")))
    return False
