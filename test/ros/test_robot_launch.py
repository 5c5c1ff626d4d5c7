"""The installed launch files for real robots, side by side in two namespaces. Run it with `colcon test`."""

import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import pytest

pytest.importorskip("launch_ros", reason="the launch tools come only with a ROS 2 installation")

import nav2_mocks
import tf2_ros
from launch.actions import GroupAction, IncludeLaunchDescription
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import PushRosNamespace
from launch_ros.substitutions import FindPackageShare
from launch_testing import post_shutdown_test
from launch_testing.actions import ReadyToTest
from launch_testing.asserts import assertExitCodes
from nav2_clients import wait_until_nav2_active
from rclpy.node import Node
from rclpy.time import Time
from scripted_robot import ScriptedRobot
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder, to_planar_pose

from launch import LaunchDescription
from mcl_py.maps.builtin import create_building
from mcl_py.maps.map_file import save_map
from mcl_py.ros.demo.harness import Client, isolate_ros_domain

NAV2_PARAMS = """
amcl:
  ros__parameters:
    base_frame_id: "base_link"
    robot_model_type: "nav2_amcl::DifferentialMotionModel"
    recovery_alpha_slow: 0.0
    max_particles: 1234
    scan_topic: base_scan
map_server:
  ros__parameters:
    yaml_filename: ""
"""


def include_launch_file(file_name, **arguments):
    path = PathJoinSubstitution([FindPackageShare("mcl_py"), "launch", file_name])
    return IncludeLaunchDescription(
        path, launch_arguments={name: str(value) for name, value in arguments.items()}.items()
    )


@pytest.mark.launch_test
def generate_test_description():
    isolate_ros_domain()
    temporary_directory = tempfile.TemporaryDirectory()
    directory = Path(temporary_directory.name)
    nav2_mocks.install_mocks(directory)
    save_map(create_building(), directory / "floor.yaml")
    (directory / "nav2.yaml").write_text(NAV2_PARAMS)
    nav2 = {"params_file": directory / "nav2.yaml", "use_composition": "True", "use_respawn": "False"}
    managed = include_launch_file("localization_launch.py", namespace="one", map=directory / "floor.yaml", **nav2)
    standalone = include_launch_file("localizer.launch.py", namespace="two", map=directory / "floor.yaml")
    groups = GroupAction([PushRosNamespace("one"), managed]), GroupAction([standalone])  # Nav2's bring-up pushes it
    return LaunchDescription([*groups, ReadyToTest()]), {"temporary_directory": temporary_directory}


def run_ros2_command(command):
    argv = ["ros2", *command.split(), "--no-daemon", "--spin-time", "2"]
    for _ in range(5):  # on a busy machine, it may time out before it has discovered the node
        result = subprocess.run(argv, capture_output=True, text=True, timeout=STARTUP_TIMEOUT_S, check=False)
        if "not found" not in result.stderr:
            break
    assert result.returncode == 0, result.stderr
    return result.stdout


class TestRunning(unittest.TestCase):
    def test_managed_amcl_works_with_tf2_and_ros2cli(self):
        with Client() as client:
            recorder = TopicRecorder(client, "one/")
            recorder.wait_until(
                lambda: "/one/base_scan" in str(recorder.diagnostics[-2:]), "the wait for scans", 3 * STARTUP_TIMEOUT_S
            )
            remap_args = ["--ros-args", "-r", "/tf:=/one/tf", "-r", "/tf_static:=/one/tf_static"]
            listener_node = Node("listener", context=client.node.context, cli_args=remap_args)
            buffer = tf2_ros.Buffer()
            self.listener = tf2_ros.TransformListener(buffer, listener_node)
            client.node.executor.add_node(listener_node)
            robot = ScriptedRobot(recorder, create_building(), {"laser": "base_scan"}, start=time.time_ns())
            wait_until_nav2_active(client, robot.simulator.truth, "one/", robot.run_until_scan)
            robot.drive_until_tracking()
            robot.follow_scans(15)  # map→odom is post-dated by a second
            client.spin_for(0.5)
            transform = buffer.lookup_transform("map", "laser", Time(nanoseconds=robot.scan_stamps[-1])).transform
            true_lidar_pose = robot.true_poses[robot.scan_stamps[-1]] @ robot.simulator.params.mount
            assert true_lidar_pose.to(to_planar_pose(transform.translation, transform.rotation)).length < 0.15

            assert "active" in run_ros2_command("lifecycle get /one/amcl").split()
            assert "1234" in run_ros2_command("param get /one/amcl max_particles")
            assert "successful" in run_ros2_command("param set /one/amcl max_particles 700")
            robot.drive_until(lambda: len(recorder.clouds[-1].poses) <= 700, "a smaller cloud")

    def test_standalone_localizer_localizes_globally(self):
        with Client() as client:
            recorder = TopicRecorder(client, "two/")
            recorder.wait_until(recorder.get_status, "the localiser", STARTUP_TIMEOUT_S)
            ScriptedRobot(recorder, create_building(), seed=2).drive_until_tracking()


@post_shutdown_test()
class TestStopped(unittest.TestCase):
    def test_package_nodes_exit_cleanly(self, proc_info, proc_output):
        assert len(proc_info.process_names()) == 4
        for name in ("amcl", "localizer"):
            assertExitCodes(proc_info, process=name)
        assert not any(b"Traceback" in output.text for output in proc_output)
