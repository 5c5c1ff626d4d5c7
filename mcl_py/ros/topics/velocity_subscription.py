"""A subscription to `cmd_vel` that takes the message type of the topic's publishers."""

from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import Twist, TwistStamped

from mcl_py.ros.topics.endpoint_compatibility import get_type_name
from mcl_py.ros.topics.endpoints import Endpoints, create_sensor_qos

TOPIC = "cmd_vel"
POLL_PERIOD_S = 0.2


class VelocitySubscription:
    """Calls `callback` with each command as a `Twist`.

    Fast DDS allows a process one type per topic, so there is one subscription at a time. It starts as `TwistStamped`
    if `stamped` is true, and is replaced when only the other type has a publisher.
    """

    def __init__(self, endpoints: Endpoints, callback: Callable[[Any], object], *, stamped: bool) -> None:
        self._node = endpoints.node
        self._callback = callback
        self._message_type = TwistStamped if stamped else Twist
        self._other_type = Twist if stamped else TwistStamped
        self._endpoints = Endpoints(self._node)
        self._subscription = self._create_subscription()
        endpoints.on_close(self._endpoints.close)
        endpoints.create_timer(POLL_PERIOD_S, self._match_publisher_type)

    def _create_subscription(self) -> Any:
        return self._endpoints.create_subscription(self._message_type, TOPIC, self._on_message, create_sensor_qos(1))

    def _match_publisher_type(self) -> None:
        if self._subscription is None:
            self._subscription = self._create_subscription()
            return
        publishers = self._node.get_publishers_info_by_topic(self._subscription.topic_name)
        type_names = {publisher.topic_type for publisher in publishers}
        if get_type_name(self._other_type) in type_names and get_type_name(self._message_type) not in type_names:
            # The executor releases the old subscription after this callback, so the next call creates the new one.
            self._endpoints.close()
            self._subscription = None
            self._message_type, self._other_type = self._other_type, self._message_type

    def _on_message(self, message: Any) -> None:
        self._callback(message.twist if isinstance(message, TwistStamped) else message)
