"""Parameters of the simulator's sensors other than the lidar. Each sensor is off until it gets a mount or a rate."""

import math
from dataclasses import dataclass

from mcl_py.params.schema import Parameters, declare_param
from mcl_py.params.topics import MEASURES


@dataclass(frozen=True)
class SimSensorParams(Parameters):
    """The simulator's small sensors"""

    cone_mounts: str = declare_param(
        "", "Distance sensors as `name, x, y, yaw; ...`. A fifth number is true distance per reading", "m, rad"
    )
    cone_rate: float = declare_param(10.0, "Readings per second of each distance sensor", "Hz", low=0.1, high=1000)
    cone_fov: float = declare_param(0.14, "Width of the cone, whose nearest thing is reported", "rad", low=0, high=3)
    cone_range_min: float = declare_param(0.02, "Nearer things read as -inf", "m", low=0, high=1000)
    cone_range_max: float = declare_param(4.0, "Further things read as +inf", "m", low=0.01, high=1000)
    cone_noise: float = declare_param(0.03, "Least deviation of a reading", "m", low=0, high=10)
    cone_noise_share: float = declare_param(
        0.0, "Its deviation as a share of the distance, where that is more", low=0, high=1
    )

    gyro_rate: float = declare_param(
        0.0, "Headings per second. The gyro starts at the true heading", "Hz", low=0, high=1000
    )
    gyro_scale: float = declare_param(1.0, "Reported turn per true turn", low=0.1, high=10)
    gyro_noise: float = declare_param(0.001, "Random walk of the heading, after one second", "rad", low=0, high=1)

    camera_rate: float = declare_param(
        0.0, "Frames per second of the camera that sees the map's tags", "Hz", low=0, high=200
    )
    camera_mount: str = declare_param("0, 0, 0", "The camera's pose on the base as `x, y, yaw`", "m, rad")
    camera_fov: float = declare_param(1.2, "Field of view", "rad", low=0.01, high=2 * math.pi + 1e-4)
    camera_range_max: float = declare_param(3.0, "Further tags are not seen", "m", low=0.01, high=1e5)
    camera_measures: str = declare_param(MEASURES[0], "What it gives for each tag", choices=MEASURES)
    camera_ids: bool = declare_param(True, "Whether it can tell the tags apart")
    camera_range_noise: float = declare_param(0.03, "Deviation of a range", "m", low=0, high=100)
    camera_bearing_noise: float = declare_param(0.02, "Deviation of a bearing", "rad", low=0, high=3)

    gps_rate: float = declare_param(0.0, "External pose fixes per second", "Hz", low=0, high=200)
    gps_noise: float = declare_param(0.05, "Deviation of a fix's x and y", "m", low=1e-4, high=1000)
    gps_yaw_noise: float = declare_param(0.05, "Deviation of a fix's heading", "rad", low=1e-4, high=1000)
    gps_wild_share: float = declare_param(0.0, "Share of the fixes that are 20 m off, and do not say so", low=0, high=1)
