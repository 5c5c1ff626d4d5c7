"""Unit tests of the nodes' components, without a ROS process."""

import logging
from itertools import filterfalse
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseArray
from rclpy.serialization import deserialize_message
from topic_recorder import to_planar_pose

from mcl_py import __version__
from mcl_py.events import SECOND, Calibration, Estimate, Hypothesis, Landmarks, Odometry, Range
from mcl_py.geometry import Gaussian, Pose
from mcl_py.params import Params
from mcl_py.ros.nodes.load_shedding import LoadShedder
from mcl_py.ros.topics import log_forwarding
from mcl_py.ros.topics.displays import BeliefDisplays, PathDisplay, serialize_pose_array
from mcl_py.ros.topics.outputs import PoseOutputs
from mcl_py.ros.topics.timeout_monitor import TimeoutMonitor
from mcl_py.ros.topics.transform_broadcaster import TransformBroadcaster
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.parsing import get_stamp

ROOT = Path(__file__).parents[2]


@given(st.text("abcdefghé/_", max_size=12), st.integers(0, 20), st.integers(0, 2**60))
def test_serialized_pose_array_round_trips_through_rclpy(frame, count, stamp):
    poses = np.random.default_rng(count).uniform(-3, 3, (3, count))
    message = deserialize_message(serialize_pose_array(poses, stamp, frame), PoseArray)
    assert (message.header.frame_id, get_stamp(message)) == (frame, stamp)
    parsed_poses = [to_planar_pose(pose.position, pose.orientation) for pose in message.poses]
    np.testing.assert_allclose(np.reshape(parsed_poses, (-1, 3)), poses.T)


@pytest.mark.parametrize(("last_x", "expected_count"), [(0.3, 4), (5.0, 1)])
def test_path_restarts_at_a_jump(last_x, expected_count):
    endpoints = mock.Mock()
    path = PathDisplay(endpoints, "path", "map")
    for index, x in enumerate([0.0, 0.1, 0.2, last_x]):
        path.add_pose(Pose(x), index * SECOND // 10, 1.0)
    _, publish_path = endpoints.create_timer.call_args.args
    publish_path()
    assert len(endpoints.create_publisher().publish.call_args.args[0].poses) == expected_count


@pytest.mark.parametrize(("position_std", "expected_labels"), [(0.05, ["100%"]), (0.6, [])])
def test_diffuse_hypothesis_has_no_probability_label(position_std, expected_labels):
    endpoints = mock.Mock()
    estimator = mock.Mock(cloud=lambda: (np.zeros((3, 1)), np.ones(1)))
    hypotheses = [Hypothesis(*Gaussian.from_std(Pose(), position_std, 0.1), 1.0)]
    estimate = mock.Mock(status="ambiguous", stamp=0, hypotheses=hypotheses)
    BeliefDisplays(endpoints, "map").publish_estimate(estimate, estimator)
    markers = endpoints.create_publisher().publish.call_args.args[0].markers
    assert [marker.text for marker in markers if marker.text] == expected_labels


def test_similar_warnings_are_throttled():
    ros_logger = mock.Mock()
    logger = logging.Logger("throttled")
    logger.addHandler(log_forwarding.RosHandler(ros_logger))
    for now, text in [(0, "jumped 1.5 m"), (1, "jumped -20 m"), (2, "no map"), (11, "jumped 3 m"), (11, "no map")]:
        with mock.patch("time.monotonic", return_value=now):
            logger.warning(text)
    assert [call.args[0] for call in ros_logger.warning.call_args_list] == ["jumped 1.5 m", "no map", "jumped 3 m"]


def test_load_shedder_skips_slow_readings_but_keeps_newest_per_sensor():
    readings = [Range(stamp, 1.0, 4.0, sensor="front" if stamp else "rear") for stamp in range(100)]
    with mock.patch("time.monotonic", return_value=0.0) as clock:
        shedder = LoadShedder()
        for cost_s, expected in [(0.3, [0, 1, 2, 3, 99]), (0.005, list(range(100)))]:
            used_stamps = []
            with shedder.track_batch(readings):
                for reading in filterfalse(shedder.should_skip, readings):
                    used_stamps.append(reading.stamp)
                    clock.return_value += cost_s
            assert used_stamps == expected
            clock.return_value += 1


@pytest.mark.parametrize(("arrival_times", "expected_alive"), [([1, 2, 600], False), ([1, 6, 11], True)])
def test_timeout_grows_only_with_a_consistently_long_period(arrival_times, expected_alive):
    monitor = TimeoutMonitor()
    with mock.patch("time.monotonic") as clock:
        for clock.return_value in arrival_times:
            monitor.record_arrival()
        clock.return_value += 6
        assert monitor.is_alive == expected_alive


@pytest.mark.parametrize(
    ("odometry", "travel"),
    [([0.4, 0.4, 0.0, 0.1], 0.1), ([0.4, 1.1, 1.8, 2.5], 2.1)],
    ids=["a reset close to zero", "slow messages"],
)
def test_tf_follows_odometry_without_landmarks(odometry, travel):
    endpoints = mock.Mock()
    params = Params()
    estimate_gaussian = Gaussian.from_std(Pose(5.0, 3.0), 0.1, 0.1)
    outputs = PoseOutputs(endpoints, "pose", TransformBroadcaster(endpoints, params, MessageConverter(params)))
    pipeline = Pipeline(mock.Mock(), params)
    for second, x in enumerate(odometry):
        pipeline.push(Odometry(second * SECOND, Pose(x)))
        outputs.publish_dead_reckoning(pipeline)
        if not second:
            tags = Landmarks(0, *np.ones((3, 1)))
            outputs.publish_estimate(
                Estimate(*estimate_gaussian, "tracking", 1.0, (), estimate_gaussian, Calibration(), 0, Pose(x), tags)
            )
    (stamped,) = endpoints.create_publisher().publish.call_args.args[0].transforms
    assert get_stamp(stamped) == 4 * SECOND
    assert to_planar_pose(stamped.transform.translation, stamped.transform.rotation) @ Pose(x) == pytest.approx(
        (5 + travel, 3, 0)
    )


def test_example_parameters_equal_defaults():
    values = yaml.safe_load((ROOT / "config/localizer.yaml").read_text())["/**/localizer"]["ros__parameters"]
    values |= {f"initial_pose.{name}": value for name, value in values.pop("initial_pose").items()}
    assert Params().updated(values) == Params(scan_topic="scan", odom_topic="odom")


def test_package_xml_version_matches():
    assert f"<version>{__version__}</version>" in (ROOT / "package.xml").read_text()
