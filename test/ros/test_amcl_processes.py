"""Tests that need their own `amcl` processes: a first start, a crash, and several robots."""

import signal
import subprocess
import sys

import pytest

pytest.importorskip("rclpy")

from nav2_clients import BOND_TIMEOUT_S, LifecycleManager
from nav_msgs.msg import OccupancyGrid
from node_processes import run_node
from scripted_robot import START_POSE, ScriptedRobot, create_symmetric_room
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder

from mcl_py.geometry import Pose
from mcl_py.ros.topics.endpoints import LATCHED_QOS, message_factory


def test_node_module_does_not_import_numba():
    script = "import rclpy, sys, mcl_py.ros.nodes.amcl; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_localizer_does_not_import_unused_libraries():
    script = "import rclpy, sys, mcl_py.ros.nodes.amcl, mcl_py.localization.mcl, mcl_py.maps.load; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"scipy.linalg", "matplotlib", "rosbags"} & set(modules)


def test_lifecycle_transitions_do_not_wait_for_compilation(client, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    recorder = TopicRecorder(client)
    with run_node("amcl", {"map": "building"}):
        manager = LifecycleManager(client)
        manager.start_up()
        recorder.wait_until(
            lambda: "compiles" in recorder.get_message() and any(tmp_path.iterdir()), "the reason for the wait"
        )
        client.spin_for(1)
        assert manager.bond.get_longest_gap() < BOND_TIMEOUT_S
        manager.pause()
        manager.change_state("cleanup")
        manager.change_state("shutdown")
    recorder.wait_until(
        lambda: "amcl" not in client.node.get_node_names(), "the node's removal from the graph", 10
    )  # DDS waits for 20 s


def test_two_robots_share_map_and_one_resumes_after_crash(client, ros_home):
    def run_amcl(name, **options):
        params = {"autostart_node": True, "map_topic": "/map", "initialize_at_saved_pose": True, "save_pose_rate": 20}
        return run_node(
            "amcl", params, "-r", f"__ns:=/{name}", "-r", "/tf:=tf", "-r", "/tf_static:=tf_static", **options
        )

    room = create_symmetric_room()
    client.node.create_publisher(OccupancyGrid, "/map", LATCHED_QOS).publish(
        message_factory.create_grid(room, 0, "map")
    )
    first_robot, second_robot = (
        ScriptedRobot(
            TopicRecorder(client, f"{name}/", subscribe_to_displays=False),
            room,
            true_start=str(tuple(start_pose)),
            route=route,
        )
        for name, start_pose, route in [("one", START_POSE, "4.5, 1.2; 1.5, 1.2"), ("two", Pose(4.0, 3.0, 2.0), "none")]
    )
    with run_amcl("two") as other_process:
        with run_amcl("one", exit_code=-signal.SIGKILL) as killed_process:
            first_robot.recorder.wait_until(
                lambda: all("the map has" in process.read_log() for process in (killed_process, other_process)),
                "maps",
                STARTUP_TIMEOUT_S,
            )
            for robot in (first_robot, second_robot):
                robot.drive_until(lambda: robot.recorder.get_status() == "ambiguous", "the status ambiguous")  # noqa: B023
                assert not robot.recorder.poses
                robot.publish_initial_pose()
                robot.drive_until_tracking()
            files = [ros_home / f"mcl_py/{name}.amcl.pose.json" for name in ("one", "two")]
            assert client.wait_until(STARTUP_TIMEOUT_S, lambda: all(file.exists() for file in files))
            killed_process.kill()
        first_robot.drive_scans(15, delay_s=0)  # the robot moves while the node is down
        first_robot.recorder.poses.clear()
        with run_amcl("one") as restarted_process:
            first_robot.recorder.wait_until(
                lambda: "the map has" in restarted_process.read_log(), "the map", STARTUP_TIMEOUT_S
            )
            first_robot.drive_until_tracking()
            assert max(first_robot.compute_error(message).length for message in first_robot.recorder.poses) < 0.1
        assert max(error.length for error in second_robot.follow_scans(3)) < 0.05
    assert {message.status[0].name for message in first_robot.recorder.diagnostics} == {
        "one/amcl: localization",
        "two/amcl: localization",
    }
