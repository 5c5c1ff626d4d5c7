"""A scan as a table of rays, and the two lidar models over all particles."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import FREE, OCCUPIED, march_ray, transform_to_grid
from mcl_py.kernels.numeric import F32, approximate_sincos, wrap_angle

# Columns of a ray table, in the base frame at the scan's stamp: the endpoint, the unit direction and the range.
END_X, END_Y, DIRECTION_X, DIRECTION_Y, RANGE = range(5)
RAY_COLUMN_COUNT = RANGE + 1

_BLOCK_SIZE = 256  # particles at a time, so that they stay in the L1 cache
_GROUP_SIZE = 4  # rays whose costs are summed in one pass
_MAX_COORDINATE = 1e9  # cells; outside any map, and still an int32

_CACHE_SIDE = 16  # origins along each axis of the beam model's cache of ray casts; a power of 2
_BEARING_COUNT = 256  # per origin; a power of 2
_COSINES = np.cos(np.arange(_BEARING_COUNT) * math.tau / _BEARING_COUNT)
_SINES = np.sin(np.arange(_BEARING_COUNT) * math.tau / _BEARING_COUNT)
_FACTORS_PER_LOG = 16  # densities that are multiplied before a logarithm is taken; their product cannot underflow


@compile_kernel("f8[:, ::1](f4[::1], UniTuple(f8, 4), UniTuple(f8, 3), UniTuple(f8, 3), i8, b1)")
def create_rays(
    ranges: Array,
    geometry: tuple[float, ...],
    mount: tuple[float, ...],
    sweep: tuple[float, ...],
    max_count: int,
    include_no_return: bool,
) -> Array:
    """Return up to `max_count` rays, spread evenly over the valid `ranges`, which may hold NaN and infinities.

    `geometry` is angle_min, angle_increment, range_min and range_max. With `include_no_return`, a ray with no return
    is kept, at range_max. `sweep` is the base's motion from the first ray to the last.
    """
    angle_min, angle_increment, range_min, range_max = geometry
    indices = np.empty(len(ranges), np.int32)
    valid_count = 0
    for index in range(len(ranges)):
        indices[np.uint64(valid_count)] = index
        valid_count += (ranges[index] > range_min) & ((ranges[index] < range_max) | include_no_return)
    count = min(valid_count, max_count)
    if count < valid_count:
        for k in range(count):
            indices[k] = indices[int((k + 0.5) * valid_count / count)]

    # This loop is separate so that it vectorizes.
    per_index = 1 / max(len(ranges) - 1, 1)
    trigonometry = np.empty((4, count), F32)
    for k in range(count):
        rotation = indices[k] * per_index * sweep[2]
        bearing = rotation + mount[2] + angle_min + indices[k] * angle_increment
        trigonometry[0, k], trigonometry[1, k] = approximate_sincos(rotation)
        trigonometry[2, k], trigonometry[3, k] = approximate_sincos(bearing)

    rays = np.empty((count, RAY_COLUMN_COUNT))
    for k in range(count):
        sine, cosine, dy, dx = trigonometry[0, k], trigonometry[1, k], trigonometry[2, k], trigonometry[3, k]
        fraction = indices[k] * per_index
        length = min(float(ranges[np.uint64(indices[k])]), range_max)
        rays[k, END_X] = fraction * sweep[0] + cosine * mount[0] - sine * mount[1] + length * dx
        rays[k, END_Y] = fraction * sweep[1] + sine * mount[0] + cosine * mount[1] + length * dy
        rays[k, DIRECTION_X] = dx
        rays[k, DIRECTION_Y] = dy
        rays[k, RANGE] = length
    return rays


@compile_kernel("f8[:, ::1](f8[:, ::1], i8, f8)")
def select_rays(rays: Array, max_count: int, full_weight_range: float) -> Array:
    """Return up to `max_count` rays, spread evenly except that those under `full_weight_range` metres are sparser.

    Many short rays end on one object, and that object is often a person.
    """
    total = 0.0
    for k in range(len(rays)):
        total += min(rays[k, RANGE], full_weight_range)
    selected = np.empty((min(max_count, len(rays)), rays.shape[1]))
    source = -1
    cumulative = 0.0
    for k in range(len(selected)):
        while cumulative < (k + 0.5) * total / len(selected) and source < len(rays) - 1:
            source += 1
            cumulative += min(rays[source, RANGE], full_weight_range)
        for column in range(rays.shape[1]):
            selected[k, column] = rays[source, column]
    return selected


@inline_kernel
def transform_ray_to_grid(rays: Array, k: int, base: tuple[float, ...], resolution: float) -> tuple[float, ...]:
    """Return the endpoint, unit direction and range of ray `k` in cells. `base` is from `transform_to_grid`."""
    column, row, cosine, sine = base
    x = rays[k, END_X]
    y = rays[k, END_Y]
    dx = rays[k, DIRECTION_X] * resolution
    dy = rays[k, DIRECTION_Y] * resolution
    return (
        column + cosine * x - sine * y,
        row + sine * x + cosine * y,
        cosine * dx - sine * dy,
        sine * dx + cosine * dy,
        rays[k, RANGE] / resolution,
    )


@compile_kernel("f8[::1](u1[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], f8)")
def sum_endpoint_costs(costs: Array, frame: Array, poses: Array, rays: Array, factor: float) -> Array:
    """Return, for each of the (3, N) `poses`, `factor` times the sum of `costs` over the rays' endpoints.

    The table has a border of one cell with a uniform cost. An endpoint outside the map may thus be moved to any edge,
    and one unsigned minimum bounds an index on both sides.
    """
    flat = costs.ravel()
    width = np.uint32(costs.shape[1])
    last_row = np.uint32(costs.shape[0] - 1)
    last_column = np.uint32(width - 1)
    padding_count = -len(rays) % _GROUP_SIZE  # the last group is padded with the border's first cell
    origin_sine = math.sin(frame[2])
    origin_cosine = math.cos(frame[2])
    per_meter = 1.0 / frame[3]
    sums = np.empty(poses.shape[1])
    columns = np.empty(_BLOCK_SIZE, F32)
    rows = np.empty(_BLOCK_SIZE, F32)
    cosines = np.empty(_BLOCK_SIZE, F32)
    sines = np.empty(_BLOCK_SIZE, F32)
    cells = np.empty((_GROUP_SIZE, _BLOCK_SIZE), np.uint32)
    totals = np.empty(_BLOCK_SIZE, np.int32)
    for first in range(0, len(sums), _BLOCK_SIZE):
        xs = poses[0, first:]
        ys = poses[1, first:]
        yaws = poses[2, first:]
        block = sums[first : first + _BLOCK_SIZE]
        for i in range(len(block)):
            x = (xs[i] - frame[0]) * per_meter
            y = (ys[i] - frame[1]) * per_meter
            columns[i] = min(max(origin_cosine * x + origin_sine * y + 1, -_MAX_COORDINATE), _MAX_COORDINATE)
            rows[i] = min(max(origin_cosine * y - origin_sine * x + 1, -_MAX_COORDINATE), _MAX_COORDINATE)
            sines[i], cosines[i] = approximate_sincos(yaws[i] - frame[2])
            totals[i] = -padding_count * flat[0]
        for group in range(0, len(rays), _GROUP_SIZE):
            ray_count = min(len(rays) - group, _GROUP_SIZE)
            cells[ray_count:] = 0
            for k in range(ray_count):
                end_x = F32(rays[group + k, END_X] * per_meter)
                end_y = F32(rays[group + k, END_Y] * per_meter)
                for i in range(len(block)):
                    column = np.uint32(np.int32(columns[i] + cosines[i] * end_x - sines[i] * end_y))
                    row = np.uint32(np.int32(rows[i] + sines[i] * end_x + cosines[i] * end_y))
                    cells[k, i] = min(row, last_row) * width + min(column, last_column)
            for i in range(len(block)):
                totals[i] += flat[cells[0, i]] + flat[cells[1, i]] + flat[cells[2, i]] + flat[cells[3, i]]
        for i in range(len(block)):
            block[i] = totals[i] * factor
    return sums


@compile_kernel("u1[:, ::1](i1[:, ::1], u1[:, ::1], u1[:, ::1])")
def create_cost_table(cells: Array, field: Array, costs: Array) -> Array:
    """Return the table for `sum_endpoint_costs`, from (3, 256) `costs` by distance: free, unknown, occupied."""
    table = np.full((field.shape[0] + 2, field.shape[1] + 2), costs[1, 255], np.uint8)
    for row in range(field.shape[0]):
        for column in range(field.shape[1]):
            kind = (cells[row, column] != FREE) + (cells[row, column] == OCCUPIED)
            table[row + 1, column + 1] = costs[np.uint64(kind), field[row, column]]
    return table


@compile_kernel("f8[::1](u1[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], f8, f8, f8[::1], f8[:, ::1])")
def compute_beam_log_likelihood(
    field: Array,
    frame: Array,
    poses: Array,
    rays: Array,
    range_max: float,
    sigma: float,
    hit_densities: Array,
    other_densities: Array,
) -> Array:
    """Return, for each of the (3, N) `poses`, the beam model's mean log-likelihood over the rays.

    `hit_densities` is the hit term for errors from 0 to 4 `sigma`. `other_densities[k]` is the sum of the other terms
    for ray k, if it is not and if it is shorter than expected. Poses within about `sigma` share their cached ray casts,
    each corrected for the pose's offset along the ray.
    """
    resolution = frame[3]
    middle = len(rays) // 2
    lidar_x = rays[middle, END_X] - rays[middle, RANGE] * rays[middle, DIRECTION_X]
    lidar_y = rays[middle, END_Y] - rays[middle, RANGE] * rays[middle, DIRECTION_Y]
    per_radian = _BEARING_COUNT / math.tau
    bearings = np.empty(len(rays))  # in units of the cache's bearings, positive, and offset for rounding
    for k in range(len(rays)):
        bearings[k] = math.atan2(rays[k, DIRECTION_Y], rays[k, DIRECTION_X]) * per_radian + 2 * _BEARING_COUNT + 0.5
    max_cells = range_max / resolution
    densities_per_cell = len(hit_densities) * resolution / (4 * sigma)
    blocks_per_cell = resolution / sigma
    cached_blocks = np.full((_CACHE_SIDE**2, 2), -(1 << 62))
    cached_origins = np.empty((_CACHE_SIDE**2, 2))
    cached_casts = np.empty((_CACHE_SIDE**2, _BEARING_COUNT), F32)
    log_likelihoods = np.empty(poses.shape[1])
    for i in range(len(log_likelihoods)):
        column, row, cosine, sine = transform_to_grid(frame, poses[0, i], poses[1, i], poses[2, i])
        x = column + cosine * lidar_x - sine * lidar_y
        y = row + sine * lidar_x + cosine * lidar_y
        block_x = math.floor(x * blocks_per_cell)
        block_y = math.floor(y * blocks_per_cell)
        slot = (block_x & (_CACHE_SIDE - 1)) * _CACHE_SIDE + (block_y & (_CACHE_SIDE - 1))
        casts = cached_casts[slot]
        if cached_blocks[slot, 0] != block_x or cached_blocks[slot, 1] != block_y:
            cached_blocks[slot, 0], cached_blocks[slot, 1] = block_x, block_y
            cached_origins[slot, 0], cached_origins[slot, 1] = x, y
            casts[:] = -1
        origin_x, origin_y = cached_origins[slot, 0], cached_origins[slot, 1]
        rotation = wrap_angle(poses[2, i] - frame[2]) * per_radian
        product = 1.0
        total = 0.0
        for k in range(len(rays)):
            bearing = np.uint32(bearings[k] + rotation) & np.uint32(_BEARING_COUNT - 1)
            dx = _COSINES[bearing]
            dy = _SINES[bearing]
            if casts[bearing] < 0:
                casts[bearing] = march_ray(field, origin_x, origin_y, dx, dy, max_cells + 1 / blocks_per_cell)
            expected = min(casts[bearing] - (x - origin_x) * dx - (y - origin_y) * dy, max_cells)
            error = expected - rays[k, RANGE] / resolution
            hit_density = hit_densities[np.uint32(min(abs(error) * densities_per_cell, len(hit_densities) - 1))]
            product *= hit_density + other_densities[k, np.uint32(error > 0)]
            if k % _FACTORS_PER_LOG == _FACTORS_PER_LOG - 1:
                total += math.log(product)
                product = 1.0
        log_likelihoods[i] = (total + math.log(product)) / len(rays)
    return log_likelihoods
