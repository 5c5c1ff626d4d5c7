"""Point-to-line alignment of a scan's surfels with the walls of an occupancy grid.

Besides x, y and yaw, the wall depth is estimated: how far inside a wall's occupied cells the real surface lies, as a
fraction of their thickness. It is about 0.4 in a map from SLAM or one whose walls are drawn too thick, and 0 in a plan.
"""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.gauss_newton import (
    EXTRA_ROWS,
    RESIDUAL,
    WEIGHT,
    apply_gauss_newton_step,
    remove_degenerate_direction,
)
from mcl_py.kernels.grid import FREE, OCCUPIED, transform_to_grid
from mcl_py.kernels.lidar import DIRECTION_X, DIRECTION_Y, transform_ray_to_grid
from mcl_py.kernels.matrices import invert_matrix
from mcl_py.kernels.surfels import NORMAL_X, NORMAL_Y, SURFEL_WEIGHT

_DEPTH = 3  # index of the wall depth among the unknowns
_UNKNOWN_COUNT = 4

# Lengths are in cells.
MAX_WALL_THICKNESS = 12
_SOLID_THICKNESS = 2  # assumed in a map with no thin wall
_MAX_EXTRA_THICKNESS = 2  # over the typical thickness; a thicker wall is a solid block
_MAX_UNKNOWN_GAP = 2  # between a wall and the free space in front of it
_MIN_SEARCH_RADIUS = 3.0
_MAX_SEARCH_RADIUS = 16.0
_KERNEL_WIDTH = 0.55  # of the robust kernel, as a fraction of the search radius
_CONVERGED_SHIFT = 0.4
_LEVER_ARM_M = 4.0  # converts a rotation into a displacement of typical surfels
_SAME_WALL_COSINE = 0.95
_MAX_AXIS_ANGLE_RAD = 0.1
_WALL_SURFEL_COUNT = 5  # from which a wall's own error exceeds the noise of its surfels
_POINT_WEIGHT = 0.3  # of a surfel with no normal
_BACK_WEIGHT = 0.05  # of a surfel on the back of a wall, which is used only while the prior is coarse
_COARSE_SURFEL_COUNT = 8  # independent surfels that a scan is worth until the search radius is at its minimum
_MAX_ITERATIONS = 10


@compile_kernel("f8(i1[:, ::1])")
def measure_wall_thickness(cells: Array) -> float:
    """Return the most common length, in cells, of the runs of occupied cells that begin at a free one."""
    counts = np.zeros(MAX_WALL_THICKNESS + 1)
    stride = 1 + cells.size // 4_000_000
    for lines in (cells[::stride], cells.T[::stride]):
        for line in lines:
            length = -1  # outside a run that began at a free cell
            for cell in line:
                if cell == OCCUPIED:
                    length += length >= 0
                else:
                    counts[max(length, 0) if length <= MAX_WALL_THICKNESS else 0] += 1
                    length = 0 if cell == FREE else -1
    counts[0] = 0
    return float(counts.argmax() or _SOLID_THICKNESS)


@inline_kernel
def _find_wall(
    cells: Array, x: float, y: float, nx: float, ny: float, wall_model: tuple[float, float], radius: float
) -> tuple[float, float, float]:
    """Return a point's signed distance from the nearest wall surface that faces (nx, ny), and ∂distance/∂depth.

    The third result is its distance from the nearest back of a wall: a side that borders on unknown space, and so was
    never surveyed. A distance is infinite if nothing is within about `radius`. `wall_model` is the typical thickness
    and the wall depth. The search follows the grid axis nearest to the normal, and blends two adjacent lines of cells.
    """
    typical_thickness, depth = wall_model
    height, width = cells.shape
    is_steep = abs(ny) > abs(nx)
    along, across, normal = (y, x - 0.5, ny) if is_steep else (x, y - 0.5, nx)
    along_size, across_size, stride, side_stride = (height, width, width, 1) if is_steep else (width, height, 1, width)
    direction = -1 if normal > 0 else 1
    step_count = int(radius + 0.75 * typical_thickness + 1)
    best = np.inf, 0.0
    back_distance = np.inf
    if not (0 <= along < along_size and 0 <= across < across_size - 1):
        return np.inf, 0.0, np.inf
    flat = cells.ravel()
    blend = across - int(across)
    mass = moment = 0.0
    free_step = -2 * step_count - _MAX_UNKNOWN_GAP  # the last step in free space
    has_front = False
    for step in range(-step_count, step_count + 2):
        index = int(along) + direction * step
        solid = 0.0
        is_free = False
        if 0 <= index < along_size and step <= step_count:
            at = np.uint64(index * stride + int(across) * side_stride)
            solid = (1 - blend) * (flat[at] == OCCUPIED) + blend * (flat[at + np.uint64(side_stride)] == OCCUPIED)
            is_free = flat[at] == FREE or flat[at + np.uint64(side_stride)] == FREE
        if solid > 0:
            if mass == 0:
                has_front = step - free_step <= _MAX_UNKNOWN_GAP + 1
            mass += solid
            moment += solid * (index + 0.5 - along) * direction
            continue
        edge_distance = (moment / mass - mass / 2) * abs(normal) if mass > 0 else np.inf
        if mass > 0 and has_front:
            thickness = mass * abs(normal)
            if step > step_count or thickness > max(typical_thickness, _SOLID_THICKNESS) + _MAX_EXTRA_THICKNESS:
                thickness = typical_thickness  # the far side of a solid block says nothing of its surface
            # A wall that is thicker than usual has grown mostly at the back, where no ray clears a cell.
            sensitivity = 1.15 * thickness - 0.3
            distance = edge_distance + depth * sensitivity
            if abs(distance) < abs(best[0]):
                best = distance, sensitivity
        elif abs(edge_distance) < abs(back_distance):
            back_distance = edge_distance
        mass = moment = 0.0
        if is_free:
            free_step = step
    return best[0], best[1], back_distance


@inline_kernel
def _weigh_surfels(surfels: Array, yaw: float) -> Array:
    """Return weights that sum to 1, for a base with this `yaw` relative to the grid.

    Along a wall that is parallel to a grid axis, rounding to cells causes one and the same error, so it counts once.
    """
    cosine = math.cos(yaw)
    sine = math.sin(yaw)
    weights = np.empty(len(surfels))
    total = 0.0
    first = 0
    for end in range(1, len(surfels) + 1):
        if end < len(surfels):
            dot = surfels[end, NORMAL_X] * surfels[first, NORMAL_X] + surfels[end, NORMAL_Y] * surfels[first, NORMAL_Y]
            if dot > _SAME_WALL_COSINE:
                continue
        middle = (first + end) // 2
        nx = cosine * surfels[middle, NORMAL_X] - sine * surfels[middle, NORMAL_Y]
        ny = sine * surfels[middle, NORMAL_X] + cosine * surfels[middle, NORMAL_Y]
        correlated_count = end - first if abs(nx * ny) < _MAX_AXIS_ANGLE_RAD else 0
        for k in range(first, end):
            weights[k] = surfels[k, SURFEL_WEIGHT] / (_WALL_SURFEL_COUNT + correlated_count)
            total += weights[k]
        first = end
    return weights / total


@compile_kernel(
    "Tuple((f8[::1], f8[:, ::1]))(i1[:, ::1], f8[::1], f8, f8[:, ::1], f8, f8[::1], f8[:, ::1], f8[::1])",
)
def align_with_walls(
    cells: Array,
    frame: Array,
    wall_thickness: float,
    surfels: Array,
    information: float,
    prior_mean: Array,
    prior_covariance: Array,
    start: Array,
) -> tuple[Array, Array]:
    """Return the mean and covariance of x, y, yaw and wall depth: an iterated Kalman update from the pose `start`.

    `information`, in 1/m², is shared among the surfels. The search radius starts from the prior's spread, and shrinks.
    """
    resolution = frame[3]
    origin_cosine = math.cos(frame[2])
    origin_sine = math.sin(frame[2])
    prior_information = invert_matrix(prior_covariance)
    state = np.array((start[0], start[1], start[2], prior_mean[_DEPTH]))
    covariance = np.empty((_UNKNOWN_COUNT, _UNKNOWN_COUNT))
    terms = np.empty((_UNKNOWN_COUNT + EXTRA_ROWS, len(surfels)))
    weights = _weigh_surfels(surfels, start[2] - frame[2])
    variance = prior_covariance[0, 0] + prior_covariance[1, 1] + _LEVER_ARM_M**2 * prior_covariance[2, 2]
    variance = variance / resolution**2 + wall_thickness**2 * prior_covariance[_DEPTH, _DEPTH]
    radius = min(max(2 * math.sqrt(variance), _MIN_SEARCH_RADIUS), _MAX_SEARCH_RADIUS)
    # From far off, a lone point may be paired with the wrong side of an object, so it must not settle a direction.
    point_weight = _POINT_WEIGHT * _MIN_SEARCH_RADIUS / radius
    is_coarse = radius > _MIN_SEARCH_RADIUS
    for _ in range(_MAX_ITERATIONS):
        x, y, yaw = state[0], state[1], state[2]
        base = transform_to_grid(frame, x, y, yaw)
        width = _KERNEL_WIDTH * radius * resolution
        # While the pairs are uncertain, the scan must not outweigh the prior, or the pose slides to far-off walls.
        unit_weight = information if radius == _MIN_SEARCH_RADIUS else min(information, _COARSE_SURFEL_COUNT / width**2)
        count = 0
        for k in range(len(surfels)):
            column, row, _, _, _ = transform_ray_to_grid(surfels, k, base, resolution)
            facing_x = surfels[k, NORMAL_X]
            facing_y = surfels[k, NORMAL_Y]
            weight = unit_weight * weights[k]
            if facing_x == 0 and facing_y == 0:
                facing_x = -surfels[k, DIRECTION_X]
                facing_y = -surfels[k, DIRECTION_Y]
                weight *= point_weight
            nx = (base[2] * facing_x - base[3] * facing_y) * resolution
            ny = (base[3] * facing_x + base[2] * facing_y) * resolution
            wall_model = wall_thickness, state[_DEPTH]
            distance, sensitivity, back_distance = _find_wall(cells, column, row, nx, ny, wall_model, radius)
            if distance == np.inf and is_coarse:
                distance = back_distance
                weight *= _BACK_WEIGHT
            if distance < np.inf:
                terms[0, count] = origin_cosine * nx - origin_sine * ny
                terms[1, count] = origin_sine * nx + origin_cosine * ny
                terms[2, count] = (ny * (column - base[0]) - nx * (row - base[1])) * resolution
                terms[_DEPTH, count] = sensitivity * resolution
                terms[RESIDUAL, count] = distance * resolution
                terms[WEIGHT, count] = weight
                count += 1
        remove_degenerate_direction(terms, count)
        for _ in range(2):
            apply_gauss_newton_step(terms, count, width, prior_information, prior_mean, state, covariance)
        shift = math.hypot(state[0] - x, state[1] - y) + _LEVER_ARM_M * abs(state[2] - yaw)
        if radius == _MIN_SEARCH_RADIUS and shift < _CONVERGED_SHIFT * resolution:
            break
        radius = max(0.6 * radius, _MIN_SEARCH_RADIUS)
    return state, covariance
