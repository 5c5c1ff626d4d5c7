import dataclasses
import math

import numpy as np
import pytest
from support.recordings import (
    EPOCH,
    MOUNT,
    create_drive_messages,
    create_header,
    create_room,
    create_scan,
    create_tf,
    format_flaser_line,
    get_odometry_pose,
    write_bag,
)

from mcl_py.cli.check import EXIT_FAULT_FOUND
from mcl_py.cli.main import main
from mcl_py.geometry import Pose
from mcl_py.maps.map_file import save_map
from mcl_py.sources.bags.stream_statistics import StampStatistics
from mcl_py.sources.clock_faults import diagnose_odometry_clock

YEAR_S = 365 * 86_400


@pytest.fixture
def run_check(tmp_path, capsys):
    save_map(create_room(), tmp_path / "room.yaml")

    def run_command(messages, *options):
        bag = write_bag(tmp_path / "bag", messages)
        exit_code = main(["check", str(bag), "--map", str(tmp_path / "room.yaml"), "--seed", "1", *options])
        stdout = capsys.readouterr().out
        faults = [line for line in stdout.splitlines() if line.startswith("fault: ")]
        assert exit_code == (EXIT_FAULT_FOUND if faults else 0)
        return stdout, faults

    return run_command


def get_seconds(message):
    stamp = (message.transforms[0] if hasattr(message, "transforms") else message).header.stamp
    return stamp.sec - EPOCH // 10**9 + stamp.nanosec / 1e9


def remove_messages(*topics, after=-1.0, before=math.inf):
    return [
        (topic, msg)
        for topic, msg in create_drive_messages(60)
        if topic not in topics or not after < get_seconds(msg) < before
    ]


def modify_messages(topic, transform_message):
    return [(name, transform_message(msg) if name == topic else msg) for name, msg in create_drive_messages(60)]


def restamp_scans(seconds):
    return modify_messages(
        "/scan", lambda msg: dataclasses.replace(msg, header=create_header(seconds(get_seconds(msg)), "laser"))
    )


def replace_odometry(get_pose):
    return modify_messages(
        "/tf", lambda msg: create_tf(get_seconds(msg), "odom", "base_link", get_pose(get_seconds(msg)))
    )


def test_valid_bag_report_lists_topics_and_no_fault(run_check):
    stdout, faults = run_check(create_drive_messages())
    rows = [" ".join(line.split()) for line in stdout.splitlines()]
    assert not faults and "No fault was found." in rows
    assert any(row.startswith("/scan LaserScan laser 40 10.0 Hz 0.10 s") for row in rows)
    assert any(row.startswith("/tf TFMessage odom -> base_link 81 20.0 Hz") for row in rows)
    assert any(row.startswith("laser 40 10.0 Hz") and row.endswith("100% 100%") for row in rows)
    assert "Odometry is odom -> base_link, from tf." in rows


FAULTS = {
    "no LaserScan": lambda: remove_messages("/scan"),
    "there is no odometry from 'odom'": lambda: remove_messages("/tf", "/odom"),
    "no transform from 'base_link' to 'laser'": lambda: remove_messages("/tf_static"),
    "'laser' are 365 days ahead of odometry's": lambda: restamp_scans(lambda seconds: seconds + YEAR_S),
    "s behind odometry's": lambda: restamp_scans(lambda seconds: seconds - 3),
    "never advance": lambda: restamp_scans(lambda seconds: 0),
    "'laser' stopped sending 4.0 s": lambda: remove_messages("/scan", after=2),
    "odometry stopped sending": lambda: remove_messages("/tf", "/odom", after=1),
    "'laser' was silent for up to 3.1 s": lambda: remove_messages("/scan", after=1, before=4),
    "odometry jumped": lambda: replace_odometry(lambda seconds: Pose(9.0 * (seconds > 2)) @ get_odometry_pose(seconds)),
    "the rays are mirrored": lambda: modify_messages(
        "/scan", lambda msg: dataclasses.replace(msg, ranges=msg.ranges[::-1].copy())
    ),
    "rad to the yaw of the lidar's": lambda: modify_messages(
        "/tf_static", lambda _: create_tf(0, "base_link", "laser", MOUNT._replace(x=-0.2, yaw=math.pi))
    ),
    "times as far as odometry": lambda: replace_odometry(
        lambda seconds: Pose(*(1.5 * np.array(get_odometry_pose(seconds)[:2])), get_odometry_pose(seconds).yaw)
    ),
    "range_max 0.0": lambda: [*create_drive_messages(), ("/scan", dataclasses.replace(create_scan(4), range_max=0.0))],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_each_fault_has_a_distinct_diagnosis(cause, run_check):
    _, faults = run_check(FAULTS[cause]())
    assert len(faults) == 1 and cause in faults[0] and "; " in faults[0], faults


def test_unknown_frame_diagnosis_lists_the_available_frames(run_check):
    stdout, (fault,) = run_check(create_drive_messages(), "--set", "base_frame_id=base_footprint")
    assert "base_footprint" in fault and "TF has base_link, laser, odom" in fault and "odom -> base_link" in stdout


def test_carmen_log_is_checked_without_a_map(tmp_path, capsys):
    (tmp_path / "run.log").write_text("".join(format_flaser_line(tick / 5) for tick in range(20)))
    assert main(["check", str(tmp_path / "run.log")]) == 0
    stdout = capsys.readouterr().out
    assert "5.0 Hz" in stdout and "Add --map" in stdout


def test_missing_recording_exits_with_an_error(tmp_path, capsys):
    assert main(["check", str(tmp_path / "gone.mcap")]) == 1
    assert "cannot open the recording" in capsys.readouterr().err


def test_stamp_statistics_handle_a_clock_reset():
    statistics = StampStatistics()
    for tenth in [*range(1000, 1010), 1008, *range(10)]:
        statistics.add_stamp(tenth * 10**8, (tenth + 70) * 10**8)
    assert (statistics.count, statistics.period, statistics.longest_gap) == (21, 0.1, 10**8)
    assert "7.0 s behind the recorder" in diagnose_odometry_clock(statistics.lead, "the recorder")
