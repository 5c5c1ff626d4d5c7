"""Hand-eye calibration of a lidar against the wheels, from segments of the path that both have measured.

After Censi, Franchi, Marchionni and Oriolo (2013), "Simultaneous calibration of odometry and sensor parameters for
mobile robots", with the clock offset as a further unknown. A track is a (4, N) array of time, x, y and yaw. A step is
expressed in the frame halfway through its rotation, where an error of the rotation does not affect the translation.
"""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import approximate_sincos, invert_in_place, wrap_angle

# The unknowns. The true mount is (MOUNT_X, MOUNT_Y, MOUNT_YAW) @ the declared one, and the true time is the stamp minus
# CLOCK_OFFSET. The last three are the wheels' reported motion per true motion.
MOUNT_X, MOUNT_Y, MOUNT_YAW, CLOCK_OFFSET, DISTANCE_RATIO, TURN_RATIO, TURN_PER_METER = range(7)
UNKNOWN_COUNT = TURN_PER_METER + 1

MAX_CLOCK_OFFSET_S = 0.5
_OFFSET_STEP_S = 0.02
_OFFSET_COUNT = 2 * round(MAX_CLOCK_OFFSET_S / _OFFSET_STEP_S) + 1

# A table of segments is (N, ROW_COUNT, 3). Its rows are the lidar's step, the step's derivative by time, the weight of
# each axis (0 or 1), and then the wheels' step for each clock offset.
_LIDAR_STEP, _DERIVATIVE, AXIS_WEIGHT, _WHEEL_STEPS = range(4)
ROW_COUNT = _WHEEL_STEPS + _OFFSET_COUNT

DERIVATIVE_INTERVAL_S = 0.1  # half of the interval of a central difference
NOMINAL_NOISE = 4e-4  # the variance of a residual per unit of `_compute_extent`
_MIN_DERIVATIVE = 0.15  # m/s and rad/s; a smaller change of velocity may be noise, which would bias the clock offset
_MIN_NOISE = 2e-5
_MIN_EXTENT = 0.04  # accounts for the lidar odometry's own noise
_NOMINAL_NOISE_COUNT = 3.0  # segments that NOMINAL_NOISE is worth
_DEGREES_OF_FREEDOM = 4.0  # of the residuals' Student distribution
# The Fisher information of that distribution, per reweighted term (Lange, Little and Taylor, 1989).
_INFORMATION_FACTOR = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + 3)
_MAX_RELATIVE_ERROR = 0.4  # of a step, at the best clock offset; a larger one is a slip or a stall
_ITERATION_COUNT = 6

_TRACK = "f8[:, ::1]"
_SEGMENTS = "f8[:, :, ::1]"


@inline_kernel
def _interpolate_track(track: Array, index: int, time: float) -> tuple[int, float, float, float]:
    """Return the index of the interval that contains `time`, searched from `index`, and the pose at `time`."""
    while index > 0 and track[0, index] > time:
        index -= 1
    while index < track.shape[1] - 2 and track[0, index + 1] < time:
        index += 1
    fraction = min(max((time - track[0, index]) / (track[0, index + 1] - track[0, index] + 1e-12), 0.0), 1.0)
    return (
        index,
        track[1, index] + fraction * (track[1, index + 1] - track[1, index]),
        track[2, index] + fraction * (track[2, index + 1] - track[2, index]),
        track[3, index] + fraction * wrap_angle(track[3, index + 1] - track[3, index]),
    )


@compile_kernel(f"void({_TRACK}, f8, f8, f8, f8[:, ::1])")
def _sample_steps(track: Array, start: float, end: float, shift: float, steps: Array) -> None:
    """Fill row k of `steps` with the track's step from `start` to `end`, both delayed by k times `shift` seconds."""
    start_index = 0
    end_index = 0
    for k in range(len(steps)):
        start_index, start_x, start_y, start_yaw = _interpolate_track(track, start_index, start + k * shift)
        end_index, x, y, yaw = _interpolate_track(track, end_index, end + k * shift)
        rotation = wrap_angle(yaw - start_yaw)
        sine, cosine = approximate_sincos(start_yaw + rotation / 2)
        steps[k, 0] = cosine * (x - start_x) + sine * (y - start_y)
        steps[k, 1] = cosine * (y - start_y) - sine * (x - start_x)
        steps[k, 2] = rotation


@compile_kernel(f"b1({_TRACK}, {_TRACK}, f8, f8, b1, f8[:, ::1])")
def fill_segment(
    lidar_track: Array, wheel_track: Array, start: float, end: float, is_constrained: bool, segment: Array
) -> bool:
    """Fill `segment` for the times `start` to `end`. Return False if no clock offset reconciles the two tracks.

    The derivative is the lidar's, since the wheels' noise would make a constant velocity seem informative.
    """
    interval = DERIVATIVE_INTERVAL_S
    _sample_steps(lidar_track, start - interval, end - interval, interval, segment)
    has_derivative = start - interval >= lidar_track[0, 0]  # the track's beginning would look like an acceleration
    for axis in range(3):
        derivative = has_derivative * (segment[2, axis] - segment[0, axis]) / (2 * interval)
        segment[_LIDAR_STEP, axis] = segment[1, axis]
        segment[_DERIVATIVE, axis] = derivative if abs(derivative) > _MIN_DERIVATIVE else 0.0
        segment[AXIS_WEIGHT, axis] = 1.0 if is_constrained or axis == 2 else 0.0
    wheel_steps = segment[_WHEEL_STEPS:]
    _sample_steps(wheel_track, start + MAX_CLOCK_OFFSET_S, end + MAX_CLOCK_OFFSET_S, -_OFFSET_STEP_S, wheel_steps)
    x, y, yaw = segment[_LIDAR_STEP, 0], segment[_LIDAR_STEP, 1], segment[_LIDAR_STEP, 2]
    for k in range(_OFFSET_COUNT):
        squared_error = (wheel_steps[k, 0] - x) ** 2 + (wheel_steps[k, 1] - y) ** 2 + (wheel_steps[k, 2] - yaw) ** 2
        if squared_error < _MAX_RELATIVE_ERROR**2 * (x * x + y * y + yaw * yaw):
            return True
    return False


@inline_kernel
def _compute_extent(x: float, y: float, yaw: float, axis: int) -> float:
    """Return the amount of motion to which the variance of the wheels' error along `axis` is proportional."""
    return math.sqrt(x * x + y * y) + abs(yaw) * (2.0 if axis == 2 else 0.05)


@inline_kernel
def _search_clock_offset(segments: Array, mean: float, information: float) -> float:
    """Return the tabulated clock offset at which the rotations agree best, given its prior."""
    costs = np.zeros(_OFFSET_COUNT)
    for segment in segments:
        x, y, yaw = segment[_LIDAR_STEP, 0], segment[_LIDAR_STEP, 1], segment[_LIDAR_STEP, 2]
        width = 9 * NOMINAL_NOISE * (_MIN_EXTENT + _compute_extent(x, y, yaw, 2))
        for k in range(_OFFSET_COUNT):
            squared_error = (segment[_WHEEL_STEPS + k, 2] - yaw) ** 2
            costs[k] += 9 * squared_error / (width + squared_error)
    best_offset = 0.0
    min_cost = math.inf
    for k in range(_OFFSET_COUNT):
        offset = k * _OFFSET_STEP_S - MAX_CLOCK_OFFSET_S
        cost = costs[k] + min(information * (offset - mean) ** 2, 25.0)
        if cost < min_cost:
            min_cost = cost
            best_offset = offset
    return best_offset


@inline_kernel
def _linearize_segment(segment: Array, state: Array, jacobian: Array, residuals: Array) -> None:
    """Fill the wheels' step minus its prediction from the lidar's, and the prediction's (3, 7) Jacobian."""
    x, y, yaw = segment[_LIDAR_STEP, 0], segment[_LIDAR_STEP, 1], segment[_LIDAR_STEP, 2]
    sine, cosine = approximate_sincos(state[MOUNT_YAW])
    chord = 2 * approximate_sincos(yaw / 2)[0]
    ratio = state[DISTANCE_RATIO]
    base_x = cosine * x - sine * y + chord * state[MOUNT_Y]
    base_y = sine * x + cosine * y - chord * state[MOUNT_X]
    jacobian[0, MOUNT_Y] = ratio * chord
    jacobian[1, MOUNT_X] = -ratio * chord
    jacobian[0, MOUNT_YAW] = -ratio * (sine * x + cosine * y)
    jacobian[1, MOUNT_YAW] = ratio * (cosine * x - sine * y)
    jacobian[0, DISTANCE_RATIO] = base_x
    jacobian[1, DISTANCE_RATIO] = base_y
    jacobian[2, TURN_RATIO] = yaw
    jacobian[2, TURN_PER_METER] = base_x
    predicted = ratio * base_x, ratio * base_y, state[TURN_RATIO] * yaw + state[TURN_PER_METER] * base_x
    position = (state[CLOCK_OFFSET] + MAX_CLOCK_OFFSET_S) / _OFFSET_STEP_S
    index = min(max(int(position), 0), _OFFSET_COUNT - 2)
    fraction = min(max(position - index, 0.0), 1.0)
    for axis in range(3):
        before = segment[_WHEEL_STEPS + index, axis]
        residuals[axis] = before + fraction * (segment[_WHEEL_STEPS + index + 1, axis] - before) - predicted[axis]
    # The lateral derivative is left out, because it consists mostly of the mount's error.
    jacobian[0, CLOCK_OFFSET] = segment[_DERIVATIVE, 0]
    jacobian[2, CLOCK_OFFSET] = segment[_DERIVATIVE, 2]


@compile_kernel(f"Tuple((f8[::1], f8[:, ::1], f8[::1]))({_SEGMENTS}, f8[::1], f8[:, ::1])")
def solve_calibration(segments: Array, prior_mean: Array, prior_information: Array) -> tuple[Array, Array, Array]:
    """Return the mean and the covariance of the unknowns, and the (3,) noise of each axis (see NOMINAL_NOISE).

    Gauss-Newton steps alternate with expectation-maximization steps for the scale of the Student distribution.
    """
    state = prior_mean.copy()
    state[CLOCK_OFFSET] = _search_clock_offset(
        segments, prior_mean[CLOCK_OFFSET], prior_information[CLOCK_OFFSET, CLOCK_OFFSET]
    )
    covariance = prior_information.copy()
    noise = np.full(3, 4 * NOMINAL_NOISE)
    jacobian = np.zeros((3, UNKNOWN_COUNT))
    residuals = np.zeros(3)
    for _ in range(_ITERATION_COUNT):
        gradient = np.zeros(UNKNOWN_COUNT)
        noise_sums = np.full(3, _NOMINAL_NOISE_COUNT * NOMINAL_NOISE)
        counts = np.full(3, _NOMINAL_NOISE_COUNT)
        for i in range(UNKNOWN_COUNT):
            for j in range(UNKNOWN_COUNT):
                covariance[i, j] = prior_information[i, j]
                gradient[i] += prior_information[i, j] * (prior_mean[j] - state[j])
        for segment in segments:
            _linearize_segment(segment, state, jacobian, residuals)
            x, y, yaw = segment[_LIDAR_STEP, 0], segment[_LIDAR_STEP, 1], segment[_LIDAR_STEP, 2]
            for axis in range(3):
                extent = _MIN_EXTENT + _compute_extent(x, y, yaw, axis)
                squared = residuals[axis] ** 2 / extent
                weight = segment[AXIS_WEIGHT, axis] * (_DEGREES_OF_FREEDOM + 1)
                weight /= _DEGREES_OF_FREEDOM + squared / noise[axis]
                noise_sums[axis] += weight * squared
                counts[axis] += weight
                for i in range(UNKNOWN_COUNT):
                    weighted = _INFORMATION_FACTOR * weight / (noise[axis] * extent) * jacobian[axis, i]
                    if weighted != 0:
                        gradient[i] += weighted * residuals[axis]
                        for j in range(UNKNOWN_COUNT):
                            covariance[i, j] += weighted * jacobian[axis, j]
        invert_in_place(covariance)
        for i in range(UNKNOWN_COUNT):
            for j in range(UNKNOWN_COUNT):
                state[i] += covariance[i, j] * gradient[j]
        for axis in range(3):
            noise[axis] = max(noise_sums[axis] / counts[axis], _MIN_NOISE)
    return state, covariance, noise


@compile_kernel("f8[:, ::1](f8[:, ::1], f8[::1], UniTuple(f8, 3), f8, f8)")
def compute_pose_covariance(
    errors: Array, noise: Array, velocity: tuple[float, ...], extrapolated_s: float, yaw: float
) -> Array:
    """Return the (3, 3) covariance, along the map's axes, that the calibration adds to a base pose with this `yaw`.

    `errors` is the (4, 4) second moment of the error of the mount and of the clock offset, which are independent.
    The wheels, with this `noise`, have extrapolated the pose by `extrapolated_s` at the base frame's `velocity`.
    """
    local = np.empty((3, 3))
    for i in range(3):
        for j in range(3):
            local[i, j] = errors[i, j] + errors[CLOCK_OFFSET, CLOCK_OFFSET] * velocity[i] * velocity[j]
        local[i, i] += noise[i] * extrapolated_s * _compute_extent(velocity[0], velocity[1], velocity[2], i)
    sine = math.sin(yaw)
    cosine = math.cos(yaw)
    for i in range(3):
        local[0, i], local[1, i] = cosine * local[0, i] - sine * local[1, i], sine * local[0, i] + cosine * local[1, i]
    for i in range(3):
        local[i, 0], local[i, 1] = cosine * local[i, 0] - sine * local[i, 1], sine * local[i, 0] + cosine * local[i, 1]
    local[1, 0] = local[0, 1]
    return local
