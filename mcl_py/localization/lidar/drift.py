"""How far the map and the lidar odometry drift apart. A map from SLAM is distorted by an amount that nobody states."""

import math

import numpy as np

from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.geometry import Array

MIN_VARIANCE_PER_METER = 1e-6  # m² per meter
MAX_VARIANCE_PER_METER = 0.01
LEVER_ARM_M = 5.0  # converts the variance to that of the yaw
ADAPTATION_RATE = 0.1  # per update
MAX_CORRECTION_RATIO = 9.0  # so that one slip does not count as drift

_SHAPE = np.diag([1.0, 1.0, LEVER_ARM_M**-2])


class DriftEstimator:
    """Covariance matching (Mehra, 1972): a consistent filter's corrections have the variance that they remove."""

    def __init__(self) -> None:
        self._variance_per_meter = MIN_VARIANCE_PER_METER

    def compute_covariance(self, distance: float) -> Array:
        """Return the (3, 3) covariance of the drift over `distance` meters."""
        return _SHAPE * (self._variance_per_meter * distance)

    def add_correction(self, prior: GaussianState, posterior: GaussianState) -> None:
        squared = math.dist(prior.mean[:2].tolist(), posterior.mean[:2].tolist()) ** 2
        removed = (
            prior.covariance[0, 0] + prior.covariance[1, 1] - posterior.covariance[0, 0] - posterior.covariance[1, 1]
        )
        if removed > 0:
            factor = math.exp(ADAPTATION_RATE * (min(squared / removed, MAX_CORRECTION_RATIO) - 1))
            variance = factor * self._variance_per_meter
            self._variance_per_meter = min(max(variance, MIN_VARIANCE_PER_METER), MAX_VARIANCE_PER_METER)
