"""Diagnoses faults in a node's inputs from the ROS graph and the stamps. Each message names a remedy."""

import re
from collections.abc import Iterator
from typing import Any

from mcl_py.events import MAX_SENSORS, Event, Heading, InitialPose, Odometry, Range, Scan
from mcl_py.ros.topics.endpoint_compatibility import find_incompatible_publishers, get_type_name
from mcl_py.ros.topics.timeout_monitor import TimeoutMonitor
from mcl_py.sources.clock_faults import diagnose_odometry_clock, diagnose_reading_clock

MAX_SUGGESTED_TOPICS = 5


class InputMonitor:
    """Tracks the arrival times and the stamps of odometry and readings."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._odometry_monitor = TimeoutMonitor()
        self._sensor_monitors: dict[str, TimeoutMonitor] = {}
        self._odometry_stamp: int | None = None
        self._reading_stamp: int | None = None

    def record_event(self, event: Event) -> None:
        if isinstance(event, Odometry):
            self._odometry_monitor.record_arrival()
            self._odometry_stamp = event.stamp
        elif not isinstance(event, Heading | InitialPose):
            self._reading_stamp = event.stamp
            monitors = self._sensor_monitors
            if isinstance(event, Scan | Range) and (event.sensor in monitors or len(monitors) < MAX_SENSORS):
                monitors.setdefault(event.sensor, TimeoutMonitor()).record_arrival()

    def diagnose_blocker(self) -> str | None:
        """Return why odometry does not cover the readings' stamps, or None."""
        if self._odometry_stamp is None or self._reading_stamp is None:
            return None
        if not self._odometry_monitor.is_alive:
            return "odometry has stopped; check the driver that publishes it"
        return diagnose_reading_clock(self._reading_stamp - self._odometry_stamp)

    def find_silent_sensors(self) -> Iterator[str]:
        """Yield a message for each lidar or range sensor that has timed out."""
        for sensor, monitor in self._sensor_monitors.items():
            if not monitor.is_alive:
                yield f"'{sensor}' has stopped sending; check it and its driver"

    def find_clock_faults(self) -> Iterator[str]:
        """Yield faults of the node's clock. The localiser uses only stamps, but its consumers need the clock."""
        clock = self._node.get_clock()
        now = clock.now().nanoseconds
        if clock.ros_time_is_active and not (now and self._node.count_publishers("/clock")):
            yield "use_sim_time is true, but /clock has no messages; play the bag with --clock, or set it to false"
        elif self._odometry_stamp and self._odometry_monitor.is_alive:
            yield from filter(None, [diagnose_odometry_clock(self._odometry_stamp - now, "this node's clock")])


def find_graph_faults(node: Any, blocker: str) -> Iterator[str]:
    """Yield the incompatible publishers, and alternatives to each unpublished topic that `blocker` names."""
    yield from dict.fromkeys(find_incompatible_publishers(node))
    named_topics = re.findall(r"/[\w/]+", blocker)
    graph = node.get_topic_names_and_types()
    own_topics = [publisher.topic_name for publisher in node.publishers]
    for subscription in node.subscriptions:
        topic = subscription.topic_name
        type_name = get_type_name(subscription.msg_type)
        has_remote_publisher = len(node.get_publishers_info_by_topic(topic)) > own_topics.count(topic)
        if topic not in named_topics or has_remote_publisher or "Marker" in type_name:  # most markers are displays
            continue
        alternatives = [
            name
            for name, type_names in graph
            if type_name in type_names and name not in own_topics and node.count_publishers(name)
        ]
        if alternatives:
            yield f"{subscription.msg_type.__name__} is published on {', '.join(alternatives[:MAX_SUGGESTED_TOPICS])}"
