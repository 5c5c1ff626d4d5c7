"""Assertions on the small robots and on SLAM, which the process tests and the launch tests share."""

import math
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseArray, PoseStamped, PoseWithCovarianceStamped
from nav_msgs import msg as nav_msgs
from node_processes import run_node
from std_srvs.srv import Trigger
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder, get_pose
from visualization_msgs.msg import MarkerArray

from mcl_py.evaluation.run import Trajectory
from mcl_py.events import SECOND
from mcl_py.maps.landmark_file import load_landmarks
from mcl_py.maps.load import load_map
from mcl_py.ros.topics.endpoints import LATCHED_QOS
from mcl_py.sources.messages.parsing import get_stamp, grid_from_message

SENSOR_NAMES = "front", "left", "back", "right"


@contextmanager
def run_scenario(setup, speed, **params):
    """Run the two nodes of `setup` on a simulated clock, and yield the estimator's process."""
    clock_params = {"publish_clock": True, "real_time_factor": speed}
    remap_args = [arg for names in setup.get_simulator_remappings().items() for arg in ("-r", ":=".join(names))]
    estimator_params = {"use_sim_time": True, "random_seed": 1, **setup.get_estimator_params(), **params}
    with (
        run_node("simulator", setup.get_simulator_params() | clock_params, *remap_args),
        run_node(setup.executable, estimator_params) as process,
    ):
        yield process


def create_pose_recorder(client, pose_topic="amcl_pose"):
    """Return a recorder without the display topics, whose deserialization could not keep up with these robots."""
    recorder = TopicRecorder(client)
    for subscription in list(client.node.subscriptions):
        if subscription.topic_name in ("/particlecloud", "/hypotheses", "/amcl_pose", "/true_pose"):
            client.node.destroy_subscription(subscription)
    recorder.poses = client.collect_messages(PoseWithCovarianceStamped, pose_topic, 5000)
    recorder.true_poses = client.collect_messages(PoseStamped, "true_pose", 5000)
    return recorder


def create_slam_recorder(client):
    return create_pose_recorder(client, "pose")


def wait_until_time(recorder, time_s):
    """Wait for a pose `time_s` after the start. The simulated clock starts at 1 s."""
    recorder.wait_until(
        lambda: recorder.poses and get_stamp(recorder.poses[-1]) > (1 + time_s) * SECOND, "a pose", STARTUP_TIMEOUT_S
    )


def compute_position_errors(recorder, messages):
    """Return the position error in metres of each pose in `messages` whose ground truth was received."""
    stamps = np.array([get_stamp(message) for message in messages])
    positions = np.array([get_pose(message)[:2] for message in messages])
    recorder.wait_for_true_pose(stamps.max())
    truth = Trajectory.from_samples(
        (get_stamp(message), get_pose(message)) for message in recorder.true_poses
    ).interpolate_poses(stamps)
    distances = np.hypot(*(positions - truth[:, :2]).T)
    return distances[np.isfinite(distances)]


def wait_for_message(recorder, message_type, topic, qos=LATCHED_QOS):
    messages = []
    subscription = recorder.client.node.create_subscription(
        message_type, topic, lambda message: messages.append(message), qos
    )
    recorder.wait_until(lambda: messages, topic)
    recorder.client.node.destroy_subscription(subscription)
    return messages[0]


def get_marker_positions(markers, namespace):
    return np.array([get_pose(marker)[:2] for marker in markers.markers if marker.ns == namespace])


def request_save_map(recorder):
    response = recorder.client.call_service(Trigger, "save_map")
    assert response.success, response.message
    return Path(re.fullmatch("the map is saved as (.+)", response.message)[1])


def check_mat(recorder):
    """With one range sensor, a gyro and no initial position, the belief is first a band and then converges."""
    wait_until_time(recorder, 18)
    statuses = [message.data for message in recorder.statuses if message.data != "waiting"]
    assert statuses[:2] == ["ambiguous", "tracking"] and "lost" not in statuses
    assert max(compute_position_errors(recorder, recorder.poses[-10:])) < 0.1
    assert get_stamp(recorder.poses[0]) > 4 * SECOND, "a pose was confirmed while the robot could only be on a band"
    mat = load_map("mat")
    assert np.array_equal(
        grid_from_message(wait_for_message(recorder, nav_msgs.OccupancyGrid, "localization_map")).cells, mat.cells
    )
    assert np.allclose(
        get_marker_positions(wait_for_message(recorder, MarkerArray, "map_landmarks"), "landmarks"),
        mat.landmarks.positions,
    )


def check_vex(recorder):
    """Four range sensors are discovered automatically, and a wall reset reports on each."""
    wait_until_time(recorder, 3)
    assert (
        "tracking" in [message.data for message in recorder.statuses]
        and np.median(compute_position_errors(recorder, recorder.poses[-200:])) < 0.05
    )
    responses = []

    def request_reset():
        responses.append(recorder.client.call_service(Trigger, "wall_reset"))
        assert all(re.search(f"{name} (gave|was dropped: )", responses[-1].message) for name in SENSOR_NAMES), (
            responses[-1]
        )
        return responses[-1].success

    recorder.wait_until(request_reset, "a wall reset")
    assert np.median(compute_position_errors(recorder, recorder.wait_for_poses(400))) < 0.1
    stamps = [get_stamp(stamped) for stamped in recorder.get_transforms("map")]
    assert len(stamps) > 100 and 0 not in np.diff(stamps)


def check_slam_outputs(recorder, time_s, tolerance):
    paths = recorder.client.collect_messages(nav_msgs.Path, "slam_path", LATCHED_QOS)
    wait_until_time(recorder, time_s)
    cloud = wait_for_message(recorder, PoseArray, "particlecloud", 1)
    recorder.wait_until(lambda: paths and get_stamp(paths[-1]) > time_s * SECOND, "the path")
    assert (
        recorder.get_status() == "tracking"
        and np.median(compute_position_errors(recorder, recorder.poses[-30:])) < tolerance
    )
    assert min(np.array(recorder.poses[-1].pose.covariance)[[0, 7, 35]]) > 0
    assert {stamped.child_frame_id for stamped in recorder.get_transforms("map")} == {"odom"}
    path = paths[-1].poses
    assert get_stamp(path[0]) < 2 * SECOND
    assert np.median(compute_position_errors(recorder, path[-30:])) < tolerance
    center = np.median([(pose.position.x, pose.position.y) for pose in cloud.poses], axis=0)
    assert math.dist(center, recorder.wait_for_true_pose(get_stamp(cloud))[:2]) < 2 * tolerance


def check_landmarks(path, tolerance):
    """Each landmark is within `tolerance`, or within 3 standard deviations, as it may have been observed only once."""
    landmarks = load_landmarks(path)
    true_landmarks = load_map("fastslam").landmarks
    table = np.genfromtxt(path, delimiter=",", names=True)
    tolerances = np.maximum(tolerance, 3 * np.sqrt(table["cov_xx"] + table["cov_yy"]))
    assert len(landmarks) >= 5
    assert all(
        np.hypot(*(landmarks.positions - true_landmarks.positions[true_landmarks.get_rows(landmarks.ids)]).T)
        < tolerances
    )


def check_fastslam(recorder, tolerance=0.7):
    """Request a saved map and return its path. On return, the node has readings that are newer than the file."""
    check_slam_outputs(recorder, 8, tolerance)
    markers = wait_for_message(recorder, MarkerArray, "map_landmarks")
    assert len(get_marker_positions(markers, "ellipses")) == len(get_marker_positions(markers, "landmarks")) >= 5
    assert all(0 < marker.scale.x <= marker.scale.y < 5 for marker in markers.markers if marker.ns == "ellipses")
    path = request_save_map(recorder)
    check_landmarks(path, 2 * tolerance)
    recorder.wait_for_poses(5)
    return path
