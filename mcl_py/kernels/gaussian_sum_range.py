"""The Gaussian sum filter's correction by a range reading.

Each component branches in two: the beam ends on the map, or on an unmapped surface. Such a surface persists until the
beam has swept past it, and a scalar Kalman filter follows its range. So the many readings of one obstacle count as one
event, and their likelihood can be compared with that of a push or a kidnap.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.gaussian_sum import (
    COMPONENT,
    COMPONENTS,
    CONTINUOUS,
    LATENCY,
    LIFTED,
    STATE_SIZE,
    UNLOCALIZED,
    append_component,
    apply_moment_update,
    apply_robust_update,
    compute_normal_density,
    limit_odds,
    project_variance,
    reduce_components,
    sum_weights,
)
from mcl_py.kernels.landmark import Triple
from mcl_py.kernels.motion import YAW, X, Y
from mcl_py.kernels.numeric import approximate_sincos, wrap_angle

OUTLIER_PROBABILITY = 0.002  # of an isolated reading that is uniform over the sensor's range
DROPOUT_PROBABILITY = 0.005  # of an isolated reading with no return

OBSTACLE_DENSITY_PER_M2 = 0.7  # obstacles that the beam sweeps into
OBSTACLE_RATE_PER_M_S = 0.02  # obstacles that move into one meter of the beam
OBSTACLE_WIDTH_M = 0.2
OBSTACLE_DURATION_S = 10.0
RANGE_LIMIT_DENSITY_PER_M = 0.03  # of an obstacle that was in the beam already, but just out of range
LONG_READING_FACTOR = 0.01  # persistent readings beyond a mapped wall, relative to those that end before it
MIN_SURFACE_OFFSET_STD = 2.0  # a surface that is nearer to the mapped wall is not distinguished from it
SURFACE_SLOPE_STD = 0.7  # change in range per meter swept
SURFACE_DIFFUSION_STD_M = 0.03  # in one second
MAX_SURFACE_STEP_STD = 5.0  # of a moving obstacle, between two readings
IMITATION_VARIANCE_FRACTION = 0.25  # of the sensor's, added so that the filter follows a moving obstacle
CONTACT_RANGE_M = 0.25  # a nearer surface may move with the robot: a pushed game piece, or a part of the robot
PATH_CURVATURE_SWEEP = 0.05  # meters swept per meter along the beam: no path is exactly straight
RANGE_LIMIT_STD = 3.0
STATIC_SWEEP_M = 0.005  # per reading; a beam that sweeps less shows nothing of a surface's shape

UNLOCALIZED_WALL_WIDTH_M = 0.5
UNLOCALIZED_NO_RETURN_PROBABILITY = 0.3

SURPRISE_RATIO = 0.02  # a reading is surprising if its likelihood is below this fraction of a perfect fit's
MAX_UNSURPRISING_LIFT_ODDS = 0.3
MIN_CONTINUOUS_WEIGHT = 0.1  # below it, the kidnap is established, and the odds are not limited
MIN_BRANCH_RATIO = 1e-4  # of a branch's weight to its sibling's

FAR_M = 1e9  # replaces an infinite range in arithmetic
STENCIL_SIZE = 7  # the mean, then a positive and a negative offset along x, y and yaw
STENCIL_STEP = 0.015  # meters and radians
_COLUMNS = (X, Y, YAW, LATENCY)


class Beam(NamedTuple):
    """A range reading, and the sensor's motion since its previous reading. Lengths are in meters."""

    measured: float  # infinite for no return
    range_max: float
    base_std: float  # the standard deviation is hypot(base_std, relative_std * range)
    relative_std: float
    advance: float  # along the beam
    lateral_shift: float
    rotation: float
    seconds: float


_TRIPLE = numba.types.UniTuple(numba.f8, 3)


@inline_kernel
def _rotate_twist(component: Any, twist: Triple) -> Triple:
    """Return the base's velocity in the map frame."""
    sine, cosine = approximate_sincos(component.mean[YAW])
    return float(cosine * twist[0] - sine * twist[1]), float(sine * twist[0] + cosine * twist[1]), twist[2]


@inline_kernel
def _compute_past_pose(component: Any, velocity: Triple) -> Triple:
    """Return the component's pose at the measurement time, one latency ago."""
    mean = component.mean
    return (
        mean[X] - mean[LATENCY] * velocity[X],
        mean[Y] - mean[LATENCY] * velocity[Y],
        wrap_angle(mean[YAW] - mean[LATENCY] * velocity[YAW]),
    )


@inline_kernel
def _compute_offset(pose: Triple, poses: Array, column: int) -> Triple:
    """Return `pose` minus a column of `poses`."""
    return pose[0] - poses[X, column], pose[1] - poses[Y, column], wrap_angle(pose[2] - poses[YAW, column])


@compile_kernel(numba.i8(COMPONENTS, _TRIPLE, numba.f8[::1]))
def create_stencils(components: Array, twist: Triple, output: Array) -> int:
    """Write (3, N) poses for central differences to the start of `output`, and return N.

    Each component's `stencil` is set to the index of its center. Components with nearly the same pose share a stencil.
    `twist` is the base's recent velocity in its own frame.
    """
    poses = np.empty((3, STENCIL_SIZE * len(components)))
    count = 0
    for component in components:
        pose = _compute_past_pose(component, _rotate_twist(component, twist))
        component.stencil = 0
        while component.stencil < count and component.origin != UNLOCALIZED:
            dx, dy, rotation = _compute_offset(pose, poses, component.stencil)
            if max(abs(dx), abs(dy), abs(rotation)) < STENCIL_STEP:
                break
            component.stencil += STENCIL_SIZE
        if component.stencil == count:
            for axis in range(3):
                for point in range(STENCIL_SIZE):
                    poses[axis, count + point] = pose[axis]
                poses[axis, count + 1 + 2 * axis] += STENCIL_STEP
                poses[axis, count + 2 + 2 * axis] -= STENCIL_STEP
            count += STENCIL_SIZE
    for axis in range(3):
        for column in range(count):
            output[axis * count + column] = poses[axis, column]
    return count


@inline_kernel
def _compute_variance(beam: Beam, distance: float) -> float:
    return max(beam.base_std**2 + (beam.relative_std * min(distance, beam.range_max)) ** 2, 1e-8)


@inline_kernel
def _compute_peak_likelihood(beam: Beam) -> float:
    """Return the likelihood of the reading under a perfect prediction."""
    if beam.measured > beam.range_max:
        return 1.0
    return compute_normal_density(0.0, _compute_variance(beam, beam.measured))


@inline_kernel
def _compute_sweep(beam: Beam, distance: float) -> float:
    """Return how far the point at `distance` along the beam has moved across it."""
    return abs(beam.lateral_shift + min(distance, beam.range_max) * beam.rotation) + PATH_CURVATURE_SWEEP * abs(
        beam.advance
    )


@inline_kernel
def _compute_entry_density(beam: Beam, distance: float) -> float:
    """Return the probability per meter of range that an obstacle has entered the beam at `distance`."""
    swept_density = OBSTACLE_DENSITY_PER_M2 * _compute_sweep(beam, distance)
    return min(swept_density + OBSTACLE_RATE_PER_M_S * beam.seconds, OBSTACLE_DENSITY_PER_M2 * OBSTACLE_WIDTH_M)


@inline_kernel
def _compute_normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2.0))


@inline_kernel
def _correct_by_map(component: Any, poses: Array, ranges: Array, beam: Beam, twist: Triple, scratch: Array) -> float:
    """Correct `component` in place as if the beam ended on the map, and return the reading's likelihood."""
    stencil = ranges[component.stencil : component.stencil + STENCIL_SIZE]
    expected = stencil[0]
    noise = _compute_variance(beam, min(expected, beam.measured + 0.1))
    has_return = beam.measured <= beam.range_max
    outlier_likelihood = OUTLIER_PROBABILITY / beam.range_max if has_return else DROPOUT_PROBABILITY
    nonlinearity = 0.0
    for axis in range(3):
        nonlinearity += abs(stencil[1 + 2 * axis] + stencil[2 + 2 * axis] - 2 * expected)
    if not nonlinearity**2 < 4 * noise:  # at an edge, or out of range: weigh the component, but do not move it
        likelihood = 0.0
        for point in stencil:
            if has_return:
                likelihood += compute_normal_density(min(point, FAR_M) - beam.measured, 2 * noise)
            else:
                likelihood += _compute_normal_cdf((min(point, FAR_M) - beam.range_max) / math.sqrt(noise))
        return likelihood / STENCIL_SIZE + outlier_likelihood

    slope_x = (stencil[1] - stencil[2]) / (2 * STENCIL_STEP)
    slope_y = (stencil[3] - stencil[4]) / (2 * STENCIL_STEP)
    slope_yaw = (stencil[5] - stencil[6]) / (2 * STENCIL_STEP)
    velocity = _rotate_twist(component, twist)
    dx, dy, rotation = _compute_offset(_compute_past_pose(component, velocity), poses, component.stencil)
    expected += slope_x * dx + slope_y * dy + slope_yaw * rotation
    range_rate = slope_x * velocity[0] + slope_y * velocity[1] + slope_yaw * velocity[2]
    jacobian = (slope_x, slope_y, slope_yaw, -range_rate)
    variance = project_variance(component.covariance, _COLUMNS, jacobian) + noise + nonlinearity**2
    if has_return:
        likelihood = compute_normal_density(beam.measured - expected, variance)
        probability = likelihood / (likelihood + outlier_likelihood)
        apply_robust_update(component, _COLUMNS, jacobian, beam.measured - expected, variance, probability, scratch)
    else:  # a censored measurement: the range exceeds range_max
        margin = expected - beam.range_max
        likelihood = _compute_normal_cdf(margin / math.sqrt(variance))
        gradient = compute_normal_density(margin, variance) / (likelihood + outlier_likelihood)
        apply_moment_update(component, _COLUMNS, jacobian, gradient, gradient * (gradient + margin / variance), scratch)
    return likelihood + outlier_likelihood


@inline_kernel
def _compute_persistence(component: Any, sensor: int, beam: Beam, expected: float) -> float:
    """Return the probability that the beam still ends on the unmapped surface of its previous reading."""
    if not component.occlusion_mask >> sensor & 1:
        return 0.0
    surface = component.surface_ranges[sensor] - beam.advance
    if component.origin == UNLOCALIZED:
        return math.exp(-_compute_sweep(beam, surface) / UNLOCALIZED_WALL_WIDTH_M - beam.seconds / OBSTACLE_DURATION_S)
    if not _is_distinct(beam, surface, expected):
        return 0.0
    return math.exp(-_compute_sweep(beam, surface) / OBSTACLE_WIDTH_M - beam.seconds / OBSTACLE_DURATION_S)


@inline_kernel
def _is_distinct(beam: Beam, surface: float, expected: float) -> bool:
    """Return whether a surface at range `surface` is distinguishable from the mapped wall at range `expected`."""
    offset = surface - expected if surface < math.inf else max(beam.range_max - expected, 0.0)
    return offset**2 > MIN_SURFACE_OFFSET_STD**2 * _compute_variance(beam, surface)


@inline_kernel
def _correct_by_surface(
    component: Any, sensor: int, beam: Beam, expected: float, persistence: float, map_likelihood: float
) -> float:
    """Update the unmapped surface of `component` in place, and return the likelihood of the reading coming from one.

    `map_likelihood` is the likelihood under the components whose beam is clear.
    """
    has_return = beam.measured <= beam.range_max
    noise = _compute_variance(beam, beam.measured)
    if component.origin == UNLOCALIZED:
        return_density = (1 - UNLOCALIZED_NO_RETURN_PROBABILITY) / beam.range_max
        new_likelihood = (1 - persistence) * (return_density if has_return else UNLOCALIZED_NO_RETURN_PROBABILITY)
    elif _is_distinct(beam, beam.measured, expected):
        factor = 1.0 if beam.measured < expected else LONG_READING_FACTOR
        new_likelihood = factor * _compute_entry_density(beam, beam.measured)
        if expected > beam.range_max > beam.measured > beam.range_max - RANGE_LIMIT_STD * math.sqrt(noise):
            motion = abs(beam.advance) + _compute_sweep(beam, beam.measured)
            new_likelihood += RANGE_LIMIT_DENSITY_PER_M * min(motion / STATIC_SWEEP_M, 1.0)
    else:
        new_likelihood = 0.0

    old_likelihood = 0.0
    surface = component.surface_ranges[sensor] - beam.advance
    sweep = _compute_sweep(beam, surface)
    variance = component.surface_variances[sensor] + (SURFACE_SLOPE_STD * sweep) ** 2
    variance += SURFACE_DIFFUSION_STD_M**2 * beam.seconds
    if surface < CONTACT_RANGE_M:
        variance += beam.advance**2
    if persistence > 0:
        offset = min(surface, FAR_M) - min(beam.measured, beam.range_max)
        if has_return:
            old_likelihood = compute_normal_density(offset, variance + noise)
        else:
            old_likelihood = _compute_normal_cdf(offset / math.sqrt(variance + noise))
        is_continuous = offset**2 < MAX_SURFACE_STEP_STD**2 * (variance + noise)
        is_obstacle = component.origin != UNLOCALIZED and surface < expected
        if is_obstacle and is_continuous and map_likelihood > SURPRISE_RATIO * _compute_peak_likelihood(beam):
            # A moving obstacle can imitate a wall during any push. Only a sweep distinguishes them.
            imitation = math.exp(-((sweep / STATIC_SWEEP_M) ** 2))
            old_likelihood = old_likelihood ** (1 - imitation) * map_likelihood**imitation
            variance += imitation * IMITATION_VARIANCE_FRACTION * noise
        old_likelihood *= persistence

    component.occlusion_mask |= 1 << sensor
    if surface < math.inf and old_likelihood > new_likelihood:
        gain = variance / (variance + noise)
        # An obstacle at the range limit gives a return only intermittently, so its state must persist.
        measured = beam.measured if has_return else max(surface, beam.range_max + math.sqrt(noise))
        component.surface_ranges[sensor] = surface + gain * (measured - surface)
        component.surface_variances[sensor] = gain * noise
    else:
        component.surface_ranges[sensor] = beam.measured
        component.surface_variances[sensor] = noise
    return old_likelihood + new_likelihood


@compile_kernel(
    numba.types.Tuple((numba.i8, numba.f8, numba.f8))(
        COMPONENTS,
        numba.i8,
        numba.f8[:, ::1],
        numba.f8[::1],
        numba.i8,
        numba.types.UniTuple(numba.f8, len(Beam._fields)),
        _TRIPLE,
    )
)
def correct_by_range(
    buffer: Array, count: int, poses: Array, ranges: Array, sensor: int, beam_fields: Any, twist: Triple
) -> tuple[int, float, float]:
    """Correct the first `count` components. Return the new count, the fit, and the probability of a mapped surface.

    `ranges` are those expected at the `poses` of `create_stencils`, and `sensor` is the sensor's index. The
    fit is the likelihood under the CONTINUOUS components, relative to that of a perfect reading.
    """
    beam = Beam(*beam_fields)
    components = buffer[:count]
    children = np.empty(2 * len(components), COMPONENT)  # the clear branches, then the occluded ones
    persistences = np.empty(len(components))
    scratch = np.empty(STATE_SIZE)
    clear_prior = 1e-300
    clear_posterior = 0.0
    for index in range(len(components)):
        component = components[index]
        expected = ranges[component.stencil]
        persistences[index] = _compute_persistence(component, sensor, beam, expected)
        child = append_component(children, index, component, 0.0)
        if component.origin != UNLOCALIZED:
            length = min(expected, beam.range_max)
            entry_count = length * _compute_entry_density(beam, length / 2)
            prior = component.weight * (1 - persistences[index]) * math.exp(-entry_count)
            child.occlusion_mask &= ~(1 << sensor)
            child.weight = prior * _correct_by_map(child, poses, ranges, beam, twist, scratch)
            if not persistences[index]:
                clear_prior += prior
                clear_posterior += child.weight

    clear_weight = sum_weights(children[:count], CONTINUOUS)
    squared_evidence = 0.0
    for index in range(len(components)):
        child = append_component(children, count, components[index], components[index].weight)
        expected = ranges[child.stencil]
        child.weight *= _correct_by_surface(
            child, sensor, beam, expected, persistences[index], clear_posterior / clear_prior
        )
        if child.origin == CONTINUOUS:
            squared_evidence += (child.weight + children[index].weight) ** 2 / components[index].weight
        if children[index].weight < MIN_BRANCH_RATIO * child.weight:
            children[index].weight = 0.0
        if child.weight > MIN_BRANCH_RATIO * children[index].weight:
            count += 1
    children = children[:count]

    prior = max(sum_weights(components, CONTINUOUS), 1e-50)
    posterior = max(sum_weights(children, CONTINUOUS), 1e-100)
    fit = posterior / prior / _compute_peak_likelihood(beam)
    if fit > SURPRISE_RATIO and prior > MIN_CONTINUOUS_WEIGHT:
        # A sensor's bias or a long obstacle misfits a little in every reading, and must not add up to a kidnap.
        # So a kidnap's likelihood is limited to that of the continuous components that survive the reading.
        max_gain = squared_evidence / posterior**2
        limit_odds(children, UNLOCALIZED, max_gain * sum_weights(components, UNLOCALIZED))
        limit_odds(children, LIFTED, max(max_gain * sum_weights(components, LIFTED), MAX_UNSURPRISING_LIFT_ODDS))
    return reduce_components(children, buffer), fit, clear_weight / posterior
