"""The measurement model of a pose fix: an absolute pose from another system."""

import numpy as np

from mcl_py.events import PoseFix
from mcl_py.geometry import Array, Gaussian, apply_covariance_floor, sample_gaussian, subtract_poses

OUTLIER_DISTANCE = 4.0  # the Mahalanobis distance beyond which the likelihood is constant
MIN_FIX_COVARIANCE = np.diag([0.01, 0.01, 0.005]) ** 2


class PoseFixModel:
    """A `SensorModel`: a Gaussian about the fix, plus a constant for outliers."""

    def log_likelihood(self, poses: Array, reading: PoseFix) -> Array:
        squared_distances = compute_squared_mahalanobis(poses, _regularize_fix(reading))
        return np.logaddexp(-0.5 * squared_distances, -0.5 * OUTLIER_DISTANCE**2)

    def sample_poses(self, reading: PoseFix, count: int, rng: np.random.Generator) -> Array:
        """Return (3, `count`) poses drawn from the fix's distribution."""
        return sample_gaussian(_regularize_fix(reading), count, rng)


def compute_squared_mahalanobis(poses: Array, gaussian: Gaussian) -> Array:
    """Return the (N,) squared Mahalanobis distances of (3, N) `poses` from `gaussian`."""
    offsets = subtract_poses(np.array(gaussian.pose)[:, None], poses)
    return np.asarray((offsets * (np.linalg.inv(gaussian.covariance) @ offsets)).sum(axis=0))


def _regularize_fix(reading: PoseFix) -> Gaussian:
    """Return the fix with a positive definite covariance; publishers often leave it zero."""
    return Gaussian(reading.fix.pose, apply_covariance_floor(reading.fix.covariance, MIN_FIX_COVARIANCE))
