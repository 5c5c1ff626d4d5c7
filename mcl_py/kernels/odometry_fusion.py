"""Fusing a scan match with wheel odometry that may have slipped.

These run for every scan, so they modify the lidar odometry's `GaussianState` and its (3, 3) work arrays in place.
"""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.matrices import (
    compute_determinant,
    invert_matrix,
    multiply_matrices,
    replace_marginal,
    transform_covariance,
)
from mcl_py.kernels.motion import DISTANCE_SCALE, YAW, X, Y, compute_motion_covariance, propagate_state
from mcl_py.kernels.numeric import invert_in_place, wrap_angle

MATCH_VARIANCES = 0.002**2, 0.002**2, 0.0007**2  # of the last pose on the local map, in m² and rad²
_DRIFT_FRACTION = 0.008  # of a step; it matters only if the scans are far apart

_VECTOR = "f8[::1]"
_MATRIX = "f8[:, ::1]"
_POSE = "UniTuple(f8, 3)"


@compile_kernel(f"void({_VECTOR}, {_MATRIX}, {_POSE}, f8, UniTuple(f8, 4), f8, f8, {_MATRIX}, {_MATRIX}, {_MATRIX})")
def predict_priors(
    mean: Array,
    covariance: Array,
    step: tuple[float, float, float],
    sideslip: float,
    std: tuple[float, ...],
    variance_fraction: float,
    slip_variance: float,
    wheel_covariance: Array,
    slip_covariance: Array,
    slip_information: Array,
) -> None:
    """Advance the state by a wheel `step`, with `variance_fraction` of the noise of its `MotionStd`.

    The lateral displacement `sideslip` is added to `step` in the mean, but not in the Jacobians or the noise.
    The last three arguments receive the pose's covariance, the same with `slip_variance` added, and its inverse.
    """
    mean[X] -= mean[DISTANCE_SCALE] * sideslip * math.sin(mean[YAW])
    mean[Y] += mean[DISTANCE_SCALE] * sideslip * math.cos(mean[YAW])
    noise = compute_motion_covariance(step, std)
    for i in range(3):
        for j in range(3):
            noise[i, j] *= variance_fraction
    propagate_state(mean, covariance, step, noise)
    for i in range(3):
        for j in range(3):
            wheel_covariance[i, j] = covariance[i, j]
            slip_covariance[i, j] = slip_information[i, j] = covariance[i, j] + slip_variance * (i == j)
    invert_in_place(slip_information)


@compile_kernel(f"f8({_VECTOR}, {_MATRIX}, {_VECTOR}, {_MATRIX}, {_VECTOR}, {_MATRIX}, {_VECTOR}, {_MATRIX})")
def exchange_prior(
    pose: Array,
    covariance: Array,
    old_mean: Array,
    old_information: Array,
    new_mean: Array,
    new_covariance: Array,
    posterior_mean: Array,
    posterior: Array,
) -> float:
    """Return the log Bayes factor of a new prior, and write the posterior under it to the last two arguments.

    The match gave `pose` and `covariance` under the old prior. Its likelihood is taken to be Gaussian.
    """
    new_information = invert_matrix(new_covariance)
    information = invert_matrix(covariance)
    gradient = np.zeros(3)
    log_factor = 0.0
    for sign, mean, prior in ((1.0, new_mean, new_information), (-1.0, old_mean, old_information)):
        offset = mean[0] - pose[0], mean[1] - pose[1], wrap_angle(mean[2] - pose[2])
        for i in range(3):
            for j in range(3):
                information[i, j] += sign * prior[i, j]
                posterior[i, j] = information[i, j]
                gradient[i] += sign * prior[i, j] * offset[j]
                log_factor -= 0.5 * sign * offset[i] * prior[i, j] * offset[j]
        log_factor += 0.5 * sign * math.log(compute_determinant(prior))
    invert_in_place(posterior)
    for i in range(3):
        posterior_mean[i] = pose[i]
        for j in range(3):
            posterior_mean[i] += posterior[i, j] * gradient[j]
            log_factor += 0.5 * gradient[i] * posterior[i, j] * gradient[j]
    return log_factor + 0.5 * math.log(compute_determinant(posterior) / compute_determinant(covariance))


@compile_kernel(f"void({_VECTOR}, {_MATRIX}, {_VECTOR}, {_MATRIX}, b1)")
def anchor_state(mean: Array, covariance: Array, pose: Array, posterior: Array, updates_calibration: bool) -> None:
    """Move the state to `pose`, which then is known on the local map and uncorrelated with the calibration.

    With `updates_calibration`, the calibration first follows the pose, whose covariance has become `posterior`.
    """
    new_mean, new_covariance = mean, covariance
    if updates_calibration:
        new_mean, new_covariance = replace_marginal(mean, covariance, pose, posterior)
    for i in range(len(mean)):
        mean[i] = pose[i] if i < 3 else new_mean[i]
        for j in range(len(mean)):
            covariance[i, j] = new_covariance[i, j] if min(i, j) >= 3 else 0.0
    mean[2] = wrap_angle(mean[2])
    for i in range(3):
        covariance[i, i] = MATCH_VARIANCES[i]


@compile_kernel(f"Tuple(({_MATRIX}, f8))({_MATRIX}, {_MATRIX}, f8, f8, f8, f8)")
def compute_step_covariance(
    posterior: Array, prior: Array, translation_factor: float, extent: float, keyframe_extent: float, yaw: float
) -> tuple[Array, float]:
    """Return the covariance of a matched step in the frame with heading `yaw`, and how unobserved its position is.

    With A = posterior · prior⁻¹, the first term is A · Q · Aᵀ, the part of the odometry's noise Q that the match could
    not correct; `translation_factor` scales Q's translation. The local map drifts by `posterior` per `keyframe_extent`
    of the step's `extent`. The second result is near 0 if the match constrains both axes, and near 1 if not.
    """
    noise = prior.copy()
    for i in range(3):
        noise[i, i] -= MATCH_VARIANCES[i]
    for i in range(2):
        for j in range(2):
            noise[i, j] *= translation_factor
    uncorrected = multiply_matrices(posterior, invert_matrix(prior))
    covariance = transform_covariance(uncorrected, noise)
    for i in range(3):
        for j in range(3):
            covariance[i, j] += min(extent / keyframe_extent, 1.0) * posterior[i, j]
        covariance[i, i] += (_DRIFT_FRACTION * extent) ** 2
    rotation = np.zeros((3, 3))
    rotation[0, 0] = rotation[1, 1] = math.cos(yaw)
    rotation[0, 1] = math.sin(yaw)
    rotation[1, 0] = -math.sin(yaw)
    rotation[2, 2] = 1.0
    return transform_covariance(rotation, covariance), uncorrected[0, 0] + uncorrected[1, 1]
