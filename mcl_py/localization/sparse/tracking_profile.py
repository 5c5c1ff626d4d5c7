"""The priors and the tolerances of tracking, which depend on the sensors and on the size of the map."""

import math
from dataclasses import replace
from typing import NamedTuple

from mcl_py.events import ORIGIN
from mcl_py.geometry import Gaussian, apply_covariance_floor
from mcl_py.kernels.gaussian_sum_motion import Disturbances
from mcl_py.localization.sparse.pose_search import MAX_YAW_STD_RAD
from mcl_py.localization.status import StatusThresholds

# A range sensor misclassifies a fast push or a lift as an obstacle, unless components predict them.
RANGE_DISTURBANCES = Disturbances(
    push_rate=0.1, push_speed_std=0.5, lift_rate=0.01, lift_std=0.3, lift_yaw_std=0.1, kidnap_rate=0.01
)
RANGE_MODE_RADIUS_M = 0.1
# Landmarks and fixes reveal a large displacement directly, and wide components would only follow their errors.
LANDMARK_DISTURBANCES = RANGE_DISTURBANCES._replace(push_speed_std=0.2, lift_rate=1e-4, kidnap_rate=1e-3)
LANDMARK_MODE_RADIUS_M = 0.25
STATIONARY_LIFT_FACTOR = 15  # a robot is mostly picked up while it stands still
TRUSTED_HEADING_LIFT_YAW_STD_RAD = 0.02
FULL_SIZE_MAP_SCALE = 0.625  # on smaller maps, pushes and the mode's radius shrink in proportion

DEFAULT_THRESHOLDS = StatusThresholds(enter_tracking=0.95, keep_tracking=0.9, max_yaw_std_rad=MAX_YAW_STD_RAD)
# With range sensors, on a map whose scale is below 1. These standard deviations do not shrink with the map.
ARENA_THRESHOLDS = replace(DEFAULT_THRESHOLDS, max_position_std_m=0.075)
# Several sensors normally measure both axes, so a larger deviation means a push that they may have missed.
REDUNDANT_MAX_CLIPPED_STD_M = 0.045
REDUNDANT_ARENA_THRESHOLDS = replace(
    DEFAULT_THRESHOLDS, enter_tracking=0.97, keep_tracking=0.95, max_position_std_m=0.1
)
REDUNDANT_SENSOR_COUNT = 3

# A given start. Lengths are at map scale 1.
DEFAULT_START_STD_M = 0.08  # if its covariance is zero
DEFAULT_START_STD_RAD = 0.04
COARSE_START_STD_M = 0.25  # if its covariance understates its error
COARSE_START_STD_RAD = 0.15
COARSE_WEIGHT = 0.01
COARSE_WEIGHT_WITHOUT_COVARIANCE = 0.1
_MIN_COVARIANCE = Gaussian.from_std(ORIGIN, 0.01, 0.005).covariance


class TrackingProfile(NamedTuple):
    disturbances: Disturbances
    stationary_disturbances: Disturbances
    mode_radius: float  # meters; components that are farther from the estimate count against it
    thresholds: StatusThresholds
    max_clipped_std: float  # meters, for `tracking`; see `MixtureSummary`


def create_tracking_profile(range_sensor_count: int, is_heading_trusted: bool, map_scale: float) -> TrackingProfile:
    has_range_sensors = range_sensor_count > 0
    size_factor = min(map_scale / FULL_SIZE_MAP_SCALE, 1.0)
    disturbances = RANGE_DISTURBANCES if has_range_sensors else LANDMARK_DISTURBANCES
    disturbances = disturbances._replace(push_speed_std=size_factor * disturbances.push_speed_std)
    if is_heading_trusted:
        disturbances = disturbances._replace(lift_yaw_std=TRUSTED_HEADING_LIFT_YAW_STD_RAD)
    mode_radius = size_factor * (RANGE_MODE_RADIUS_M if has_range_sensors else LANDMARK_MODE_RADIUS_M)
    thresholds = DEFAULT_THRESHOLDS
    max_clipped_std = math.inf
    if has_range_sensors and map_scale < 1:
        thresholds = ARENA_THRESHOLDS
        if range_sensor_count >= REDUNDANT_SENSOR_COUNT:
            thresholds = REDUNDANT_ARENA_THRESHOLDS
            max_clipped_std = REDUNDANT_MAX_CLIPPED_STD_M
        thresholds = replace(thresholds, max_position_std_m=thresholds.max_position_std_m / map_scale)
    stationary = disturbances._replace(lift_rate=STATIONARY_LIFT_FACTOR * disturbances.lift_rate)
    return TrackingProfile(disturbances, stationary, mode_radius, thresholds, max_clipped_std)


def create_start_priors(start: Gaussian, map_scale: float) -> list[tuple[Gaussian, float]]:
    """Return a heavy-tailed mixture for a given start: Gaussians and their weights."""
    coarse = Gaussian.from_std(start.pose, COARSE_START_STD_M * map_scale, COARSE_START_STD_RAD)
    if not start.covariance.any():
        default = Gaussian.from_std(start.pose, DEFAULT_START_STD_M * map_scale, DEFAULT_START_STD_RAD)
        return [(default, 1 - COARSE_WEIGHT_WITHOUT_COVARIANCE), (coarse, COARSE_WEIGHT_WITHOUT_COVARIANCE)]
    return [
        (Gaussian(start.pose, apply_covariance_floor(start.covariance, _MIN_COVARIANCE)), 1 - COARSE_WEIGHT),
        (Gaussian(start.pose, apply_covariance_floor(start.covariance, coarse.covariance)), COARSE_WEIGHT),
    ]
