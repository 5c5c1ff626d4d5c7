"""Smoothing of a path through a known landmark map (Rauch, Tung and Striebel, 1965)."""

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.kalman import FIXED_LANDMARKS, apply_landmark_update, predict_pose
from mcl_py.kernels.numeric import invert_in_place, wrap_angle

MOTION_SIZE = 12  # a step (x, y, yaw), then its covariance in row-major order
OBSERVATION_SIZE = 10  # the four columns of an observation table, then those below
NOVELTY = 4
MOUNT = 5  # x, y and yaw
READING_INDEX = 8
LANDMARK_KEY = 9
_REGULARIZATION = 1e-10  # the predicted covariance is singular until the robot moves


@compile_kernel("f8[:, ::1](f8[::1], f8[:, ::1], f8[:, ::1], i8[::1], f8[:, ::1])")
def smooth_path(start: Array, motions: Array, observations: Array, rows: Array, positions: Array) -> Array:
    """Return the (T, 3) smoothed poses, one after each motion.

    Observation k is of the landmark at `positions[rows[k]]`, and is skipped if its row is negative. The forward pass is
    an EKF that stores the gains G = P Fᵀ (F P Fᵀ + Q)⁻¹. The backward pass adds G (smoothed - predicted) to each mean.
    """
    step_count = len(motions)
    means = np.zeros((step_count + 1, 3))
    covariances = np.zeros((step_count + 1, 3, 3))
    predicted_means = np.empty((step_count, 3))
    gains = np.zeros((step_count, 3, 3))
    predicted_information = np.empty((3, 3))
    cross_covariance = np.empty((3, 3))
    for i in range(3):
        means[0, i] = start[i]
    k = 0
    for t in range(step_count):
        previous = means[t]
        mean = means[t + 1]
        covariance = covariances[t + 1]
        step = (motions[t, 0], motions[t, 1], motions[t, 2])
        noise = motions[t, 3:].reshape(3, 3)
        predict_pose((previous[0], previous[1], previous[2]), step, noise, mean, covariance)
        yaw_jacobian = (previous[1] - mean[1], mean[0] - previous[0], 0.0)  # the last column of F - I
        for i in range(3):
            predicted_means[t, i] = mean[i]
            for j in range(3):
                cross_covariance[i, j] = covariances[t, i, j] + covariances[t, i, 2] * yaw_jacobian[j]
        for i in range(3):
            for j in range(3):
                covariance[i, j] += cross_covariance[i, j] + yaw_jacobian[i] * cross_covariance[2, j]
                predicted_information[i, j] = covariance[i, j] + _REGULARIZATION * (i == j)
        invert_in_place(predicted_information)
        for i in range(3):
            for j in range(3):
                for c in range(3):
                    gains[t, i, j] += cross_covariance[i, c] * predicted_information[c, j]
        while k < len(observations) and observations[k, READING_INDEX] == t:
            if rows[k] >= 0:
                mount = (observations[k, MOUNT], observations[k, MOUNT + 1], observations[k, MOUNT + 2])
                novelty = observations[k, NOVELTY]
                apply_landmark_update(
                    mean, covariance, mount, positions, FIXED_LANDMARKS, observations, k, rows[k], novelty, np.inf
                )
            k += 1
    for t in range(step_count - 1, -1, -1):
        smoothed = means[t + 1]
        dx = smoothed[0] - predicted_means[t, 0]
        dy = smoothed[1] - predicted_means[t, 1]
        dyaw = wrap_angle(smoothed[2] - predicted_means[t, 2])
        for i in range(3):
            means[t, i] += gains[t, i, 0] * dx + gains[t, i, 1] * dy + gains[t, i, 2] * dyaw
        smoothed[2] = wrap_angle(smoothed[2])
    return means[1:]
