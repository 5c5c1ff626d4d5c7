"""A small robot on the mat with one range sensor and a gyro, the localiser with no start pose, and RViz."""

from launch import LaunchDescription
from mcl_py.ros.launching import create_simulation_launch


def generate_launch_description() -> LaunchDescription:
    return create_simulation_launch("localizer", scenario="mat")
