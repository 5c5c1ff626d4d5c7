"""Faults of drivers and of TF, which the message converter repairs or names."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import (
    MOUNT,
    START,
    convert_tf,
    create_drive_messages,
    create_header,
    create_message,
    create_odometry,
    create_quaternion,
    create_scan,
    create_tf,
    get_odometry_pose,
    get_true_pose,
    to_stamp,
)

from mcl_py.events import MAX_SENSORS, Odometry, Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.scan_segments import SegmentAssembler

DRIVE = create_drive_messages(60)
SCANS = [entry for entry in DRIVE if entry[0] == "/scan"]
LIDAR_ONLY = [DRIVE[0], *SCANS]


def convert_messages(messages, **params):
    """Return the converter, its odometry and its scans."""
    converter = MessageConverter(Params(**params))
    handlers = {
        "/tf": lambda message: convert_tf(converter, message, static=False),
        "/tf_static": lambda message: convert_tf(converter, message, static=True),
        "/odom": converter.convert_odometry,
        "/imu": converter.convert_imu,
        "/scan": converter.convert_scan,
    }
    events = [event for topic, message in messages for event in handlers[topic](message)]
    return converter, *([event for event in events if isinstance(event, kind)] for kind in (Odometry, Scan))


def interleave_messages(create_messages, mount=DRIVE[0]):
    """Return the mount, and each scan after the messages that `create_messages` returns for its time in seconds."""
    return [mount, *(entry for index, scan in enumerate(SCANS) for entry in [*create_messages(index / 10 + 0.1), scan])]


def create_tf_odometry(seconds, offset=0.0, parent="odom"):
    return "/tf", create_tf(seconds, parent, "base_link", Pose(offset) @ get_odometry_pose(seconds))


def clear_stamp(entry):
    topic, message = entry
    for part in getattr(message, "transforms", [message]):
        part.header.stamp.sec = part.header.stamp.nanosec = 0
    return topic, message


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (LIDAR_ONLY, "there is no odometry from 'odom' to 'base_link'"),
        ([("/tf_static", create_tf(0, "odom", "base_link", Pose())), *LIDAR_ONLY], "is static"),
        (interleave_messages(lambda seconds: [clear_stamp(create_tf_odometry(seconds))]), "stamped zero"),
        (
            interleave_messages(lambda seconds: [clear_stamp(("/odom", create_odometry(seconds, Pose())))]),
            "stamped zero",
        ),
    ],
)
def test_scans_pass_without_usable_odometry_and_the_cause_is_logged_once(messages, cause, caplog):
    converter, odometry, scans = convert_messages(messages)
    assert (odometry, [scan.mount for scan in scans]) == ([], [MOUNT] * len(SCANS))
    assert converter.odometry_from_lidar and converter.diagnose_blocker() is None
    assert len(caplog.records) == 1 and cause in caplog.text and cause in converter.faults.list_active_faults()[0]


def test_odometry_source_selects_the_lidar_or_the_wheels(caplog):
    _, odometry, scans = convert_messages(DRIVE, odometry_source="lidar")
    assert (odometry, len(scans), caplog.text) == ([], len(SCANS), "")
    converter, _, scans = convert_messages(LIDAR_ONLY, odometry_source="wheels")
    assert not scans and "there is no odometry" in converter.diagnose_blocker()


@pytest.mark.parametrize(("parent", "params"), [("odom_combined", {}), ("odom", {"base_frame_id": "chassis"})])
def test_lidar_odometry_does_not_hide_a_wrong_frame_name(parent, params):
    messages = interleave_messages(lambda seconds: [create_tf_odometry(seconds, parent=parent)])
    converter, _, scans = convert_messages(messages, **params)
    assert not scans and "check odom_frame_id, base_frame_id" in converter.diagnose_blocker()


def test_odometry_that_starts_late_replaces_the_lidar_odometry():
    converter, odometry, scans = convert_messages(
        interleave_messages(lambda seconds: [create_tf_odometry(seconds)] * (seconds > 3))
    )
    assert not converter.odometry_from_lidar and len(odometry) == 30 and len(scans) == len(SCANS)


@pytest.mark.parametrize("messages", [DRIVE[1:], SCANS], ids=["with odometry", "without TF"])
def test_lidar_without_mount_is_localized_in_its_own_frame(messages, caplog):
    _, _, scans = convert_messages(messages)
    assert [scan.mount for scan in scans] == [Pose()] * len(SCANS)
    assert len(caplog.records) == 1 and "'laser'" in caplog.text


def test_readings_in_frames_without_transform_expire_and_block_no_sensor():
    unknown_frame_scans = [("/scan", create_scan(0, f"unknown_{index}")) for index in range(MAX_SENSORS + 5)]
    converter, _, scans = convert_messages(unknown_frame_scans + create_drive_messages(110))
    assert (len(scans), converter.pending_count, converter.dropped_count) == (110, 0, len(unknown_frame_scans))
    assert converter.diagnose_blocker() is None and not converter.faults.list_active_faults()


def test_twist_is_integrated_if_the_pose_never_changes(caplog):
    def create_twist(seconds):
        message = create_odometry(seconds, Pose())
        message.twist.twist.linear = create_message("geometry_msgs/Vector3", 0.45, 0.0, 0.0)
        message.twist.twist.angular = create_message("geometry_msgs/Vector3", 0.0, 0.0, 0.3)
        return [("/odom", message)]

    _, odometry, _ = convert_messages(interleave_messages(create_twist))
    assert odometry[-1].pose == pytest.approx(START.to(get_true_pose(5.9)), abs=0.005)
    assert caplog.text.count("twist is integrated") == 1


def test_two_odometry_publishers_are_named(caplog):
    convert_messages(
        interleave_messages(lambda seconds: [create_tf_odometry(seconds), create_tf_odometry(seconds + 0.03, 0.2)])
    )
    assert caplog.text.count("two publishers") == 1


@pytest.mark.parametrize("topic", ["/tf", "/tf_static"])
def test_second_parent_of_the_base_is_named_and_ignored(topic, caplog):
    _, odometry, scans = convert_messages(
        interleave_messages(
            lambda seconds: [(topic, create_tf(seconds, "chassis", "base_link", Pose())), create_tf_odometry(seconds)]
        )
    )
    assert (len(odometry), len(scans)) == (60, 60)
    assert caplog.text.count("'base_link' has two parents in TF, 'chassis' and 'odom'") == 1


def test_tf_odometry_continues_after_a_small_backward_clock_step():
    times = [index / 10 for index in (*range(50), *range(20, 30))]
    _, odometry, _ = convert_messages(map(create_tf_odometry, times), base_frame_id="base_link")
    assert [event.stamp for event in odometry[-9:]] == [to_stamp(seconds) for seconds in times[-9:]]


@given(st.sampled_from([2, 3, 9, 12]), st.sampled_from([270, 360]), st.sampled_from([1, -1]), st.floats(-4, 4))
def test_segments_are_joined_into_whole_scans(segment_count, degrees, sign, angle_min):
    ranges = np.arange(1, 361, dtype=np.float32)
    step = sign * math.radians(degrees) / len(ranges)
    assembler = SegmentAssembler()
    scans = [
        assembler.add_scan(
            Scan(
                turn * 10**8 + first * 10**5,
                ranges[first:][: 360 // segment_count],
                angle_min + first * step,
                step,
                999,
            )
        )
        for turn in range(3)
        for first in range(0, 360, 360 // segment_count)
    ]
    _, *whole_scans = filter(None, scans)
    assert [scan.stamp for scan in whole_scans] == [0, 10**8]
    for scan in whole_scans:
        assert scan.ranges.tolist() == ranges.tolist() and scan.time_increment == pytest.approx(1e-4)


@given(st.floats(0.2, math.tau), st.lists(st.floats(-0.01, 0.01), min_size=2, max_size=6))
def test_whole_scans_pass_at_once_although_their_first_angle_jitters(field_of_view, jitters):
    assembler = SegmentAssembler()
    for index, jitter in enumerate(jitters):
        scan = Scan(index * 10**8, np.ones(100), jitter, field_of_view / 100, 9.0)
        assert assembler.add_scan(scan) is scan


@pytest.mark.parametrize("source", ["/tf", "/odom", "/imu"])
def test_floor_returns_are_removed_while_the_robot_pitches(source):
    def create_attitude(seconds):
        orientation = create_quaternion(1.0, pitch=0.1 * (seconds > 3))
        transform = create_tf_odometry(seconds)
        if source == "/tf":
            transform[1].transforms[0].transform.rotation = orientation
            return [transform]
        if source == "/odom":
            message = create_odometry(seconds, Pose(seconds))
            message.pose.pose.orientation = orientation
            return [("/odom", message)]
        vector = create_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0), np.zeros(9)
        header = create_header(seconds, "base_link")
        return [transform, ("/imu", create_message("sensor_msgs/Imu", header, orientation, np.zeros(9), *vector * 2))]

    mount = create_tf(0, "base_link", "laser", Pose())
    mount.transforms[0].transform.translation.z = 0.2
    messages = interleave_messages(create_attitude, ("/tf_static", mount))
    constant_ranges = np.full(180, 2.0, np.float32)  # straight ahead, that is where a pitch of 0.1 meets the floor
    _, _, scans = convert_messages(
        (topic, replace(message, ranges=constant_ranges) if topic == "/scan" else message)
        for topic, message in messages
    )
    assert (scans[25].ranges == 2).all()
    assert np.isnan(scans[35].ranges[80:100]).all()
    assert scans[35].ranges[[0, 45, 135]] == pytest.approx([2 * math.cos(0.1), 2, 2], abs=0.003)
