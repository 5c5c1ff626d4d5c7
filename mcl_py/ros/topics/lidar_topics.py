"""Subscribes to each lidar's topic with the message type that its publisher uses."""

import logging
from collections.abc import Callable
from typing import Any

from sensor_msgs.msg import LaserScan, MultiEchoLaserScan, PointCloud2

from mcl_py.params import Params
from mcl_py.ros.topics.endpoint_compatibility import get_type_name

log = logging.getLogger(__name__)

MESSAGE_TYPES = {get_type_name(kind): kind for kind in (LaserScan, MultiEchoLaserScan, PointCloud2)}
MIN_SILENT_UPDATE_COUNT = 6  # without any sensor's publisher, before another lidar topic is searched for


class LidarTopics:
    """`subscribe` takes a message type and a topic, and returns the subscription."""

    def __init__(self, node: Any, params: Params, subscribe: Callable[[type, str], Any]) -> None:
        self._node = node
        self._subscribe = subscribe
        self._is_automatic = params.scan_topic_names is None
        topics = ["scan"] if params.scan_topic_names is None else params.scan_topic_names
        subscriptions = [subscribe(LaserScan, topic) for topic in topics]
        self._subscriptions = {subscription.topic_name: subscription for subscription in subscriptions}
        self.message_types: dict[str, type] = dict.fromkeys(self._subscriptions, LaserScan)  # by resolved topic name
        self._fallback: Any = None  # the subscription that stands in for `scan`
        self._silent_update_count = 0

    def update_subscriptions(self, has_sensor_publisher: bool) -> None:
        """Follow the publishers' types. Without any sensor, use the only lidar topic unless it is a `LaserScan`."""
        for topic, message_type in self.message_types.items():
            if topic not in self._subscriptions:
                self._subscriptions[topic] = self._subscribe(message_type, topic)
            elif (published_types := self._find_message_types(topic)) and message_type not in published_types:
                # A topic has one type in each process, and the executor releases the old subscription only after this
                # callback. So the new one is created by the next call.
                self._node.destroy_subscription(self._subscriptions.pop(topic))
                self.message_types[topic] = published_types[0]
        self._silent_update_count = 0 if has_sensor_publisher else self._silent_update_count + 1
        if self._fallback and has_sensor_publisher:
            self._node.destroy_subscription(self._fallback)
            self._fallback = None
        elif self._is_automatic and not self._fallback and self._silent_update_count >= MIN_SILENT_UPDATE_COUNT:
            self._subscribe_to_only_lidar()

    def list_published_topics(self) -> list[str]:
        """Return the published topics of any lidar type in the node's namespace."""
        prefix = self._node.get_namespace().rstrip("/") + "/"
        return [
            topic
            for topic, type_names in self._node.get_topic_names_and_types()
            if topic.startswith(prefix) and MESSAGE_TYPES.keys() & {*type_names} and self._find_message_types(topic)
        ]

    def _subscribe_to_only_lidar(self) -> None:
        topics = self.list_published_topics()
        message_types = self._find_message_types(topics[0]) if len(topics) == 1 else []
        if message_types and message_types[0] is not LaserScan:
            log.info("reading the %s on %s", message_types[0].__name__, topics[0])
            self._fallback = self._subscribe(message_types[0], topics[0])

    def _find_message_types(self, topic: str) -> list[type]:
        type_names = {publisher.topic_type for publisher in self._node.get_publishers_info_by_topic(topic)}
        return [message_type for name, message_type in MESSAGE_TYPES.items() if name in type_names]
