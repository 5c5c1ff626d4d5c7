import numpy as np
import pytest
from support.result_files import read_summary

from mcl_py.cli.main import main
from mcl_py.maps.landmark_file import load_landmarks
from mcl_py.maps.load import load_map


def run_command(*arguments):
    return main([*map(str, arguments), "--seed", "1"])


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classic")
    assert run_command("simulate", "fastslam", "--duration", 20, "--bag", "--no-plot", "--out", directory) == 0
    return directory / "simulated_bag"


@pytest.mark.parametrize("method", ["fastslam1", "fastslam2", "ekf"])
def test_bag_gives_a_trajectory_and_a_map_that_localize_reads(bag, tmp_path, method):
    map_directory = tmp_path / "map"
    replay_directory = tmp_path / "replay"
    reference_option = "--reference", bag / "reference.csv"
    assert run_command("slam", bag, "--method", method, *reference_option, "--no-plot", "--out", map_directory) == 0
    assert read_summary(map_directory)["errors"]["rmse_m"] < min(
        0.3, read_summary(map_directory)["odometry_errors"]["rmse_m"]
    )
    assert len(np.loadtxt(map_directory / "trajectory.tum")) == read_summary(map_directory)["estimates"]
    assert len(load_landmarks(map_directory / "landmarks.csv")) == read_summary(map_directory)["map_landmarks"] >= 6
    options = "--landmarks", map_directory / "landmarks.csv", *reference_option, "--no-plot"
    assert run_command("localize", bag, *options, "--out", replay_directory) == 0
    assert read_summary(replay_directory)["errors"]["median_m"] < 1


def test_simulated_run_writes_a_picture(tmp_path):
    assert run_command("slam", "--simulate", "fastslam", "--set", "duration=3", "--out", tmp_path) == 0
    assert read_summary(tmp_path)["method"] == "ekf" and (tmp_path / "picture.png").stat().st_size > 10_000


def test_lidar_selects_grid_slam(tmp_path):
    assert run_command("slam", "--simulate", "tracking", "--set", "duration=3", "--out", tmp_path) == 0
    assert read_summary(tmp_path)["method"] == "grid" and load_map(tmp_path / "map.yaml").free_area > 5


def test_incompatible_method_error_suggests_the_compatible_one(tmp_path, capsys):
    assert (
        run_command("slam", "--simulate", "tracking", "--set", "duration=1", "--method", "ekf", "--out", tmp_path / "a")
        == 1
    )
    assert "use --method grid" in capsys.readouterr().err and not (tmp_path / "a").exists()


def test_existing_map_requires_overwrite(bag, tmp_path, capsys):
    (tmp_path / "landmarks.csv").write_text("user content")
    assert run_command("slam", bag, "--out", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err and (tmp_path / "landmarks.csv").read_text() == "user content"


def test_overwrite_removes_generated_maps_but_keeps_user_files(bag, tmp_path):
    lidar_options = "--simulate", "tracking", "--set", "duration=1"
    (tmp_path / "landmarks.csv").write_text("user content")
    assert run_command("slam", *lidar_options, "--no-plot", "--out", tmp_path, "--overwrite") == 0
    assert run_command("slam", bag, "--no-plot", "--out", tmp_path, "--overwrite") == 1
    assert (tmp_path / "landmarks.csv").read_text() == "user content"
    (tmp_path / "landmarks.csv").unlink()
    assert run_command("slam", bag, "--no-plot", "--out", tmp_path, "--overwrite") == 0
    assert not list(tmp_path.glob("map.*")) and len(load_landmarks(tmp_path / "landmarks.csv")) >= 6


def test_imu_heading_does_not_restart_the_map(tmp_path):
    settings = "known_start=false", "gyro_rate=2", "heading_source=imu", "duration=3"
    arguments = [argument for setting in settings for argument in ("--set", setting)]
    assert run_command("slam", "--simulate", "tracking", *arguments, "--no-plot", "--out", tmp_path) == 0
    assert read_summary(tmp_path)["errors"]["rmse_m"] < 0.05
    assert np.loadtxt(tmp_path / "trajectory.tum")[0, 1:] == pytest.approx([0, 0, 0, 0, 0, 0, 1], abs=0.1)


def test_landmark_only_map_omits_the_wall_proximity_metric(tmp_path, capsys):
    landmarks_path = tmp_path / "tags.csv"
    arguments = "--duration", 1, "--no-plot", "--out", tmp_path
    landmarks_path.write_text("id,x,y\n1,2,4\n2,10,13\n")
    assert run_command("simulate", "tracking", "--bag", *arguments) == 0 and "of a wall" in capsys.readouterr().out
    assert (
        run_command(
            "localize", tmp_path / "simulated_bag", "--landmarks", landmarks_path, "--no-plot", "--out", tmp_path / "a"
        )
        == 0
    )
    assert "of a wall" not in capsys.readouterr().out


def test_continued_map_keeps_its_frame_and_is_not_overwritten(tmp_path):
    first_map = tmp_path / "first/map.yaml"
    arguments = "slam", "--simulate", "tracking", "--no-plot"
    assert run_command(*arguments, "--set", "duration=5", "--out", first_map.parent) == 0
    arguments += "--set", "duration=30", "--set", "known_start=false", "--map", first_map
    assert run_command(*arguments, "--out", first_map.parent, "--overwrite") == 1
    assert run_command(*arguments, "--out", tmp_path / "second") == 0
    assert load_map(tmp_path / "second/map.yaml").free_area > load_map(first_map).free_area + 10
    first_start, second_start = (np.loadtxt(tmp_path / name / "trajectory.tum")[0, 1:] for name in ("first", "second"))
    assert second_start == pytest.approx(first_start, abs=0.05)
