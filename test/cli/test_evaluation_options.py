"""`localize` with a recorded reference, a time window, exports and several recordings."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader
from support.recordings import (
    EPOCH,
    SECOND,
    create_drive_messages,
    create_initial_pose,
    create_room,
    create_tf,
    format_flaser_line,
    get_odometry_pose,
    get_true_pose,
    write_bag,
)
from support.result_files import read_summary

from mcl_py import api
from mcl_py.cli import localize
from mcl_py.cli.main import main
from mcl_py.evaluation.results import read_run
from mcl_py.geometry import Pose
from mcl_py.sources.bags.writer import create_empty_message
from mcl_py.sources.messages.message_factory import MessageFactory

pytestmark = pytest.mark.usefixtures("change_directory")

ERROR_START_S = 3  # from which the recorded localizer is 0.5 m out


def get_recorded_pose(seconds):
    return Pose(0.4, 0.3) @ get_true_pose(seconds) if seconds >= ERROR_START_S else get_true_pose(seconds)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """A drive of 6 s, with its map, a localizer's map→odom at 20 Hz, and its pose at 0.5 Hz."""
    messages = [("/map", MessageFactory(create_empty_message).create_grid(create_room(), EPOCH, "map"))]
    for topic, message in create_drive_messages(60):
        if topic == "/odom":
            seconds = (message.header.stamp.sec * SECOND + message.header.stamp.nanosec - EPOCH) / SECOND
            pose = get_recorded_pose(seconds)
            messages.append(("/tf", create_tf(seconds, "map", "odom", pose @ get_odometry_pose(seconds).inverse())))
            if seconds % 2 == 1:
                messages.append(("/amcl_pose", create_initial_pose(seconds, pose)))
        messages.append((topic, message))
    return write_bag(tmp_path_factory.mktemp("recorded") / "drive", messages)


def run_localize(*arguments):
    return main(["localize", *map(str, arguments), "--seed", "1", "--out", "out"])


@pytest.mark.parametrize("source", ["tf", "/amcl_pose"])
def test_recorded_localizer_is_compared_on_the_bags_own_map(bag, source, capsys):
    assert run_localize(bag, "--reference", source, "--no-plot") == 0
    summary = read_summary()
    comparison = summary["comparison"]
    assert comparison["better"] == "estimate" and comparison["compared"] >= 45
    assert comparison["estimate"]["quality"] > 0.95 > 0.8 > comparison["reference"]["quality"]
    (jump,) = comparison["reference"]["jumps"]
    assert (jump["time"], jump["distance_m"]) == pytest.approx((ERROR_START_S, 0.5), abs=0.15)
    assert comparison["estimate"]["better_intervals"] == [pytest.approx([ERROR_START_S, 6], abs=0.5)]
    assert summary["published_errors"]["max_m"] == pytest.approx(0.5, abs=0.06) and summary["incidents"] == []
    assert "mcl_py agrees better with the map" in capsys.readouterr().out


def test_reference_in_another_frame_is_aligned(bag):
    assert run_localize(bag, "--reference", "/odom", "--no-plot") == 0
    assert read_summary()["recorded_reference"]["aligned"] and read_summary()["errors"]["rmse_m"] < 0.05


def test_missing_reference_topic_lists_the_alternatives(bag, capsys):
    assert run_localize(bag, "--reference", "/pose") == 1
    assert "/amcl_pose" in capsys.readouterr().err and not Path("out").exists()


def test_window_is_replayed_and_animated():
    api.save_map(create_room(), "room.yaml")
    Path("run.log").write_text("".join(format_flaser_line(tick / 5) for tick in range(40)))
    assert run_localize("run.log", "--map", "room.yaml", "--start", 3, "--duration", 2, "--animation", "--no-plot") == 0
    times = (read_run(Path("out")).stamps - read_summary()["start_stamp_ns"]) / SECOND
    assert (times[0], times[-1]) == pytest.approx((3, 5), abs=0.25)
    with Image.open("out/animation.gif") as gif:
        assert gif.n_frames >= 8


def test_exported_bag_has_the_inputs_and_the_published_poses(bag):
    assert run_localize(bag, "--mcap", "--no-plot") == 0
    with AnyReader([Path("out/replay_bag")]) as reader:
        counts = Counter(connection.topic for connection, _, _ in reader.messages())
        latched_topics = {connection.topic for connection in reader.connections if connection.ext.offered_qos_profiles}
    assert latched_topics == {"/map", "/tf_static", "/amcl_pose"}
    assert counts["/scan"] == counts["/diagnostics"] == 60 and counts["/map"] == 1 and counts["/particlecloud"] > 20
    result = api.replay_recording("out/replay_bag", api.Params(random_seed=1), reference="/amcl_pose")
    assert result.summary["published_errors"]["max_m"] < 0.001
    assert api.replay_recording("out/replay_bag", reference="tf").summary["errors"]["median_m"] < 0.02


def test_library_call_gives_the_results_of_the_command(bag):
    assert run_localize(bag, "--reference", "tf", "--mcap", "--animation") == 0
    result = api.replay_recording(bag, api.Params(random_seed=1), reference="tf")
    result.save("library", plot=False)
    assert Path("library/estimates.csv").read_text() == Path("out/estimates.csv").read_text()
    assert result.run.poses[-1] == pytest.approx(np.array(get_true_pose(5.97)), abs=0.03)
    assert any(axes.get_title("left").startswith("Quality") for axes in result.create_figure().axes)
    with pytest.raises(api.MclError, match="already exists"):
        result.save("library", plot=False)


def test_view_saves_a_rerun_recording_and_opens_it(bag, monkeypatch):
    pytest.importorskip("rerun")
    opened_paths = []
    monkeypatch.setattr(localize, "_open_viewer", opened_paths.append)
    assert run_localize(bag, "--view", "--reference", "tf", "--no-plot") == 0
    assert opened_paths == [Path("out/replay.rrd")] and opened_paths[0].stat().st_size > 50_000


def test_view_without_rerun_names_the_package(bag, monkeypatch, capsys):
    monkeypatch.setattr(localize, "find_spec", lambda name: None)
    assert run_localize(bag, "--view") == 1
    assert "pip install rerun-sdk" in capsys.readouterr().err


@pytest.mark.parametrize("job_count", [1, 2])
def test_bad_recording_does_not_stop_the_others(bag, job_count, capsys):
    Path("bad.mcap").write_text("not a bag")
    assert run_localize(bag, "bad.mcap", bag, "--reference", "tf", "--no-plot", "--jobs", job_count) == 1
    with Path("out/recordings.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["name"], row["better"], bool(row["error"])) for row in rows] == [
        ("drive", "estimate", False),
        ("bad", "", True),
        ("drive-2", "estimate", False),
    ]
    assert read_summary("out/drive-2")["estimates"] == 60
    output = capsys.readouterr()
    assert "failed" in output.out and output.err.startswith("error: bad: ")


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("localize run.log --map room.yaml --no-plot", "--scan-topic /scan"),
        ("localize run.log --map room.yaml --no-plot", "--jobs 2"),
        ("localize run.log --map room.yaml --no-plot", "--overwrite"),
        ("slam --simulate fastslam --set duration=2 --no-plot", "--odom-topic /odom"),
        ("simulate --list", "--seed 0"),
    ],
)
def test_option_without_effect_is_reported(command, option, capsys):
    api.save_map(create_room(), "room.yaml")
    Path("run.log").write_text("".join(format_flaser_line(tick / 5) for tick in range(5)))
    assert main([*command.split(), *option.split()]) == 0
    assert f"warning: {option.split()[0]} has no effect" in capsys.readouterr().err
