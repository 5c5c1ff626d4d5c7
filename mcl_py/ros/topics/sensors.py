"""Subscriptions to the sensor topics: any number of lidars and range sensors, landmarks and external pose fixes."""

import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import Range
from visualization_msgs.msg import MarkerArray

from mcl_py.events import MAX_SENSORS, Event
from mcl_py.params import Params
from mcl_py.params.topics import NONE
from mcl_py.ros.topics.endpoints import Endpoints, create_sensor_qos, guard_callback
from mcl_py.ros.topics.lidar_topics import LidarTopics
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.namespaces import find_range_topics

log = logging.getLogger(__name__)

QUEUE_DEPTH = 10  # messages per topic that may wait for a busy node; older ones are dropped
QUEUE_TIME_BUDGET_S = 0.3  # after this long on the queued messages, only each sensor's newest is processed
DISCOVERY_PERIOD_S = 0.5
MAX_LISTED_TOPICS = 5

type ConvertMessage = Callable[[Any], list[Event]]


class SensorTopics:
    """Calls `on_arrival` as each message arrives, and later `process_message` with its converter method and it."""

    def __init__(
        self,
        endpoints: Endpoints,
        params: Params,
        converter: MessageConverter,
        process_message: Callable[[ConvertMessage, Any], None],
        on_arrival: Callable[[], None],
    ) -> None:
        self._endpoints = endpoints
        self._node = endpoints.node
        self._converter = converter
        self._process_message = guard_callback(process_message)
        self._on_arrival = on_arrival
        self._odom_topic = self._node.resolve_topic_name(params.odom_topic or "odom")
        self._type_names: dict[str, str] = {}  # by resolved topic name, without the lidars
        self._queues: dict[str, deque[tuple[int, ConvertMessage, Any]]] = {}  # by topic
        self._sequence_numbers = count()
        self._lidars = LidarTopics(self._node, params, partial(self._create_subscription, converter.convert_scan))
        self._add_subscription(MarkerArray, params.landmark_topic or "landmarks", converter.convert_markers)
        self._add_subscription(PoseWithCovarianceStamped, params.pose_fix_topic or NONE, converter.convert_fix)
        for topic in params.range_topic_names or ():
            self._add_subscription(Range, topic, converter.convert_range)
        endpoints.create_timer(DISCOVERY_PERIOD_S, self._update_lidars)
        if params.range_topic_names is None:
            endpoints.create_timer(DISCOVERY_PERIOD_S, self._discover_range_sensors)

    def diagnose_silence(self) -> str:
        """Return why no reading arrives, and the remedy."""
        type_names = self._get_type_names()
        for topic, type_name in type_names.items():
            if self._node.count_publishers(topic):
                return f"{topic} has a publisher, but no {type_name} arrives; check the sensor and the topic's type"
        lidar_topics = ", ".join(self._lidars.list_published_topics()[:MAX_LISTED_TOPICS])
        return (
            f"nothing publishes {' or '.join(type_names) or 'a reading'}; start the sensor's driver, or set"
            f" scan_topic{lidar_topics and f' (to one of {lidar_topics})'}, range_topics or landmark_topic"
        )

    def find_missing_lidars(self) -> list[str]:
        """Return a message for each of several lidar topics that has no publisher. A single one may be unused."""
        topics = self._lidars.message_types
        return [
            f"nothing publishes {topic}; start that lidar's driver, or remove it from scan_topic"
            for topic in topics
            if len(topics) > 1 and not self._node.count_publishers(topic)
        ]

    def _get_type_names(self) -> dict[str, str]:
        """Return the message type's name for each subscribed topic."""
        return {topic: kind.__name__ for topic, kind in self._lidars.message_types.items()} | self._type_names

    def _add_subscription(self, message_type: type, topic: str, convert: ConvertMessage) -> None:
        if topic.lower() != NONE:
            self._type_names[self._create_subscription(convert, message_type, topic).topic_name] = message_type.__name__

    def _create_subscription(self, convert: ConvertMessage, message_type: type, topic: str) -> Any:
        callback = partial(self._enqueue_message, topic, convert)
        return self._endpoints.create_subscription(message_type, topic, callback, create_sensor_qos(QUEUE_DEPTH))

    def _update_lidars(self) -> None:
        self._lidars.update_subscriptions(any(map(self._node.count_publishers, self._get_type_names())))

    def _discover_range_sensors(self) -> None:
        graph = dict(self._node.get_topic_names_and_types())
        for topic in find_range_topics(graph, self._node.get_namespace(), self._odom_topic):
            if topic not in self._type_names and len(self._type_names) < MAX_SENSORS:
                self._add_subscription(Range, topic, self._converter.convert_range)
                log.info("reading the range sensor on %s", topic)

    def _enqueue_message(self, topic: str, convert: ConvertMessage, message: Any) -> None:
        """Defer the processing to a task, or the executor's queue would grow without bound under overload."""
        self._on_arrival()
        if not self._queues:
            self._node.executor.create_task(self._process_queues)
        queue = self._queues.setdefault(topic, deque(maxlen=QUEUE_DEPTH))
        queue.append((next(self._sequence_numbers), convert, message))

    def _process_queues(self) -> None:
        entries = sorted(entry for queue in self._queues.values() for entry in queue)
        self._queues = {}
        newest_numbers = {(convert, _get_frame(message)): number for number, convert, message in entries}
        deadline = time.monotonic() + QUEUE_TIME_BUDGET_S
        for number, convert, message in entries:
            if time.monotonic() < deadline or newest_numbers[convert, _get_frame(message)] == number:
                self._process_message(convert, message)


def _get_frame(message: Any) -> str:
    return message.header.frame_id if hasattr(message, "header") else ""
