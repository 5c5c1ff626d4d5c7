"""The Gaussian state of every Kalman filter in the package, and the names of its blocks."""

from typing import NamedTuple

import numpy as np

from mcl_py.events import Calibration
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.motion import DISTANCE_SCALE, TURN_PER_METER, WALL_DEPTH, predict_state

ROBOT_SIZE = TURN_PER_METER + 1

POSE = slice(0, WALL_DEPTH)
CALIBRATION = slice(DISTANCE_SCALE, ROBOT_SIZE)
ROBOT = slice(0, ROBOT_SIZE)
LANDMARKS = slice(ROBOT_SIZE, None)

PRIOR_WALL_DEPTH = 0.4
PRIOR_WALL_DEPTH_STD = 0.3
PRIOR_CALIBRATION_STD = Calibration(distance_scale=0.04, turn_scale=0.05, turn_per_metre=0.03)


class GaussianState(NamedTuple):
    """A mean and its covariance, in these blocks:

    POSE         x, y and yaw in the map frame
    WALL_DEPTH   the relative depth of a wall's surface inside its occupied cells
    CALIBRATION  the three values of the odometry's `Calibration`
    LANDMARKS    x and y of each landmark; empty except in EKF-SLAM

    The cross-covariances estimate the blocks that no sensor measures: a correction of the pose also corrects the cause
    of the error. The methods return new states; the functions of `filters.kalman` modify one in place.
    """

    mean: Array
    covariance: Array

    @classmethod
    def create_prior(cls, learn_odometry: bool) -> "GaussianState":
        """Return the state before any reading, with a placeholder pose for `reset_pose` to replace."""
        mean = np.zeros(ROBOT_SIZE)
        std = np.ones(ROBOT_SIZE)
        mean[WALL_DEPTH] = PRIOR_WALL_DEPTH
        std[WALL_DEPTH] = PRIOR_WALL_DEPTH_STD
        mean[CALIBRATION] = Calibration()
        std[CALIBRATION] = PRIOR_CALIBRATION_STD if learn_odometry else 0.0
        return cls(mean, np.diag(np.square(std)))

    @property
    def pose(self) -> Pose:
        return Pose(*self.mean[POSE].tolist())

    @property
    def gaussian(self) -> Gaussian:
        """A copy of the pose's marginal distribution."""
        return Gaussian(self.pose, self.covariance[POSE, POSE].copy())

    @property
    def calibration(self) -> Calibration:
        return Calibration(*self.mean[CALIBRATION].tolist())

    @property
    def landmarks(self) -> Array:
        """An (L, 2) view of the landmarks' positions in the map frame."""
        return self.mean[LANDMARKS].reshape(-1, 2)

    def copy_block(self, block: slice) -> tuple[Array, Array]:
        """Return the mean and the covariance of one block's marginal distribution."""
        return self.mean[block].copy(), self.covariance[block, block].copy()

    def predict_motion(self, step: Pose, noise: Array) -> "GaussianState":
        """Return the state, which must have no landmarks, after an odometry `step` with (3, 3) covariance `noise`."""
        return GaussianState(*predict_state(self.mean, self.covariance, to_float_tuple(step), noise))

    def inflate_covariance(self, extra: Array) -> "GaussianState":
        """Return the state with the (3, 3) covariance `extra` added to that of the pose."""
        covariance = self.covariance.copy()
        covariance[POSE, POSE] += extra
        return GaussianState(self.mean, covariance)

    def reset_calibration(self, calibration: Calibration, std: Array) -> "GaussianState":
        """Return the state with `calibration` and its (3,) standard deviations `std`, unless the block is fixed."""
        if not self.covariance[DISTANCE_SCALE, DISTANCE_SCALE]:
            return self
        mean = self.mean.copy()
        mean[CALIBRATION] = calibration
        covariance = self.covariance.copy()
        covariance[CALIBRATION, :] = 0
        covariance[:, CALIBRATION] = 0
        covariance[CALIBRATION, CALIBRATION] = np.diag(np.square(std))
        return GaussianState(mean, covariance)

    def reset_pose(self, start: Gaussian) -> "GaussianState":
        """Return the state with its pose replaced by `start`, which is uncorrelated with the other blocks."""
        mean = self.mean.copy()
        mean[POSE] = start.pose
        covariance = self.covariance.copy()
        covariance[POSE, :] = 0
        covariance[:, POSE] = 0
        covariance[POSE, POSE] = start.covariance
        return GaussianState(mean, covariance)
