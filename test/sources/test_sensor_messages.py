"""Range, IMU, landmark and pose fix messages, through the converter and from bags."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import (
    convert_tf,
    create_drive_messages,
    create_initial_pose,
    create_odometry,
    create_quaternion,
    create_tf,
    to_stamp,
    write_bag,
)

from mcl_py.errors import MessageError, ParameterError, RecordingError
from mcl_py.events import ORIGIN, Landmarks, Odometry, PoseFix, Range, Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.bags.writer import create_empty_message
from mcl_py.sources.load import open_recording
from mcl_py.sources.messages.landmark_observations import parse_tag_id
from mcl_py.sources.messages.message_converter import MessageConverter
from mcl_py.sources.messages.message_factory import MessageFactory

FACTORY = MessageFactory(create_empty_message)
OPTICAL = {"roll": -math.pi / 2}  # with a yaw of -90°: z ahead, x to the right and y down


def create_converter(mount=ORIGIN, tilt=None, **params):
    converter = MessageConverter(Params(base_frame_id="base_link", **params))
    convert_tf(converter, create_tf(0, "base_link", "sensor", mount, **(tilt or {})), static=True)
    assert convert_tf(converter, create_tf(0, "odom", "base_link", Pose()), static=False) == [
        Odometry(to_stamp(0), Pose())
    ]
    return converter


def create_range(seconds, frame="sensor", distance=1.5):
    return FACTORY.create_range(Range(to_stamp(seconds), distance, 2.0, 0.25, 0.125, sensor=frame))


def create_markers(seconds, frame="sensor", ids=(7,)):
    count = len(ids)
    return FACTORY.create_landmark_markers(
        Landmarks(to_stamp(seconds), np.array(ids), np.full(count, 2.0), np.zeros(count), sensor=frame)
    )


def create_tag(frame, parent="sensor"):
    message = create_tf(1, parent, frame, Pose(-1.0, -0.4))
    message.transforms[0].transform.translation.z = 1.0
    return message


def create_imu(seconds, orientation=None, yaw_rate=0.0):
    message = FACTORY.create_stamped("sensor_msgs/msg/Imu", to_stamp(seconds), "sensor")
    message.angular_velocity.z = yaw_rate
    message.orientation = orientation or create_quaternion(0)
    message.orientation_covariance[0] = 0 if orientation else -1
    return message


def read_sensors(tmp_path, messages, landmarks=True, **params):
    messages = sorted(messages, key=lambda item: item[0] != "/tf_static")
    with open_recording(write_bag(tmp_path / "bag", messages), Params(**params), landmarks=landmarks) as recording:
        return {(type(item), item.sensor) for item in recording.events() if hasattr(item, "sensor")}


def test_range_waits_for_mount_and_is_identified_by_frame():
    converter = create_converter()
    assert converter.convert_range(create_range(1, "/left", math.inf)) == []
    assert "to 'left'" in converter.diagnose_blocker()
    (reading,) = convert_tf(converter, create_tf(0, "base_link", "left", Pose(0, 0.2, 1.5), roll=math.pi), static=True)
    assert (reading.sensor, reading.range, reading.range_max, reading.field_of_view) == ("left", math.inf, 2, 0.125)
    assert reading.mount == pytest.approx((0, 0.2, 1.5))


def test_fixed_distance_sensor_is_left_out_without_a_warning(caplog):
    message = create_range(1, distance=-math.inf)
    message.min_range = message.max_range
    assert create_converter().convert_range(message) == []
    assert all(record.levelname == "INFO" for record in caplog.records)


def test_cliff_sensor_is_skipped(caplog):
    assert create_converter(tilt={"pitch": 1.2}).convert_range(create_range(1)) == []
    assert "'sensor' points over 15°" in caplog.text


@pytest.mark.parametrize("roll", [0, math.pi])
def test_rotated_or_inverted_imu_gives_base_heading(roll):
    converter = create_converter(Pose(0.3, 0.1, 0.5), {"roll": roll}, heading_source="imu")
    (heading,) = converter.convert_imu(create_imu(1, create_quaternion(1.5, roll)))
    assert (heading.stamp, heading.yaw) == (to_stamp(1), pytest.approx(1.0))


@pytest.mark.parametrize("orientation", [None, create_quaternion(0)], ids=["marked as absent", "left at the default"])
def test_imu_without_orientation_integrates_yaw_rate(orientation):
    converter = create_converter(tilt={"roll": math.pi}, heading_source="imu")
    headings = [
        converter.convert_imu(create_imu(index / 10, orientation, yaw_rate=-0.5))[0] for index in (0, 1, 2, 3, 4, 90)
    ]
    assert [item.yaw for item in headings] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2, 0.2])


@pytest.mark.parametrize(
    ("frame", "tag_frames"),
    [("tag36h11:3", None), ("36h11:3", None), ("tagStandard41h12:3", None), ("dock", "dock = 3, a=4")],
)
def test_tag_in_optical_frame_gives_planar_observation(frame, tag_frames):
    converter = create_converter(Pose(0.2, 0, -math.pi / 2), OPTICAL, tag_frames=tag_frames)
    (landmarks,) = convert_tf(converter, create_tag(frame), static=False)
    assert (landmarks.stamp, landmarks.sensor, landmarks.ids.tolist()) == (to_stamp(1), "sensor", [3])
    assert (*landmarks.mount, *landmarks.ranges, *landmarks.bearings) == pytest.approx(
        (0.2, 0, 0, math.sqrt(2), math.pi / 4)
    )


def test_static_tags_and_tags_duplicated_by_markers_are_ignored():
    converter = create_converter()
    assert convert_tf(converter, create_tag("tag_3"), static=True) == []
    assert (
        convert_tf(converter, create_tag("tag_3", "map"), static=False)
        == convert_tf(converter, create_tag("tag_3", "odom"), static=False)
        == []
    )
    assert convert_tf(create_converter(tag_frames="none"), create_tag("tag_3"), static=False) == []
    assert (
        len(convert_tf(converter, create_tag("tag_3"), static=False))
        == len(converter.convert_markers(create_markers(1)))
        == 1
    )
    assert convert_tf(converter, create_tag("tag_3"), static=False) == []


@given(st.text(), st.integers(0, 10**6))
def test_tag_frame_names_are_parsed(text, tag_id):
    assert parse_tag_id(f"robot/tag25h9:{tag_id}") == parse_tag_id(f"tag_{tag_id}") == tag_id
    assert parse_tag_id(f"{text}_link") is None
    with pytest.raises(ParameterError, match="dock=3"):
        Params(tag_frames=f"{text} dock=x")


def test_only_solid_markers_in_sensor_frame_are_observations():
    message = create_markers(1, ids=(1, 2, 3, 4, 5, 5))
    message.markers[0].action = 3  # DELETEALL
    message.markers[1].type = 9  # TEXT_VIEW_FACING
    message.markers[2].pose.position.x = math.nan
    assert create_converter().convert_markers(message)[0].ids.tolist() == [4, 5]
    with pytest.raises(MessageError, match="sensor's frame"):
        create_converter().convert_markers(create_markers(1, "map"))
    message.markers *= 400
    with pytest.raises(MessageError, match="over 1,000"):
        create_converter().convert_markers(message)


def test_pose_fix_requires_global_frame():
    assert create_converter().convert_fix(create_initial_pose(1, Pose(2, 3)))[0].fix.pose == (2, 3, 0)
    with pytest.raises(MessageError, match="pose fix is in frame 'utm'"):
        create_converter().convert_fix(create_initial_pose(1, Pose(), "utm"))


MIXED_MESSAGES = [
    *create_drive_messages(10),
    ("/a", create_range(1, "laser")),
    ("/b", create_range(1, "base_link")),
    ("/detections", create_markers(1, "laser")),
    ("/waypoints", create_markers(1, "map")),
    ("/amcl_pose", create_initial_pose(1, Pose())),
    ("/imu", create_imu(1)),
]
RANGES = {(Range, "laser"), (Range, "base_link")}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, {(Scan, "laser"), (Landmarks, "laser"), *RANGES}),
        ({"landmarks": False, "scan_topic": "none"}, RANGES),
        ({"range_topics": "b", "landmark_topic": "None"}, {(Scan, "laser"), (Range, "base_link")}),
        (
            {"range_topics": "none", "pose_fix_topic": "amcl_pose", "landmarks": False},
            {(Scan, "laser"), (PoseFix, "fix")},
        ),
    ],
)
def test_sensors_are_selected_by_type_and_fixes_by_name(tmp_path, params, expected):
    assert read_sensors(tmp_path, MIXED_MESSAGES, **params) == expected


def test_tags_in_tf_suffice_as_sensor(tmp_path):
    messages = [
        *(item for item in create_drive_messages(10) if item[0] != "/scan"),
        ("/tf", create_tag("tag_1", "laser")),
    ]
    assert read_sensors(tmp_path, messages) == {(Landmarks, "laser")}


@pytest.mark.parametrize(
    ("extra", "params", "cause"),
    [
        ([], {"heading_source": "imu"}, "no Imu messages"),
        ([("/a", create_range(1))], {"range_topics": "a, c"}, "no Range on c"),
        ([("/a", create_markers(1)), ("/b", create_markers(1))], {}, "choose one with --set landmark_topic"),
        (
            [
                (f"/{robot}/{topic}", msg)
                for robot in "ab"
                for topic, msg in (("odom", create_odometry(1, Pose())), ("r", create_range(1)))
            ],
            {},
            "several robots",
        ),
    ],
)
def test_missing_or_ambiguous_topic_is_reported(tmp_path, extra, params, cause):
    with pytest.raises(RecordingError, match=cause):
        read_sensors(tmp_path, create_drive_messages(5) + extra, **params)
