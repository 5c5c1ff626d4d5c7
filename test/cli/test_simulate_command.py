import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.result_files import read_summary

from mcl_py.cli.main import main
from mcl_py.evaluation.results import read_run
from mcl_py.maps.grid import OCCUPIED, Grid
from mcl_py.maps.map_file import save_map
from mcl_py.sim.scenario import BUILT_IN

pytestmark = pytest.mark.usefixtures("change_directory")


def run_command(line):
    return main(shlex.split(line))


# Scenarios whose sensors limit the accuracy: 30 cm of noise on observations, or one depth sensor and a kidnap.
TOLERANCE_FACTORS = {"fastslam": 3, "mat_kidnap": 1.5}
UNSOLVABLE_SCENARIOS = {"mat_card", "vex_bare", "wrong_floor"}  # the readings do not determine the pose


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - UNSOLVABLE_SCENARIOS))
def test_each_built_in_scenario_ends_at_the_true_pose(name, tmp_path):
    assert run_command(f"simulate {name} --seed 1 --no-plot") == 0
    summary = read_summary(tmp_path / "results" / name)
    assert summary["final_status"] == "tracking"
    assert summary["errors"]["median_m"] < 0.05 * TOLERANCE_FACTORS.get(name, 1)
    assert summary["errors"]["final_m"] < 0.1 * TOLERANCE_FACTORS.get(name, 1)


def test_mat_card_scenario_determines_y_but_not_x(tmp_path):
    assert run_command("simulate mat_card --seed 1 --no-plot --out card") == 0
    run = read_run(tmp_path / "card")
    assert run.poses[-1, 1] == pytest.approx(1.5, abs=0.12)
    assert run.status[-1] == "ambiguous"


@pytest.mark.parametrize("name", ["mat_tags", "vex", "fastslam"])
def test_small_robot_bag_replays_to_the_same_poses(name, tmp_path, capsys):
    assert run_command(f"simulate {name} --duration 4 --seed 1 --set gps_rate=1 --bag --animation --out first") == 0
    replay = capsys.readouterr().out.splitlines()[-1].partition("mcl_py ")[2]
    assert run_command(f"{replay} --out replayed --no-plot") == 0
    assert read_run(tmp_path / "replayed").poses == pytest.approx(read_run(tmp_path / "first").poses, abs=1e-5)


def test_printed_command_replays_the_bag_to_the_same_poses(tmp_path, capsys):
    assert (
        run_command("simulate --duration 8 --set kidnap_times=4 --set people=3 --bag --animation --out 'my run'") == 0
    )
    replay = capsys.readouterr().out.splitlines()[-1].partition("mcl_py ")[2]
    assert run_command(f"{replay} --out replayed --no-plot") == 0
    original = read_run(tmp_path / "my run")
    replayed = read_run(tmp_path / "replayed")
    assert original.stamps.tolist() == replayed.stamps.tolist()
    assert replayed.poses == pytest.approx(original.poses, abs=1e-5)
    assert read_summary(tmp_path / "replayed")["errors"] == pytest.approx(
        read_summary(tmp_path / "my run")["errors"], abs=1e-4
    )
    with Image.open(tmp_path / "my run/animation.gif") as gif:
        assert gif.n_frames > 30


def test_saved_scenario_reproduces_a_run_on_a_custom_map(tmp_path):
    save_map(Grid(np.pad(np.zeros((60, 90)), 2, constant_values=OCCUPIED), 0.05), tmp_path / "room.yaml")
    assert run_command("simulate tracking --map room.yaml --duration 3 --set lidar_rate=5 --out a --no-plot") == 0
    assert run_command("simulate a/scenario.yaml --out b --no-plot") == 0
    assert read_summary(tmp_path / "a")["estimates"] == 14
    assert (tmp_path / "a/estimates.csv").read_text() == (tmp_path / "b/estimates.csv").read_text()


def test_existing_file_requires_overwrite(tmp_path, capsys):
    (tmp_path / "animation.gif").write_text("user content")
    assert run_command("simulate --duration 1 --animation --out .") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user content"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("kidnapp", "did you mean kidnap?"),
        ("--set lidar_ray=9", "did you mean lidar_rays?"),
        ("--set max_particle=9", "did you mean max_particles?"),
        ("--map nowhere.yaml", "no map file"),
        ("--set start=0,0,0", "does not fit"),
        ("--duration 1e9", "at most 86400"),
        ("--duration 1 --set lidar_rate=0.1 --bag --animation", "longer run"),
    ],
)
def test_invalid_input_prints_one_line_and_leaves_no_files(arguments, cause, tmp_path, capsys):
    assert run_command(f"simulate {arguments}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.glob("results/*"))


def test_list_option_prints_the_built_in_scenarios(capsys):
    assert run_command("simulate --list") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(BUILT_IN)


@pytest.mark.parametrize(("unbuffered", "arguments"), [("", "--list"), ("1", "--duration 1 --no-plot --out .")])
def test_closed_pipe_keeps_the_files_and_prints_no_traceback(unbuffered, arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "mcl_py", "simulate", *arguments.split()]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert process.returncode == 141 and "pipe" not in process.stderr.lower()
    assert (tmp_path / "scenario.yaml").exists() == ("--out" in arguments)
