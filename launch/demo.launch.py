"""A simulated robot with a lidar, the localiser with no start pose, and RViz."""

from launch import LaunchDescription
from mcl_py.ros.launching import create_simulation_launch


def generate_launch_description() -> LaunchDescription:
    return create_simulation_launch("localizer", world="building", people="2", kidnap_times="30")
