import math
from dataclasses import replace

import numpy as np
import pytest

from mcl_py.errors import MapError, MclError
from mcl_py.events import SECOND, Calibration, Estimate, Range
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.load import load_map
from mcl_py.params import Params
from mcl_py.runtime.pose_corrections import OdometryBlender, WallResetter
from mcl_py.sources.namespaces import find_range_topics


def create_estimate(seconds, pose, odometry, reading=None, status="tracking"):
    gaussian = Gaussian.from_std(pose, 0.2, 0.01)
    return Estimate(*gaussian, status, 1.0, (), gaussian, Calibration(), round(seconds * SECOND), odometry, reading)


def create_range(seconds, name, distance, yaw):
    return Range(round(seconds * SECOND), distance, 2.0, mount=Pose(yaw=yaw), sensor=name)


def test_wall_reset_compensates_motion_and_drops_stale_readings():
    resetter = WallResetter()
    resetter.record_estimate(create_estimate(1.0, Pose(1.0, 1.0), Pose(), create_range(1.0, "left", 0.9, math.pi / 2)))
    resetter.record_estimate(create_estimate(2.0, Pose(1.0, 1.0), Pose(), create_range(2.0, "front", 1.0, 0.0)))
    resetter.record_estimate(
        create_estimate(2.1, Pose(1.1, 1.0), Pose(0.1), create_range(2.1, "back", math.inf, math.pi))
    )
    reset, initial_pose = resetter.compute_reset(load_map("mat"), Params(range_scales="front=0.9"))
    assert initial_pose.start.pose == pytest.approx((2 - 0.9 + 0.1, 1.0, 0.0)) and initial_pose.stamp == 2_100_000_000
    assert reset.dropped == {"back": "nothing is in its range", "left": "its last reading is older than 0.5 s"}
    x_std, y_std, _ = np.sqrt(initial_pose.start.covariance.diagonal())
    assert x_std < 0.05 and y_std == pytest.approx(0.2)


def test_wall_reset_requires_usable_reading_pose_and_rectangle():
    resetter = WallResetter()
    blocked_estimate = create_estimate(1, Pose(1.0, 1.0), Pose(), create_range(1, "front", 0.2, 0.0))
    resetter.record_estimate(blocked_estimate)
    reset, initial_pose = resetter.compute_reset(load_map("mat"), Params())
    assert initial_pose is None and "something may be in its way" in str(reset)
    with pytest.raises(MapError, match="rectangle"):
        resetter.compute_reset(load_map("fastslam"), Params())
    resetter.record_estimate(replace(blocked_estimate, confirmed=None))
    with pytest.raises(MclError, match="give a start pose"):
        resetter.compute_reset(load_map("mat"), Params())


@pytest.mark.parametrize(("status", "expects_restart"), [("tracking", False), ("lost", True)])
def test_consistent_tracked_pose_is_not_restarted(status, expects_restart):
    resetter = WallResetter()
    resetter.record_estimate(create_estimate(1, Pose(1.0, 1.0), Pose(), create_range(1, "front", 1.02, 0.0), status))
    reset, initial_pose = resetter.compute_reset(load_map("mat"), Params())
    assert reset.pose.x == pytest.approx(0.98) and bool(initial_pose) == expects_restart


def test_blend_applies_only_while_tracking_and_restarts_at_jump():
    blender = OdometryBlender()
    assert blender.blend_estimate(replace(create_estimate(0, Pose(), Pose()), confirmed=None), 0.25) is None
    assert blender.blend_estimate(create_estimate(0, Pose(1, 1), Pose()), 0.25) == (1, 1, 0)
    assert blender.blend_estimate(create_estimate(1, Pose(2, 1.2, 0.05), Pose(1)), 0.25) == pytest.approx((2, 1.05, 0))
    lost_estimate = create_estimate(2, Pose(2, 1.2, 0.05), Pose(1), status="lost")
    assert blender.blend_estimate(lost_estimate, 0.25) == pytest.approx((2, 1.05, 0))
    assert blender.blend_estimate(create_estimate(3, Pose(0, 0, 1), Pose(1)), 0.25) == (0, 0, 1)


@pytest.mark.parametrize(
    ("namespace", "odom_topic", "expected"),
    [
        ("/", "/odom", ["/sonar", "/range/left"]),
        ("/a", "/a/odom", ["/a/range/left"]),
        ("/", "/ab/odom", ["/sonar", "/range/left", "/ab/range"]),
    ],
)
def test_range_topics_of_other_namespaces_are_excluded(namespace, odom_topic, expected):
    graph = {topic: ["sensor_msgs/msg/Range"] for topic in ("/sonar", "/range/left", "/a/range/left", "/ab/range")}
    graph |= {topic: ["nav_msgs/msg/Odometry"] for topic in ("/odom", "/a/odom", "/ab/odom")}
    assert find_range_topics(graph, namespace, odom_topic) == expected
