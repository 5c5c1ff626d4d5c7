"""Parameters of SLAM."""

from dataclasses import dataclass

from mcl_py.params.schema import Parameters, declare_param

SLAM_METHODS = ("fastslam1", "fastslam2", "ekf", "grid")


@dataclass(frozen=True)
class SlamParams(Parameters):
    """SLAM"""

    slam_method: str | None = declare_param(
        None, "`grid` maps with a lidar, the others with landmarks. Auto: by the first reading", choices=SLAM_METHODS
    )
    fastslam_particles: int | None = declare_param(
        None, "Auto: 1,500 for `fastslam1`, 500 for `fastslam2`", low=1, high=100_000
    )
