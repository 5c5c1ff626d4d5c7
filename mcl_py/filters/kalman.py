"""A Gaussian over a pose and whatever follows it in the state, and the measurements that it can take in."""

import numpy as np

from mcl_py.geometry import Array, Gaussian, Pose, wrap_angle
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.kalman import (
    FIXED_LANDMARKS,
    apply_landmark_update,
    apply_pose_update,
    compute_landmark_distances,
    initialize_landmark,
)


class KalmanFilter:
    """The state begins with x, y and yaw. It ends with the x and y of each landmark, unless `surveyed` gives them."""

    def __init__(self, mean: Array, covariance: Array, surveyed: Array | None = None) -> None:
        self.mean, self.covariance, self.fixed_landmarks = np.array(mean, float), np.array(covariance, float), surveyed
        self.robot_size = len(mean)

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(Pose(*self.mean[:3].tolist()), self.covariance[:3, :3].copy())

    @property
    def positions(self) -> Array:
        """(L, 2) landmarks."""
        return self.mean[self.robot_size :].reshape(-1, 2) if self.fixed_landmarks is None else self.fixed_landmarks

    def update_scalar(self, slopes: Array, excess: float, variance: float, gate: float) -> bool:
        """Take in a number with these (3,) slopes in the pose, unless it is over `gate` deviations out."""
        fits = bool(excess**2 <= gate**2 * (slopes @ self.covariance[:3, :3] @ slopes + variance))
        if fits:
            apply_pose_update(self.mean, self.covariance, to_float_tuple(slopes), excess, variance)
        return fits

    def update_pose(self, fix: Gaussian, gate: float) -> bool:
        """Take in the whole pose, unless it is over `gate` deviations out. Its covariance must be positive definite."""
        excess = self._excess(fix.pose)
        fits = bool(excess @ np.linalg.solve(self.covariance[:3, :3] + fix.covariance, excess) <= gate**2)
        if fits:
            for slopes in np.linalg.inv(np.linalg.cholesky(fix.covariance)):  # three independent numbers
                apply_pose_update(
                    self.mean, self.covariance, to_float_tuple(slopes), slopes @ self._excess(fix.pose), 1.0
                )
        return fits

    def compute_landmark_distances(self, seen: Array, mount: Pose) -> Array:
        """(2, K, L) squared deviations and log determinants, for each sighting and landmark."""
        return compute_landmark_distances(
            self.mean, self.covariance, to_float_tuple(mount), self.positions, self._first, seen
        )

    def update_landmark(self, seen: Array, k: int, row: int, mount: Pose, novelty: float, limit: float) -> float:
        """Take in sighting k of a landmark, and give its squared deviations. Past `limit` it is left out."""
        where = to_float_tuple(mount), self.positions, self._first
        return apply_landmark_update(self.mean, self.covariance, *where, seen, k, row, novelty, limit)

    def initialize_landmark(self, seen: Array, k: int, row: int, mount: Pose) -> None:
        """Start the landmark in `row` afresh from sighting k. The row after the last makes a new one."""
        if row == len(self.positions):
            self.mean, self.covariance = np.pad(self.mean, (0, 2)), np.pad(self.covariance, (0, 2))
        initialize_landmark(self.mean, self.covariance, to_float_tuple(mount), seen, k, self.robot_size + 2 * row)

    def keep_landmarks(self, landmarks: Array) -> None:
        """Drop the landmarks for which this (L,) mask is False."""
        kept = np.flatnonzero(np.r_[np.ones(self.robot_size, bool), landmarks.repeat(2)])
        self.mean, self.covariance = self.mean[kept], self.covariance.take(kept, 0).take(kept, 1)

    @property
    def _first(self) -> int:
        return self.robot_size if self.fixed_landmarks is None else FIXED_LANDMARKS

    def _excess(self, pose: Pose) -> Array:
        x, y, yaw = self.mean[:3].tolist()
        return np.array([pose.x - x, pose.y - y, wrap_angle(pose.yaw - yaw)])
