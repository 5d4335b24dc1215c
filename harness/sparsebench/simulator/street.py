"""Generates a street along the x axis, labelled with SemanticKITTI's raw class ids.

Things stand on jittered grids, not at independent random places. Every seed then gives another street
with about as much in view, so that a frame's cost depends on the preset and hardly on the seed.
"""

from dataclasses import dataclass

import numpy as np

from sparsebench.simulator.scene import solids

CAR, PERSON, ROAD, SIDEWALK, BUILDING, FENCE = 10, 30, 40, 48, 50, 51
VEGETATION, TRUNK, TERRAIN, POLE, SIGN = 70, 71, 72, 80, 81

SIDEWALK_M = 2.5
KERB_M = 0.12
LOT_M = 11.0


@dataclass(frozen=True)
class Street:
    """The figures that calibration sets. Distances across the street are from its centre line."""

    kerb_m: float
    facade_m: float
    built_share: float
    building_height_m: float
    car_spacing_m: float
    tree_spacing_m: float
    bush_spacing_m: float
    foliage_free_path_m: float
    grass_m: float
    swell_m: float
    half_length_m: float = 95


def build_street(street: Street, rng: np.random.Generator) -> np.ndarray:
    makers = (_buildings, _cars, _trees, _bushes, _furniture)
    return np.concatenate([part for make in makers for part in make(street, rng)])


def ground(street: Street, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The ground's height and label: a road, raised sidewalks, then grass, all on a gentle swell."""
    zone = np.digitize(np.abs(y), (street.kerb_m, street.kerb_m + SIDEWALK_M))
    height = street.swell_m * (np.sin(x / 9) + np.sin(y / 7)) + np.where(zone > 0, KERB_M, 0)
    height += np.where(zone == 2, street.grass_m, 0) * rng.random(len(x), np.float32)
    return height, np.array([ROAD, SIDEWALK, TERRAIN], np.int32)[zone]


def _both_sides(street: Street, spacing: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Places along the street and their side, 1 or -1. The two sides alternate."""
    x = np.arange(-street.half_length_m, street.half_length_m, spacing / 2)
    side = np.resize(rng.permutation([-1, 1]), len(x))
    return x + spacing * (rng.random() + rng.uniform(-0.12, 0.12, len(x))), side


def _about(value: float, like: np.ndarray, rng: np.random.Generator, spread: float = 0.15) -> np.ndarray:
    return value * rng.uniform(1 - spread, 1 + spread, len(like))


def _buildings(street: Street, rng: np.random.Generator) -> list[np.ndarray]:
    x, side = _both_sides(street, LOT_M, rng)
    front, depth = _about(street.facade_m, x, rng, 0.1), _about(7, x, rng)
    length = _about(LOT_M * street.built_share, x, rng, 0.1)
    height = _about(street.building_height_m, x, rng, 0.25)
    return [
        solids(BUILDING, (x, side * (front + depth / 2), -1), (length, depth, height + 1)),
        solids(FENCE, (x, side * (front - 1.5), -1), (length / 2, 0.1, 2), free_path=0.1),
    ]


def _cars(street: Street, rng: np.random.Generator) -> list[np.ndarray]:
    x, side = _both_sides(street, street.car_spacing_m, rng)
    y, length = side * (street.kerb_m - _about(1.1, x, rng)), _about(4.3, x, rng, 0.1)
    return [
        solids(CAR, (x, y, 0.2), (length, 1.8, 0.7)),
        # Glass lets part of the light through.
        solids(CAR, (x - 0.2, y, 0.9), (length / 2, 1.6, _about(0.55, x, rng)), free_path=0.5),
    ]


def _trees(street: Street, rng: np.random.Generator) -> list[np.ndarray]:
    x, side = _both_sides(street, street.tree_spacing_m, rng)
    y = side * (street.kerb_m + _about(SIDEWALK_M + 0.8, x, rng))
    trunk, crown = _about(2.4, x, rng), _about(4.2, x, rng)
    return [
        solids(TRUNK, (x, y, -1), (0.35, 0.35, trunk + 2)),
        solids(VEGETATION, (x, y, trunk), (crown, crown, crown), True, 2 * street.foliage_free_path_m),
    ]


def _bushes(street: Street, rng: np.random.Generator) -> list[np.ndarray]:
    spacing = street.bush_spacing_m
    parts = []
    for across in np.arange(street.kerb_m + SIDEWALK_M + spacing / 2, 70, spacing):
        x, side = _both_sides(street, spacing, rng)
        y = side * (across + spacing * rng.uniform(-0.3, 0.3, len(x)))
        # Plants are taller far from the road, where they hide little.
        width, height = _about(1.6, x, rng, 0.3), _about(1.2 + across / 15, x, rng, 0.3)
        parts.append(solids(VEGETATION, (x, y, -0.4), (width, width, height), True, street.foliage_free_path_m))
    return parts


def _furniture(street: Street, rng: np.random.Generator) -> list[np.ndarray]:
    x, side = _both_sides(street, 26, rng)
    y = side * (street.kerb_m + 0.4)
    walker_x, walker_side = _both_sides(street, 21, rng)
    walker_y = walker_side * (street.kerb_m + _about(SIDEWALK_M / 2, walker_x, rng, 0.5))
    return [
        solids(POLE, (x, y, -1), (0.14, 0.14, _about(6, x, rng))),
        solids(SIGN, (x, y, 1.9), (0.18, 0.6, 0.6)),
        solids(PERSON, (walker_x, walker_y, 0), (0.45, 0.55, _about(1.8, walker_x, rng, 0.1)), True),
    ]
