"""A map of surfels with a spatial hash, and point-to-line ICP against it (Censi, 2008)."""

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
from mcl_py.kernels.lidar import DIRECTION_X, DIRECTION_Y, END_X, END_Y, RANGE
from mcl_py.kernels.numeric import wrap_angle
from mcl_py.kernels.surfels import NORMAL_X, NORMAL_Y, SURFEL_WEIGHT
from mcl_py.kernels.visibility import is_in_free_space

# Columns of a map's surfels: position, normal (or zero), count of observations, and the odometer at the last one.
X, Y, NX, NY, OBSERVATION_COUNT, ODOMETER = range(6)
MAP_COLUMN_COUNT = ODOMETER + 1
HASH_SIZE = 64  # cells along each axis; the hash table wraps around
HASH_CELL_COUNT = HASH_SIZE * HASH_SIZE

# Lengths are in units of the surfels' spacing.
_CELL_SIZE = 3.0
MIN_SEARCH_RADIUS = 1.5
_NOISE_STD = 0.14  # of one surfel along its normal
_KERNEL_WIDTH = 0.3  # of the robust kernel, as a fraction of the search radius
_MERGE_RADIUS = 0.8
_MERGE_DEPTH = 0.4  # along the normal
_CONVERGED_SHIFT = 0.2
_NEAR_RANGE = 15.0  # a static surface is observed many times before it is this near, and a person is not
_LEVER_ARM = 25.0  # converts a rotation into a displacement of typical surfels

_MIN_NORMAL_COSINE = 0.7
_POINT_WEIGHT = 0.15  # of a point-to-point term, relative to a point-to-line term
_UNCONFIRMED_WEIGHT = 0.3  # of a map surfel with one observation, which may be a person
_MAX_AVERAGED_COUNT = 20
_MAX_ITERATIONS = 8

_MAP = "f8[:, ::1], i4[::1], f8"  # surfels, hash and spacing


@compile_kernel("i4[::1](f8[:, ::1], f8)")
def create_hash(map_surfels: Array, spacing: float) -> Array:
    """Return linked lists: the first surfel of each hash cell, and then the next one of each surfel. -1 ends a list."""
    links = np.full(HASH_CELL_COUNT + len(map_surfels), -1, np.int32)
    for index in range(len(map_surfels)):
        column = math.floor(map_surfels[index, X] / (_CELL_SIZE * spacing)) & (HASH_SIZE - 1)
        row = math.floor(map_surfels[index, Y] / (_CELL_SIZE * spacing)) & (HASH_SIZE - 1)
        links[HASH_CELL_COUNT + index] = links[row * HASH_SIZE + column]
        links[row * HASH_SIZE + column] = index
    return links


@inline_kernel
def _transform_surfel(surfels: Array, k: int, pose: tuple[float, ...]) -> tuple[float, ...]:
    """Return position, normal and the direction that surfel k faces, for a `pose` of x, y, cosine and sine."""
    x, y, cosine, sine = pose
    nx = cosine * surfels[k, NORMAL_X] - sine * surfels[k, NORMAL_Y]
    ny = sine * surfels[k, NORMAL_X] + cosine * surfels[k, NORMAL_Y]
    has_normal = nx != 0 or ny != 0
    return (
        x + cosine * surfels[k, END_X] - sine * surfels[k, END_Y],
        y + sine * surfels[k, END_X] + cosine * surfels[k, END_Y],
        nx,
        ny,
        nx if has_normal else sine * surfels[k, DIRECTION_Y] - cosine * surfels[k, DIRECTION_X],
        ny if has_normal else -sine * surfels[k, DIRECTION_X] - cosine * surfels[k, DIRECTION_Y],
    )


@inline_kernel
def _find_nearest(map_surfels: Array, links: Array, spacing: float, surfel: tuple[float, ...], radius: float) -> int:
    """Return the nearest map surfel within `radius` metres that faces the same way as `surfel`, or -1."""
    x, y, nx, ny, facing_x, facing_y = surfel
    min_cosine = _MIN_NORMAL_COSINE if nx != 0 or ny != 0 else 0.0
    per_cell = 1 / (_CELL_SIZE * spacing)
    nearest = -1
    min_squared = radius * radius
    for row in range(math.floor((y - radius) * per_cell), math.floor((y + radius) * per_cell) + 1):
        for column in range(math.floor((x - radius) * per_cell), math.floor((x + radius) * per_cell) + 1):
            link = links[np.uint64((row & (HASH_SIZE - 1)) * HASH_SIZE + (column & (HASH_SIZE - 1)))]
            while link >= 0:
                index = np.uint64(link)
                squared = (map_surfels[index, X] - x) ** 2 + (map_surfels[index, Y] - y) ** 2
                if squared < min_squared:
                    map_nx = map_surfels[index, NX]
                    map_ny = map_surfels[index, NY]
                    if map_nx * facing_x + map_ny * facing_y >= min_cosine * (map_nx * map_nx + map_ny * map_ny):
                        nearest = link
                        min_squared = squared
                link = links[np.uint64(HASH_CELL_COUNT + link)]
    return nearest


@inline_kernel
def _set_term(terms: Array, k: int, nx: float, ny: float, geometry: tuple[float, ...], weight: float) -> None:
    """Fill term k for a unit normal. `geometry` is the surfel's offset from the base, and from the map's surfel."""
    arm_x, arm_y, offset_x, offset_y = geometry
    terms[0, k] = nx
    terms[1, k] = ny
    terms[2, k] = ny * arm_x - nx * arm_y
    terms[RESIDUAL, k] = nx * offset_x + ny * offset_y
    terms[WEIGHT, k] = weight


@compile_kernel(f"Tuple((f8[::1], f8[:, ::1], f8))({_MAP}, f8[:, ::1], f8[::1], f8[::1], f8[:, ::1], f8, f8)")
def match_surfels(
    map_surfels: Array,
    links: Array,
    spacing: float,
    surfels: Array,
    start: Array,
    prior_mean: Array,
    prior_information: Array,
    radius: float,
    static_count: float,
) -> tuple[Array, Array, float]:
    """Return the pose at which `surfels` fit the map, its covariance, and the weighted fraction of them that fit.

    The search `radius`, in metres, shrinks with each iteration. A direction that the surfels do not constrain keeps
    the value and the covariance of the prior. A near surfel with under `static_count` observations has less weight.
    """
    pose = start.copy()
    covariance = np.empty((3, 3))
    terms = np.empty((3 + EXTRA_ROWS, 2 * len(surfels)))
    first_terms = np.empty(len(surfels) + 1, np.int64)
    min_radius = MIN_SEARCH_RADIUS * spacing
    radius = max(radius, min_radius)
    for _ in range(_MAX_ITERATIONS):
        x, y, yaw = pose[0], pose[1], pose[2]
        frame = x, y, math.cos(yaw), math.sin(yaw)
        count = 0
        for k in range(len(surfels)):
            first_terms[k] = count
            surfel = _transform_surfel(surfels, k, frame)
            index = _find_nearest(map_surfels, links, spacing, surfel, radius)
            if index < 0:
                continue
            geometry = (
                surfel[0] - x,
                surfel[1] - y,
                surfel[0] - map_surfels[index, X],
                surfel[1] - map_surfels[index, Y],
            )
            weight = surfels[k, SURFEL_WEIGHT] / (_NOISE_STD * spacing) ** 2
            weight *= _UNCONFIRMED_WEIGHT if map_surfels[index, OBSERVATION_COUNT] < 2 else 1.0
            if surfels[k, RANGE] < _NEAR_RANGE * spacing:
                weight *= min(map_surfels[index, OBSERVATION_COUNT] / static_count, 1.0) ** 2
            nx = surfel[2] + 2 * map_surfels[index, NX]
            ny = surfel[3] + 2 * map_surfels[index, NY]
            length = math.sqrt(nx * nx + ny * ny)
            if length > 0:
                _set_term(terms, count, nx / length, ny / length, geometry, weight)
                count += 1
            else:
                _set_term(terms, count, 1.0, 0.0, geometry, _POINT_WEIGHT * weight)
                _set_term(terms, count + 1, 0.0, 1.0, geometry, _POINT_WEIGHT * weight)
                count += 2
        first_terms[-1] = count
        remove_degenerate_direction(terms, count)
        for _ in range(3):
            apply_gauss_newton_step(
                terms, count, _KERNEL_WIDTH * radius, prior_information, prior_mean, pose, covariance
            )
        shift = math.hypot(pose[0] - x, pose[1] - y) + _LEVER_ARM * spacing * abs(pose[2] - yaw)
        if radius == min_radius and shift < _CONVERGED_SHIFT * spacing:
            break
        radius = max(0.6 * radius, min_radius)

    overlap = 0.0
    total = 1e-9
    for k in range(len(surfels)):
        total += surfels[k, SURFEL_WEIGHT]
        if first_terms[k] < first_terms[k + 1]:
            squared = max(terms[RESIDUAL, first_terms[k]] ** 2, terms[RESIDUAL, first_terms[k + 1] - 1] ** 2)
            overlap += surfels[k, SURFEL_WEIGHT] / (1 + (squared / (_MERGE_DEPTH * spacing) ** 2) ** 2)
    pose[2] = wrap_angle(pose[2])
    return pose, covariance, overlap / total


@inline_kernel
def _merge_surfel(map_surfels: Array, index: int, surfel: tuple[float, ...], spacing: float) -> bool:
    """Average `surfel` into a map surfel, and return True, unless it lies on another surface."""
    offset_x = surfel[0] - map_surfels[index, X]
    offset_y = surfel[1] - map_surfels[index, Y]
    nx = map_surfels[index, NX]
    ny = map_surfels[index, NY]
    gain = 1 / (min(map_surfels[index, OBSERVATION_COUNT], _MAX_AVERAGED_COUNT) + 1)
    if nx != 0 or ny != 0:
        depth = nx * offset_x + ny * offset_y
        offset_x = depth * nx
        offset_y = depth * ny
        nx += gain * surfel[2]
        ny += gain * surfel[3]
    if offset_x**2 + offset_y**2 > (_MERGE_DEPTH * spacing) ** 2:
        return False
    if nx == 0 and ny == 0:
        nx = surfel[2]
        ny = surfel[3]
    length = math.sqrt(nx * nx + ny * ny) + 1e-12
    map_surfels[index, X] += gain * offset_x
    map_surfels[index, Y] += gain * offset_y
    map_surfels[index, NX] = nx / length
    map_surfels[index, NY] = ny / length
    map_surfels[index, OBSERVATION_COUNT] += 1
    return True


@compile_kernel(f"f8[:, ::1]({_MAP}, f8[:, ::1], f8[::1], UniTuple(f8, 3), f8, f8)")
def insert_surfels(
    map_surfels: Array,
    links: Array,
    spacing: float,
    surfels: Array,
    range_image: Array,
    pose: tuple[float, ...],
    odometer: float,
    min_odometer: float,
) -> Array:
    """Return the map with a scan's `surfels`, taken at `pose`, merged in. `map_surfels` is modified too.

    Map surfels are dropped if the scan saw through them, or if they were last observed before `min_odometer`.
    """
    cosine = math.cos(pose[2])
    sine = math.sin(pose[2])
    merged = np.empty((len(map_surfels) + len(surfels), MAP_COLUMN_COUNT))
    count = 0
    for k in range(len(surfels)):
        surfel = _transform_surfel(surfels, k, (pose[0], pose[1], cosine, sine))
        index = _find_nearest(map_surfels, links, spacing, surfel, _MERGE_RADIUS * spacing)
        if index >= 0 and _merge_surfel(map_surfels, index, surfel, spacing):
            map_surfels[index, ODOMETER] = odometer
            continue
        merged[count, X], merged[count, Y], merged[count, NX], merged[count, NY] = surfel[:4]
        merged[count, OBSERVATION_COUNT] = 1
        merged[count, ODOMETER] = odometer
        count += 1
    for index in range(len(map_surfels)):
        x = map_surfels[index, X] - pose[0]
        y = map_surfels[index, Y] - pose[1]
        if map_surfels[index, ODOMETER] >= min_odometer and not is_in_free_space(
            range_image, cosine * x + sine * y, cosine * y - sine * x, spacing
        ):
            for column in range(MAP_COLUMN_COUNT):
                merged[count, column] = map_surfels[index, column]
            count += 1
    return merged[:count]
