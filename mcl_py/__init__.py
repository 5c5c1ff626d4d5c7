"""Monte Carlo localisation for ROS 2, with a core that needs no ROS."""

__version__ = "0.2.0"
