"""Parameters of the simulator's map changes and sensor faults. All are off by default."""

from dataclasses import dataclass
from typing import Any

from mcl_py.params.schema import Parameters, declare_param


def _declare_fraction(help: str) -> Any:
    return declare_param(0.0, f"Fraction of {help}", low=0, high=1)


def _declare_intervals(help: str) -> Any:
    return declare_param("", f"Intervals, as `start, end; ...`, in which {help}", "s")


@dataclass(frozen=True)
class MapChangeParams(Parameters):
    """Differences between the simulated world and the map"""

    furniture_removed: float = _declare_fraction("the furniture that is only in the map")
    furniture_added: float = _declare_fraction("the furniture that is only in the world")
    furniture_moved: float = _declare_fraction("the furniture that is displaced in the world")
    furniture_move_distance: float = declare_param(
        1.0, "Maximum displacement; the minimum is half", "m", low=0, high=50
    )
    furniture_on_legs: float = _declare_fraction("the furniture of which rays hit only the legs")
    doors_opened: float = _declare_fraction("the doorways that are closed only in the map")
    doors_closed: float = _declare_fraction("the doorways that are closed only in the world")
    glass_walls: float = _declare_fraction("the wall sections that block the robot but not rays")
    map_wall_padding: float = declare_param(0.0, "Obstacles are larger by this margin in the map", "m", low=0, high=5)
    unmapped_area: float = declare_param(0.0, "Fraction of the free area that is unknown in the map", low=0, high=0.9)
    wrong_floor: bool = declare_param(False, "The map is the mirror image of the world")


@dataclass(frozen=True)
class SensorFaultParams(Parameters):
    """The simulator's sensor faults"""

    lidar_clock_offset: float = declare_param(0.0, "A scan's stamp minus its true time", "s", low=-1, high=1)
    lidar_mount_error: str = declare_param("0, 0, 0", "The true mount minus `lidar_mount`, as `x, y, yaw`", "m, rad")
    lidar_reversed_sweep: bool = declare_param(False, "The last ray is measured first, contrary to `time_increment`")
    lidar_mirrored: bool = declare_param(False, "The lidar is upside down, contrary to its reported mount")
    lidar_no_return_offset: float = declare_param(
        0.0, "No return reads this far below `lidar_range_max`. 0: it reads +inf", "m", low=0, high=1000
    )
    lidar_no_return_noise: float = declare_param(0.0, "Standard deviation of that offset", "m", low=0, high=10)
    lidar_self_returns: str = declare_param(
        "", "Parts of the robot that the lidar sees, as discs in the base frame: `x, y, radius; ...`", "m"
    )
    lidar_outages: str = _declare_intervals("there are no scans")
    lidar_covered: str = _declare_intervals("every ray returns just above `lidar_range_min`")

    wheel_odometry: bool = declare_param(True, "Whether the robot reports odometry")
    odom_outages: str = _declare_intervals("odometry is measured but not reported")
    odom_freezes: str = _declare_intervals("odometry reports no motion")

    cone_latency: float = declare_param(0.0, "Age of a range reading at its stamp", "s", low=0, high=1)
    cone_mount_errors: str = declare_param("", "True mounts minus `cone_mounts`, as `name, x, y, yaw; ...`", "m, rad")
