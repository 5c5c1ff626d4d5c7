"""Equips a simulated robot with the sensors of a VEX robot file."""

import math
import re

from mcl_py.sim.scenario import Scenario
from mcl_py.sources.logs.vex_robot import VexRobot


def apply_robot(scenario: Scenario, robot: VexRobot) -> Scenario:
    """Return `scenario` with the range sensors of `robot` instead of its own. The filter knows their scales."""
    sensors = [sensor._replace(name=_create_frame_name(sensor.name)) for sensor in robot.sensors]
    return scenario.updated(
        {
            "cone_mounts": "; ".join(f"{name}, {x}, {y}, {yaw}, {scale}" for name, (x, y, yaw), scale in sensors),
            "cone_mount_errors": "",
            "cone_fov": math.radians(robot.cone),
            "range_scales": ", ".join(f"{name}={scale}" for name, _, scale in sensors),
        }
    )


def _create_frame_name(sensor_name: str) -> str:
    """Return a name that the simulator accepts: a letter, then letters, digits and underscores."""
    name = re.sub("[^A-Za-z0-9_]", lambda match: "_" if match[0].isascii() else f"u{ord(match[0]):x}", sensor_name)
    return name if name[0].isalpha() else f"sensor_{name}"
