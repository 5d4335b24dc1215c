"""Recall of places by PointNetVLAD's protocol: each traversal of a route is queried by each of the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sparsebench.common.agreement import SAME_PLACE_M
from sparsebench.results.analysis.questions import grouped
from sparsebench.results.metrics import Scores

MOST_CANDIDATES = 25  # the protocol retrieves no more, however large the database


@dataclass(frozen=True)
class Place:
    traversal: int
    position: tuple[float, float]
    is_query: bool


def searches(places: Sequence[Place]) -> Iterator[tuple[list[int], dict[int, list[int]]]]:
    """For each ordered pair of traversals: the database, and each query with its right answers within that.

    A query without any is left out, and so is a pair without queries.
    """
    from scipy.spatial import KDTree

    positions = np.array([place.position for place in places])
    traversals = grouped(range(len(places)), lambda row: places[row].traversal)
    for database, other in itertools.permutations(traversals, 2):
        queries = [row for row in other if places[row].is_query]
        near = KDTree(positions[database]).query_ball_point(positions[queries], SAME_PLACE_M)
        if answers := {query: right for query, right in zip(queries, near, strict=True) if right}:
            yield database, answers


class Recall:
    def __init__(self) -> None:
        self._places: list[Place] = []
        self._descriptors: list[np.ndarray] = []

    def add(self, place: Place, descriptor: np.ndarray) -> None:
        self._places.append(place)
        self._descriptors.append(descriptor.ravel())

    def scores(self) -> Scores:
        """Each pair of traversals weighs the same, whatever its size."""
        descriptors, pairs, queries = np.array(self._descriptors, np.float64), [], 0
        for rows, answers in searches(self._places):
            database = descriptors[rows]
            squares = np.einsum("ij,ij->i", database, database)
            # A squared distance, less the query's own squared length, which changes no order.
            ranks = np.array([_rank(squares - 2 * database @ descriptors[q], right) for q, right in answers.items()])
            one_percent = min(max(round(len(rows) / 100), 1), MOST_CANDIDATES)
            pairs.append([np.mean(ranks < 1), np.mean(ranks < one_percent)])
            queries += len(ranks)
        at_1, at_1_percent = np.mean(pairs, axis=0).tolist()
        basis = f"{queries:,} queries in {len(pairs):,} ordered pairs of traversals"
        return Scores({"recall_at_1": at_1, "recall_at_1_percent": at_1_percent}, basis)


def _rank(distances: np.ndarray, right: list[int]) -> int:
    """How many candidates come before the first right one. Of equal distances, the earlier scan comes first."""
    return int(np.isin(np.argsort(distances, kind="stable"), right).argmax())
