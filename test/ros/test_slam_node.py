"""The SLAM node as a process, over DDS. Each method is stopped in a different way, and must save its map."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import OccupancyGrid
from node_processes import run_node
from scenario_checks import (
    check_fastslam,
    check_landmarks,
    check_slam_outputs,
    create_slam_recorder,
    run_scenario,
    wait_for_message,
)
from scripted_robot import ScriptedRobot
from std_srvs.srv import Trigger
from topic_recorder import DEFAULT_TIMEOUT_S, STARTUP_TIMEOUT_S

from mcl_py.maps.grid import OCCUPIED
from mcl_py.maps.load import load_map
from mcl_py.ros.demo.scenario_parameters import ScenarioParameters


def create_landmark_setup(method):
    return ScenarioParameters.from_scenario("fastslam", {"slam_method": method}, "slam")


def test_ekf_saves_on_request_and_at_shutdown_without_overwriting(client, tmp_path):
    existing_path = tmp_path / "map/landmarks.csv"
    existing_path.parent.mkdir()
    existing_path.write_text("an earlier map")
    recorder = create_slam_recorder(client)
    with run_scenario(create_landmark_setup("ekf"), 4, save_to=str(existing_path.parent)):
        assert check_fastslam(recorder) == tmp_path / "map-2/landmarks.csv"
        shutdown = Transition(id=Transition.TRANSITION_ACTIVE_SHUTDOWN)
        assert client.call_service(ChangeState, "slam/change_state", transition=shutdown).success
        check_landmarks(tmp_path / "map-3/landmarks.csv", 1.0)
    assert existing_path.read_text() == "an earlier map" and len(list(tmp_path.iterdir())) == 3


def test_fastslam2_saves_despite_repeated_signals(client, tmp_path):
    recorder = create_slam_recorder(client)
    with run_scenario(create_landmark_setup("fastslam2"), 4, save_to=str(tmp_path / "map")) as slam:
        check_fastslam(recorder)
        recorder.wait_until(lambda: slam.send_signal(signal.SIGTERM) or slam.poll() is not None, "the exit")
    check_landmarks(tmp_path / "map-2/landmarks.csv", 1.5)


def test_fastslam1_saves_to_ros_home_at_sighup_if_save_to_is_unwritable(client, tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    (tmp_path / "file").touch()
    recorder = create_slam_recorder(client)
    with run_scenario(create_landmark_setup("fastslam1"), 4, save_to=str(tmp_path / "file/map")) as slam:
        check_slam_outputs(recorder, 5, 1.0)
        response = client.call_service(Trigger, "save_map")
        assert not response.success and "cannot write in" in response.message
        slam.send_signal(signal.SIGHUP)
        slam.wait(DEFAULT_TIMEOUT_S)
        assert f"saved as {tmp_path}/mcl_py_map/landmarks.csv" in slam.read_log()
    check_landmarks(tmp_path / "mcl_py_map/landmarks.csv", 2.0)


def test_lidar_selects_grid_method_and_sigint_saves_map(client, tmp_path):
    recorder = create_slam_recorder(client)
    setup = ScenarioParameters.from_scenario("fastslam", {"world": "building"}, "slam")
    with run_scenario(setup, 2, save_to=str(tmp_path / "map"), slam_method="auto"):
        check_slam_outputs(recorder, 5, 0.1)
        assert OCCUPIED in wait_for_message(recorder, OccupancyGrid, "map").data
    saved_map = load_map(tmp_path / "map/map.yaml")
    rows, columns = np.nonzero(saved_map.cells == OCCUPIED)
    assert (
        len(rows) > 100
        and np.percentile(abs(setup.grid.get_clearance(*saved_map.to_map(columns + 0.5, rows + 0.5))), 90) < 0.15
    )


def test_map_parameter_continues_that_map(client, tmp_path):
    recorder = create_slam_recorder(client)
    setup = ScenarioParameters.from_scenario("fastslam", {"world": "building"}, "slam")
    with run_scenario(setup, 2, save_to=str(tmp_path / "map"), slam_method="auto", map="building"):
        check_slam_outputs(recorder, 5, 0.1)
    assert load_map(tmp_path / "map/map.yaml").free_area == pytest.approx(setup.grid.free_area, rel=0.05)


def test_wrong_sensor_is_reported_and_nothing_is_saved(client, tmp_path):
    recorder = create_slam_recorder(client)
    directory = tmp_path / "map"
    with run_node("slam", {"slam_method": "ekf", "save_to": str(directory)}):
        recorder.wait_until(recorder.get_status, "the node", STARTUP_TIMEOUT_S)
        robot = ScriptedRobot(recorder, load_map("building"))
        robot.drive_until(lambda: "slam_method ekf needs landmarks" in recorder.get_message(), "the reason")
        response = client.call_service(Trigger, "save_map")
        assert not response.success and "nothing has been mapped" in response.message
    assert not recorder.poses and not directory.exists()


def test_demo_maps_fastslam_world(tmp_path):
    command = [sys.executable, "-m", "mcl_py.ros.demo", "--world", "fastslam", "--seconds", "2", "--out", "run"]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=2 * STARTUP_TIMEOUT_S, check=False, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "run/picture.png").stat().st_size > 10_000
    check_landmarks(tmp_path / "run/map/landmarks.csv", 1.5)


def test_save_map_reports_a_short_write_and_can_be_retried(client, tmp_path):
    recorder = create_slam_recorder(client)
    setup = ScenarioParameters.from_scenario("fastslam", {"world": "building"}, "slam")
    with run_scenario(setup, 2, save_to=str(tmp_path / "map"), slam_method="grid") as slam:
        check_slam_outputs(recorder, 5, 0.1)
        limits = resource.prlimit(slam.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(slam.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
        response = client.call_service(Trigger, "save_map")
        resource.prlimit(slam.pid, resource.RLIMIT_FSIZE, limits)
        assert not response.success and "too large" in response.message and not (tmp_path / "map").exists()
        assert client.call_service(Trigger, "save_map").success
    assert load_map(tmp_path / "map/map.yaml").free_area > 0
