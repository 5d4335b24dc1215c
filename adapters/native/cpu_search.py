"""The search behind a kernel map on the CPU: which sorted keys lie at a fixed step from which sorted queries.

Whether a site has a neighbour cannot be predicted, so no branch depends on that. Each step writes its candidate at
the end of a list, and lengthens the list only if it is a hit. Indices are unsigned, or numba would test their signs.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .cpu_instructions import LANES, NUMBER, broadcast, unpacked
from .cpu_threads import on_threads, take_ticket, threads_for

AT_ONCE = max(LANES, 8)  # queries that are compared with each key, in vector registers
CHUNK = 512  # queries whose candidates stay in the first-level cache
LAST_KEY = 2**63 - 1
QUERY_NS = 0.8  # about what one query takes for each tap


def search(
    keys: np.ndarray, queries: np.ndarray, columns: np.ndarray, run: int, taps: int
) -> tuple[np.ndarray, np.ndarray]:
    """A `KernelMap` of the first `taps`. Tap `c * run + i` pairs each query with the key `query + columns[c] + i`."""
    return _search(keys, queries, columns, run, taps, threads_for(len(queries) * taps * QUERY_NS))


@intrinsic
def _locate(typing: Any, places: Any, keys: Any, queries: Any, step: Any, at: Any) -> Any:
    """How many keys, `at` or more, are below `query + step`, for the first AT_ONCE queries. Returns the last's."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> Any:
        places, keys, queries, step, at = unpacked(context, b, signature, values)
        vector = ir.VectorType(NUMBER, AT_ONCE)
        wanted = b.add(b.load(b.bitcast(queries.data, vector.as_pointer()), align=8), broadcast(b, step, AT_ONCE))
        largest = b.add(b.load(b.gep(queries.data, [NUMBER(AT_ONCE - 1)])), step)
        below = cgutils.alloca_once_value(b, broadcast(b, at, AT_ONCE))
        test, count, done = (b.append_basic_block() for _ in range(3))
        cursor = cgutils.alloca_once_value(b, at)
        b.branch(test)
        b.position_at_end(test)
        key = b.load(b.gep(keys.data, [b.load(cursor)]))
        b.cbranch(b.icmp_signed("<", key, largest), count, done)
        b.position_at_end(count)
        b.store(b.add(b.load(cursor), NUMBER(1)), cursor)
        passed = b.icmp_signed("<", broadcast(b, key, AT_ONCE), wanted)
        b.store(b.select(passed, broadcast(b, b.load(cursor), AT_ONCE), b.load(below)), below)
        b.branch(test)
        b.position_at_end(done)
        b.store(b.load(below), b.bitcast(places.data, vector.as_pointer()), align=8)
        return b.load(cursor)

    return types.int64(places, keys, queries, types.int64, types.int64), generate


@on_threads
def _columns(  # type: ignore[no-untyped-def]
    keys, queries, sites, columns, run, found, spans, scratch, tickets
) -> None:
    """A thread takes a column of taps at a time. Its cells have consecutive keys, so one walk serves them all."""
    thread = take_ticket(tickets[0])
    places, outs, column = scratch[thread, 0], scratch[thread, 1], take_ticket(tickets[1])
    while column * run < len(spans):
        step, at = columns[column], 0
        for first in range(0, sites, CHUNK):
            chunk, near = queries[first : min(first + CHUNK, sites)], np.uint64(0)
            for i in range(0, len(chunk), AT_ONCE):
                at = _locate(places[i:], keys, chunk[i:], step, at)
            for i in range(len(chunk)):  # keep the queries that have any hit in this column
                place = places[i]
                places[near], outs[near] = place, i
                near += np.uint64(keys[np.uint64(place)] < chunk[i] + step + run)
            for i in range(min(run, len(spans) - column * run)):
                tap = column * run + i
                reads, writes, count = found[tap, 0], found[tap, 1], np.uint64(spans[tap, 2])
                for j in range(near):
                    place, out = places[j], outs[j]
                    hit = keys[np.uint64(place)] == chunk[np.uint64(out)] + step + i
                    reads[count], writes[count], places[j] = place, first + out, place + hit
                    count += np.uint64(hit)
                spans[tap, 2] = count
        column = take_ticket(tickets[1])


@numba.njit(inline="always")
def _padded(keys: np.ndarray, spare: int, value: int) -> np.ndarray:
    longer = np.empty(len(keys) + spare, np.int64)
    for i in range(len(keys)):  # assigning an array to a slice takes seconds to compile
        longer[i] = keys[i]
    longer[len(keys) :] = value
    return longer


@numba.njit("(i8[::1], i8[::1], i8[::1], i8, i8, i8)", cache=True, nogil=True)
def _search(
    keys: np.ndarray, queries: np.ndarray, columns: np.ndarray, run: int, taps: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each list has room for a pair at every site. Most of that is never touched, and closing the gaps is slow."""
    room = min(len(keys), len(queries)) + 1
    rows, spans = np.empty(taps * 2 * room, np.int32), np.empty((taps, 3), np.int64)
    for tap in range(taps):
        spans[tap, 0], spans[tap, 1], spans[tap, 2] = 2 * tap * room, (2 * tap + 1) * room, 0
    lists = _padded(keys, 1, LAST_KEY), _padded(queries, AT_ONCE, queries[-1] if len(queries) else 0), len(queries)
    scratch, tickets = np.empty((threads, 2, CHUNK), np.int64), np.zeros((2, 1), np.int64)
    _columns(threads, (*lists, columns, run, rows.reshape(taps, 2, room), spans, scratch, tickets))
    return rows, spans
