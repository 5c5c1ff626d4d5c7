"""Motion models: the distribution of the true motion, given an odometry step (Probabilistic Robotics, chapter 5).

The variance grows linearly with distance and rotation, not quadratically, so the noise is independent of the update
rate. The alphas give the same variance as in Nav2 for a step of Nav2's default size: 0.25 m and 0.2 rad.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.motion import compute_motion_covariance, move_particles
from mcl_py.params.filter import NAV2_UPDATE_ANGLE_RAD, NAV2_UPDATE_DISTANCE_M, MotionParams

# The alphas are a worst case, so that the particles explore. Calibrated odometry has this fraction of their variance.
CALIBRATED_VARIANCE_FRACTION = 0.03
MIN_ALPHA = 0.05
MIN_BEARING_DISTANCE_DIVISOR = 25  # a step below the nominal distance over this has no meaningful bearing
CROSS_TRACK_VARIANCE_FRACTION = 0.25  # of the along-track variance, for a differential drive

SLIP_PROBABILITY = 0.1
SLIP_STD_FACTOR = 3.0
_SLIP_MIXTURE_VARIANCE = 1 + SLIP_PROBABILITY * (SLIP_STD_FACTOR**2 - 1)
_MIN_NOISE_POOL_SURPLUS = 1 << 15  # samples beyond the particle count


class MotionStd(NamedTuple):
    """The standard deviations of a motion that consists of a rotation, a translation and a second rotation."""

    first_rotation: float
    along_track: float
    cross_track: float
    second_rotation: float


class MotionModel(ABC):
    """Samples and linearizes the motion. A subclass defines `compute_std`, and may override `compute_mean`."""

    heavy_tailed = True  # if False, the noise is Gaussian

    def __init__(self, params: MotionParams, scale: float = 1.0) -> None:
        self.params = params
        self._nominal_distance = NAV2_UPDATE_DISTANCE_M * scale
        self._noise_pool = np.empty(0, np.float32)

    @abstractmethod
    def compute_std(self, step: Pose) -> MotionStd:
        """Return the standard deviations for an odometry `step` in the base frame."""

    def compute_mean(self, step: Pose) -> Pose:
        """Return the expected true motion for an odometry `step`. Filters pass the result to the other methods."""
        return step

    def sample_motion(self, poses: Array, step: Pose, rng: np.random.Generator, variance_factor: float = 1.0) -> None:
        """Move (3, N) `poses` in place by `step`, each with its own noise, at `variance_factor` times the variance."""
        # New random numbers would cost as much as weighing a scan, so the noise is read from a pool at random offsets.
        if len(self._noise_pool) < poses.shape[1] + _MIN_NOISE_POOL_SURPLUS:
            size = poses.shape[1] + 2 * _MIN_NOISE_POOL_SURPLUS
            self._noise_pool = (
                _sample_heavy_tailed(size, rng) if self.heavy_tailed else rng.standard_normal(size, np.float32)
            )
        std = tuple(self.compute_std(step))
        move_particles(poses, to_float_tuple(step), std, math.sqrt(variance_factor), self._noise_pool, rng.random(4))

    def compute_covariance(self, step: Pose) -> Array:
        """Return the (3, 3) covariance of `step`, in the base frame at its start."""
        return compute_motion_covariance(to_float_tuple(step), to_float_tuple(self.compute_std(step)))

    def _combine_noise(self, distance_alpha: float, distance: float, rotation_alpha: float, rotation: float) -> float:
        """Return the standard deviation of the sum of the errors from a `distance` and from a `rotation`."""
        return math.sqrt(
            distance_alpha * distance * self._nominal_distance + rotation_alpha * abs(rotation) * NAV2_UPDATE_ANGLE_RAD
        )


class DifferentialMotionModel(MotionModel):
    """The odometry motion model (Probabilistic Robotics, table 5.6), with cross-track noise for tire scrub."""

    def compute_std(self, step: Pose) -> MotionStd:
        params = self.params
        distance = step.length
        first, second = decompose_rotation(step, self._nominal_distance / MIN_BEARING_DISTANCE_DIVISOR)
        cross_track_alpha = CROSS_TRACK_VARIANCE_FRACTION * params.alpha3
        return MotionStd(
            first_rotation=self._combine_noise(params.alpha2, distance, params.alpha1, first),
            along_track=self._combine_noise(params.alpha3, distance, params.alpha4, abs(first) + abs(second)),
            cross_track=self._combine_noise(cross_track_alpha, distance, params.alpha4, step.yaw),
            second_rotation=self._combine_noise(params.alpha2, distance, params.alpha1, second),
        )


class OmniMotionModel(MotionModel):
    """A holonomic base, which translates in any direction while it rotates."""

    def compute_std(self, step: Pose) -> MotionStd:
        params = self.params
        distance = step.length
        return MotionStd(
            first_rotation=0.0,
            along_track=self._combine_noise(params.alpha3, distance, params.alpha4, step.yaw),
            cross_track=self._combine_noise(params.alpha5, distance, params.alpha4, step.yaw),
            second_rotation=self._combine_noise(params.alpha2, distance, params.alpha1, step.yaw),
        )


class VelocityMotionModel(MotionModel):
    """Noise on the linear and the angular velocity, with Euler integration: the base translates, then rotates."""

    def compute_std(self, step: Pose) -> MotionStd:
        params = self.params
        distance = step.length
        return MotionStd(
            first_rotation=0.0,
            along_track=self._combine_noise(params.alpha3, distance, params.alpha4, step.yaw),
            cross_track=0.0,
            second_rotation=self._combine_noise(params.alpha2, distance, params.alpha1, step.yaw),
        )


def decompose_rotation(step: Pose, min_distance: float) -> tuple[float, float]:
    """Return the rotations before and after the translation of `step`, δ_rot1 and δ_rot2.

    The first is taken modulo π, so that reversing is not a half turn. It is 0 for a step up to `min_distance`.
    """
    first = wrap_angle(2 * math.atan2(step.y, step.x)) / 2 if step.length > min_distance else 0.0
    return first, wrap_angle(step.yaw - first)


def create_motion_model(params: MotionParams, scale: float = 1.0) -> MotionModel:
    """Return the model that `robot_model_type` selects, for a map of this `scale`."""
    models: dict[str, type[MotionModel]] = {
        "differential": DifferentialMotionModel,
        "omni": OmniMotionModel,
        "velocity": VelocityMotionModel,
    }
    return models[params.robot_model_type](params, scale)


def create_floored_motion_model(params: MotionParams, scale: float) -> MotionModel:
    """Return the motion model with every alpha at least MIN_ALPHA.

    Nav2 users set tiny alphas to tighten the particle cloud, but they would make a Kalman filter ignore its readings.
    """
    alphas = {name: max(value, MIN_ALPHA) for name, value in params.get_values().items() if name.startswith("alpha")}
    return create_motion_model(params.updated(alphas), scale)


def _sample_heavy_tailed(count: int, rng: np.random.Generator) -> Array:
    """Return `count` samples of unit variance from a mixture of two Gaussians; the wider one models wheel slip."""
    stds = np.where(rng.random(count) < SLIP_PROBABILITY, SLIP_STD_FACTOR, 1.0) / math.sqrt(_SLIP_MIXTURE_VARIANCE)
    return (rng.standard_normal(count) * stds).astype(np.float32)
