"""`amcl` beside endpoints whose QoS or type is incompatible with its own."""

import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from mcl_py.ros.topics.endpoints import Endpoints, create_sensor_qos

CYCLE_COUNT = 20


def test_cleanup_with_pending_qos_events_does_not_crash(amcl):
    amcl.start(None)
    amcl.reset()
    endpoints = Endpoints(amcl.client.node)
    for _ in range(CYCLE_COUNT):
        amcl.change_state("configure")
        # The node discovers these two while it handles `cleanup`, so their QoS events are queued behind it.
        endpoints.create_publisher(PoseWithCovarianceStamped, "initialpose", create_sensor_qos(1))
        endpoints.create_subscription(
            String, "localization_status", print, QoSProfile(depth=1, deadline=Duration(seconds=1))
        )
        amcl.change_state("cleanup")
        endpoints.close()
    assert amcl.get_state().label == "unconfigured" and "Traceback" not in amcl.read_log()


def test_mismatches_are_logged_once(amcl):
    recorder = amcl.start()
    endpoints = Endpoints(amcl.client.node)
    endpoints.create_publisher(TFMessage, "/tf", create_sensor_qos(1))
    endpoints.create_publisher(PoseWithCovarianceStamped, "initialpose", create_sensor_qos(1))
    endpoints.create_subscription(String, "particlecloud", print, 1)
    endpoints.create_subscription(
        String, "localization_status", print, QoSProfile(depth=1, deadline=Duration(seconds=1))
    )
    expected = [
        "]: /client publishes /tf as best effort",
        "]: /client subscribes to /particlecloud as std_msgs/msg/String, not geometry_msgs/msg/PoseArray",
        "]: /client subscribes to /localization_status with an incompatible QoS (Subscription has a deadline",
    ]
    recorder.wait_until(lambda: all(message in amcl.read_log() for message in expected), "the warnings")
    assert [amcl.read_log().count(message) for message in expected] == [1, 1, 1]
    assert amcl.read_log().count("subscribes to") == 2  # the compatible subscriptions of `watch` are not reported
    assert "/initialpose" not in amcl.read_log()  # the best-effort subscription receives it
