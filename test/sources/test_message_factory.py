import math

import numpy as np
import pytest
from rosbags.rosbag2 import Reader
from rosbags.typesys import Stores, get_typestore

from mcl_py.events import SECOND, Heading, InitialPose, Landmarks, Odometry, Range, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import Grid
from mcl_py.sources.bags.writer import create_bag, create_empty_message
from mcl_py.sources.messages.imu import ImuHeadingEstimator
from mcl_py.sources.messages.landmark_observations import observations_from_markers
from mcl_py.sources.messages.message_factory import MessageFactory
from mcl_py.sources.messages.parsing import (
    grid_from_message,
    initial_pose_from_message,
    range_from_message,
    scan_from_message,
)

STAMP = 1_800_000_000 * SECOND + 7
TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
GRID = Grid(np.array([[0, 100, -1], [100, 0, 0]]), 0.05, Pose(-1, 2, 0.5))
SCAN = Scan(STAMP, np.array([1.5, np.inf, -np.inf]), -1.0, 0.5, 12.0, 0.125, 0.25, Pose(0.1, 0, 1))


@pytest.fixture(params=["rosbags", "rclpy"])
def library(request):
    """A message factory, and a function that serializes and deserializes a message with the same library."""
    if request.param == "rosbags":
        return MessageFactory(create_empty_message), lambda message: TYPESTORE.deserialize_cdr(
            TYPESTORE.serialize_cdr(message, message.__msgtype__), message.__msgtype__
        )
    cdr = pytest.importorskip("rclpy.serialization")

    def create_empty(message_type):
        module, _, name = message_type.replace("/", ".").rpartition(".")
        return getattr(pytest.importorskip(module), name)()

    return MessageFactory(create_empty), lambda message: cdr.deserialize_message(
        cdr.serialize_message(message), type(message)
    )


def test_odometry_has_pose_frames_and_velocity(library):
    factory, round_trip = library
    previous = Odometry(STAMP - SECOND // 2, Pose(1, 1, math.pi / 2))
    current = Odometry(STAMP, Pose(1, 2, math.pi))
    message = round_trip(factory.create_odometry(current, "odom", "base", previous))
    pose = message.pose.pose
    twist = message.twist.twist
    assert (message.header.stamp.sec, message.header.stamp.nanosec) == (1_800_000_000, 7)
    assert (message.header.frame_id, message.child_frame_id) == ("odom", "base")
    assert (pose.position.x, pose.position.y, pose.orientation.z, pose.orientation.w) == pytest.approx((1, 2, 1, 0))
    assert (twist.linear.x, twist.linear.y, twist.angular.z) == pytest.approx((2, 0, math.pi))


def test_range_heading_and_landmarks_round_trip(library):
    factory, round_trip = library
    reading = Range(STAMP, math.inf, 2.0, 0.25, 0.125, sensor="left")
    assert range_from_message(round_trip(factory.create_range(reading))) == reading
    assert ImuHeadingEstimator().estimate_heading(
        round_trip(factory.create_imu(Heading(STAMP, 2.0), "base")), np.eye(4)
    ).yaw == pytest.approx(2)
    sent = Landmarks(STAMP, np.array([4, -1]), np.array([2.0, 3.0]), np.array([0.5, -1.0]), sensor="camera")
    (points,) = observations_from_markers(round_trip(factory.create_landmark_markers(sent)))
    received = points.to_landmarks("range_bearing", np.eye(4))
    assert (received.stamp, received.sensor, received.ids.tolist()) == (STAMP, "camera", [4, -1])
    assert (*received.ranges, *received.bearings) == pytest.approx((2, 3, 0.5, -1))


def test_scan_round_trip(library):
    factory, round_trip = library
    message = round_trip(factory.create_scan(SCAN))
    received = scan_from_message(message)
    assert (message.angle_max, received.ranges.tolist()) == (0, SCAN.ranges.tolist())
    assert vars(received) | {"ranges": None} == vars(SCAN) | {"ranges": None, "mount": Pose()}


def test_grid_round_trip(library):
    factory, round_trip = library
    received = grid_from_message(round_trip(factory.create_grid(GRID, STAMP, "map")))
    assert received.cells.tolist() == GRID.cells.tolist()
    assert (received.resolution, *received.origin) == pytest.approx((0.05, -1, 2, 0.5))


def test_covariance_fills_planar_entries(library):
    factory, round_trip = library
    covariance = np.array([[4, 1, 2], [1, 5, 3], [2, 3, 6]])
    message = round_trip(factory.create_pose_with_covariance(Gaussian(Pose(1, 2, 3), covariance), STAMP, "map"))
    assert [message.pose.covariance[k] for k in (0, 1, 5, 7, 11, 14, 35)] == [4, 1, 2, 5, 3, 0, 6]
    assert initial_pose_from_message(message, "map").start.pose == pytest.approx((1, 2, 3))


def test_transforms_keep_their_order(library):
    factory, round_trip = library
    message = round_trip(factory.create_tf(STAMP, [("a", "b", Pose(1, 0, 0)), ("b", "c", Pose(2, 0, 0))]))
    edges = [(item.header.frame_id, item.child_frame_id, item.transform.translation.x) for item in message.transforms]
    assert edges == [("a", "b", 1), ("b", "c", 2)]


def test_bag_has_all_topics_and_latches_static_ones(tmp_path):
    with create_bag(tmp_path / "bag") as bag:
        bag.write_grid(STAMP, GRID)
        bag.write_truth(STAMP, Pose())
        for event in (Odometry(STAMP, Pose()), SCAN, SCAN, InitialPose(STAMP, Gaussian.from_std(Pose(), 1, 1))):
            bag.write_event(STAMP, event)
    with Reader(tmp_path / "bag") as reader:
        counts = {item.topic: item.msgcount for item in reader.connections}
        latched = {item.topic for item in reader.connections if item.ext.offered_qos_profiles}
    assert counts == {
        "/scan": 2,
        **dict.fromkeys(["/map", "/true_pose", "/tf", "/tf_static", "/odom", "/initialpose"], 1),
    }
    assert latched == {"/map", "/tf_static"}
