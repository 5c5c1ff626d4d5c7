"""A bag of any format as topics and messages. The errors of rosbags are translated here."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from mcl_py.errors import MessageError
from mcl_py.files import format_error
from mcl_py.sources.bags.salvage import zstd
from mcl_py.sources.bags.storage import is_ros1_bag, open_storages
from mcl_py.sources.messages.message_types import RANGE, TF_TYPES
from mcl_py.sources.recording import WHOLE_RECORDING, TimeWindow

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # a CDR message starts with a zero byte instead
ZERO_VARIANCE = bytes(4)  # the last field of Range, which was added after Humble


class TopicInfo(NamedTuple):
    kind: str  # the message type in ROS 2's spelling: sensor_msgs/msg/LaserScan
    message_count: int


class BagFile:
    """A ROS 2 bag (a directory, or one .mcap or .db3 file) or a ROS 1 bag. `stack` closes it.

    `start_time`, `end_time` and `recorded_at` are nanoseconds on the recorder's clock.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        self._is_ros1 = is_ros1_bag(path)
        self._storages, self.is_damaged = open_storages(path, stack)
        self.start_time = min(storage.start_time for storage in self._storages)
        self.end_time = max(storage.end_time for storage in self._storages)
        self.recorded_at = self.start_time  # of the last message that `read_messages` yielded
        counts = sum((storage.message_counts for storage in self._storages), Counter[tuple[str, str]]())
        self.topics = {topic: TopicInfo(kind, count) for (topic, kind), count in sorted(counts.items())}

    def read_messages(
        self, topics: Collection[str], window: TimeWindow = WHOLE_RECORDING
    ) -> Iterator[tuple[str, bytes]]:
        """Yield (topic, serialized message) for `topics` within `window`, after any earlier static transforms."""
        begin, end = window.compute_bounds(self.start_time)
        if window.start:
            if begin >= self.end_time:
                raise window.create_empty_error(self.path, self.end_time - self.start_time)
            static_topics = [topic for topic in topics if is_static_tf(topic, self.topics[topic].kind)]
            # The count ends the search early in the usual case that all of them are at the start.
            static_count = sum(self.topics[topic].message_count for topic in static_topics)
            yield from islice(self._read_interval(static_topics, None, begin), static_count)
        yield from self._read_interval(topics, begin if window.start else None, end if window.duration else None)

    def decode_message(self, topic: str, data: bytes) -> Any:
        """Return the deserialized message. Raises MessageError if `data` is invalid."""
        typestore = _load_typestore(self._is_ros1)
        message_type = self.topics[topic].kind
        try:
            if self._is_ros1:
                return typestore.deserialize_ros1(data, message_type)
            if data[:4] == ZSTD_MAGIC:  # only the metadata file declares compression by message, and it may be missing
                data = zstd.decompress(data)
            return _deserialize_cdr(typestore, data, message_type)
        except Exception as error:
            raise MessageError(f"a message cannot be decoded ({format_error(error)}); copy the bag again") from None

    def _read_interval(
        self, topics: Collection[str], begin: int | None, end: int | None
    ) -> Iterator[tuple[str, bytes]]:
        for storage in self._storages:
            try:
                for topic, time, data in storage.read_messages(topics, begin, end):
                    self.recorded_at = time
                    yield topic, data
            except Exception:  # a damaged file causes errors of nearly any class
                self.is_damaged = True


def is_static_tf(topic: str, message_type: str) -> bool:
    return message_type in TF_TYPES and topic.endswith("static")


def _deserialize_cdr(typestore: Typestore, data: bytes, message_type: str) -> Any:
    try:
        return typestore.deserialize_cdr(data, message_type)
    except Exception:
        if message_type != RANGE:
            raise
        return typestore.deserialize_cdr(data + ZERO_VARIANCE, message_type)


@cache
def _load_typestore(is_ros1: bool) -> Typestore:
    """Return the standard message definitions. Older bags have none of their own, and parsing them is slow."""
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    for message_type in TF_TYPES:
        if is_ros1 and message_type not in typestore.fielddefs:
            typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", message_type))
    return typestore
