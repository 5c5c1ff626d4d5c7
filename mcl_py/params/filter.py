"""Parameters of the particle filter. A default of None is derived from the map's size."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcl_py.events import MAX_COORDINATE_M
from mcl_py.geometry import Gaussian, Pose
from mcl_py.params.schema import P, Parameters, declare_param

log = logging.getLogger(__name__)

MAX_PARTICLES = 2_000_000
MAX_START_COORDINATE_M = MAX_COORDINATE_M / 4
NAV2_UPDATE_DISTANCE_M = 0.25  # Nav2's default update_min_d
NAV2_UPDATE_ANGLE_RAD = 0.2  # Nav2's default update_min_a
MOTION_MODEL_ALIASES = {  # Nav2's plugins, its names before Galactic, those of ROS 1, and Beluga's
    **dict.fromkeys(
        ["nav2_amcl::DifferentialMotionModel", "diff", "diff-corrected", "differential_drive"], "differential"
    ),
    **dict.fromkeys(
        ["nav2_amcl::OmniMotionModel", "omnidirectional", "omni-corrected", "omnidirectional_drive"], "omni"
    ),
}


def _declare_covariance_entry(entry: str, low: float = -MAX_START_COORDINATE_M) -> Any:
    return declare_param(
        0.0,
        "An entry of the initial covariance",
        low=low,
        high=MAX_START_COORDINATE_M,
        name=f"initial_pose.covariance_{entry}",
    )


@dataclass(frozen=True)
class StartParams(Parameters):
    """The initial pose"""

    set_initial_pose: bool = declare_param(False, "Start at `initial_pose` instead of searching the map")
    initial_x: float = declare_param(
        0.0, "Initial position", "m", low=-MAX_START_COORDINATE_M, high=MAX_START_COORDINATE_M, name="initial_pose.x"
    )
    initial_y: float = declare_param(
        0.0, "Initial position", "m", low=-MAX_START_COORDINATE_M, high=MAX_START_COORDINATE_M, name="initial_pose.y"
    )
    initial_yaw: float = declare_param(0.0, "Initial heading", "rad", low=-360, high=360, name="initial_pose.yaw")
    initial_xx: float = _declare_covariance_entry("x", low=0)
    initial_yy: float = _declare_covariance_entry("y", low=0)
    initial_yawyaw: float = _declare_covariance_entry("yaw", low=0)
    initial_xy: float = _declare_covariance_entry("xy")
    initial_xyaw: float = _declare_covariance_entry("xyaw")
    initial_yyaw: float = _declare_covariance_entry("yyaw")
    random_seed: int = declare_param(
        -1, "Seed of the filter's random numbers. Negative: a new one, which is logged", high=2**53
    )

    @property
    def start(self) -> Gaussian | None:
        """The initial pose and its covariance, or None unless `set_initial_pose` is true."""
        pose = Pose(self.initial_x, self.initial_y, self.initial_yaw)
        covariance = [
            [self.initial_xx, self.initial_xy, self.initial_xyaw],
            [self.initial_xy, self.initial_yy, self.initial_yyaw],
            [self.initial_xyaw, self.initial_yyaw, self.initial_yawyaw],
        ]
        return Gaussian(pose, np.array(covariance)) if self.set_initial_pose else None


@dataclass(frozen=True)
class MotionParams(Parameters):
    """Motion"""

    robot_model_type: str = declare_param(
        "differential", "The motion model", choices=("differential", "omni", "velocity"), aliases=MOTION_MODEL_ALIASES
    )
    alpha1: float = declare_param(0.2, "Rotation variance from rotation", low=0, high=100)
    alpha2: float = declare_param(0.2, "Rotation variance from translation", low=0, high=100)
    alpha3: float = declare_param(0.2, "Translation variance from translation", low=0, high=100)
    alpha4: float = declare_param(0.2, "Translation variance from rotation", low=0, high=100)
    alpha5: float = declare_param(0.2, "Lateral variance from translation (`omni` only)", low=0, high=100)
    learn_odometry: bool = declare_param(True, "Estimate the odometry's scale, rotation bias and noise while tracking")
    max_speed: float = declare_param(5.0, "Odometry that moves faster is treated as a discontinuity", "m/s", low=0.01)
    max_turn_rate: float = declare_param(
        15.0, "Odometry that rotates faster is treated as a discontinuity", "rad/s", low=0.01
    )


@dataclass(frozen=True)
class LaserParams(Parameters):
    """The lidar"""

    calibrate_lidar: bool = declare_param(True, "Estimate and correct the lidar's clock offset, mount and ray order")
    laser_model_type: str = declare_param(
        "likelihood_field",
        "The lidar's measurement model",
        choices=("likelihood_field", "beam"),
        aliases={"likelihood_field_prob": "likelihood_field"},
        repair=True,
    )
    max_beams: int = declare_param(
        60, "Number of valid rays that weight the particles. Refinement uses more", low=1, high=10_000, repair=True
    )
    laser_min_range: float = declare_param(-1.0, "If positive, raises the scan's own minimum", "m")
    laser_max_range: float = declare_param(100.0, "If positive, lowers the scan's own maximum", "m")
    laser_likelihood_max_dist: float = declare_param(
        2.0, "Maximum obstacle distance in the likelihood field", "m", low=0, repair=True
    )
    sigma_hit: float | None = declare_param(
        None, "Standard deviation of a hit. Auto: 0.1, less on small maps", "m", low=1e-3
    )
    z_hit: float = declare_param(0.5, "Mixture weight of hits", low=1e-6, high=1e3)
    z_rand: float = declare_param(0.5, "Mixture weight of random returns", low=0, high=1e3)
    z_short: float = declare_param(0.05, "Mixture weight of short returns (`beam` only)", low=0, high=1e3)
    z_max: float = declare_param(0.05, "Mixture weight of maximum-range readings (`beam` only)", low=0, high=1e3)
    lambda_short: float = declare_param(0.1, "Decay rate of short returns (`beam` only)", "1/m", low=0, high=1e3)


@dataclass(frozen=True)
class FilterParams(Parameters):
    """The particle filter"""

    method: str = declare_param(
        "mcl",
        "The particle filter, an EKF for landmarks and fixes, or the textbook filter of the presets",
        choices=("mcl", "ekf", "plain"),
    )
    min_particles: int = declare_param(
        500,
        "Minimum particle count. In a file or at start-up it raises a lower `max_particles`; otherwise that limits it",
        low=1,
        high=MAX_PARTICLES,
        repair=True,
    )
    max_particles: int = declare_param(
        2000, "Maximum and initial particle count", low=1, high=MAX_PARTICLES, repair=True
    )
    pf_err: float = declare_param(0.05, "KLD sampling's error bound", low=1e-6)
    pf_z: float = declare_param(0.99, "KLD sampling's normal quantile", low=0, high=100)
    resample_interval: int = declare_param(1, "Minimum number of updates between resampling steps", low=1, repair=True)
    resample_threshold: float = declare_param(
        0.5, "Resample when the effective sample size is below this fraction of the particle count", low=0, high=1
    )
    recovery_alpha_slow: float = declare_param(
        0.001, "Decay rate of the long-term average likelihood. 0: ignore drops in likelihood", low=0, high=1
    )
    recovery_alpha_fast: float = declare_param(0.1, "Decay rate of the short-term average likelihood", low=0, high=1)
    update_min_d: float | None = declare_param(
        None, "Translation between filter updates. Auto: 0.25, less on small maps", "m", low=0
    )
    update_min_a: float = declare_param(0.2, "Rotation between filter updates", "rad", low=0)

    def apply_startup_changes(self: P, changes: Mapping[str, Any]) -> P:
        """Also raise `max_particles` to `min_particles`, as Nav2 does at start-up."""
        repaired = Parameters.apply_startup_changes(self, changes)
        assert isinstance(repaired, FilterParams)
        if repaired.min_particles <= repaired.max_particles or not {"min_particles", "max_particles"} & set(changes):
            return repaired
        log.warning(
            "max_particles is raised to min_particles=%d; lower min_particles too for fewer particles",
            repaired.min_particles,
        )
        return repaired.updated({"max_particles": repaired.min_particles})

    def get_values(self) -> dict[str, Any]:
        """Return the values with the effective `min_particles`, so that a saved file reproduces its run."""
        return super().get_values() | {"min_particles": min(self.min_particles, self.max_particles)}


@dataclass(frozen=True)
class SearchParams(Parameters):
    """Global localisation"""

    global_search: bool = declare_param(
        True, "Search the whole map when there is no initial pose and when the pose is lost"
    )
    robot_radius: float = declare_param(0.0, "The search skips positions with less clearance than this", "m", low=0)
    start_x: float = declare_param(
        0.0,
        "Centre of the region in which the robot starts",
        "m",
        low=-MAX_START_COORDINATE_M,
        high=MAX_START_COORDINATE_M,
        name="start_region.x",
    )
    start_y: float = declare_param(
        0.0,
        "Centre of the region in which the robot starts",
        "m",
        low=-MAX_START_COORDINATE_M,
        high=MAX_START_COORDINATE_M,
        name="start_region.y",
    )
    start_radius: float = declare_param(
        0.0, "Radius of that region. 0: unbounded", "m", low=0, high=MAX_START_COORDINATE_M, name="start_region.radius"
    )
    start_yaw: float = declare_param(
        0.0, "Approximate initial heading", "rad", low=-360, high=360, name="start_region.yaw"
    )
    start_yaw_tolerance: float = declare_param(
        0.0,
        "Maximum error of that heading. 0: any heading",
        "rad",
        low=0,
        high=360,
        name="start_region.yaw_tolerance",
    )
