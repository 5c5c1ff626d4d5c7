"""The prediction step of the Gaussian sum filter: odometry, and the events that odometry does not measure."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.gaussian_sum import (
    COMPONENTS,
    LIFTED,
    MIN_WEIGHT,
    PUSH_X,
    PUSH_Y,
    STATE_SIZE,
    UNLOCALIZED,
    append_component,
    find_heaviest_pose,
)
from mcl_py.kernels.landmark import Triple
from mcl_py.kernels.motion import YAW, X, Y, propagate_state

# Factors on the motion model's position and yaw standard deviations, by noise level: tracking, ordinary, poor wheels.
NOISE_FACTORS = ((0.22, 0.03), (0.8, 1.3), (1.5, 4.0))
TRACKING_WHEELS = 0  # with a gyro
LEVEL_CHANGE_RATE_HZ = 2e-4  # to or from TRACKING_WHEELS, which depends on the hardware
TRACTION_CHANGE_RATE_HZ = 0.01  # between the other two levels, which depends on the floor
DIFFUSION_STD = 0.002  # meters and radians in one second, times the noise factor

PUSH_DURATION_S = 0.3
MIN_PUSH_WEIGHT = 1e-5
MAX_EVENT_INTERVAL_S = 1.0  # a longer gap between readings counts as this long

_TRIPLE = numba.types.UniTuple(numba.f8, 3)


class Disturbances(NamedTuple):
    """The prior of the motion that odometry does not measure. Rates are per second."""

    push_rate: float
    push_speed_std: float  # m/s along each axis
    lift_rate: float
    lift_std: float  # meters along each axis
    lift_yaw_std: float
    kidnap_rate: float


@inline_kernel
def _reset_push(component: Any, is_pushed: bool, speed_std: float) -> None:
    """Set the push velocity to zero, with standard deviation `speed_std` and no correlations."""
    component.is_pushed = is_pushed
    for axis in (PUSH_X, PUSH_Y):
        component.mean[axis] = 0.0
        for i in range(STATE_SIZE):
            component.covariance[axis, i] = 0.0
            component.covariance[i, axis] = 0.0
        component.covariance[axis, axis] = speed_std**2


@compile_kernel(numba.i8(COMPONENTS, numba.i8, numba.f8, numba.types.UniTuple(numba.f8, len(Disturbances._fields))))
def branch_components(buffer: Array, count: int, seconds: float, disturbance_fields: Any) -> int:
    """Append to the first `count` components those for the events within `seconds`, and return the new count.

    Any component may start or stop being pushed. Rarer events branch from the heaviest component only.
    """
    disturbances = Disturbances(*disturbance_fields)
    seconds = min(seconds, MAX_EVENT_INTERVAL_S)
    components = buffer[:count]
    for component in components:
        rate = 1 / PUSH_DURATION_S if component.is_pushed else disturbances.push_rate
        weight = (1 - math.exp(-rate * seconds)) * component.weight
        if component.origin != UNLOCALIZED and weight > (MIN_WEIGHT if component.is_pushed else MIN_PUSH_WEIGHT):
            child = append_component(buffer, count, component, weight)
            _reset_push(child, not component.is_pushed, 0.0 if component.is_pushed else disturbances.push_speed_std)
            component.weight -= weight
            count += 1

    parent = components[find_heaviest_pose(components)]
    if parent.origin == UNLOCALIZED:
        return count
    for level in range(len(NOISE_FACTORS)):
        if level != parent.noise_level:
            rate = LEVEL_CHANGE_RATE_HZ if TRACKING_WHEELS in (level, parent.noise_level) else TRACTION_CHANGE_RATE_HZ
            child = append_component(buffer, count, parent, rate * seconds * parent.weight)
            child.noise_level = level
            count += 1

    lifted = append_component(buffer, count, parent, disturbances.lift_rate * seconds * parent.weight)
    lifted.origin = LIFTED
    lifted.occlusion_mask = 0
    _reset_push(lifted, False, 0.0)
    lifted.covariance[X, X] += disturbances.lift_std**2
    lifted.covariance[Y, Y] += disturbances.lift_std**2
    lifted.covariance[YAW, YAW] += disturbances.lift_yaw_std**2

    unlocalized = append_component(buffer, count + 1, parent, disturbances.kidnap_rate * seconds * parent.weight)
    unlocalized.origin = UNLOCALIZED
    unlocalized.occlusion_mask = 0
    return count + 2


@inline_kernel
def _apply_push(component: Any, seconds: float) -> None:
    """Advance the position by the push velocity."""
    covariance = component.covariance
    for position, velocity in ((X, PUSH_X), (Y, PUSH_Y)):
        component.mean[position] += seconds * component.mean[velocity]
        for i in range(STATE_SIZE):
            covariance[position, i] += seconds * covariance[velocity, i]
        for i in range(STATE_SIZE):
            covariance[i, position] += seconds * covariance[i, velocity]


@compile_kernel(numba.void(COMPONENTS, _TRIPLE, numba.f8[:, ::1], numba.f8))
def predict_components(components: Array, step: Triple, noise: Array, seconds: float) -> None:
    """Advance the components in place by an odometry `step`, whose (3, 3) covariance for ordinary wheels is `noise`."""
    scaled_noise = np.empty((3, 3))
    for component in components:
        if component.origin == UNLOCALIZED:
            continue
        position_factor, yaw_factor = NOISE_FACTORS[component.noise_level]
        factors = (position_factor, position_factor, yaw_factor)
        for i in range(3):
            for j in range(3):
                scaled_noise[i, j] = factors[i] * factors[j] * noise[i, j]
            scaled_noise[i, i] += (factors[i] * DIFFUSION_STD) ** 2 * seconds
        propagate_state(component.mean, component.covariance, step, scaled_noise)
        if component.is_pushed:
            _apply_push(component, min(seconds, PUSH_DURATION_S))
