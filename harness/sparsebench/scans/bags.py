"""PointCloud2 messages in ROS bags and MCAP files. Memory holds one message, or one chunk of the file, at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsebench.common.columns import record_columns
from sparsebench.common.errors import InputError
from sparsebench.config.schema import Strict
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.columns import build_cloud, canonical_names
from sparsebench.scans.limits import check_complete, check_point_count, explained

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader
    from rosbags.interfaces import Connection

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8", 9: "i8", 10: "u8", 11: "?"}


class Message(Strict):
    topic: str
    number: int  # within the topic
    time_ns: int  # when it was recorded, by which the bag is indexed
    tie: int  # its place among the topic's messages of that same time
    is_empty: bool  # as from a sensor that is still starting


def list_messages(path: Path, topic: str | None) -> tuple[Message, ...]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return _list_messages(path.absolute(), topic, tuple(file.stat().st_mtime_ns for file in files))


@lru_cache(maxsize=8)
def _list_messages(path: Path, topic: str | None, modified: tuple[int, ...]) -> tuple[Message, ...]:
    """This reads the whole topic, so a plan's workloads share the answer."""
    messages: list[Message] = []
    with _opened(path, topic) as (reader, connections):
        name = connections[0].topic
        for time_ns, ties in groupby(reader.messages(connections), key=lambda found: found[1]):
            for tie, (_, _, data) in enumerate(ties):
                is_empty = _is_empty(_columns(reader.deserialize(data, POINT_CLOUD)))
                messages.append(Message(topic=name, number=len(messages), time_ns=time_ns, tie=tie, is_empty=is_empty))
        if all(message.is_empty for message in messages):
            raise InputError(f"its topic {name} holds no points. Choose another with --topic, or record it again.")
    return tuple(messages)


def message_bytes(path: Path, message: Message) -> bytes:
    with _opened(path, message.topic) as (reader, connections):
        return _find(reader, connections, message)


def read_message(path: Path, message: Message, metres: float) -> Cloud:
    with _opened(path, message.topic) as (reader, connections):
        columns = _columns(reader.deserialize(_find(reader, connections, message), POINT_CLOUD))
        return build_cloud(columns, f"PointCloud2 on {message.topic}", metres)


@contextmanager
def _opened(path: Path, topic: str | None) -> Iterator[tuple[AnyReader, list[Connection]]]:
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    # Bags from before ROS 2 Iron hold no message definitions. PointCloud2 is the same in every release.
    with explained(path, "a ROS bag"), AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
        clouds = [one for one in reader.connections if one.msgtype == POINT_CLOUD]
        chosen = _choose(topic, sorted({one.topic for one in clouds}), reader.connections)
        yield reader, [one for one in clouds if one.topic == chosen]


def _choose(topic: str | None, topics: list[str], connections: list[Connection]) -> str:
    if not topics:
        found = ", ".join(sorted({f"{one.topic} ({one.msgtype})" for one in connections})[:12]) or "none"
        raise InputError(f"has no PointCloud2 topic (found: {found}). Record the driver's point cloud.")
    matching = [name for name in topics if topic is None or name.lstrip("/") == topic.lstrip("/")]
    if len(matching) != 1:
        cause = "has several point clouds" if topic is None else f"has no PointCloud2 topic {topic}"
        raise InputError(f"{cause}. Give {' or '.join(f'--topic {name}' for name in topics)}.")
    return matching[0]


def _find(reader: AnyReader, connections: list[Connection], message: Message) -> bytes:
    ties = reader.messages(connections, start=message.time_ns, stop=message.time_ns + 1)
    for _, _, data in islice(ties, message.tie, None):
        return bytes(data)
    raise InputError(f"no longer holds message {message.number} of {message.topic}. Run the command again.")


def _columns(cloud: Any) -> dict[str, np.ndarray]:
    """`cloud` is a PointCloud2, whose class rosbags makes at run time."""
    count = cloud.height * cloud.width
    check_point_count(count)
    if count == 0:
        return dict.fromkeys("xyz", np.empty(0))
    fields = [field for field in cloud.fields if field.count <= 1 and field.name not in ("", "_")]
    order = ">" if cloud.is_bigendian else "<"
    point = np.dtype(
        {
            "names": [field.name for field in fields],
            "formats": [order + FIELD_TYPES[field.datatype] for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": cloud.point_step,
        }
    )
    check_complete(min(len(cloud.data) // cloud.point_step, count), count)
    # Rows may be padded, and some drivers leave row_step at 0 or at the size of the whole cloud.
    padded = cloud.row_step * cloud.height == len(cloud.data)
    row_step = cloud.row_step if padded else cloud.width * cloud.point_step
    rows = np.ndarray((cloud.height, cloud.width), point, cloud.data, strides=(row_step, cloud.point_step))
    return record_columns(rows.reshape(-1))


def _is_empty(columns: dict[str, np.ndarray]) -> bool:
    named = dict(zip(canonical_names(columns), columns.values(), strict=True))
    x, y, z = (named[axis] for axis in "xyz")
    return not (np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0))).any()
