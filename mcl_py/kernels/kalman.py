"""The Kalman update, and its application to a state that holds a pose and optionally landmarks.

A Jacobian is sparse: it has entries only for the `columns` of the state on which the measurement depends. A symmetric
2x2 matrix is the triple (xx, xy, yy). `landmark_offset` is the state's index of the first landmark.
"""

import math
from typing import Any

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.landmark import (
    BEARING_VARIANCE,
    RANGE_VARIANCE,
    Triple,
    compute_innovation,
    compute_pose_jacobian,
    compute_sensor_pose,
    compute_variance_factor,
    project_observation,
)
from mcl_py.kernels.numeric import wrap_angle

FIXED_LANDMARKS = -1  # the `landmark_offset` of a state that holds no landmarks


@inline_kernel
def apply_kalman_update(
    mean: Array,
    covariance: Array,
    size: int,
    columns: Any,
    jacobian: Any,
    innovation: float,
    variance: float,
    correction: Array,
) -> None:
    """Update `mean` and `covariance` with a scalar measurement (Probabilistic Robotics, table 3.3).

    K = P Hᵀ / (H P Hᵀ + variance); mean += K innovation; P -= K H P. `correction` receives the change in `mean`.
    """
    for i in range(size):
        cross_covariance = 0.0
        for c in range(len(columns)):
            cross_covariance += jacobian[c] * covariance[columns[c], i]
        correction[i] = cross_covariance  # P Hᵀ, until the last loop scales it
    for c in range(len(columns)):
        variance += jacobian[c] * correction[columns[c]]
    inverse_variance = 1.0 / variance
    for i in range(size):
        gain = correction[i] * inverse_variance
        for j in range(size):
            covariance[i, j] -= gain * correction[j]
    for i in range(size):
        correction[i] *= innovation * inverse_variance
        mean[i] += correction[i]


@inline_kernel
def apply_pair_update(
    mean: Array,
    covariance: Array,
    size: int,
    columns: Any,
    jacobian: Any,
    innovation: Any,
    noise: Triple,
    correction: Array,
) -> None:
    """Apply two scalar measurements in sequence. Their noise is independent, so this equals the joint update."""
    apply_kalman_update(mean, covariance, size, columns, jacobian[0], innovation[0], noise[0], correction)
    second_innovation = innovation[1]
    for c in range(len(columns)):
        second_innovation -= jacobian[1][c] * correction[columns[c]]
    apply_kalman_update(mean, covariance, size, columns, jacobian[1], second_innovation, noise[2], correction)


@inline_kernel
def project_covariance(covariance: Array, columns: Any, jacobian: Any, noise: Triple) -> Triple:
    """Return H P Hᵀ + R, for a Jacobian H with two rows."""
    xx, xy, yy = noise
    for i in range(len(columns)):
        for j in range(len(columns)):
            entry = covariance[columns[i], columns[j]]
            xx += jacobian[0][i] * entry * jacobian[0][j]
            xy += jacobian[0][i] * entry * jacobian[1][j]
            yy += jacobian[1][i] * entry * jacobian[1][j]
    return xx, xy, yy


@inline_kernel
def compute_mahalanobis(innovation: Any, covariance: Triple) -> tuple[float, float]:
    """Return the squared Mahalanobis distance of a two-element innovation, and the determinant of its covariance."""
    xx, xy, yy = covariance
    determinant = xx * yy - xy * xy
    x, y = innovation
    return (yy * x * x - 2 * xy * x * y + xx * y * y) / determinant, determinant


@inline_kernel
def predict_pose(pose: Triple, step: Triple, noise: Array, mean: Array, covariance: Array) -> None:
    """Set `mean` and `covariance` to those of an exact `pose` after `step`, whose base-frame covariance is `noise`."""
    sine = math.sin(pose[2])
    cosine = math.cos(pose[2])
    mean[0] = pose[0] + cosine * step[0] - sine * step[1]
    mean[1] = pose[1] + sine * step[0] + cosine * step[1]
    mean[2] = pose[2] + step[2]
    xx, xy, yy = project_covariance(noise, (0, 1), ((cosine, -sine), (sine, cosine)), (0.0, 0.0, 0.0))
    x_yaw = cosine * noise[0, 2] - sine * noise[1, 2]
    y_yaw = sine * noise[0, 2] + cosine * noise[1, 2]
    covariance[0, 0] = xx
    covariance[1, 1] = yy
    covariance[2, 2] = noise[2, 2]
    covariance[0, 1] = covariance[1, 0] = xy
    covariance[0, 2] = covariance[2, 0] = x_yaw
    covariance[1, 2] = covariance[2, 1] = y_yaw


@compile_kernel("void(f8[::1], f8[:, ::1], UniTuple(f8, 3), f8, f8)")
def apply_pose_update(mean: Array, covariance: Array, jacobian: Triple, innovation: float, variance: float) -> None:
    """Apply a scalar measurement that depends only on the pose."""
    apply_kalman_update(mean, covariance, len(mean), (0, 1, 2), jacobian, innovation, variance, np.empty(len(mean)))
    mean[2] = wrap_angle(mean[2])


@inline_kernel
def _linearize_observation(
    mean: Array, sensor: Triple, positions: Array, landmark_offset: int, row: int, observations: Array, k: int
) -> Any:
    """Return the columns, 2x5 Jacobian and innovation of observation k, for the landmark in `row`."""
    range_innovation, bearing_innovation, ux, uy, distance = compute_innovation(
        sensor, positions[row, 0], positions[row, 1], observations, k
    )
    range_row, bearing_row = compute_pose_jacobian(sensor, mean[0], mean[1], ux, uy, distance)
    column, factor = (0, 0.0) if landmark_offset == FIXED_LANDMARKS else (landmark_offset + 2 * row, -1.0)
    jacobian = (
        (*range_row, factor * range_row[0], factor * range_row[1]),
        (*bearing_row, factor * bearing_row[0], factor * bearing_row[1]),
    )
    return (0, 1, 2, column, column + 1), jacobian, (range_innovation, bearing_innovation)


@compile_kernel("f8[:, :, ::1](f8[::1], f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], i8, f8[:, ::1])")
def compute_landmark_distances(
    mean: Array, covariance: Array, mount: Triple, positions: Array, landmark_offset: int, observations: Array
) -> Array:
    """Return (2, K, L): the squared Mahalanobis distance and log det(H P Hᵀ + R) of each observation and landmark."""
    distances = np.empty((2, len(observations), len(positions)))
    sensor = compute_sensor_pose(mean[0], mean[1], mean[2], mount)
    for k in range(len(observations)):
        noise = (observations[k, RANGE_VARIANCE], 0.0, observations[k, BEARING_VARIANCE])
        for row in range(len(positions)):
            columns, jacobian, innovation = _linearize_observation(
                mean, sensor, positions, landmark_offset, row, observations, k
            )
            innovation_covariance = project_covariance(covariance, columns, jacobian, noise)
            squared_mahalanobis, determinant = compute_mahalanobis(innovation, innovation_covariance)
            distances[0, k, row] = squared_mahalanobis
            distances[1, k, row] = math.log(determinant)
    return distances


@compile_kernel("f8(f8[::1], f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], i8, f8[:, ::1], i8, i8, f8, f8)")
def apply_landmark_update(
    mean: Array,
    covariance: Array,
    mount: Triple,
    positions: Array,
    landmark_offset: int,
    observations: Array,
    k: int,
    row: int,
    novelty: float,
    squared_gate: float,
) -> float:
    """Apply observation k of the landmark in `row`, and return its squared Mahalanobis distance.

    The observation is skipped if that exceeds `squared_gate`. Its variance is divided by `novelty`.
    """
    sensor = compute_sensor_pose(mean[0], mean[1], mean[2], mount)
    columns, jacobian, innovation = _linearize_observation(
        mean, sensor, positions, landmark_offset, row, observations, k
    )
    noise = (observations[k, RANGE_VARIANCE], 0.0, observations[k, BEARING_VARIANCE])
    squared_mahalanobis, _ = compute_mahalanobis(innovation, project_covariance(covariance, columns, jacobian, noise))
    if squared_mahalanobis <= squared_gate:
        inflation = compute_variance_factor(squared_mahalanobis) / novelty
        noise = (inflation * noise[0], 0.0, inflation * noise[2])
        apply_pair_update(mean, covariance, len(mean), columns, jacobian, innovation, noise, np.empty(len(mean)))
        mean[2] = wrap_angle(mean[2])
    return squared_mahalanobis


@compile_kernel("void(f8[::1], f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], i8, i8)")
def initialize_landmark(
    mean: Array, covariance: Array, mount: Triple, observations: Array, k: int, column: int
) -> None:
    """Set the landmark at `column` and `column + 1` from observation k, with its cross-covariances through the pose."""
    x, y, (xx, xy, yy) = project_observation(compute_sensor_pose(mean[0], mean[1], mean[2], mount), observations, k)
    dx = x - mean[0]
    dy = y - mean[1]
    mean[column] = x
    mean[column + 1] = y
    for j in range(len(mean)):
        covariance[column, j] = covariance[0, j] - dy * covariance[2, j]
        covariance[column + 1, j] = covariance[1, j] + dx * covariance[2, j]
    for j in range(len(mean)):
        covariance[j, column] = covariance[j, 0] - dy * covariance[j, 2]
        covariance[j, column + 1] = covariance[j, 1] + dx * covariance[j, 2]
    covariance[column, column] += xx
    covariance[column, column + 1] += xy
    covariance[column + 1, column] += xy
    covariance[column + 1, column + 1] += yy


@compile_kernel("void(f8[::1], f8[:, ::1], f8[::1], i8)")
def transport_covariance(mean: Array, covariance: Array, prior_mean: Array, landmark_offset: int) -> None:
    """Move the covariance's linearization point from `prior_mean` to `mean`, so that global yaw stays unobservable.

    Otherwise the filter gains spurious information about its absolute heading, and becomes overconfident. This is the
    right-invariant EKF (Barrau and Bonnabel, 2015), written in ordinary coordinates.
    """
    size = len(mean)
    yaw_jacobian = np.zeros(size)
    for column in range(landmark_offset - 2, size, 2):
        i = column if column >= landmark_offset else 0  # the first iteration is for the robot's position
        yaw_jacobian[i] = prior_mean[i + 1] - mean[i + 1]
        yaw_jacobian[i + 1] = mean[i] - prior_mean[i]
    yaw_covariance = covariance[2] + 0.5 * covariance[2, 2] * yaw_jacobian
    for i in range(size):
        for j in range(size):
            covariance[i, j] += yaw_jacobian[i] * yaw_covariance[j] + yaw_covariance[i] * yaw_jacobian[j]
