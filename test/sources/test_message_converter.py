import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import (
    MOUNT,
    convert_tf,
    create_drive_messages,
    create_odometry,
    create_scan,
    create_tf,
    get_odometry_pose,
    to_stamp,
)

from mcl_py.errors import MessageError
from mcl_py.events import Odometry, Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.pending_readings import MAX_PENDING_READINGS


def convert_messages(converter, messages):
    events = []
    for topic, message in messages:
        if topic.startswith("/tf"):
            events += convert_tf(converter, message, topic == "/tf_static")
        else:
            events += converter.convert_odometry(message) if topic == "/odom" else converter.convert_scan(message)
    return [item for item in events if isinstance(item, Odometry)], [item for item in events if isinstance(item, Scan)]


def create_tf_motion(parent="odom", child="base_link", seconds=(0, 0.4, 0.8, 1.2)):
    return [("/tf", create_tf(item, parent, child, Pose(item))) for item in seconds]


@pytest.mark.parametrize("missing", ["/odom", "/tf", None])
def test_tf_or_topic_alone_gives_all_odometry_and_scans(missing):
    converter = MessageConverter(Params())
    odometry, scans = convert_messages(converter, [item for item in create_drive_messages(10) if item[0] != missing])
    assert [item.stamp for item in odometry] == [to_stamp(index / 20) for index in range(21)]
    assert odometry[-1].pose == pytest.approx(get_odometry_pose(1.0))
    assert [item.mount for item in scans] == [MOUNT] * 10
    assert (converter.odom_frame, converter.base_frame, converter.odometry_from_tf) == (
        "odom",
        "base_link",
        missing != "/tf",
    )
    assert converter.diagnose_blocker() is None


@given(st.lists(st.booleans(), min_size=20, max_size=20))
def test_result_is_independent_of_tf_and_topic_order(topic_first):
    messages = [
        ("/tf_static", create_tf(0, "footprint", "base_link", Pose(0.1))),
        ("/scan", create_scan(0, "base_link")),
    ]
    for index, is_topic_first in enumerate(topic_first):
        pair = [
            ("/tf", create_tf(index / 20, "odom", "footprint", Pose(index))),
            ("/odom", create_odometry(index / 20, Pose(-index))),
        ]
        messages += pair[::-1] if is_topic_first else pair
    converter = MessageConverter(Params())
    odometry, _ = convert_messages(converter, messages)
    assert converter.base_frame == "base_link"
    assert [item.pose.x for item in odometry] == pytest.approx(np.arange(20) + 0.1)


def test_late_tf_replaces_topic_odometry():
    converter = MessageConverter(Params())
    topic = [("/odom", create_odometry(seconds, Pose(9))) for seconds in (0, 1, 2, 3)]
    odometry, _ = convert_messages(converter, [*topic[:3], *create_tf_motion(seconds=(1.5, 2.5)), topic[3]])
    assert [item.pose.x for item in odometry] == [9, 9, 9, 2.5]


def test_topic_odometry_is_transformed_to_base_frame():
    converter = MessageConverter(Params(base_frame_id="/axle"))
    messages = [
        ("/odom", create_odometry(seconds, Pose(1, 0, math.pi / 2), "/wheel_odom", "/base_link")) for seconds in (0, 1)
    ]
    odometry, _ = convert_messages(
        converter, [("/tf_static", create_tf(0, "/base_link", "/axle", Pose(0.5))), *messages]
    )
    assert odometry[0].pose == pytest.approx((1, 0.5, math.pi / 2))
    assert converter.odom_frame == "wheel_odom"


def test_base_frame_is_the_odom_child_with_the_lidar():
    converter = MessageConverter(Params())
    convert_messages(
        converter,
        [
            *create_tf_motion(child="a_tag"),
            *create_tf_motion(),
            *create_drive_messages(0)[:1],
            ("/scan", create_scan(1)),
        ][::-1],
    )
    assert converter.base_frame == "base_link"


def test_transforms_from_global_frame_are_ignored():
    messages = []
    for entry in create_drive_messages(10):
        messages += [entry, *create_tf_motion("map", "odom", [1]), *create_tf_motion("map", "base_link", [1])]
    assert (
        convert_messages(MessageConverter(Params()), messages)[0]
        == convert_messages(MessageConverter(Params()), create_drive_messages(10))[0]
    )


@pytest.mark.parametrize(("roll", "pitch", "mirrored"), [(0, 0, False), (math.pi, 0, True), (0, math.pi, True)])
def test_ray_directions_follow_3d_mount(roll, pitch, mirrored):
    mount = ("/tf_static", create_tf(0, "base_link", "laser", Pose(0.1, 0.2, 1.0), roll=roll, pitch=pitch))
    _, (scan,) = convert_messages(MessageConverter(Params()), [mount, *create_tf_motion(), ("/scan", create_scan(1))])
    sensor_angle = -math.pi + 20 * math.tau / 180
    expected = Pose(yaw=1.0).transform_points(
        math.cos(sensor_angle) * math.cos(pitch), math.sin(sensor_angle) * math.cos(roll)
    )
    direction = scan.mount.yaw + scan.angle_min + 20 * scan.angle_increment
    assert (math.cos(direction), math.sin(direction)) == pytest.approx(expected, abs=1e-5)
    assert (scan.angle_increment < 0) == mirrored


def test_scan_waits_for_moving_mount_until_timeout():
    converter = MessageConverter(Params())
    servo = [("/tf", create_tf(seconds, "base_link", "laser", Pose(yaw=0.1 * seconds))) for seconds in (0, 0.5, 1.5)]
    assert convert_messages(converter, [*create_tf_motion(), *servo[:2], ("/scan", create_scan(1))])[1] == []
    assert convert_messages(converter, servo[2:])[1][0].mount.yaw == pytest.approx(0.1)
    assert [
        item.stamp for item in convert_messages(converter, [("/scan", create_scan(2)), ("/scan", create_scan(3))])[1]
    ] == [to_stamp(2)]


def test_missing_mount_is_bounded_diagnosed_and_blocks_no_other_sensor():
    converter = MessageConverter(Params())
    _, scans = convert_messages(
        converter, [("/scan", create_scan(0, "rear"))] * (MAX_PENDING_READINGS + 3) + create_drive_messages(10)
    )
    assert (len(scans), converter.pending_count, converter.dropped_count) == (10, MAX_PENDING_READINGS, 3)
    assert "no transform from 'base_link' to 'rear'" in converter.diagnose_blocker()


def test_tilted_lidar_is_skipped_with_one_warning(caplog):
    converter = MessageConverter(Params())
    _, scans = convert_messages(
        converter, [("/tf_static", create_tf(0, "base_link", "laser", MOUNT, roll=1.5)), *create_drive_messages(5)[1:]]
    )
    assert (scans, converter.dropped_count, caplog.text.count("tilted")) == ([], 5, 1)


def test_clock_reset_keeps_static_transforms():
    converter = MessageConverter(Params())
    odometry, scans = convert_messages(
        converter,
        [*create_drive_messages(0)[:1], *create_tf_motion(seconds=(100, 101, 0, 0.1)), ("/scan", create_scan(0.05))],
    )
    assert [item.pose.x for item in odometry] == [100, 101, 0, 0.1]
    assert len(scans) == 1


def test_invalid_transform_does_not_discard_its_message():
    converter = MessageConverter(Params(base_frame_id="base_link"))
    message = create_tf(0, "base_link", "wheel", Pose(math.nan))
    with pytest.raises(MessageError, match="wheel"):
        convert_tf(converter, message, False)
    message.transforms += create_tf(0, "odom", "base_link", Pose(1)).transforms
    assert convert_tf(converter, message, False) == [Odometry(to_stamp(0), Pose(1))]


frames = st.sampled_from(["odom", "base_link", "laser", "map", ""])
times = st.integers(0, 12)
arbitrary_poses = st.builds(Pose, st.floats(), st.just(0.0), st.floats(-4, 4))
any_message = st.one_of(
    st.tuples(st.sampled_from(["/tf", "/tf_static"]), st.builds(create_tf, times, frames, frames, arbitrary_poses)),
    st.tuples(st.just("/odom"), st.builds(create_odometry, times, arbitrary_poses, frames, frames)),
    st.tuples(st.just("/scan"), st.builds(create_scan, times, frames)),
)


@given(st.lists(any_message, max_size=25))
def test_arbitrary_messages_give_finite_events_or_message_error(messages):
    converter = MessageConverter(Params())
    for entry in messages:
        with suppress(MessageError):
            odometry, scans = convert_messages(converter, [entry])
            assert np.isfinite([item.pose for item in odometry] + [item.mount for item in scans]).all()
