"""The range-bearing measurement model of a point landmark (Probabilistic Robotics, section 6.6)."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import wrap_angle

# The columns of an observation table. An unmeasured value is 0, with UNMEASURED_VARIANCE.
RANGE, BEARING, RANGE_VARIANCE, BEARING_VARIANCE = range(4)
UNMEASURED_VARIANCE = 1e30
# Sentinels for an observation's row in the map.
ANY_LANDMARK = -1  # the observation has no id
UNMAPPED_LANDMARK = -2  # its id is not in the map
STUDENT_DEGREES_OF_FREEDOM = 6.0  # of the measurement noise, whose heavy tails allow for outliers
_MIN_DISTANCE_M = 1e-6  # the Jacobian is singular at distance 0

Triple = tuple[float, float, float]


@inline_kernel
def compute_sensor_pose(x: float, y: float, yaw: float, mount: Triple) -> Triple:
    """Return the base pose (x, y, yaw) composed with `mount`. The yaw is not wrapped."""
    sine, cosine = (math.sin(yaw), math.cos(yaw)) if mount[0] or mount[1] else (0.0, 0.0)
    return x + cosine * mount[0] - sine * mount[1], y + sine * mount[0] + cosine * mount[1], yaw + mount[2]


@inline_kernel
def _approximate_atan2(y: float, x: float) -> float:
    """Return atan2(y, x) to within 2e-8, several times faster than `math.atan2` (Abramowitz and Stegun, 4.4.49)."""
    t = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-300)
    t2 = t * t
    high_order = 0.1065626393 + t2 * (-0.0752896400 + t2 * (0.0429096138 + t2 * (-0.0161657367 + t2 * 0.0028662257)))
    angle = t * (1 + t2 * (-0.3333314528 + t2 * (0.1999355085 + t2 * (-0.1420889944 + t2 * high_order))))
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    return math.copysign(math.pi - angle if x < 0 else angle, y)


@inline_kernel
def compute_innovation(
    sensor: Triple, x: float, y: float, observations: Array, k: int
) -> tuple[float, float, float, float, float]:
    """Return observation k's range and bearing innovations for a landmark at (x, y).

    They are followed by the map-frame unit vector (ux, uy) from the sensor to the landmark, and the distance.
    """
    dx = x - sensor[0]
    dy = y - sensor[1]
    distance = max(math.sqrt(dx * dx + dy * dy), _MIN_DISTANCE_M)
    bearing_innovation = wrap_angle(observations[k, BEARING] + sensor[2] - _approximate_atan2(dy, dx))
    return observations[k, RANGE] - distance, bearing_innovation, dx / distance, dy / distance, distance


@inline_kernel
def compute_student_log_likelihood(squared_mahalanobis: float) -> float:
    """Return the log-density of a bivariate Student's t distribution, relative to its value at the mode."""
    return -0.5 * (STUDENT_DEGREES_OF_FREEDOM + 2) * math.log(1 + squared_mahalanobis / STUDENT_DEGREES_OF_FREEDOM)


@compile_kernel("f8[::1](f8[:, ::1], UniTuple(f8, 3), f8[:, ::1], i8[::1], f8[:, ::1])")
def score_observations(poses: Array, mount: Triple, observations: Array, rows: Array, positions: Array) -> Array:
    """Return the (N,) log-likelihoods of (3, N) poses (Probabilistic Robotics, table 6.4, with Student's t noise).

    Observation k is of the landmark at `positions[rows[k]]`, or of the most likely one if its row is ANY_LANDMARK.
    """
    log_likelihoods = np.zeros(poses.shape[1])
    for i in range(len(log_likelihoods)):
        sensor = compute_sensor_pose(poses[0, i], poses[1, i], poses[2, i], mount)
        for k in range(len(observations)):
            start, end = (0, len(positions)) if rows[k] == ANY_LANDMARK else (rows[k], rows[k] + 1)
            min_squared_mahalanobis = UNMEASURED_VARIANCE
            for row in range(start, end):
                x = positions[row, 0]
                y = positions[row, 1]
                distance = math.sqrt((x - sensor[0]) ** 2 + (y - sensor[1]) ** 2)
                range_term = (observations[k, RANGE] - distance) ** 2 / observations[k, RANGE_VARIANCE]
                if range_term < min_squared_mahalanobis:  # rejects most landmarks before the arctangent
                    bearing_innovation = compute_innovation(sensor, x, y, observations, k)[1]
                    bearing_term = bearing_innovation**2 / observations[k, BEARING_VARIANCE]
                    min_squared_mahalanobis = min(min_squared_mahalanobis, range_term + bearing_term)
            log_likelihoods[i] += compute_student_log_likelihood(min_squared_mahalanobis)
    return log_likelihoods


@compile_kernel("f8[:, ::1](f8[::1], f8[::1], UniTuple(f8, 3))")
def create_observation_table(ranges: Array, bearings: Array, noise: Triple) -> Array:
    """Return a (K, 4) observation table from ranges and bearings that may be NaN."""
    range_std, range_std_per_metre, bearing_std = noise
    observations = np.empty((len(ranges), 4))
    for k in range(len(observations)):
        observations[k, RANGE] = ranges[k]
        observations[k, RANGE_VARIANCE] = (range_std + range_std_per_metre * ranges[k]) ** 2
        observations[k, BEARING] = bearings[k]
        observations[k, BEARING_VARIANCE] = bearing_std**2
        if math.isnan(ranges[k]):
            observations[k, RANGE] = 0.0
            observations[k, RANGE_VARIANCE] = UNMEASURED_VARIANCE
        if math.isnan(bearings[k]):
            observations[k, BEARING] = 0.0
            observations[k, BEARING_VARIANCE] = UNMEASURED_VARIANCE
    return observations


@inline_kernel
def compute_pose_jacobian(
    sensor: Triple, x: float, y: float, ux: float, uy: float, distance: float
) -> tuple[Triple, Triple]:
    """Return the 2x3 Jacobian of range and bearing with respect to the pose of a base at (x, y).

    The Jacobian with respect to the landmark's position is the negative of the first two columns.
    """
    lever_x = sensor[0] - x
    lever_y = sensor[1] - y
    bearing_by_x = uy / distance
    bearing_by_y = -ux / distance
    range_row = (-ux, -uy, ux * lever_y - uy * lever_x)
    bearing_row = (bearing_by_x, bearing_by_y, bearing_by_y * lever_x - bearing_by_x * lever_y - 1.0)
    return range_row, bearing_row


@inline_kernel
def project_observation(sensor: Triple, observations: Array, k: int) -> tuple[float, float, Triple]:
    """Return the map-frame position that observation k implies, and its covariance (xx, xy, yy) from sensor noise."""
    distance = observations[k, RANGE]
    direction = sensor[2] + observations[k, BEARING]
    sine = math.sin(direction)
    cosine = math.cos(direction)
    radial_variance = observations[k, RANGE_VARIANCE]
    tangential_variance = observations[k, BEARING_VARIANCE] * max(distance * distance, radial_variance)
    xx = radial_variance * cosine * cosine + tangential_variance * sine * sine
    xy = (radial_variance - tangential_variance) * sine * cosine
    yy = radial_variance * sine * sine + tangential_variance * cosine * cosine
    return sensor[0] + distance * cosine, sensor[1] + distance * sine, (xx, xy, yy)


@inline_kernel
def compute_variance_factor(squared_mahalanobis: float) -> float:
    """Return the factor that inflates an outlier's variance: the inverse of its Student's t weight, at least 1."""
    return max((STUDENT_DEGREES_OF_FREEDOM + squared_mahalanobis) / (STUDENT_DEGREES_OF_FREEDOM + 2), 1.0)
