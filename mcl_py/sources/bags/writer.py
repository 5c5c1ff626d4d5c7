"""Writes events to a ROS 2 bag, as a robot's drivers would have published them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import (
    Connection,
    Nodetype,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from mcl_py.events import Event
from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.sources.messages.message_factory import MAP_FRAME, MessageFactory, RobotTopics

_UNSET_DURATION = QosTime(0, 0)
_LATCHED_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_UNSET_DURATION,
    lifespan=_UNSET_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_UNSET_DURATION,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """Returned by `create_bag`. In each method, `now` is the time at which the messages are recorded."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._factory = MessageFactory(create_empty_message)
        self._connections: dict[str, Connection] = {}
        self._robot_topics = RobotTopics(self._factory)

    def write_grid(self, now: int, grid: Grid) -> None:
        self.write_message(now, "/map", self._factory.create_grid(grid, now, MAP_FRAME), latched=True)

    def write_truth(self, now: int, pose: Pose) -> None:
        self.write_message(now, "/true_pose", self._factory.create_pose(pose, now, MAP_FRAME))

    def write_event(self, now: int, event: Event) -> None:
        for topic, message in self._robot_topics.create_messages(event):
            self.write_message(now, f"/{topic.lstrip('/')}", message, latched=topic == "/tf_static")

    def write_message(self, now: int, topic: str, message: Any, latched: bool = False) -> None:
        message_type = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=_load_typestore(), offered_qos_profiles=[_LATCHED_QOS] if latched else []
            )
        self._writer.write(self._connections[topic], now, _load_typestore().serialize_cdr(message, message_type))


@contextmanager
def create_bag(directory: Path) -> Iterator[BagWriter]:
    """Create an MCAP bag in `directory`, which must not exist yet."""
    with Writer(directory, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        yield BagWriter(writer)


def create_empty_message(message_type: str) -> Any:
    """Return a zero-initialized rosbags message, as rclpy's constructors do."""
    return _get_constructor((Nodetype.NAME, message_type))()


@cache
def _get_constructor(field: Any) -> Callable[[], Any]:
    """Return a function that creates the field's zero value. Cached, so that each definition is traversed once."""
    node, details = field
    if node == Nodetype.NAME:
        message_class = _load_typestore().types[details]
        constructors = [_get_constructor(member) for _, member in _load_typestore().fielddefs[details][1]]
        return lambda: message_class(*[construct() for construct in constructors])
    if node == Nodetype.BASE:
        return str if details[0] == "string" else int
    (item_node, item), length = details
    if node != Nodetype.ARRAY:
        length = 0  # a sequence starts empty
    if item_node == Nodetype.BASE and item[0] != "string":
        return partial(np.zeros, length, np.dtype(item[0]))
    return lambda: [_get_constructor(details[0])() for _ in range(length)]


@cache
def _load_typestore() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)
