"""The installed demo.launch.py, under launch_testing. Run it with `colcon test`."""

import unittest

import pytest

# Not `launch`: this repository's directory of that name would make its import succeed.
pytest.importorskip("launch_ros", reason="the launch tools come only with a ROS 2 installation")

from launch.actions import IncludeLaunchDescription
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare
from launch_testing import post_shutdown_test
from launch_testing.actions import ReadyToTest
from launch_testing.asserts import assertExitCodes
from localizer_checks import check_demo

from launch import LaunchDescription
from mcl_py.ros.demo.harness import Client, isolate_ros_domain


@pytest.mark.launch_test
def generate_test_description():
    isolate_ros_domain()
    demo = PathJoinSubstitution([FindPackageShare("mcl_py"), "launch", "demo.launch.py"])
    arguments = {"rviz": "false", "kidnap_times": "none"}
    return LaunchDescription([IncludeLaunchDescription(demo, launch_arguments=arguments.items()), ReadyToTest()])


class TestRunning(unittest.TestCase):
    def test_global_localization_tracking_and_recovery(self):
        with Client() as client:
            check_demo(client)


@post_shutdown_test()
class TestStopped(unittest.TestCase):
    def test_both_nodes_exit_cleanly(self, proc_info, proc_output):
        assert len(proc_info.process_names()) == 2
        assertExitCodes(proc_info)
        assert not any(b"Traceback" in output.text for output in proc_output)
