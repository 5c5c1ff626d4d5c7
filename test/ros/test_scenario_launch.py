"""The installed mat, vex and fastslam launch files, under launch_testing. Run it with `colcon test`."""

import tempfile
import unittest
from pathlib import Path

import pytest

# Not `launch`: this repository's directory of that name would make its import succeed.
pytest.importorskip("launch_ros", reason="the launch tools come only with a ROS 2 installation")

from launch.actions import IncludeLaunchDescription
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare
from launch_testing import parametrize, post_shutdown_test
from launch_testing.actions import ReadyToTest
from launch_testing.asserts import assertExitCodes
from scenario_checks import check_fastslam, check_mat, check_vex, create_pose_recorder, create_slam_recorder

from launch import LaunchDescription
from mcl_py.ros.demo.harness import Client, isolate_ros_domain

RUNS = {
    "mat": ("3", create_pose_recorder, check_mat),
    "vex": ("1", create_pose_recorder, check_vex),
    "fastslam": ("3", create_slam_recorder, check_fastslam),
}


@pytest.mark.launch_test
@parametrize("name", list(RUNS))
def generate_test_description(name):
    isolate_ros_domain()
    directory = tempfile.TemporaryDirectory()
    params = Path(directory.name, "params.yaml")
    params.write_text(
        f"/**: {{ros__parameters: {{random_seed: 1}}}}\nslam: {{ros__parameters: {{save_to: {directory.name}/map}}}}"
    )
    file = PathJoinSubstitution([FindPackageShare("mcl_py"), "launch", f"{name}.launch.py"])
    arguments = {"rviz": "false", "speed": RUNS[name][0], "params_file": str(params)}
    included = IncludeLaunchDescription(file, launch_arguments=arguments.items())
    return LaunchDescription([included, ReadyToTest()]), {"directory": directory}


class TestRunning(unittest.TestCase):
    def test_scenario(self, name):
        _, create_recorder, check = RUNS[name]
        with Client() as client:
            check(create_recorder(client))


@post_shutdown_test()
class TestStopped(unittest.TestCase):
    def test_both_nodes_exit_cleanly_and_slam_saves_map(self, name, directory, proc_info, proc_output):
        with directory:
            assert len(proc_info.process_names()) == 2
            assertExitCodes(proc_info)
            assert not any(b"Traceback" in output.text for output in proc_output)
            assert len(list(Path(directory.name).glob("map*/landmarks.csv"))) == 2 * (name == "fastslam")
