"""The prediction step, for particles and for a Gaussian state that includes the odometry calibration."""

import math
from typing import Any

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import approximate_sincos, wrap_angle

# Indices into a `GaussianState`.
X = 0
Y = 1
YAW = 2
WALL_DEPTH = 3
DISTANCE_SCALE = 4
TURN_SCALE = 5
TURN_PER_METER = 6

# Per meter or radian of motion. Tires wear and floors change, so the calibration is a slow random walk.
CALIBRATION_DRIFT_VARIANCE = 1e-7


@compile_kernel("void(f8[:, ::1], UniTuple(f8, 3), UniTuple(f8, 4), f8, f4[::1], f8[::1])")
def move_particles(
    poses: Array, step: tuple[float, ...], std: tuple[float, ...], std_factor: float, noise_pool: Array, offsets: Array
) -> None:
    """Move (3, N) `poses` in place by `step`, with `std_factor` times the noise of the `MotionStd` `std`.

    `noise_pool` holds at least N samples of unit variance. The four `offsets` in [0, 1) select a slice for each term.
    """
    first_rotation_std, along_track_std, cross_track_std, second_rotation_std = std
    bearing = math.atan2(step[Y], step[X])
    distance = math.hypot(step[X], step[Y])
    xs = poses[X]
    ys = poses[Y]
    yaws = poses[YAW]
    max_offset = len(noise_pool) - len(xs)
    first_rotation_noise = noise_pool[int(offsets[0] * max_offset) :]
    along_track_noise = noise_pool[int(offsets[1] * max_offset) :]
    cross_track_noise = noise_pool[int(offsets[2] * max_offset) :]
    second_rotation_noise = noise_pool[int(offsets[3] * max_offset) :]
    for i in range(len(xs)):
        heading = yaws[i] + std_factor * first_rotation_std * first_rotation_noise[i]
        along_track = distance + std_factor * along_track_std * along_track_noise[i]
        cross_track = std_factor * cross_track_std * cross_track_noise[i]
        sine, cosine = approximate_sincos(heading + bearing)
        xs[i] += cosine * along_track - sine * cross_track
        ys[i] += sine * along_track + cosine * cross_track
        yaws[i] = wrap_angle(heading + step[YAW] + std_factor * second_rotation_std * second_rotation_noise[i])


@compile_kernel("f8[:, ::1](UniTuple(f8, 3), UniTuple(f8, 4))")
def compute_motion_covariance(step: tuple[float, ...], std: tuple[float, ...]) -> Array:
    """Return the (3, 3) covariance of `step` with the noise of the `MotionStd` `std`, in the frame at its start."""
    first_rotation_std, along_track_std, cross_track_std, second_rotation_std = std
    distance = math.hypot(step[X], step[Y])
    cosine, sine = (step[X] / distance, step[Y] / distance) if distance > 0 else (1.0, 0.0)
    covariance = np.zeros((3, 3))
    for effect in (  # of one standard deviation of each term on x, y and yaw
        (-step[Y] * first_rotation_std, step[X] * first_rotation_std, first_rotation_std),
        (cosine * along_track_std, sine * along_track_std, 0.0),
        (-sine * cross_track_std, cosine * cross_track_std, 0.0),
        (0.0, 0.0, second_rotation_std),
    ):
        for i in range(3):
            for j in range(3):
                covariance[i, j] += effect[i] * effect[j]
    return covariance


@inline_kernel
def _apply_jacobians(
    covariance: Array, noise: Array, step: Any, dx: float, dy: float, scale: float, cosine: float, sine: float
) -> None:
    """Replace `covariance` by F times it, and `noise` by R times it. See `propagate_state`."""
    for j in range(len(covariance)):
        covariance[X, j] += dx * covariance[DISTANCE_SCALE, j] - scale * dy * covariance[YAW, j]
        covariance[Y, j] += dy * covariance[DISTANCE_SCALE, j] + scale * dx * covariance[YAW, j]
        covariance[YAW, j] += step[2] * covariance[TURN_SCALE, j] + step[0] * covariance[TURN_PER_METER, j]
    for j in range(3):
        forward = noise[X, j]
        left = noise[Y, j]
        noise[X, j] = cosine * forward - sine * left
        noise[Y, j] = sine * forward + cosine * left


@inline_kernel
def propagate_state(mean: Array, covariance: Array, step: tuple[float, float, float], noise: Array) -> None:
    """Advance a `GaussianState` in place by an odometry `step`: P = F P Fᵀ + R Q Rᵀ.

    Q is `noise`, the step's (3, 3) covariance in the base frame, and R rotates it into the map frame, in place too.
    """
    size = len(mean)
    cosine = math.cos(mean[YAW])
    sine = math.sin(mean[YAW])
    dx = cosine * step[0] - sine * step[1]
    dy = sine * step[0] + cosine * step[1]
    scale = mean[DISTANCE_SCALE]
    mean[X] += scale * dx
    mean[Y] += scale * dy
    mean[YAW] = wrap_angle(mean[YAW] + mean[TURN_SCALE] * step[2] + mean[TURN_PER_METER] * step[0])

    _apply_jacobians(covariance, noise, step, dx, dy, scale, cosine, sine)
    _apply_jacobians(covariance.T, noise.T, step, dx, dy, scale, cosine, sine)
    for i in range(3):
        for j in range(3):
            covariance[i, j] += noise[i, j]
    drift_variance = CALIBRATION_DRIFT_VARIANCE * (math.sqrt(dx * dx + dy * dy) + abs(step[2]))
    for i in range(WALL_DEPTH, size):
        covariance[i, i] += drift_variance


@compile_kernel("Tuple((f8[::1], f8[:, ::1]))(f8[::1], f8[:, ::1], UniTuple(f8, 3), f8[:, ::1])")
def predict_state(
    mean: Array, covariance: Array, step: tuple[float, float, float], noise: Array
) -> tuple[Array, Array]:
    """Return the mean and the covariance after `propagate_state`, leaving the arguments unchanged."""
    new_mean = mean.copy()
    new_covariance = covariance.copy()
    propagate_state(new_mean, new_covariance, step, noise.copy())
    return new_mean, new_covariance
