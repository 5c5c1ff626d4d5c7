import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.recordings import (
    SECOND,
    create_drive_messages,
    create_room,
    create_scan,
    format_flaser_line,
    get_true_pose,
    to_stamp,
    write_bag,
)
from support.result_files import read_summary

import mcl_py
from mcl_py.cli.console import prompt_choice
from mcl_py.cli.main import main
from mcl_py.maps.map_file import save_map

DRIVE_MESSAGES = create_drive_messages()
APPROXIMATE_START = ["--initial-pose", "2.2", "0.9", "-0.05"]


@pytest.fixture(autouse=True)
def create_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_map(create_room(), "room.yaml")
    write_bag(Path("bag"), DRIVE_MESSAGES)


def run_localize(recording, output_directory, *options):
    arguments = [str(recording), "--map", "room.yaml", "--seed", "1", "--no-plot", "--out", output_directory]
    assert main(["localize", *arguments, *options]) == 0
    return Path(output_directory, "estimates.csv").read_text().splitlines()


@pytest.mark.parametrize("start", [APPROXIMATE_START, []])
def test_bag_replay_writes_every_output_file(start, capsys):
    rows = [(to_stamp(tick / 50) / SECOND, *get_true_pose(tick / 50)) for tick in range(201)]
    np.savetxt("truth.csv", rows, "%.6f", ",", header="stamp,x,y,yaw", comments="")
    assert main(["localize", "bag", "--map", "room.yaml", "--reference", "truth.csv", "--seed", "1", *start]) == 0
    names = {"estimates.csv", "trajectory.tum", "hypotheses.csv", "summary.json", "params.yaml", "picture.png"}
    assert {path.name for path in Path("results/bag").iterdir()} == names | {".mcl_py_manifest.json"}
    summary = read_summary("results/bag")
    assert (summary["format_version"], summary["estimates"], summary["final_status"]) == (1, 40, "tracking")
    assert summary["errors"]["median_m"] < 0.03
    assert summary["points_near_walls_share"] > 0.95
    assert summary["filter_cpu_seconds"] > 0
    assert "results/bag" in capsys.readouterr().out


def test_carmen_log_is_localized():
    Path("run.log").write_text("".join(format_flaser_line(tick / 5) for tick in range(20)))
    run_localize("run.log", "out", *APPROXIMATE_START)
    assert tuple(read_summary("out")["final_pose"].values()) == pytest.approx(get_true_pose(3.8), abs=0.04)


def test_saved_parameters_reproduce_an_unseeded_run():
    assert (
        main(["localize", "bag", "--map", "room.yaml", "--no-plot", "--set", "max_beams=45", *APPROXIMATE_START]) == 0
    )
    assert main(["localize", "bag", "--no-plot", "--params", "results/bag/params.yaml"]) == 0
    for name in "estimates.csv", "params.yaml":
        assert Path("results/bag", name).read_text() == Path("results/bag-2", name).read_text()


@pytest.mark.parametrize("start", [APPROXIMATE_START, []])
def test_truncating_a_recording_changes_no_earlier_estimate(start):
    complete = run_localize("bag", "complete", *start)
    last_index = [index for index, (topic, _) in enumerate(DRIVE_MESSAGES) if topic == "/scan"][20]
    assert run_localize(write_bag(Path("short"), DRIVE_MESSAGES[: last_index + 1]), "out", *start) == complete[:21]
    assert read_summary("out")["readings_left_at_end"] == 1

    data = next(Path("bag").glob("*.mcap")).read_bytes()
    Path("truncated.mcap").write_bytes(data[: len(data) // 2])
    truncated = run_localize("truncated.mcap", "truncated", *start)
    assert 10 < len(truncated) < len(complete)
    assert truncated == complete[: len(truncated)]
    assert read_summary("truncated")["cut_off"]


def test_options_override_the_parameter_file():
    Path("my.yaml").write_text("max_beams: 30\nmax_particles: 900\nrandom_seed: 7\ninitial_pose: {x: 50}\nmap: other")
    run_localize("bag", "out", "--params", "my.yaml", "--set", "max_beams:=40", *APPROXIMATE_START)
    saved = yaml.safe_load(Path("out/params.yaml").read_text())["/**"]["ros__parameters"]
    names = "max_beams", "max_particles", "random_seed", "initial_pose.x"
    assert [saved[name] for name in names] == [40, 900, 1, 2.2]


def test_results_are_replaced_only_by_a_successful_overwrite_run():
    original_rows = run_localize("bag", "out")
    Path("empty.log").touch()
    for arguments in ["bag"], ["empty.log", "--overwrite"]:
        assert main(["localize", *arguments, "--map", "room.yaml", "--out", "out"]) == 1
        assert Path("out/estimates.csv").read_text().splitlines() == original_rows
    assert len(run_localize(write_bag(Path("short"), create_drive_messages(9)), "out", "--overwrite")) == 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bag", "no map was given"),
        ("bag --map nowhere.yaml", "nowhere.yaml"),
        ("nowhere --map room.yaml", "cannot open the recording nowhere"),
        (". --map room.yaml", "is not a bag"),
        ("bag --map room.yaml --set max_particle=9", "did you mean max_particles"),
        ("bag --map room.yaml --set max_beams", "NAME=VALUE"),
        ("bag --map room.yaml --set base_frame_id=base", "no transform from 'base'"),
        ("bag --map room.yaml --initial-pose 1 nan 0", "initial_pose.y"),
        ("bag --map room.yaml --initial-pose 1 2", "expected 3 arguments"),
        ("bag --map room.yaml --params none.yaml", "none.yaml"),
        ("bag --map room.yaml --reference room.yaml", "has no header"),
        ("bag --map room.yaml --out room.pgm", "not a directory"),
        ("late --map room.yaml", "same clock"),
    ],
)
def test_invalid_input_prints_one_line_and_leaves_no_results(arguments, cause, capsys):
    write_bag(
        Path("late"),
        [(topic, create_scan(3e7) if topic == "/scan" else message) for topic, message in create_drive_messages(9)],
    )
    assert main(["localize", *arguments.split()]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(Path().glob("results/*"))


def test_choice_is_prompted_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("7\n2\n"))
    assert prompt_choice("Which?", ["/a", "/b"]) is None
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stdin.isatty = sys.stderr.isatty = lambda: True
    assert prompt_choice("Which?", ["/a", "/b"]) == "/b"
    assert prompt_choice("Which?", ["/a", "/b"]) is None


def run_python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(Path(mcl_py.__file__).parent.parent)}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment, check=True)


def test_help_imports_no_large_package():
    imported = {
        line.split("|")[-1].strip() for line in run_python("-Ximporttime", "-m", "mcl_py", "-h").stderr.splitlines()
    }
    assert "mcl_py.cli.main" in imported
    assert not imported & {"numpy", "numba", "matplotlib", "rosbags", "rclpy"}


def test_warm_start_does_not_announce_compilation():
    assert main(["warmup"]) == 0
    assert "Compiling" not in run_python("-m", "mcl_py", "warmup").stderr
