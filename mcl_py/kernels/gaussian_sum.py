"""The components of a Gaussian sum filter (Alspach and Sorenson, 1972), and their reduction and moments.

A component is a Kalman filter under one history of discrete events: pushes, kidnaps and occlusions of range sensors.
Arrays of components have the dtype COMPONENT. After `reduce_components` their weights sum to 1.

Kernels that change the number of components write into a `buffer` of BUFFER_SIZE and return the new count. An array
that numba returns has an equal but not identical dtype, which each later call would compare field by field.
"""

import math
from typing import Any

import numba
import numpy as np

from mcl_py.events import MAX_SENSORS
from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.kalman import apply_kalman_update
from mcl_py.kernels.motion import DISTANCE_SCALE, TURN_PER_METER, TURN_SCALE, YAW, X, Y
from mcl_py.kernels.numeric import wrap_angle

# The state is that of a `GaussianState`, followed by:
LATENCY = TURN_PER_METER + 1  # seconds by which range readings are older than their stamps
PUSH_X = LATENCY + 1  # the velocity that odometry does not measure, in m/s in the map frame
PUSH_Y = PUSH_X + 1
STATE_SIZE = PUSH_Y + 1

# How a component's pose follows from the track's initial pose.
CONTINUOUS = 0  # by driving and by pushes
LIFTED = 1  # after a kidnap over a short distance, which a Gaussian can represent
UNLOCALIZED = 2  # not at all: the robot may be anywhere, and the mean and covariance are unused

COMPONENT = np.dtype(
    [
        ("weight", "f8"),
        ("mean", "f8", (STATE_SIZE,)),
        ("covariance", "f8", (STATE_SIZE, STATE_SIZE)),
        ("origin", "i8"),  # CONTINUOUS, LIFTED or UNLOCALIZED
        ("noise_level", "i8"),  # of the odometry
        ("is_pushed", "i8"),
        ("stencil", "i8"),  # see `create_stencils`
        ("occlusion_mask", "i8"),  # a bit for each range sensor whose beam ends on an unmapped surface
        ("surface_ranges", "f4", (MAX_SENSORS,)),  # of those surfaces, in meters; infinite for no return
        ("surface_variances", "f4", (MAX_SENSORS,)),
    ]
)
COMPONENTS = numba.from_dtype(COMPONENT)[::1]

MAX_COMPONENT_COUNT = 32
BUFFER_SIZE = 2 * MAX_COMPONENT_COUNT + 4  # after `branch_components`
MIN_WEIGHT = 1e-6
MAX_MERGE_DISTANCE = 1.0  # squared Mahalanobis distance between two means, under the sum of their covariances
MAX_MERGE_SHAPE_RATIO = 1.3  # det((A + B) / 2) / sqrt(det A det B); 1.3 is a variance ratio of 4.5 along one axis
NEIGHBORHOOD_RADII = 2.0
MODE_SWITCH_ODDS = 5.0  # so that the estimate does not alternate between distant modes of similar weight
MAX_COUNTED_ERROR_M = 0.2  # so that an improbable distant component does not dominate the clipped deviation


@inline_kernel
def append_component(components: Array, count: int, source: Any, weight: float) -> Any:
    """Copy `source` to index `count` with a new `weight`, and return the copy."""
    components[count] = source
    components[count].weight = weight
    return components[count]


@inline_kernel
def project_variance(covariance: Array, columns: Any, jacobian: Any) -> float:
    """Return H P Hᵀ for a scalar measurement."""
    variance = 0.0
    for i in range(len(columns)):
        for j in range(len(columns)):
            variance += jacobian[i] * covariance[columns[i], columns[j]] * jacobian[j]
    return max(variance, 0.0)


@inline_kernel
def compute_normal_density(residual: float, variance: float) -> float:
    return math.exp(-0.5 * residual * residual / variance) / math.sqrt(math.tau * variance)


@inline_kernel
def apply_moment_update(
    component: Any, columns: Any, jacobian: Any, gradient: float, curvature: float, scratch: Array
) -> None:
    """Apply x += P Hᵀ `gradient` and P -= P Hᵀ `curvature` H P, the assumed density filter's update (Minka, 2001).

    `gradient` and `curvature` are the first and the negated second derivative of the log evidence in H x.
    """
    if abs(curvature) > 1e-6:
        variance = 1 / curvature - project_variance(component.covariance, columns, jacobian)
        innovation = gradient / curvature
        apply_kalman_update(
            component.mean, component.covariance, STATE_SIZE, columns, jacobian, innovation, variance, scratch
        )


@inline_kernel
def apply_robust_update(
    component: Any, columns: Any, jacobian: Any, innovation: float, variance: float, probability: float, scratch: Array
) -> None:
    """Apply a measurement that is an inlier with `probability` (Bar-Shalom and Tse, 1975). `variance` is H P Hᵀ + R."""
    gradient = innovation / variance
    curvature = probability / variance - probability * (1 - probability) * gradient * gradient
    apply_moment_update(component, columns, jacobian, probability * gradient, curvature, scratch)


@inline_kernel
def _subtract_means(mean: Array, reference: Array, index: int) -> float:
    difference = mean[index] - reference[index]
    return float(wrap_angle(difference) if index == YAW else difference)


@inline_kernel
def _can_merge(kept: Any, other: Any, is_heaviest: bool) -> bool:
    """Return whether the lighter component `other` has the same discrete state as `kept` and nearly its pose.

    Only the heaviest component absorbs another origin, which settles whether a displacement was a push or a lift.
    """
    if kept.occlusion_mask != other.occlusion_mask:
        return False
    if UNLOCALIZED in (kept.origin, other.origin):
        return bool(kept.origin == other.origin)
    if kept.noise_level != other.noise_level or kept.is_pushed != other.is_pushed:
        return False
    if kept.origin != other.origin and not is_heaviest:
        return False
    a = kept.covariance
    b = other.covariance
    xx = a[X, X] + b[X, X]
    xy = a[X, Y] + b[X, Y]
    yy = a[Y, Y] + b[Y, Y]
    determinant = xx * yy - xy * xy
    dx = other.mean[X] - kept.mean[X]
    dy = other.mean[Y] - kept.mean[Y]
    distance = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
    if distance >= MAX_MERGE_DISTANCE:
        return False
    distance += _subtract_means(other.mean, kept.mean, YAW) ** 2 / (a[YAW, YAW] + b[YAW, YAW])
    product = (a[X, X] * a[Y, Y] - a[X, Y] ** 2) * (b[X, X] * b[Y, Y] - b[X, Y] ** 2)
    return bool(distance < MAX_MERGE_DISTANCE and (determinant / 4) ** 2 < MAX_MERGE_SHAPE_RATIO**2 * product)


@inline_kernel
def _merge_component(kept: Any, other: Any, offset: Array) -> None:
    """Give `kept` the first two moments of the pair. `offset` is scratch space."""
    kept.weight += other.weight
    fraction = other.weight / kept.weight
    for i in range(STATE_SIZE):
        offset[i] = _subtract_means(other.mean, kept.mean, i)
    for i in range(STATE_SIZE):
        kept.mean[i] += fraction * offset[i]
        for j in range(STATE_SIZE):
            spread = (1 - fraction) * offset[i] * offset[j]
            kept.covariance[i, j] += fraction * (other.covariance[i, j] - kept.covariance[i, j] + spread)


@compile_kernel(numba.i8(COMPONENTS, COMPONENTS))
def reduce_components(components: Array, buffer: Array) -> int:
    """Merge similar components and prune light ones, to at most MAX_COMPONENT_COUNT, roughly heaviest first.

    Return their count. `buffer` receives them, and may overlap `components`.
    """
    weights = np.empty(len(components))
    for index in range(len(components)):
        weights[index] = components[index].weight
    min_weight = MIN_WEIGHT * weights.sum()
    reduced = np.empty(min(len(components), MAX_COMPONENT_COUNT), COMPONENT)
    scratch = np.empty(STATE_SIZE)
    count = 0
    total = 0.0
    for _ in range(len(components)):
        heaviest = weights.argmax()
        if weights[heaviest] < min_weight:
            break
        weights[heaviest] = -1.0
        component = components[heaviest]
        target = 0
        while target < count and not _can_merge(reduced[target], component, target == 0):
            target += 1
        if target < count:
            _merge_component(reduced[target], component, scratch)
        elif count < len(reduced):
            reduced[count] = component
            count += 1
        else:
            continue
        total += component.weight
    for index in range(count):
        append_component(buffer, index, reduced[index], reduced[index].weight / total)
    return count


@inline_kernel
def sum_weights(components: Array, origin: int) -> float:
    total = 0.0
    for component in components:
        if component.origin == origin:
            total += component.weight
    return total


@inline_kernel
def limit_odds(components: Array, origin: int, max_odds: float) -> None:
    """Scale the weights of the components of `origin` down to at most `max_odds` times the CONTINUOUS weight."""
    max_weight = max_odds * sum_weights(components, CONTINUOUS)
    weight = sum_weights(components, origin)
    if weight > max_weight > 0:
        for component in components:
            if component.origin == origin:
                component.weight *= max_weight / weight


@compile_kernel(numba.i8(COMPONENTS))
def find_heaviest_pose(components: Array) -> int:
    """Return the index of the heaviest CONTINUOUS or LIFTED component, of whichever origin has more weight; else 0."""
    origin = LIFTED if sum_weights(components, LIFTED) > sum_weights(components, CONTINUOUS) else CONTINUOUS
    heaviest = 0
    max_weight = 0.0
    for index in range(len(components)):
        if components[index].origin == origin and components[index].weight > max_weight:
            heaviest = index
            max_weight = components[index].weight
    return heaviest


@inline_kernel
def _compute_distance(component: Any, x: float, y: float) -> float:
    return math.sqrt((component.mean[X] - x) ** 2 + (component.mean[Y] - y) ** 2)


@inline_kernel
def _find_mode_center(components: Array, previous: tuple[float, float], radius: float) -> int:
    """Return `find_heaviest_pose`, unless it is over `radius` from `previous` and a nearer one is almost as heavy."""
    center = find_heaviest_pose(components)
    if _compute_distance(components[center], *previous) > radius:
        min_weight = components[center].weight / MODE_SWITCH_ODDS
        for index in range(len(components)):
            component = components[index]
            is_near = component.origin != UNLOCALIZED and _compute_distance(component, *previous) <= radius
            if is_near and component.weight > min_weight:
                center = index
                min_weight = component.weight
    return center


@compile_kernel(
    numba.types.UniTuple(numba.f8, 11)(
        COMPONENTS, numba.types.UniTuple(numba.f8, 2), numba.f8, numba.f8, numba.f8[:, ::1]
    )
)
def summarize_components(
    components: Array, previous: tuple[float, float], radius: float, max_rotation: float, covariance: Array
) -> tuple[float, ...]:
    """Return the values of a `MixtureSummary`, and add its (3, 3) second moment to `covariance`.

    The dominant mode comprises the components whose means are within `radius` and `max_rotation` of its center's, plus
    one standard deviation. Its center stays near the `previous` position until another is much heavier. The means
    include NEIGHBORHOOD_RADII times that radius, so that they follow a push before it is certain.
    """
    center = components[_find_mode_center(components, previous, NEIGHBORHOOD_RADII * radius)]
    position_std = math.sqrt(center.covariance[X, X] + center.covariance[Y, Y])
    max_rotation += math.sqrt(center.covariance[YAW, YAW])
    mean = np.zeros(STATE_SIZE)
    mode_weight = 0.0
    neighborhood_weight = 1e-300
    for component in components:
        distance = _compute_distance(component, center.mean[X], center.mean[Y]) - position_std
        rotation = abs(_subtract_means(component.mean, center.mean, YAW))
        if component.origin != UNLOCALIZED and distance <= NEIGHBORHOOD_RADII * radius and rotation <= max_rotation:
            mode_weight += component.weight if distance <= radius else 0.0
            neighborhood_weight += component.weight
            for i in range(STATE_SIZE):
                mean[i] += component.weight * _subtract_means(component.mean, center.mean, i)
    for i in range(STATE_SIZE):
        mean[i] = center.mean[i] + mean[i] / neighborhood_weight
    mean[YAW] = wrap_angle(mean[YAW])

    lifted_weight = sum_weights(components, LIFTED)
    pose_weight = lifted_weight + sum_weights(components, CONTINUOUS)
    clipped_variance = 0.0
    for component in components:
        if component.origin != UNLOCALIZED:
            squared_error = _compute_distance(component, mean[X], mean[Y]) ** 2
            squared_error += component.covariance[X, X] + component.covariance[Y, Y]
            clipped_variance += component.weight / pose_weight * min(squared_error, MAX_COUNTED_ERROR_M**2)
            for i in range(3):
                for j in range(3):
                    spread = _subtract_means(component.mean, mean, i) * _subtract_means(component.mean, mean, j)
                    covariance[i, j] += component.weight / pose_weight * (component.covariance[i, j] + spread)
    pose = (mean[X], mean[Y], mean[YAW])
    calibration = (mean[DISTANCE_SCALE], mean[TURN_SCALE], mean[TURN_PER_METER], mean[LATENCY])
    weights = (mode_weight, lifted_weight, sum_weights(components, UNLOCALIZED))
    return (*pose, *calibration, *weights, math.sqrt(clipped_variance))
