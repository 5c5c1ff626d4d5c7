"""The Gaussian sum filter's correction by landmarks and by other linearized measurements of the pose.

A measurement row holds the pose Jacobian (3 values), the innovation at a linearization point, and the variance.
"""

import math

import numba
import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.gaussian_sum import (
    COMPONENTS,
    CONTINUOUS,
    LIFTED,
    STATE_SIZE,
    UNLOCALIZED,
    apply_robust_update,
    compute_normal_density,
    project_variance,
    sum_weights,
)
from mcl_py.kernels.kalman import FIXED_LANDMARKS, compute_landmark_distances
from mcl_py.kernels.landmark import (
    ANY_LANDMARK,
    RANGE_VARIANCE,
    UNMEASURED_VARIANCE,
    Triple,
    compute_innovation,
    compute_pose_jacobian,
    compute_sensor_pose,
)
from mcl_py.kernels.motion import YAW, X, Y
from mcl_py.kernels.numeric import wrap_angle

INNOVATION = 3
VARIANCE = 4
_COLUMNS = (X, Y, YAW)


@compile_kernel(numba.f8[::1](COMPONENTS, numba.f8[:, ::1], numba.f8[::1], numba.f8, numba.f8))
def correct_by_rows(components: Array, rows: Array, point: Array, outlier_density: float, novelty: float) -> Array:
    """Correct the components in place by (R, 5) `rows`, linearized at `point`, and return each row's fit, 0 to 1.

    `outlier_density` is per standard deviation, and `novelty` is the exponent on the likelihood. The total weight of
    the components that have a pose is unchanged.
    """
    fits = np.zeros(len(rows))
    scratch = np.empty(STATE_SIZE)
    pose_weight = sum_weights(components, CONTINUOUS) + sum_weights(components, LIFTED)
    for index in range(len(rows)):
        row = rows[index]
        jacobian = (row[X], row[Y], row[YAW])
        outlier_likelihood = outlier_density / math.sqrt(row[VARIANCE])
        total = 0.0
        for component in components:
            if component.origin == UNLOCALIZED:
                continue
            mean = component.mean
            innovation = row[INNOVATION] - row[X] * (mean[X] - point[X]) - row[Y] * (mean[Y] - point[Y])
            innovation -= row[YAW] * wrap_angle(mean[YAW] - point[YAW])
            state_variance = project_variance(component.covariance, _COLUMNS, jacobian)
            variance = state_variance + row[VARIANCE]
            likelihood = compute_normal_density(innovation, variance)
            fits[index] += component.weight / pose_weight * likelihood * math.sqrt(math.tau * variance)
            probability = likelihood / (likelihood + outlier_likelihood)
            tempered_variance = state_variance + row[VARIANCE] / novelty
            apply_robust_update(component, _COLUMNS, jacobian, innovation, tempered_variance, probability, scratch)
            component.weight *= (likelihood + outlier_likelihood) ** novelty
            total += component.weight
        for component in components:
            if component.origin != UNLOCALIZED:
                component.weight *= pose_weight / total
    return fits


@compile_kernel("f8[:, ::1](f8[::1], f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], f8[:, ::1], i8[::1])")
def linearize_observations(
    mean: Array, covariance: Array, mount: Triple, positions: Array, observations: Array, landmark_indices: Array
) -> Array:
    """Return a row for each measured range and bearing. An observation with no id takes the most likely landmark."""
    rows = np.empty((2 * len(observations), 5))
    count = 0
    sensor = compute_sensor_pose(mean[X], mean[Y], mean[YAW], mount)
    for k in range(len(observations)):
        landmark = landmark_indices[k]
        if landmark == ANY_LANDMARK:
            observation = observations[k : k + 1]
            distances = compute_landmark_distances(mean, covariance, mount, positions, FIXED_LANDMARKS, observation)
            landmark = distances[0, 0].argmin()
        range_innovation, bearing_innovation, ux, uy, distance = compute_innovation(
            sensor, positions[landmark, 0], positions[landmark, 1], observations, k
        )
        jacobian = compute_pose_jacobian(sensor, mean[X], mean[Y], ux, uy, distance)
        for part in range(2):
            if observations[k, RANGE_VARIANCE + part] < UNMEASURED_VARIANCE:
                rows[count, X], rows[count, Y], rows[count, YAW] = jacobian[part]
                rows[count, INNOVATION] = (range_innovation, bearing_innovation)[part]
                rows[count, VARIANCE] = observations[k, RANGE_VARIANCE + part]
                count += 1
    return rows[:count]
