"""Estimates the odometry's calibration from a particle filter's poses, for a filter whose state does not hold it."""

import numpy as np

from mcl_py.events import ORIGIN, Calibration
from mcl_py.filters.gaussian_state import CALIBRATION, GaussianState
from mcl_py.filters.kalman import update_scalar
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.geometry import Pose
from mcl_py.models.motion import MotionModel

MIN_SEGMENT_MOTION = 1.0  # metres plus radians; over less, the estimate's noise would dominate the odometry's error
OUTLIER_GATE = 3.0  # standard deviations; a segment beyond it is treated as wheel slip, and ignored
MIN_VARIANCE = 1e-6  # square metres or square radians


class OdometryCalibrator:
    """A Kalman filter over one calibration that all particles share.

    With one calibration per particle, a wheel slip would leave a wrong calibration in every surviving particle.
    """

    def __init__(self, start: Pose) -> None:
        prior = GaussianState.create_prior(learn_odometry=True)
        self._mean, self._covariance = prior.copy_block(CALIBRATION)
        self._segment_start = start
        self._reported_motion = ORIGIN

    @property
    def calibration(self) -> Calibration:
        return Calibration(*self._mean.tolist())

    def update_calibration(
        self, step: Pose, particles: ParticleSet, motion_model: MotionModel, variance_scale: float
    ) -> None:
        """Accumulate an odometry `step`, and at the end of a segment compare it with the motion of the particles' mean.

        `particles` is the posterior after `step`. The motion model's variance is multiplied by `variance_scale`.
        """
        self._reported_motion = self._reported_motion @ step
        reported = self._reported_motion
        if reported.length + abs(reported.yaw) < MIN_SEGMENT_MOTION:
            return
        pose = particles.compute_mean().pose
        estimated = self._segment_start.to(pose)
        self._segment_start = pose
        self._reported_motion = ORIGIN
        direction_std, distance_std, _, rotation_std = motion_model.compute_std(reported)
        distance_measurement = (np.array([reported.length, 0, 0]), estimated.length, distance_std**2)
        yaw_measurement = (np.array([0, reported.yaw, reported.x]), estimated.yaw, direction_std**2 + rotation_std**2)
        for jacobian, measurement, model_variance in (distance_measurement, yaw_measurement):
            innovation = measurement - jacobian @ self._mean
            variance = variance_scale * model_variance + MIN_VARIANCE
            update_scalar(self._mean, self._covariance, jacobian, innovation, variance, OUTLIER_GATE)
