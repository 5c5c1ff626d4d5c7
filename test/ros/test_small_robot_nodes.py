"""The localiser with range sensors, a gyro, tags and fixes, as a process, over DDS."""

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseStamped
from scenario_checks import (
    check_mat,
    check_vex,
    compute_position_errors,
    create_pose_recorder,
    run_scenario,
    wait_until_time,
)
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from topic_recorder import STARTUP_TIMEOUT_S, get_pose
from visualization_msgs.msg import MarkerArray

from mcl_py.ros.demo.scenario_parameters import ScenarioParameters
from mcl_py.ros.topics.endpoints import TF_QOS, message_factory
from mcl_py.sources.messages.parsing import get_stamp


def test_mat_scenario(client):
    recorder = create_pose_recorder(client)
    with run_scenario(ScenarioParameters.from_scenario("mat", {}, "localizer"), 3):
        recorder.wait_until(lambda: recorder.get_status() == "ambiguous", "the status ambiguous", STARTUP_TIMEOUT_S)
        response = client.call_service(Trigger, "wall_reset")
        assert not response.success and "give a start pose" in response.message
        check_mat(recorder)


def test_vex_scenario_with_wall_reset_and_blended_pose(client):
    recorder = create_pose_recorder(client)
    blended = client.collect_messages(PoseStamped, "blended_pose")
    with run_scenario(ScenarioParameters.from_scenario("vex", {}, "localizer"), 1, odometry_blend=0.2):
        check_vex(recorder)
        assert np.median(compute_position_errors(recorder, blended)) < 0.1


def test_ekf_with_tags_in_tf_broadcasts_after_they_leave_view(client):
    recorder = create_pose_recorder(client)
    tf = client.node.create_publisher(TFMessage, "/tf", TF_QOS)
    tags_visible = True

    def republish_as_tf(message):
        edges = [(marker.header.frame_id, f"tag36h11:{marker.id}", get_pose(marker)) for marker in message.markers]
        if tags_visible:
            tf.publish(message_factory.create_tf(get_stamp(message.markers[0]), edges))

    client.node.create_subscription(MarkerArray, "landmarks", republish_as_tf, 10)
    with run_scenario(
        ScenarioParameters.from_scenario("fastslam", {"method": "ekf"}, "localizer"), 4, landmark_topic="none"
    ):
        wait_until_time(recorder, 6)
        assert (
            recorder.get_status() == "tracking"
            and np.median(compute_position_errors(recorder, recorder.poses[-20:])) < 0.3
        )
        tags_visible = False
        last_stamp = get_stamp(recorder.poses[-1])
        recorder.wait_until(
            lambda: get_stamp(recorder.get_transforms("map")[-1]) > last_stamp + 6e9, "map→odom with no tag in view"
        )
        assert get_stamp(recorder.poses[-1]) < last_stamp + 3e9
