"""A VEX robot with four range sensors among game pieces, the localiser, and RViz."""

from launch import LaunchDescription
from mcl_py.ros.launching import create_simulation_launch


def generate_launch_description() -> LaunchDescription:
    return create_simulation_launch("localizer", scenario="vex")
