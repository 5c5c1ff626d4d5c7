"""FastSLAM's loops over particles (Montemerlo et al., 2002 and 2003; Probabilistic Robotics, chapter 13).

`landmarks[slot, i]` is particle i's Kalman filter for one landmark, with the columns below.
"""

import math
from typing import Any

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.kalman import apply_pair_update, compute_mahalanobis, predict_pose, project_covariance
from mcl_py.kernels.landmark import (
    BEARING_VARIANCE,
    RANGE,
    RANGE_VARIANCE,
    UNMEASURED_VARIANCE,
    Triple,
    compute_innovation,
    compute_pose_jacobian,
    compute_sensor_pose,
    compute_student_log_likelihood,
    compute_variance_factor,
    project_observation,
)
from mcl_py.kernels.numeric import wrap_angle

FILTER_SIZE = 6
# INLIER_COUNT is the number of inlier observations minus outliers. At 0, the particle has no such landmark.
X, Y, XX, XY, YY, INLIER_COUNT = range(FILTER_SIZE)
UNMATCHED = -1
_POSE_COLUMNS = (0, 1, 2)
_POSITION_COLUMNS = (0, 1)
_MIN_SAMPLED_VARIANCE = 1e-16


@inline_kernel
def _project_landmark_covariance(landmarks: Array, slot: int, i: int, ux: float, uy: float, distance: float) -> Triple:
    """Return a landmark's position covariance in measurement space (range, bearing), along the unit vector (ux, uy)."""
    xx = landmarks[slot, i, XX]
    xy = landmarks[slot, i, XY]
    yy = landmarks[slot, i, YY]
    range_variance = xx * ux * ux + 2 * xy * ux * uy + yy * uy * uy
    cross_covariance = ((yy - xx) * ux * uy + xy * (ux * ux - uy * uy)) / distance
    return range_variance, cross_covariance, (xx + yy - range_variance) / distance**2


@inline_kernel
def _linearize_observation(
    mean: Array, sensor: Triple, landmarks: Array, slot: int, i: int, observations: Array, k: int
) -> Any:
    """Return observation k's innovation, its pose Jacobian, and the landmark's covariance in measurement space."""
    range_innovation, bearing_innovation, ux, uy, distance = compute_innovation(
        sensor, landmarks[slot, i, X], landmarks[slot, i, Y], observations, k
    )
    jacobian = compute_pose_jacobian(sensor, mean[0], mean[1], ux, uy, distance)
    landmark_covariance = _project_landmark_covariance(landmarks, slot, i, ux, uy, distance)
    return (range_innovation, bearing_innovation), jacobian, landmark_covariance


@inline_kernel
def _add_sensor_noise(covariance: Triple, observations: Array, k: int, inflation: float) -> Triple:
    """Return `covariance` plus `inflation` times the noise covariance of observation k."""
    return (
        covariance[0] + inflation * observations[k, RANGE_VARIANCE],
        covariance[1],
        covariance[2] + inflation * observations[k, BEARING_VARIANCE],
    )


@inline_kernel
def _compute_log_likelihood(squared_mahalanobis: float, determinant: float, novelty: float) -> float:
    """Return an observation's Student's t log-likelihood, with the exponent tempered by `novelty`."""
    return novelty * compute_student_log_likelihood(squared_mahalanobis) - 0.5 * math.log(math.tau**2 * determinant)


@inline_kernel
def _find_most_likely_slot(
    mean: Array,
    covariance: Array,
    sensor: Triple,
    landmarks: Array,
    slots: Array,
    i: int,
    observations: Array,
    k: int,
    squared_gate: float,
    matches: Array,
) -> int:
    """Return particle i's maximum-likelihood match for observation k among `slots`, or UNMATCHED.

    Slots outside the gate are excluded, and so are those that `matches` assigns to an earlier observation.
    """
    best_slot = UNMATCHED
    min_cost = np.inf
    x, y, (xx, _, yy) = project_observation(sensor, observations, k)
    # An upper bound on the variance of (x, y), which rejects distant landmarks before the linearization.
    max_variance = xx + yy + 2 * (covariance[0, 0] + covariance[1, 1] + covariance[2, 2] * observations[k, RANGE] ** 2)
    for slot in slots:
        squared_distance = (landmarks[slot, i, X] - x) ** 2 + (landmarks[slot, i, Y] - y) ** 2
        if landmarks[slot, i, INLIER_COUNT] <= 0:
            continue
        if squared_distance > squared_gate * (max_variance + landmarks[slot, i, XX] + landmarks[slot, i, YY]):
            continue
        innovation, jacobian, landmark_covariance = _linearize_observation(
            mean, sensor, landmarks, slot, i, observations, k
        )
        noise = _add_sensor_noise(landmark_covariance, observations, k, 1.0)
        innovation_covariance = project_covariance(covariance, _POSE_COLUMNS, jacobian, noise)
        squared_mahalanobis, determinant = compute_mahalanobis(innovation, innovation_covariance)
        cost = squared_mahalanobis + math.log(determinant)
        for earlier in range(k):
            cost = np.inf if matches[earlier, i] == slot else cost
        if squared_mahalanobis <= squared_gate and cost < min_cost:
            best_slot = slot
            min_cost = cost
    return best_slot


@inline_kernel
def _update_proposal(
    mean: Array, covariance: Array, jacobian: Any, innovation: Any, noise: Triple, correction: Array
) -> None:
    """Condition the pose proposal on one observation.

    The landmark's uncertainty correlates range and bearing in `noise`, so the bearing is decorrelated first.
    """
    range_row, bearing_row = jacobian
    range_variance, cross_covariance, bearing_variance = noise
    slope = cross_covariance / range_variance
    bearing_row = (
        bearing_row[0] - slope * range_row[0],
        bearing_row[1] - slope * range_row[1],
        bearing_row[2] - slope * range_row[2],
    )
    innovation = (innovation[0], innovation[1] - slope * innovation[0])
    noise = (range_variance, 0.0, bearing_variance - slope * cross_covariance)
    apply_pair_update(mean, covariance, 3, _POSE_COLUMNS, (range_row, bearing_row), innovation, noise, correction)


@inline_kernel
def _sample_gaussian(mean: Array, covariance: Array, standard_normals: Array, i: int) -> None:
    """Overwrite `mean` with a sample, conditioning on one axis at a time. `covariance`, possibly singular, is lost."""
    for axis in range(3):
        if covariance[axis, axis] > _MIN_SAMPLED_VARIANCE:
            scale = standard_normals[axis, i] / math.sqrt(covariance[axis, axis])
            for row in range(axis, 3):
                mean[row] += scale * covariance[axis, row]
            for row in range(axis + 1, 3):
                for col in range(axis + 1, 3):
                    covariance[row, col] -= covariance[axis, row] * covariance[axis, col] / covariance[axis, axis]


@compile_kernel(
    "Tuple((f8[::1], i8[:, ::1], f8[::1]))(f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], f8[:, ::1], UniTuple(f8, 3),"
    " f8[:, ::1], f8[::1], i8[::1], i8[::1], i8[::1], f8[:, :, ::1], f8)"
)
def sample_proposal(
    poses: Array,
    step: Triple,
    motion_noise: Array,
    standard_normals: Array,
    mount: Triple,
    observations: Array,
    novelty: Array,
    known_slots: Array,
    candidates: Array,
    candidate_offsets: Array,
    landmarks: Array,
    squared_gate: float,
) -> tuple[Array, Array, Array]:
    """Move each particle by `step`, associate and weigh the observations, and sample FastSLAM 2.0's pose proposal.

    Observation k is of `known_slots[k]`, or else of one of `candidates[candidate_offsets[k]:candidate_offsets[k + 1]]`.
    With zero `motion_noise` this only associates and weighs, as FastSLAM 1.0 needs. Return the (N,) log-likelihoods,
    the (K, N) matched slots and the (N,) inlier counts.
    """
    particle_count = poses.shape[1]
    has_motion_noise = motion_noise[0, 0] + motion_noise[1, 1] + motion_noise[2, 2] > 0
    log_likelihoods = np.zeros(particle_count)
    matches = np.empty((len(observations), particle_count), np.int64)
    inlier_counts = np.zeros(particle_count)
    mean = np.empty(3)
    covariance = np.empty((3, 3))
    correction = np.empty(3)
    for i in range(particle_count):
        predict_pose((poses[0, i], poses[1, i], poses[2, i]), step, motion_noise, mean, covariance)
        sensor = compute_sensor_pose(mean[0], mean[1], mean[2], mount)
        for k in range(len(observations)):
            slot = known_slots[k]
            if candidate_offsets[k + 1] > candidate_offsets[k]:
                slots = candidates[candidate_offsets[k] : candidate_offsets[k + 1]]
                slot = _find_most_likely_slot(
                    mean, covariance, sensor, landmarks, slots, i, observations, k, squared_gate, matches
                )
                if slot == UNMATCHED:
                    # A new landmark is as likely as a once-observed one whose innovation lies on the gate.
                    determinant = (
                        4 * observations[k, RANGE_VARIANCE] * observations[k, BEARING_VARIANCE] / novelty[k] ** 2
                    )
                    log_likelihoods[i] += _compute_log_likelihood(squared_gate, determinant, novelty[k])
            matches[k, i] = slot
            if slot == UNMATCHED:
                continue
            innovation, jacobian, landmark_covariance = _linearize_observation(
                mean, sensor, landmarks, slot, i, observations, k
            )
            predicted_covariance = project_covariance(covariance, _POSE_COLUMNS, jacobian, landmark_covariance)
            innovation_covariance = _add_sensor_noise(predicted_covariance, observations, k, 1.0)
            squared_mahalanobis, _ = compute_mahalanobis(innovation, innovation_covariance)
            tempered_covariance = _add_sensor_noise(predicted_covariance, observations, k, 1 / novelty[k])
            tempered_mahalanobis, determinant = compute_mahalanobis(innovation, tempered_covariance)
            log_likelihoods[i] += _compute_log_likelihood(tempered_mahalanobis / novelty[k], determinant, novelty[k])
            inlier_counts[i] += squared_mahalanobis <= squared_gate
            if has_motion_noise:
                inflation = compute_variance_factor(squared_mahalanobis) / novelty[k]
                noise = _add_sensor_noise(landmark_covariance, observations, k, inflation)
                _update_proposal(mean, covariance, jacobian, innovation, noise, correction)
                sensor = compute_sensor_pose(mean[0], mean[1], mean[2], mount)
        _sample_gaussian(mean, covariance, standard_normals, i)
        poses[0, i] = mean[0]
        poses[1, i] = mean[1]
        poses[2, i] = wrap_angle(mean[2])
    return log_likelihoods, matches, inlier_counts


@compile_kernel("void(f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], f8[::1], i8[:, ::1], i8[::1], f8[:, :, ::1], f8)")
def update_landmarks(
    poses: Array,
    mount: Triple,
    observations: Array,
    novelty: Array,
    matches: Array,
    new_slots: Array,
    landmarks: Array,
    squared_gate: float,
) -> None:
    """Apply the EKF update to each matched landmark (Probabilistic Robotics, table 13.1).

    An unmatched observation k initializes a landmark in `new_slots[k]`, unless that is UNMATCHED too.
    """
    mean = np.empty(2)
    covariance = np.empty((2, 2))
    correction = np.empty(2)
    for i in range(poses.shape[1]):
        sensor = compute_sensor_pose(poses[0, i], poses[1, i], poses[2, i], mount)
        for k in range(len(observations)):
            slot = new_slots[k] if matches[k, i] == UNMATCHED else matches[k, i]
            if slot == UNMATCHED:
                continue
            x = landmarks[slot, i, X]
            y = landmarks[slot, i, Y]
            inlier_count = landmarks[slot, i, INLIER_COUNT]
            position_covariance = (landmarks[slot, i, XX], landmarks[slot, i, XY], landmarks[slot, i, YY])
            if inlier_count > 0:
                range_innovation, bearing_innovation, ux, uy, distance = compute_innovation(
                    sensor, x, y, observations, k
                )
                innovation = (range_innovation, bearing_innovation)
                landmark_covariance = _project_landmark_covariance(landmarks, slot, i, ux, uy, distance)
                innovation_covariance = _add_sensor_noise(landmark_covariance, observations, k, 1.0)
                squared_mahalanobis, _ = compute_mahalanobis(innovation, innovation_covariance)
                mean[0] = x
                mean[1] = y
                covariance[0, 0], covariance[0, 1], covariance[1, 1] = position_covariance
                covariance[1, 0] = position_covariance[1]
                inflation = compute_variance_factor(squared_mahalanobis) / novelty[k]
                noise = _add_sensor_noise((0.0, 0.0, 0.0), observations, k, inflation)
                jacobian = ((ux, uy), (-uy / distance, ux / distance))
                apply_pair_update(mean, covariance, 2, _POSITION_COLUMNS, jacobian, innovation, noise, correction)
                x = mean[0]
                y = mean[1]
                position_covariance = (covariance[0, 0], covariance[0, 1], covariance[1, 1])
                inlier_count += 1 if squared_mahalanobis <= squared_gate else -1
            is_complete = observations[k, RANGE_VARIANCE] + observations[k, BEARING_VARIANCE] < UNMEASURED_VARIANCE
            if inlier_count <= 0 and is_complete:  # the landmark is new, or was initialized from an outlier
                x, y, position_covariance = project_observation(sensor, observations, k)
            landmarks[slot, i, X] = x
            landmarks[slot, i, Y] = y
            landmarks[slot, i, XX], landmarks[slot, i, XY], landmarks[slot, i, YY] = position_covariance
            landmarks[slot, i, INLIER_COUNT] = max(inlier_count, 1.0)
