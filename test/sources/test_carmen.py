import bz2
import gzip
import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import MOUNT, SECOND, format_flaser_line, get_odometry_pose

from mcl_py.errors import RecordingError
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.load import open_recording

LOG = "# CARMEN Logfile\nODOM 0 0 0 0 0 0 0 robot 0\n" + "".join(format_flaser_line(index / 5) for index in range(30))


def read_log(directory, content, name="run.log"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with open_recording(directory / name, Params()) as recording:
        events = list(recording.events())
        return events[::2], events[1::2], recording


def test_laser_line_gives_odometry_and_mounted_scan(tmp_path):
    odometry, scans, recording = read_log(tmp_path, LOG)
    assert odometry[5].stamp == scans[5].stamp == 101 * SECOND
    assert odometry[5].pose == pytest.approx(get_odometry_pose(1), abs=1e-6)
    assert scans[5].mount == pytest.approx(MOUNT, abs=1e-5)
    assert scans[0].ranges[[0, 90]] == pytest.approx([1.0, 5.8])
    assert (len(scans), recording.corrected_stamp_count, recording.is_truncated) == (30, 0, False)


@pytest.mark.parametrize("rays", [180, 181])
def test_180_and_181_rays_have_one_degree_increment(rays, tmp_path):
    _, (scan,), _ = read_log(tmp_path, format_flaser_line(0, rays=rays))
    assert (scan.angle_min, scan.angle_increment) == pytest.approx((-math.pi / 2, math.radians(1)))
    assert scan.range_max < 81


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(LOG.encode()), "RUN.LOG.GZ"),
        (bz2.compress(LOG.encode()), "run.clf.bz2"),
        ("\ufeff" + LOG.replace("\n", "\r\n\r\n").replace(" ", "\t"), "run.clf"),
        (LOG.lower().rstrip(), "run"),
    ],
    ids=["gzip", "bz2", "windows", "lower case"],
)
def test_encodings_and_compression_give_the_same_events(content, name, tmp_path):
    assert read_log(tmp_path, content, name)[0] == read_log(tmp_path, LOG)[0]


def test_mount_comes_from_header_in_slam_corrected_log(tmp_path):
    log = "PARAM robot_frontlaser_offset -0.04 nohost 0\nFLASER 2 1 1 5 5 1 0 0 0 7 robot 7\n"
    assert read_log(tmp_path, log)[1][0].mount == (-0.04, 0, 0)


def test_robotlaser_line_gives_its_angles_and_suppresses_flaser(tmp_path):
    line = "ROBOTLASER1 0 -2 4 2 30 0.01 0 3 1 2 3 1 77 1.1 2 0 1 2 0 0 0 0 0 0 12.5 robot 0.5\n"
    (odometry,), (scan,), _ = read_log(tmp_path, line + format_flaser_line(0))
    assert (odometry.stamp, odometry.pose) == (12.5 * SECOND, (1, 2, 0))
    assert (scan.angle_min, scan.angle_increment, scan.ranges.tolist()) == (-2, 2, [1, 2, 3])
    assert scan.mount == pytest.approx((0.1, 0, 0))


@pytest.mark.parametrize("clock", [lambda t: 1.01893e9, lambda t: 100 + t // 6 * 6 + t / 1e4, lambda t: math.nan])
def test_clustered_or_constant_stamps_are_corrected_to_max_speed(clock, tmp_path):
    odometry, _, recording = read_log(
        tmp_path, "".join(format_flaser_line(seconds, clock(seconds)) for seconds in range(0, 24, 2))
    )
    for first, second in pairwise(odometry):
        assert first.pose.to(second.pose).length <= 1.001 * Params().max_speed * (second.stamp - first.stamp) / SECOND
    assert recording.corrected_stamp_count >= 8


@pytest.mark.parametrize(("compress", "name"), [(bytes, "run.log"), (gzip.compress, "run.log.gz")])
def test_truncated_log_is_read_up_to_the_cut(compress, name, tmp_path):
    data = compress(LOG.encode())
    odometry, _, recording = read_log(tmp_path, data[: len(data) * 3 // 4], name)
    assert len(odometry) > 10
    assert odometry == read_log(tmp_path, LOG)[0][: len(odometry)]
    assert recording.is_truncated


def test_invalid_line_is_skipped_and_reported(tmp_path, caplog):
    odometry, _, _ = read_log(tmp_path, format_flaser_line(0) + "FLASER 180 1 2 3\n" + format_flaser_line(1))
    assert len(odometry) == 2
    assert "line 2" in caplog.text


fields = st.sampled_from(["0", "1", "2", "-3", "1e99", "nan", "inf", "x", "1.5"])


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["FLASER 2", "FLASER", "PARAM robot_front_laser_max"]),
            st.lists(fields, min_size=10, max_size=11),
        )
    )
)
def test_arbitrary_lines_give_finite_ordered_events_or_error(tmp_path_factory, lines):
    log = "".join(f"{keyword} {' '.join(rest)}\n" for keyword, rest in lines)
    try:
        odometry, scans, _ = read_log(tmp_path_factory.getbasetemp(), log)
    except RecordingError as error:
        assert "no scan" in str(error)
    else:
        assert np.isfinite([event.pose for event in odometry] + [event.mount for event in scans]).all()
        assert all(first.stamp < second.stamp for first, second in pairwise(odometry))


def format_pose_line(laser_pose, base_pose, seconds):
    return f"FLASER 2 1 1 {' '.join(f'{value:.6f}' for value in (*laser_pose, *base_pose))} {seconds} robot 0\n"


@pytest.mark.parametrize("rays", [400, 401])
def test_400_and_401_rays_span_100_degrees(rays, tmp_path):
    _, (scan,), _ = read_log(tmp_path, format_flaser_line(0, rays=rays))
    assert (scan.angle_min, scan.angle_increment) == pytest.approx(np.radians([-50, 0.25]))


@given(st.builds(Pose, st.floats(-2, 2), st.floats(-1, 1), st.floats(-math.pi, math.pi)))
def test_constant_offset_between_poses_is_the_mount(tmp_path_factory, mount):
    log = "".join(format_pose_line(get_odometry_pose(t) @ mount, get_odometry_pose(t), t) for t in range(10))
    for scan in read_log(tmp_path_factory.getbasetemp(), log)[1]:
        assert scan.mount.to(mount) == pytest.approx((0, 0, 0), abs=1e-4)


def test_growing_offset_is_a_slam_correction_and_header_gives_the_mount(tmp_path):
    offsets = {"offset": 0.2, "side_offset": -0.1, "angular_offset": 0.5}
    log = "".join(f"PARAM robot_frontlaser_{name} {value} nohost 0\n" for name, value in offsets.items())
    log += "".join(format_pose_line(Pose(1.05 * t), Pose(t), t) for t in range(10))
    assert {scan.mount for scan in read_log(tmp_path, log)[1]} == {(0.2, -0.1, 0.5)}
