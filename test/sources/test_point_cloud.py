"""Point clouds and multi-echo scans as planar scans."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import (
    START,
    compute_ranges,
    convert_tf,
    create_drive_messages,
    create_header,
    create_message,
    create_scan,
    create_tf,
    to_stamp,
    write_bag,
)

from mcl_py.errors import MessageError
from mcl_py.events import Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.load import open_recording
from mcl_py.sources.messages.message_converter import MessageConverter

SENSOR_HEIGHT = 0.6
BEARINGS = np.linspace(0, -math.tau, 1440, endpoint=False) + 1.0  # clockwise, from an arbitrary angle
FIELD_TYPES = {"f4": 7, "f8": 8, "u4": 6}


def create_points():
    """Return (16, N, 3) points in a room with a floor and a ceiling, from the sensor and along the base's axes."""
    slopes = np.tan(np.radians(np.linspace(-29, 31, 16)))[:, None]
    plane_ranges = np.where(slopes < 0, -SENSOR_HEIGHT, 2.3 - SENSOR_HEIGHT) / slopes
    ranges = np.minimum(compute_ranges(START, BEARINGS), plane_ranges)
    ranges += np.random.default_rng(1).normal(0, 0.01, ranges.shape)
    return np.stack([ranges * np.cos(BEARINGS), ranges * np.sin(BEARINGS), ranges * slopes], axis=-1)


def create_cloud(points, seconds=1, frame="laser", number_type="<f4", times=None):
    layout = [("intensity", number_type), *((axis, number_type) for axis in "zxy")]
    records = np.zeros(points.shape[:2], layout + ([times[:2]] if times else []))
    records["x"], records["y"], records["z"] = np.moveaxis(points, -1, 0)
    if times:
        records[times[0]] = times[2]
    fields = [
        create_message("sensor_msgs/PointField", name, offset, FIELD_TYPES[dtype.str[1:]], 1)
        for name, (dtype, offset) in records.dtype.fields.items()
    ]
    layout = *records.shape, fields, number_type[0] == ">", records.itemsize, records.strides[0]
    data = np.frombuffer(records.tobytes(), np.uint8)
    return create_message("sensor_msgs/PointCloud2", create_header(seconds, frame), *layout, data, False)


def convert_scan(message, yaw=0.0, roll=0.0, **params):
    converter = MessageConverter(Params(base_frame_id="base_link", **params))
    mount = create_tf(0, "base_link", "laser", Pose(yaw=yaw), roll=roll)
    mount.transforms[0].transform.translation.z = SENSOR_HEIGHT
    convert_tf(converter, mount, static=True)
    convert_tf(converter, create_tf(0, "odom", "base_link", Pose()), static=False)
    (scan,) = converter.convert_scan(message)
    return scan


def compute_errors(scan):
    angles = scan.mount.yaw + scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
    return scan.ranges - compute_ranges(START, angles)


@pytest.mark.parametrize("number_type", ["<f4", ">f4", "<f8"])
def test_floor_and_ceiling_are_removed_without_a_range_bias(number_type):
    points = create_points()
    points[::3, ::5] = np.nan
    points[1, ::7] = 0
    points[2, ::7] = np.inf
    errors = compute_errors(convert_scan(create_cloud(points, number_type=number_type)))
    assert np.quantile(abs(errors), 0.95) < 0.03 and abs(np.median(errors)) < 0.003


def test_cloud_in_an_optical_frame_is_rotated_by_its_mount():
    x, y, z = np.moveaxis(create_points(), -1, 0)
    scan = convert_scan(create_cloud(np.stack([-y, -z, x], axis=-1)), yaw=-math.pi / 2, roll=-math.pi / 2)
    assert np.quantile(abs(compute_errors(scan)), 0.95) < 0.03


def test_height_limits_are_parameters():
    assert np.median(compute_errors(convert_scan(create_cloud(create_points()), cloud_min_height=-0.5))) < -0.5


def test_cloud_of_a_planar_lidar_is_kept_at_any_height():
    scan = convert_scan(create_cloud(create_points()[7:8] * [1, 1, 0]), cloud_min_height=1.0)
    assert np.isfinite(scan.ranges).all()


@pytest.mark.parametrize(
    ("name", "number_type", "unit", "offset"),
    [("time", "<f4", 1, -0.1), ("t", "<u4", 1e9, 0), ("timestamp", "<f8", 1, 0)],
)
def test_point_times_give_the_sweep(name, number_type, unit, offset):
    times = (offset + np.linspace(0, 0.1, len(BEARINGS), endpoint=False)) * unit
    times += to_stamp(1) / 1e9 if name == "timestamp" else 0
    scan = convert_scan(create_cloud(create_points(), times=(name, number_type, times)))
    assert (scan.sweep_duration, (scan.stamp - to_stamp(1)) / 1e9) == pytest.approx((0.1, offset), abs=0.002)
    assert scan.angle_min == pytest.approx(BEARINGS[0], abs=0.1) and scan.angle_increment < 0
    assert np.quantile(abs(compute_errors(scan)), 0.95) < 0.03


@given(
    st.sampled_from(["height", "width", "point_step", "row_step"]), st.integers(0, 2**32 - 1), st.binary(max_size=96)
)
def test_arbitrary_layout_gives_a_scan_or_a_message_error(field, value, data):
    message = replace(create_cloud(np.ones((2, 2, 3))), data=np.frombuffer(data, np.uint8))
    for candidate in (message, replace(message, **{field: value}), replace(message, fields=message.fields[:2])):
        with suppress(MessageError):
            assert not np.isinf(convert_scan(candidate).ranges).any()


def test_farthest_valid_echo_is_used():
    scan = create_scan(1)
    echoes = [[0.5, 2.0], [3.0], [], [1.0, 99.0]]
    rays = [create_message("sensor_msgs/LaserEcho", np.array(item, np.float32)) for item in echoes]
    limits = scan.angle_min, scan.angle_max, scan.angle_increment, 0.0, 0.1, 0.05, 12.0
    message = create_message("sensor_msgs/MultiEchoLaserScan", scan.header, *limits, rays, [])
    assert convert_scan(message).ranges.tolist() == [2.0, 3.0, math.inf, 1.0]


@pytest.mark.parametrize(
    ("has_scans", "scan_topic", "ray_count"), [(False, None, 720), (True, None, 180), (True, "points", 720)]
)
def test_replay_reads_a_cloud_if_it_is_requested_or_the_only_sensor(has_scans, scan_topic, ray_count, tmp_path):
    messages = [entry for entry in create_drive_messages(10) if has_scans or entry[0] != "/scan"]
    messages += [("/points", create_cloud(create_points())), ("/cloud_map", create_cloud(np.ones((1, 1, 3)), 1, "map"))]
    with open_recording(write_bag(tmp_path / "bag", messages), Params(scan_topic=scan_topic)) as recording:
        assert {len(event.ranges) for event in recording.events() if isinstance(event, Scan)} == {ray_count}
