"""Planar poses, Gaussians over them, and conversion to and from ROS quaternions."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from transforms3d.euler import quat2euler

Array = NDArray[Any]

_MAX_VARIANCE_RATIO = 1e10  # to the floor; beyond it, rounding could make a covariance indefinite
_create_tuple = tuple.__new__  # in the methods that run for every message; it skips a Python call of `Pose.__new__`


def wrap_angle[Angle: (float, Array)](angle: Angle) -> Angle:
    """Return the equivalent of `angle` in [-π, π)."""
    return (angle + math.pi) % math.tau - math.pi


class Pose(NamedTuple):
    """A position in meters and a yaw in radians; equally, a rigid transform.

    `map_from_odom @ odom_from_base` is `map_from_base`.
    """

    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    def transform_points(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return the parent frame's coordinates of points (scalars or arrays) given in this pose's frame."""
        cos_yaw = math.cos(self.yaw)
        sin_yaw = math.sin(self.yaw)
        return self.x + cos_yaw * x - sin_yaw * y, self.y + sin_yaw * x + cos_yaw * y

    def __matmul__(self, other: "Pose") -> "Pose":
        x, y = self.transform_points(other.x, other.y)
        return _create_tuple(Pose, (x, y, wrap_angle(self.yaw + other.yaw)))

    def to(self, other: "Pose") -> "Pose":
        """Return `other` in this pose's frame, so that `a @ a.to(b)` is `b`."""
        x, y, yaw = self
        cos_yaw = math.cos(yaw)
        sin_yaw = math.sin(yaw)
        dx = other.x - x
        dy = other.y - y
        offset = cos_yaw * dx + sin_yaw * dy, cos_yaw * dy - sin_yaw * dx, wrap_angle(other.yaw - yaw)
        return _create_tuple(Pose, offset)

    def inverse(self) -> "Pose":
        """Return the inverse transform, so that `a @ a.inverse()` is the identity."""
        return self.to(Pose())

    def interpolate_to(self, other: "Pose", fraction: float) -> "Pose":
        """Return the pose at `fraction` of the way to `other`, with the yaw along the shorter arc."""
        return Pose(
            self.x + fraction * (other.x - self.x),
            self.y + fraction * (other.y - self.y),
            wrap_angle(self.yaw + fraction * wrap_angle(other.yaw - self.yaw)),
        )

    @property
    def length(self) -> float:
        """The distance from the parent frame's origin."""
        return math.hypot(self.x, self.y)


def compute_pose_difference(pose: Pose, reference: Pose) -> Array:
    """Return the (3,) vector `pose - reference` along the parent frame's axes, with the yaw wrapped."""
    return np.array([pose.x - reference.x, pose.y - reference.y, wrap_angle(pose.yaw - reference.yaw)])


def subtract_poses(means: Array, poses: Array) -> Array:
    """Return `poses - means` for (3, N) arrays, with the yaw wrapped."""
    offsets = poses - means
    offsets[2] = wrap_angle(offsets[2])
    return offsets


class Gaussian(NamedTuple):
    """A pose with its (3, 3) covariance over x, y and yaw, along the parent frame's axes."""

    pose: Pose
    covariance: Array

    @classmethod
    def from_std(cls, pose: Pose, position_std: float, yaw_std: float) -> "Gaussian":
        return cls(pose, np.diag([position_std**2, position_std**2, yaw_std**2]))


def sample_gaussian(gaussian: Gaussian, count: int, rng: np.random.Generator) -> Array:
    """Return (3, `count`) poses drawn from `gaussian`, whose covariance must be positive definite."""
    poses: Array = np.linalg.cholesky(gaussian.covariance) @ rng.standard_normal((3, count))
    poses += np.array(gaussian.pose)[:, None]
    poses[2] = wrap_angle(poses[2])
    return poses


def apply_covariance_floor(covariance: Array, min_covariance: Array) -> Array:
    """Return a symmetric (3, 3) matrix C such that C - `min_covariance` is positive semidefinite.

    `covariance` may be zero, asymmetric or indefinite. `min_covariance` must be diagonal and positive definite.
    """
    scales = np.sqrt(np.outer(min_covariance.diagonal(), min_covariance.diagonal()))
    normalized = ((covariance + covariance.T) / 2 / scales).clip(-_MAX_VARIANCE_RATIO, _MAX_VARIANCE_RATIO)
    eigenvalues, eigenvectors = np.linalg.eigh(normalized)
    return np.asarray((eigenvectors * eigenvalues.clip(1, None)) @ eigenvectors.T * scales)


def quaternion_from_yaw(yaw: float) -> tuple[float, float, float, float]:
    """Return the rotation about the z axis as a quaternion in ROS's order: x, y, z, w."""
    return 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)


def yaw_from_quaternion(x: float, y: float, z: float, w: float) -> float:
    """Return the yaw of a quaternion, which need not be normalized."""
    return float(quat2euler((w, x, y, z))[2])
