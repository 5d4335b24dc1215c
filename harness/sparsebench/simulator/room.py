"""A furnished room scanned from several places, labelled with indices of ScanNet's 20 classes."""

import numpy as np

from sparsebench.scans.cloud import Cloud
from sparsebench.simulator.rays import Sensor, cast, directions
from sparsebench.simulator.scene import solids
from sparsebench.simulator.thinning import grid_cells

WALL, FLOOR, CABINET, BED, CHAIR, SOFA, TABLE, DOOR, WINDOW, BOOKSHELF, PICTURE = range(11)

POINTS = 42_000
WALL_HEIGHT_M = 2.5
# A hand-held camera looks level or down, so ceilings are missing from real scans too.
CAMERA = Sensor(tuple(np.linspace(-75, 25, 110)), columns=400, height_m=1.5, range_m=5, noise_m=0.004)

# Label, width along the wall, depth, height, and height above the floor.
AGAINST_WALLS = (
    (CABINET, 1.0, 0.5, 1.8, 0),
    (BED, 1.9, 1.1, 0.55, 0),
    (SOFA, 1.6, 0.8, 0.75, 0),
    (DOOR, 0.9, 0.06, 2.0, 0),
    (WINDOW, 1.3, 0.04, 1.1, 0.9),
    (BOOKSHELF, 0.9, 0.3, 1.9, 0),
    (PICTURE, 0.7, 0.04, 0.5, 1.3),
    (CABINET, 0.8, 0.45, 0.8, 0),
)


def record_room(rng: np.random.Generator) -> Cloud:
    """The floor is at z = 0, with its middle at the origin."""
    # Walls stand in the middle of a 2 cm voxel. On a boundary, noise would double them at every stride.
    half = 0.02 * rng.integers((110, 90), (130, 105)) + 0.01
    scene = np.concatenate([*_shell(half), *_against_walls(half, rng), *_table_and_chairs(rng)])
    points, owners = [], []
    for corner in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        origin = np.append(half * corner * rng.uniform(0.3, 0.5, 2), CAMERA.height_m)
        rays = directions(CAMERA, rng)
        distance, met = cast(scene, CAMERA, origin, rays, rng)
        seen = distance < CAMERA.range_m
        points.append(origin + (rays[:, seen] * distance[seen]).T)
        owners.append(met[seen])
    xyz, solid = np.concatenate(points), np.concatenate(owners)
    kept = rng.choice(grid_cells(xyz, 0.02)[0], POINTS, replace=False)
    xyz, solid = xyz[kept] + rng.normal(0, CAMERA.noise_m, (POINTS, 3)), solid[kept]
    colour = rng.uniform(0.15, 0.85, (3, len(scene)))[:, solid] + rng.normal(0, 0.03, (3, POINTS))
    attributes = dict(zip("rgb", np.clip(colour, 0, 1).astype(np.float32), strict=True))
    return Cloud(xyz, attributes, scene["label"][solid], labels_are_classes=True)


def _shell(half: np.ndarray) -> list[np.ndarray]:
    length, width = 2 * half
    ends = np.array([-1, 1])
    return [
        solids(FLOOR, (0, 0, -0.1), (length, width, 0.1)),
        solids(WALL, (ends * (half[0] + 0.05), 0, 0), (0.1, width, WALL_HEIGHT_M)),
        solids(WALL, (0, ends * (half[1] + 0.05), 0), (length, 0.1, WALL_HEIGHT_M)),
    ]


def _against_walls(half: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    places = [(axis, wall, end) for axis in (0, 1) for wall in (-1, 1) for end in (-1, 1)]
    parts = []
    for (axis, wall, end), item in zip(places, rng.permutation(len(AGAINST_WALLS)), strict=True):
        label, width, depth, height, lift = AGAINST_WALLS[item]
        place, size = np.empty(2), np.empty(2)
        place[axis], size[axis] = wall * (half[axis] - depth / 2), depth
        place[1 - axis], size[1 - axis] = end * half[1 - axis] * rng.uniform(0.4, 0.5), width
        parts.append(solids(label, (place[0], place[1], lift), (size[0], size[1], height)))
    return parts


def _table_and_chairs(rng: np.random.Generator) -> list[np.ndarray]:
    x, y = rng.uniform(-0.3, 0.3, 2)
    ends = np.array([-1, 1])
    return [
        solids(TABLE, (x, y, 0.7), (1.2, 0.8, 0.05)),
        solids(TABLE, (x + 0.55 * ends, y + 0.35 * ends[:, None], 0), (0.05, 0.05, 0.7)),
        solids(CHAIR, (x + 0.8 * ends, y, 0), (0.06, 0.06, 0.42)),
        solids(CHAIR, (x + 0.8 * ends, y, 0.42), (0.45, 0.45, 0.06)),
        solids(CHAIR, (x + 1.0 * ends, y, 0.48), (0.05, 0.45, 0.45)),
    ]
