import json
import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.cli.main import main
from mcl_py.errors import ParameterError, RecordingError
from mcl_py.events import InitialPose, Odometry, Range
from mcl_py.geometry import Pose
from mcl_py.maps.load import load_map
from mcl_py.params import Params
from mcl_py.sources.load import open_recording
from mcl_py.sources.logs.vex_log import VexRecording
from mcl_py.sources.logs.vex_robot import INCH, VexRobot, VexSensor, from_lemlib, read_robot, to_lemlib

EXAMPLE = Path(__file__).parents[2] / "examples" / "vex"
ROBOT = VexRobot((VexSensor("left", Pose(0, 0.1, math.pi / 2), 0.98),))
HEADER = "time,x,y,theta,left\n"
CLEAN_LOG = HEADER + "1000,10.5,-20,90,1500\n1020,10.75,-20,90,1500\n1040,11,-20,90,9999\n"


def read_events(directory, text, event_type=object, **params):
    (directory / "log.csv").write_bytes(text.encode())
    events = VexRecording(directory / "log.csv", ROBOT, Params(**params)).events()
    return [
        item.start.pose if isinstance(item, InitialPose) else item for item in events if isinstance(item, event_type)
    ]


def format_log(poses, step=10):
    return HEADER + "".join(f"{step * row},{x},{y},{heading},900\n" for row, (x, y, heading) in enumerate(poses))


def test_lemlib_pose_conversion():
    assert from_lemlib(10, -20, 0) == pytest.approx((0.254, -0.508, math.pi / 2))
    assert from_lemlib(0, 0, 450).yaw == pytest.approx(0)
    assert to_lemlib(Pose(0.254, 0, math.pi)) == pytest.approx((10, 0, 270))


def test_mount_is_relative_to_robot_facing_y(tmp_path):
    (tmp_path / "robot.yaml").write_text("Sensors:\n  Left: {X: -5, y: 2, heading: -90, scale: '0.98'}\ncone: 3")
    robot = read_robot(tmp_path / "robot.yaml")
    ((name, mount, scale),) = robot.sensors
    assert (name, *mount, scale, robot.cone) == pytest.approx(("left", 2 * INCH, 5 * INCH, math.pi / 2, 0.98, 3))


@given(st.floats(-0.5, 0.5), st.floats(-0.5, 0.5), st.floats(-3, 3))
def test_robot_file_round_trip(tmp_path_factory, x, y, yaw):
    path = tmp_path_factory.getbasetemp() / "robot.yaml"
    path.write_text(VexRobot((VexSensor("a", Pose(x, y, yaw)),)).to_yaml())
    assert read_robot(path).sensors[0].mount == pytest.approx((x, y, yaw), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must list"),
        ("version: 2", "upgrade"),
        ("sensors: {left: {x: 1, y: 2}}", "needs a name, x, y and heading"),
        ("sensors: {left: {x: 140, y: 2, heading: 0}}", "the x of sensor 'left'"),
        ("sensors: {left: {x: 1,5, y: 2, heading: 0}}", "a point for decimals"),
    ],
)
def test_invalid_robot_file_is_rejected_with_cause(tmp_path, text, cause):
    (tmp_path / "robot.yaml").write_text(text)
    with pytest.raises(ParameterError, match=f"robot.yaml.*{cause}"):
        read_robot(tmp_path / "robot.yaml")


def test_log_is_converted_to_meters_and_radians(tmp_path):
    first, start, near, _, last, none = read_events(tmp_path, CLEAN_LOG)
    assert (first.stamp, last.stamp, *start) == pytest.approx((10**9, 1.04e9, 10.5 * INCH, -20 * INCH, 0))
    assert first.pose.to(last.pose) == pytest.approx((0.5 * INCH, 0, 0))
    assert (near.range, near.mount, none.range, none.stamp) == (1.47, ROBOT.sensors[0].mount, math.inf, 1.03e9)
    assert read_events(tmp_path, CLEAN_LOG, InitialPose, set_initial_pose=True) == []


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSkills run 3\r\n\r\n" + CLEAN_LOG.replace("\n", "\r\n") + ",,,,\r\n",
        CLEAN_LOG.replace(",", ";").replace(".", ","),
        CLEAN_LOG.replace(",", "\t").strip(),
        CLEAN_LOG.replace(HEADER, "Time (ms), X (in), Y (in), Heading (°), Left Distance (mm)\n"),
        CLEAN_LOG.replace(HEADER, "millis,pose.x,pose.y,pose.theta,leftDist\n"),
        re.sub(r"^1(0\d0)", r"1.\1", CLEAN_LOG.replace("time", "time_s"), flags=re.MULTILINE),
        CLEAN_LOG.replace(HEADER, "time,posX,posY,theta,leftSensor\n"),
        CLEAN_LOG.replace("1500", '"1,500"'),
        CLEAN_LOG + "1040,11,-20,90,9999\n1060,11.2",
    ],
)
def test_log_spellings_give_the_same_events(tmp_path, text):
    assert read_events(tmp_path, text) == read_events(tmp_path, CLEAN_LOG)


@pytest.mark.parametrize("period_ms", [5, 10, 20])
def test_fast_polling_gives_each_value_once(tmp_path, period_ms):
    rows = "".join(f"{time},5,5,0,{500 + time // 33}\n" for time in range(0, 3300, period_ms))
    values = [round(item.range / 0.98 * 1000) for item in read_events(tmp_path, HEADER + rows, Range)]
    assert values == list(range(500, 600))


def test_constant_value_is_new_at_most_every_33_ms(tmp_path):
    assert len(read_events(tmp_path, format_log([(5, 5, 0)] * 100), Range)) == 25


def test_zeros_error_codes_and_low_confidence_give_no_reading(tmp_path):
    cells = ["0,0", "2147483647,0", ",", "800,0", "801,40", "150,0", "9999,0"]
    text = "t,x,y,theta,left,left_conf\n" + "".join(f"{40 * row},5,5,0,{item}\n" for row, item in enumerate(cells))
    assert [item.range / 0.98 for item in read_events(tmp_path, text, Range)] == pytest.approx([0.801, 0.15, math.inf])


@pytest.mark.parametrize("jump", [(3, 0, 0), (40, -30, 0), (0, 0, 90)])
def test_set_pose_while_driving_is_not_motion(tmp_path, jump):
    poses = np.array([(5, 0.2 * row, 0) for row in range(40)])
    poses[20:, :2] = poses[20, :2] + jump[:2] + np.outer(np.arange(20), (0.2, 0) if jump[2] else (0, 0.2))
    poses[20:, 2] = jump[2]
    assert read_events(tmp_path, format_log(poses), Odometry)[-1].pose == pytest.approx(from_lemlib(5, 7.8, 0))


def test_high_acceleration_and_uneven_updates_are_motion(tmp_path):
    distances = np.cumsum([0, 0, 0, 0.04, 0.1, 0.3, 0.5, *[0.7, 0, 1.4, 0.7, 0.7] * 4, 0.3, 0, 0])
    last = read_events(tmp_path, format_log((5, y, 0) for y in distances), Odometry)[-1]
    assert last.pose.y == pytest.approx(distances[-1] * INCH)


def test_initial_pose_comes_from_set_pose(tmp_path, caplog):
    zeros = [(0, 0, 0)] * 5
    start_poses = [(-60, 24, 90)] * 5
    assert read_events(tmp_path, format_log(zeros + start_poses), InitialPose) == [
        pytest.approx(from_lemlib(-60, 24, 90))
    ]
    assert read_events(tmp_path, format_log(zeros), InitialPose) == []
    assert "--initial-pose" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "time,x,y,heading,left"),
        (CLEAN_LOG.replace("left", "lfet"), "no column 'left' in the header 'time,x,y,theta,lfet'"),
        (CLEAN_LOG.replace("left", "left,left_dist"), "'left' and 'left_dist' could both be"),
        (CLEAN_LOG.replace("1500", "1.5"), "not in millimetres; add the unit to the header, as in left_in"),
        (CLEAN_LOG.replace(".", ",").replace(",11,", ",11,5,"), "3 of its rows are invalid.*line 2"),
        (CLEAN_LOG + CLEAN_LOG, "line 6 goes back in time"),
        (HEADER + '0,5,5,0,"1,500"\n20,5,5,0,900\n', "thousands separator"),
    ],
)
def test_ambiguous_log_is_rejected_with_cause(tmp_path, text, cause):
    with pytest.raises(RecordingError, match=cause):
        read_events(tmp_path, text)


cells = st.sampled_from(["", "0", "-1", "20", "40.5", "9999", "1e9", "1e308", "-1e308", "nan", "inf", "x", '"'])


@given(st.lists(st.lists(cells, min_size=5, max_size=5), max_size=4))
def test_arbitrary_log_gives_finite_odometry_or_error(tmp_path_factory, rows):
    with suppress(RecordingError):
        events = read_events(
            tmp_path_factory.getbasetemp(), HEADER + "0,1,1,0,50\n" + "\n".join(map(",".join, rows)), Odometry
        )
        assert np.isfinite([item.pose for item in events]).all()


def test_example_is_replayed_in_lemlib_units(tmp_path, capsys):
    simulation_directory = tmp_path / "simulation"
    output_directory = tmp_path / "out"
    simulate = ["simulate", "vex", "--duration", "20", "--set", "shove_times=10", "--vex-log", "--no-plot"]
    assert main([*simulate, "--out", str(simulation_directory)]) == 0
    files = [str(EXAMPLE / "log.csv"), "--robot", str(EXAMPLE / "robot.yaml"), "--out", str(output_directory)]
    assert (
        main(
            ["localize", *files, "--reference", str(simulation_directory / "sd_card" / "reference.csv"), "--seed", "1"]
        )
        == 0
    )
    summary = json.loads((output_directory / "summary.json").read_text())
    assert summary["errors"]["median_m"] < 0.03
    last = (output_directory / "estimates_vex.csv").read_text().splitlines()[-1].split(",")
    assert list(map(float, last[1:4])) == pytest.approx(to_lemlib(Pose(**summary["final_pose"])), abs=0.01)
    assert "In LemLib  x " in capsys.readouterr().out


def test_csv_requires_robot_file(capsys):
    assert main(["localize", str(EXAMPLE / "log.csv")]) == 1
    assert "add --robot" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    ["intake jammed", 'auton "left', "1010,10.6,-20,90,151015,10.7,-20,90,1500", "1010,10.6", "10,10.6,-20,90,1500"],
)
def test_print_or_torn_row_is_skipped_and_counted(tmp_path, line, caplog):
    assert read_events(tmp_path, CLEAN_LOG.replace("1020,", f"{line}\n1020,")) == read_events(tmp_path, CLEAN_LOG)
    assert "1 unusable" in caplog.text and "line 3" in caplog.text


def test_units_in_the_header_are_applied(tmp_path):
    text = "time_ms,x (cm),y (m),theta (rad ccw),left_in\n0,50,1,0.5,10\n3000,50,1,0.5,393.7\n6000,50,1,0.5,9999\n"
    odometry = read_events(tmp_path, text, Odometry)[-1]
    assert (odometry.stamp, *odometry.pose) == pytest.approx((6e9, 0.5, 1, 0.5))
    assert [item.range for item in read_events(tmp_path, text, Range)] == pytest.approx(
        [0.98 * 0.254, math.inf, math.inf]
    )


def test_time_window_starts_at_the_logged_pose(tmp_path):
    (tmp_path / "log.csv").write_text(format_log((5, 0.2 * row, 0) for row in range(100)))
    (tmp_path / "robot.yaml").write_text(ROBOT.to_yaml())
    window = {"start": 0.5, "duration": 0.2}
    with open_recording(tmp_path / "log.csv", Params(), robot=tmp_path / "robot.yaml", **window) as recording:
        events = list(recording.events())
    assert [item.stamp // 10**6 for item in events if isinstance(item, Odometry)] == list(range(500, 700, 10))
    assert events[1].start.pose == pytest.approx(from_lemlib(5, 10, 0))


@pytest.mark.parametrize(
    ("scale", "offset", "cause"),
    [
        (1, 0, None),
        (1, (20, -15, 40, 0), None),  # a wrong start is the filter's task
        ((1, 1, math.pi / 180, 1), 0, "in radians; name the column theta_rad"),
        ((1, 1, -1, 1), (0, 0, 90, 0), r"anticlockwise from \+x"),
        ((1, 1, -1, 1), 0, r"anticlockwise from \+y"),
        (1, (72, 72, 0, 0), "origin is a corner"),
        ((2.54, 2.54, 1, 1), 0, "positions are in centimetres"),
        ((1, 1, 1, 1 / 25.4), 0, "distances are in inches"),
    ],
)
def test_other_convention_is_detected_from_the_readings(tmp_path, scale, offset, cause):
    field = load_map("vex")
    rows = []
    for index, heading in enumerate(range(0, 360, 2)):
        pose = 10 - 30 * math.cos(math.radians(heading)), 30 * math.sin(math.radians(heading)), heading
        distance_mm = 1000 * float(field.cast(*(from_lemlib(*pose) @ ROBOT.sensors[0].mount), 5)) / 0.98
        x, y, theta, distance = np.multiply((*pose, distance_mm), scale) + offset
        rows.append(f"{20 * index},{x:.2f},{y:.2f},{theta:.2f},{distance:.0f}\n")
    if cause:
        with pytest.raises(RecordingError, match=cause):
            read_events(tmp_path, HEADER + "".join(rows), map="vex")
    else:
        assert len(read_events(tmp_path, HEADER + "".join(rows), Odometry, map="vex")) == len(rows)


def test_start_outside_the_map_is_reported(tmp_path, caplog):
    read_events(tmp_path, format_log([(120, 24, 0)] * 5), map="vex")
    assert "starts at (120, 24) in, which is off the map" in caplog.text
