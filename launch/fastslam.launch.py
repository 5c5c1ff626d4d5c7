"""The classic FastSLAM robot among its landmarks, the SLAM node, and RViz."""

from launch import LaunchDescription
from mcl_py.ros.launching import create_simulation_launch


def generate_launch_description() -> LaunchDescription:
    return create_simulation_launch("slam", scenario="fastslam")
