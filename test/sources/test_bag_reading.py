import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_typestore
from support.recordings import START, create_drive_messages, create_header, create_initial_pose, write_bag

from mcl_py.errors import RecordingError
from mcl_py.events import InitialPose, Range, Scan
from mcl_py.params import Params
from mcl_py.sources.load import get_recording_name, open_recording

DRIVE = create_drive_messages()
FORMATS = {
    "mcap": ("bag", {}),
    "mcap with zstd chunks": ("bag", {"compression": "STORAGE"}),
    "mcap with zstd file": ("bag", {"compression": "FILE"}),
    "sqlite": ("bag", {"storage": "SQLITE3"}),
    "sqlite with zstd file": ("bag", {"storage": "SQLITE3", "compression": "FILE"}),
    "sqlite with zstd messages": ("bag", {"storage": "SQLITE3", "compression": "MESSAGE"}),
    "ros1": ("run.bag", {}),
    "ros1 with lz4": ("run.bag", {"compression": "LZ4"}),
    "ros1 with bz2": ("run.bag", {"compression": "BZ2"}),
}
ROS2_FORMATS = [name for name in FORMATS if not name.startswith("ros1")]


def read_events(path, *prompt, **params):
    """Return the events, with scans as comparable tuples, and the recording."""
    with open_recording(path, Params(**params), *prompt) as recording:
        events = [
            (event.stamp, event.mount, event.ranges.tobytes()) if isinstance(event, Scan) else event
            for event in recording.events()
        ]
        return events, recording


def write_drive(directory, bag_format):
    """Return the bag's path, and the file that contains its messages."""
    name, options = FORMATS[bag_format]
    path = write_bag(directory / name, DRIVE, **options)
    return path, next(path.glob("bag*")) if path.is_dir() else path


def copy_topic(source, target):
    return [(target, message) for topic, message in DRIVE if topic == source]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    events, _ = read_events(write_bag(tmp_path_factory.mktemp("intact") / "bag", DRIVE))
    assert len(events) == 81 + 40
    return events


@pytest.mark.parametrize("bag_format", FORMATS)
def test_all_formats_give_the_same_events(bag_format, expected, tmp_path):
    events, recording = read_events(write_drive(tmp_path, bag_format)[0])
    assert events == expected
    assert (recording.is_truncated, recording.get_progress()) == (False, 1)


@pytest.mark.parametrize("bag_format", ROS2_FORMATS)
def test_storage_file_or_metadata_file_opens_its_bag(bag_format, expected, tmp_path):
    directory, file = write_drive(tmp_path, bag_format)
    events, recording = read_events(file)
    assert events == read_events(directory / "metadata.yaml")[0] == expected
    assert not recording.is_truncated
    assert get_recording_name(directory / "metadata.yaml") == get_recording_name(file) == "bag"


@pytest.mark.parametrize("bag_format", ROS2_FORMATS)
def test_unclosed_bag_is_read_completely(bag_format, expected, tmp_path):
    directory, file = write_drive(tmp_path, bag_format)
    (directory / "metadata.yaml").unlink()
    if file.suffix == ".mcap":
        file.write_bytes(file.read_bytes()[:-50])
    assert read_events(directory)[0] == expected


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1", "ros1 with lz4", "ros1 with bz2"])
def test_truncated_bag_is_read_up_to_the_cut_with_a_warning(bag_format, expected, tmp_path, caplog):
    path, file = write_drive(tmp_path, bag_format)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    events, recording = read_events(path)
    assert 30 < len(events) < len(expected)
    assert events == expected[: len(events)]
    assert recording.create_summary()["cut_off"]
    assert "cut off" in caplog.text


def test_write_ahead_log_is_read_and_left_unchanged(expected, tmp_path):
    _, file = write_drive(tmp_path, "sqlite")
    killed_bag = tmp_path / "killed"
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        late_rows = database.execute("SELECT * FROM messages WHERE id > 20").fetchall()
        database.execute("DELETE FROM messages WHERE id > 20")
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late_rows)
        shutil.copytree(file.parent, killed_bag, ignore=shutil.ignore_patterns("*.yaml"))
    contents = {path: path.read_bytes() for path in killed_bag.iterdir()}
    assert read_events(killed_bag)[0] == read_events(killed_bag / file.name)[0] == expected
    assert {path: path.read_bytes() for path in killed_bag.iterdir()} == contents


@pytest.mark.parametrize("pattern", ["run_{0}.mcap", "{0}_run_2026_05_01-12_00_{0:02}.mcap"])
def test_split_files_without_metadata_are_read_in_order(pattern, expected, tmp_path):
    (tmp_path / "split").mkdir()
    for counter, index in enumerate(range(0, len(DRIVE), 17)):
        part = write_bag(tmp_path / f"part{counter}", DRIVE[index : index + 17])
        next(part.glob("*.mcap")).rename(tmp_path / "split" / pattern.format(counter))
    assert read_events(tmp_path / "split")[0] == expected
    shutil.copy(tmp_path / "split" / pattern.format(0), tmp_path / "split" / "other_0.mcap")
    with pytest.raises(RecordingError, match="several recordings"):
        read_events(tmp_path / "split")


def test_range_without_variance_field_is_read(tmp_path):
    humble = get_typestore(Stores.ROS2_HUMBLE)
    message = humble.types["sensor_msgs/msg/Range"](create_header(1, "laser"), 1, 0.25, 0.125, 2.0, 1.5)
    serialized = message.__msgtype__, bytes(humble.serialize_cdr(message, message.__msgtype__))
    events, _ = read_events(write_bag(tmp_path / "bag", [*DRIVE, ("/sonar", serialized)]))
    assert [(event.range, event.range_max) for event in events if isinstance(event, Range)] == [(1.5, 2.0)]


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "sqlite with zstd file", "ros1"])
def test_arbitrary_corruption_gives_events_or_one_line_error(bag_format, tmp_path):
    path, file = write_drive(tmp_path, bag_format)
    original = file.read_bytes()

    @settings(max_examples=15)
    @given(st.integers(0, len(original)), st.binary(min_size=4, max_size=60), st.booleans())
    def check_corruption(offset, noise, is_truncated):
        file.write_bytes(original[:offset] + noise + (b"" if is_truncated else original[offset + len(noise) :]))
        try:
            assert read_events(path)[0]
        except RecordingError as error:
            assert "\n" not in str(error)

    check_corruption()


def test_undecodable_message_is_skipped(expected, tmp_path, caplog):
    corrupt = ("/scan", ("sensor_msgs/msg/LaserScan", b"\0\1\0\0junk"))
    events, recording = read_events(write_bag(tmp_path / "bag", [*DRIVE[:50], corrupt, *DRIVE[50:]]))
    assert (events, recording.skipped_count) == (expected, 1)
    assert "on /scan" in caplog.text


def test_two_scan_topics_require_a_selection(expected, tmp_path):
    path = write_bag(tmp_path / "bag", DRIVE + copy_topic("/scan", "/rear/raw")[:3])
    with pytest.raises(RecordingError, match="/rear/raw, /scan; choose one with --scan-topic"):
        read_events(path)
    with pytest.raises(RecordingError, match="no LaserScan on /lidar; give --scan-topic one of /rear/raw, /scan"):
        read_events(path, scan_topic="/lidar")
    assert read_events(path, scan_topic="scan")[0] == expected
    assert read_events(path, lambda question, choices: choices[1])[0] == expected
    assert read_events(path, scan_topic="raw")[1].topics["scan_topic"] == "/rear/raw"


def test_two_odometry_topics_require_a_selection_only_without_tf(expected, tmp_path):
    messages = DRIVE + copy_topic("/odom", "/odometry/filtered")
    assert read_events(write_bag(tmp_path / "with", messages))[0] == expected
    with pytest.raises(RecordingError, match="--odom-topic"):
        read_events(write_bag(tmp_path / "without", [entry for entry in messages if entry[0] != "/tf"]))


def test_tf_of_another_robot_is_ignored(expected, tmp_path):
    other_tf = [("/two/tf", message) for topic, message in create_drive_messages(60) if topic == "/tf"]
    messages = other_tf + [(f"/one{topic}", message) for topic, message in DRIVE]
    assert read_events(write_bag(tmp_path / "bag", messages))[0] == expected


def test_recorded_initial_pose_is_replayed(tmp_path):
    events, _ = read_events(write_bag(tmp_path / "bag", [("/initialpose", create_initial_pose(0, START)), *DRIVE]))
    assert isinstance(events[0], InitialPose)
    assert events[0].start.pose == START


@pytest.mark.parametrize(
    ("missing_topics", "cause"),
    [
        (["/scan"], "no LaserScan, PointCloud2, Range or MarkerArray messages, only /odom, /tf, /tf_static"),
        (["/tf_static"], "no transform from 'base_link' to 'laser'"),
    ],
)
def test_missing_input_is_reported(missing_topics, cause, tmp_path):
    with pytest.raises(RecordingError, match=cause):
        read_events(write_bag(tmp_path / "bag", [entry for entry in DRIVE if entry[0] not in missing_topics]))


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.db3.zstd", "a.bag", "a.log", "a.log.gz", "a.log.bz2"])
@pytest.mark.parametrize("content", [None, b"", b"hello\0" * 99])
def test_invalid_file_is_reported_by_name(name, content, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RecordingError, match=name):
        read_events(tmp_path / name)
