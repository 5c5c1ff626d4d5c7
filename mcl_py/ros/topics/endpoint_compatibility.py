"""Finds remote endpoints whose type or QoS does not match a node's, from the ROS graph instead of QoS events."""

import logging
from collections import Counter
from collections.abc import Iterator
from copy import copy
from typing import Any

from rclpy.duration import Duration, Infinite
from rclpy.qos import DurabilityPolicy, QoSCompatibility, ReliabilityPolicy, qos_check_compatible

from mcl_py.ros.topics.endpoints import Endpoints

log = logging.getLogger(__name__)

CHECK_PERIOD_S = 2.0


def get_type_name(message_type: type) -> str:
    """Return the name that the graph uses for `message_type`, such as `geometry_msgs/msg/Twist`."""
    return f"{message_type.__module__.split('.')[0]}/msg/{message_type.__name__}"


def find_incompatible_publishers(node: Any) -> Iterator[str]:
    """Yield a message for each publisher that a subscription of `node` cannot receive."""
    subscription_counts = Counter(subscription.topic_name for subscription in node.subscriptions)
    for subscription in node.subscriptions:
        topic = subscription.topic_name
        requested = subscription.qos_profile
        type_name = get_type_name(subscription.msg_type)
        has_fallback = subscription_counts[topic] > 1  # `initialpose` has a reliable and a best-effort subscription
        for publisher in node.get_publishers_info_by_topic(topic):
            name = _get_node_name(publisher)
            offered = publisher.qos_profile
            if publisher.topic_type != type_name:
                remedy = "convert it, or use another topic"
                yield f"{name} publishes {publisher.topic_type} on {topic}, not {type_name}; {remedy}"
            elif has_fallback or not (reason := _describe_qos_error(offered, requested)):
                continue
            elif (requested.durability, offered.durability) == (
                DurabilityPolicy.TRANSIENT_LOCAL,
                DurabilityPolicy.VOLATILE,
            ):
                yield f"{name} publishes {topic} as volatile; make its QoS transient local"
            elif (requested.reliability, offered.reliability) == (
                ReliabilityPolicy.RELIABLE,
                ReliabilityPolicy.BEST_EFFORT,
            ):
                yield f"{name} publishes {topic} as best effort; make its QoS reliable"
            else:
                yield f"{name} publishes {topic} with an incompatible QoS ({reason}); change its QoS"


def find_incompatible_subscriptions(node: Any) -> Iterator[str]:
    """Yield a message for each subscription that cannot receive from a publisher of `node`."""
    for publisher in node.publishers:
        topic = publisher.topic_name
        type_name = get_type_name(publisher.msg_type)
        for subscription in node.get_subscriptions_info_by_topic(topic):
            name = _get_node_name(subscription)
            if subscription.topic_type != type_name:
                yield f"{name} subscribes to {topic} as {subscription.topic_type}, not {type_name}; change its type"
            elif reason := _describe_qos_error(publisher.qos_profile, subscription.qos_profile):
                yield f"{name} subscribes to {topic} with an incompatible QoS ({reason}); change its QoS"


class CompatibilityMonitor:
    """Logs each mismatch once, when two consecutive checks have found it, so that transient ones are not logged."""

    def __init__(self, endpoints: Endpoints) -> None:
        self._node = endpoints.node
        self._previous: set[str] = set()
        self._logged: set[str] = set()
        endpoints.create_timer(CHECK_PERIOD_S, self._log_mismatches)

    def _log_mismatches(self) -> None:
        current = {*find_incompatible_publishers(self._node), *find_incompatible_subscriptions(self._node)}
        persistent = current & self._previous
        for message in sorted(persistent - self._logged):
            log.warning("%s", message)
        self._previous = current
        self._logged = persistent


def _get_node_name(endpoint_info: Any) -> str:
    return f"{endpoint_info.node_namespace.rstrip('/')}/{endpoint_info.node_name}"


def _describe_qos_error(offered: Any, requested: Any) -> str:
    """Return the middleware's reason why the two profiles do not match, or "" if they do."""
    requested = copy(requested)
    for policy in ("deadline", "liveliness_lease_duration"):
        if getattr(requested, policy) == Infinite:  # the graph reports an unset duration as infinite, not as zero
            setattr(requested, policy, Duration())
    compatibility, reason = qos_check_compatible(offered, requested)
    return reason.replace("ERROR: ", "").rstrip("; ") if compatibility == QoSCompatibility.ERROR else ""
