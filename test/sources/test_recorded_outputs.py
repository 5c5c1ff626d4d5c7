"""Time windows, and the map and poses that a bag contains."""

import math

import numpy as np
import pytest
from support.recordings import (
    EPOCH,
    MOUNT,
    SECOND,
    create_drive_messages,
    create_initial_pose,
    create_room,
    create_tf,
    format_flaser_line,
    get_odometry_pose,
    to_stamp,
    write_bag,
)

from mcl_py.errors import RecordingError
from mcl_py.events import Scan
from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.params import Params
from mcl_py.sources.bags.bag_file import BagFile
from mcl_py.sources.bags.writer import create_empty_message
from mcl_py.sources.load import open_recording, read_recorded_map
from mcl_py.sources.messages.message_factory import MessageFactory

DRIVE = create_drive_messages()
MAP_FROM_ODOM = Pose(1, 2, 0.5)


def write_timed_bag(path, messages, clock_offset=0, **options):
    """Record each message at its own stamp plus `clock_offset`."""
    headers = [getattr(message, "transforms", [message])[0].header for _, message in messages]
    times = [header.stamp.sec * SECOND + header.stamp.nanosec + clock_offset for header in headers]
    return write_bag(path, messages, times=times, **options)


def read_scan_times(path, **window):
    """Return the scans' seconds from the recording's start."""
    with open_recording(path, Params(), **window) as recording:
        scans = [event for event in recording.events() if isinstance(event, Scan)]
        assert recording.get_progress() == 1
    assert scans[0].mount == pytest.approx(MOUNT, abs=1e-5)
    return [(scan.stamp - recording.start_stamp) / SECOND for scan in scans]


@pytest.mark.parametrize(
    ("name", "options"),
    [("bag", {}), ("bag", {"storage": "SQLITE3"}), ("run.bag", {}), ("bag", {"clock_offset": 1000 * SECOND})],
)
@pytest.mark.parametrize("is_truncated", [False, True])
def test_bag_window_has_its_scans_and_static_transforms(name, options, is_truncated, tmp_path):
    path = write_timed_bag(tmp_path / name, DRIVE, **options)
    if is_truncated:
        file = next(path.glob("bag*")) if path.is_dir() else path
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 85 // 100])
    assert read_scan_times(path, start=1, duration=1) == pytest.approx(1.07 + np.arange(10) / 10)


def test_messages_before_the_window_are_not_decoded(tmp_path, monkeypatch):
    decoded_topics = []
    decode_message = BagFile.decode_message

    def count_and_decode(bag, topic, data):
        decoded_topics.append(topic)
        return decode_message(bag, topic, data)

    monkeypatch.setattr(BagFile, "decode_message", count_and_decode)
    assert len(read_scan_times(write_timed_bag(tmp_path / "bag", DRIVE), start=3)) == 10
    assert decoded_topics.count("/scan") == 10


def test_carmen_window(tmp_path):
    path = tmp_path / "run.log"
    path.write_text("".join(format_flaser_line(index / 5) for index in range(30)))
    assert read_scan_times(path, start=2, duration=0.5) == pytest.approx([2, 2.2, 2.4])
    with pytest.raises(RecordingError, match=r"only 5\.8 s long"):
        read_scan_times(path, start=6)


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ({"start": 5}, r"only 4\.0 s long"),
        ({"start": -1}, "start is -1"),
        ({"start": math.nan}, "start is nan"),
        ({"duration": 0}, "duration is 0"),
        ({"start": 1, "duration": 0.01}, "selected interval"),
    ],
)
def test_invalid_window_is_rejected(window, cause, tmp_path):
    with pytest.raises(RecordingError, match=cause):
        read_scan_times(write_timed_bag(tmp_path / "bag", DRIVE), **window)


@pytest.mark.parametrize("missing_topic", [None, "/odom", "/tf"])
def test_tf_trajectory_applies_post_dated_corrections_on_arrival(missing_topic, tmp_path):
    messages = [entry for entry in DRIVE if entry[0] != missing_topic]
    messages.insert(len(messages) // 2, ("/tf", create_tf(3, "map", "odom", MAP_FROM_ODOM)))
    messages.insert(0, ("/tf", create_tf(1, "map", "odom", Pose())))
    with open_recording(write_bag(tmp_path / "bag", messages), Params()) as recording:
        stamps, poses, frame = recording.read_trajectory("tf")
    assert (frame, stamps.tolist()) == ("map", [to_stamp(index / 20) for index in range(81)])
    assert poses[36] == pytest.approx(get_odometry_pose(1.8))
    assert poses[44] == pytest.approx(MAP_FROM_ODOM @ get_odometry_pose(2.2))


def test_topic_trajectory_has_its_frame_and_window(tmp_path):
    poses = [("/robot/amcl_pose", create_initial_pose(seconds, Pose(seconds, 1))) for seconds in (0, 1, 2, 2, 3)]
    with open_recording(write_timed_bag(tmp_path / "bag", DRIVE + poses), Params(), start=1, duration=2) as recording:
        trajectory = recording.read_trajectory("amcl_pose")
        assert (trajectory.frame, trajectory.poses.tolist()) == ("map", [[1, 1, 0], [2, 1, 0]])
        assert trajectory.stamps.tolist() == [EPOCH + SECOND, EPOCH + 2 * SECOND]
        assert recording.read_trajectory("/odom").frame == "odom"
        with pytest.raises(RecordingError, match="on '/pose', only on /odom, /robot/amcl_pose"):
            recording.read_trajectory("/pose")
        with pytest.raises(RecordingError, match="no transform from 'map'"):
            recording.read_trajectory("tf")


def test_recorded_map_is_the_last_one_up_to_the_window_end(tmp_path):
    factory = MessageFactory(create_empty_message)
    grids = {1: create_room(), 3: Grid(np.zeros((2, 3), np.int8), 0.1)}
    maps = [("/map", factory.create_grid(grid, to_stamp(seconds), "map")) for seconds, grid in grids.items()]
    path = write_timed_bag(tmp_path / "bag", DRIVE + maps)
    assert read_recorded_map(path, Params()).cells.shape == (2, 3)
    for window in ({"duration": 0.5}, {"start": 2, "duration": 0.5}):
        assert np.array_equal(read_recorded_map(path, Params(), **window).cells, grids[1].cells)
    with pytest.raises(RecordingError, match="no OccupancyGrid on 'map'; give a map with --map"):
        read_recorded_map(write_bag(tmp_path / "no_map", DRIVE), Params())
