"""Distance fields and ray casting, in cell units. Cell (row, col) covers [col, col + 1) by [row, row + 1).

`frame` is (x, y, yaw, resolution): the pose of the grid's origin in the map frame, and the cell size in metres.
"""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import U64, approximate_sincos

FREE = 0
OCCUPIED = 100
UNKNOWN = -1
STEPS_PER_CELL = 8  # a distance field stores eighths of a cell in one byte
MAX_DISTANCE_CELLS = 32  # the field saturates at this distance
_MAX_FIELD_VALUE = 255
_MIN_DIRECTION = 1e-12  # avoids division by zero for an axis-aligned ray
_MIN_STEP_CELLS = 1e-9
# Unequal offsets move a ray's origin off the lattice, so that it cannot pass between two diagonally adjacent cells.
_ORIGIN_OFFSET_X_CELLS = 1e-8
_ORIGIN_OFFSET_Y_CELLS = 3e-8


@compile_kernel("u1[:, ::1](i1[:, ::1])")
def _compute_downward_distances(cells: Array) -> Array:
    """Return, for each cell, the number of rows down to the nearest surface cell, at most MAX_DISTANCE_CELLS."""
    height, width = cells.shape
    distances = np.empty((height, width), np.uint8)
    running_distance = np.full(width, MAX_DISTANCE_CELLS, np.uint8)
    is_interior = np.zeros(width, np.bool_)
    for row in range(height):
        cell_row = cells[row]
        distance_row = distances[row]
        is_interior[:] = False
        if 0 < row < height - 1:
            # Shifted views share one index, so that the loop vectorizes.
            left = cell_row
            right = cell_row[2:]
            below = cells[row - 1, 1:]
            above = cells[row + 1, 1:]
            is_center_interior = is_interior[1:]
            for col in range(width - 2):
                is_center_interior[col] = min(min(left[col], right[col]), min(below[col], above[col])) == OCCUPIED
        for col in range(width):
            incremented = min(np.uint8(running_distance[col] + 1), np.uint8(MAX_DISTANCE_CELLS))
            is_surface = (cell_row[col] == OCCUPIED) > is_interior[col]
            running_distance[col] = np.uint8(0) if is_surface else incremented
            distance_row[col] = running_distance[col]
    return distances


@compile_kernel("void(i2[::1], i2[::1], u1[::1])")
def _fill_field_row(squared_vertical: Array, squared_distances: Array, field_row: Array) -> None:
    """Set field_row[col] to the minimum over offsets of sqrt(squared_vertical[col + offset] + offset²).

    `squared_vertical` is padded by MAX_DISTANCE_CELLS at each end. `squared_distances` is a work array that holds
    MAX_DISTANCE_CELLS² on entry and on return.
    """
    for offset in range(MAX_DISTANCE_CELLS):
        left = squared_vertical[MAX_DISTANCE_CELLS - offset :]
        right = squared_vertical[MAX_DISTANCE_CELLS + offset :]
        squared_offset = np.int16(offset * offset)
        for col in range(len(squared_distances)):
            squared_distances[col] = min(squared_distances[col], np.int16(min(left[col], right[col]) + squared_offset))
    for col in range(len(squared_distances)):
        steps = np.int32(np.sqrt(np.float32(squared_distances[col])) * np.float32(STEPS_PER_CELL))
        field_row[col] = min(steps, np.int32(_MAX_FIELD_VALUE))
        squared_distances[col] = MAX_DISTANCE_CELLS**2


@compile_kernel("u1[:, ::1](i1[:, ::1])")
def compute_distance_field(cells: Array) -> Array:
    """Return the distance from each cell's center to the nearest surface cell's, rounded down to whole steps.

    A surface cell is an occupied cell without four occupied neighbors. If interior cells counted, any scan would fit
    inside a map's black margin. This is the separable Euclidean distance transform (Saito and Toriwaki, 1994);
    truncation at MAX_DISTANCE_CELLS reduces it to elementwise minima of rows, which vectorize.
    """
    field = _compute_downward_distances(cells)
    width = cells.shape[1]
    vertical = np.full(width, MAX_DISTANCE_CELLS, np.uint8)
    squared_distances = np.full(width, MAX_DISTANCE_CELLS**2, np.int16)
    padded_squared_vertical = np.full(width + 2 * MAX_DISTANCE_CELLS, MAX_DISTANCE_CELLS**2, np.int16)
    for row in range(len(field) - 1, -1, -1):
        field_row = field[row]
        squared_vertical = padded_squared_vertical[MAX_DISTANCE_CELLS:]
        for col in range(width):
            vertical[col] = min(np.uint8(vertical[col] + 1), field_row[col])
            squared_vertical[col] = np.int16(vertical[col]) * np.int16(vertical[col])
        _fill_field_row(padded_squared_vertical, squared_distances, field_row)
    return field


@inline_kernel
def transform_to_grid(frame: Array, x: float, y: float, yaw: float) -> tuple[float, float, float, float]:
    """Return a map-frame pose as column, row, and the cosine and sine of its yaw scaled from metres to cells."""
    scale = 1.0 / frame[3]
    cosine = math.cos(frame[2])
    sine = math.sin(frame[2])
    x = (x - frame[0]) * scale
    y = (y - frame[1]) * scale
    yaw = yaw - frame[2]
    return cosine * x + sine * y, cosine * y - sine * x, math.cos(yaw) * scale, math.sin(yaw) * scale


@inline_kernel
def interpolate_distance(field: Array, x: float, y: float) -> tuple[float, float, float]:
    """Return the bilinearly interpolated distance in cells, and its gradient along x and y.

    Outside the grid, the L1 distance to the grid is added to the value at its edge.
    """
    height, width = field.shape
    x = x - 0.5
    y = y - 0.5
    clamped_x = min(max(x, 0.0), width - 1.0)
    clamped_y = min(max(y, 0.0), height - 1.0)
    col = np.uint64(clamped_x)
    row = np.uint64(clamped_y)
    next_col = np.uint64(min(clamped_x + 1, width - 1.0))
    next_row = np.uint64(min(clamped_y + 1, height - 1.0))
    lower_left = float(field[row, col])
    lower_right = float(field[row, next_col])
    upper_left = float(field[next_row, col])
    upper_right = float(field[next_row, next_col])
    fraction_x = clamped_x - col
    fraction_y = clamped_y - row
    lower = lower_left + fraction_x * (lower_right - lower_left)
    upper = upper_left + fraction_x * (upper_right - upper_left)
    distance = (lower + fraction_y * (upper - lower)) / STEPS_PER_CELL + abs(x - clamped_x) + abs(y - clamped_y)
    gradient_x = lower_right - lower_left + fraction_y * (upper_right - upper_left - lower_right + lower_left)
    return distance, gradient_x / STEPS_PER_CELL, (upper - lower) / STEPS_PER_CELL


@inline_kernel
def march_ray(field: Array, x: float, y: float, dx: float, dy: float, max_range: float) -> float:
    """Return the distance along the unit direction (dx, dy) to the first surface cell, or `max_range` if none is hit.

    It uses sphere tracing (Hart, 1996) in free space and steps cell by cell near walls, so the result is exact.
    """
    height, width = field.shape
    x = x + _ORIGIN_OFFSET_X_CELLS
    y = y + _ORIGIN_OFFSET_Y_CELLS
    inverse_dx = 1.0 / (dx if abs(dx) > _MIN_DIRECTION else _MIN_DIRECTION)
    inverse_dy = 1.0 / (dy if abs(dy) > _MIN_DIRECTION else _MIN_DIRECTION)
    # Clip the ray to the grid's bounding box.
    distance = max(0.0, min(-x * inverse_dx, (width - x) * inverse_dx), min(-y * inverse_dy, (height - y) * inverse_dy))
    end = min(
        max_range, max(-x * inverse_dx, (width - x) * inverse_dx), max(-y * inverse_dy, (height - y) * inverse_dy)
    )
    exit_x = (inverse_dx > 0) - x
    exit_y = (inverse_dy > 0) - y
    # A point on a cell boundary must index the cell that the ray enters.
    x = x + math.copysign(_MIN_STEP_CELLS, inverse_dx)
    y = y + math.copysign(_MIN_STEP_CELLS, inverse_dy)
    while distance < end:
        col = min(max(int(x + distance * dx), 0), width - 1)
        row = min(max(int(y + distance * dy), 0), height - 1)
        clearance = field[np.uint64(row), np.uint64(col)]
        if clearance == 0:
            return distance
        step = max(clearance / STEPS_PER_CELL - math.sqrt(2.0), _MIN_STEP_CELLS)
        distance = max(distance + step, min((col + exit_x) * inverse_dx, (row + exit_y) * inverse_dy))
    return max_range


@compile_kernel("f8[::1](u1[:, ::1], f8[::1], f8[::1], f8[::1], f8)")
def cast_rays(field: Array, x: Array, y: Array, direction: Array, max_range: float) -> Array:
    """Return the (N,) ranges of N rays in cells, with infinity where a ray hits nothing within `max_range`."""
    ranges = np.empty(len(x))
    for k in range(len(x)):
        distance = march_ray(field, x[k], y[k], math.cos(direction[k]), math.sin(direction[k]), max_range)
        ranges[k] = distance if distance < max_range else np.inf
    return ranges


@inline_kernel
def create_fan_rays(
    poses: Array, mount_x: float, mount_y: float, mount_yaw: float, angle_offsets: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the origins (x, y) and unit directions (dx, dy) of K rays from a sensor on each of the (3, N) poses.

    Ray k of pose i has index k * N + i.
    """
    pose_count = poses.shape[1]
    xs = poses[0]
    ys = poses[1]
    yaws = poses[2]
    sines = np.empty(pose_count)
    cosines = np.empty(pose_count)
    rays = np.empty((4, len(angle_offsets) * pose_count))
    for i in range(pose_count):
        sines[i], cosines[i] = approximate_sincos(yaws[i])
    for k in range(len(angle_offsets)):
        ray_cosine = math.cos(mount_yaw + angle_offsets[k])
        ray_sine = math.sin(mount_yaw + angle_offsets[k])
        start = k * pose_count
        x = rays[0, start:]
        y = rays[1, start:]
        dx = rays[2, start:]
        dy = rays[3, start:]
        for i in range(pose_count):
            sensor_x = xs[i] + cosines[i] * mount_x - sines[i] * mount_y
            sensor_y = ys[i] + sines[i] * mount_x + cosines[i] * mount_y
            x[i] = sensor_x
            y[i] = sensor_y
        for i in range(pose_count):
            direction_x = cosines[i] * ray_cosine - sines[i] * ray_sine
            direction_y = sines[i] * ray_cosine + cosines[i] * ray_sine
            dx[i] = direction_x
            dy[i] = direction_y
    return rays[0], rays[1], rays[2], rays[3]


@inline_kernel
def find_fan_minima(ranges: Array, pose_count: int, max_range: float) -> Array:
    """Return each pose's minimum of `ranges`, which are ordered as in `create_fan_rays`; infinity from `max_range`."""
    minima = np.full(pose_count, np.inf)
    for start in range(0, len(ranges), max(pose_count, 1)):
        ray_ranges = ranges[start:]
        for i in range(pose_count):
            minima[i] = ray_ranges[i] if ray_ranges[i] < min(minima[i], max_range) else minima[i]
    return minima


@compile_kernel("f8[::1](u1[:, ::1], f8[::1], f8[:, ::1], f8, f8, f8, f8[::1], f8)")
def cast_fans(
    field: Array,
    frame: Array,
    poses: Array,
    mount_x: float,
    mount_y: float,
    mount_yaw: float,
    angle_offsets: Array,
    max_range: float,
) -> Array:
    """Return the range of the shortest ray from the sensor on each of the (3, N) map-frame poses, in metres."""
    x, y, dx, dy = create_fan_rays(poses, mount_x, mount_y, mount_yaw, angle_offsets)
    cosine = math.cos(frame[2])
    sine = math.sin(frame[2])
    resolution = frame[3]
    ranges = np.empty(len(x))
    for k in range(len(x)):
        offset_x = (x[k] - frame[0]) / resolution
        offset_y = (y[k] - frame[1]) / resolution
        col = cosine * offset_x + sine * offset_y
        row = cosine * offset_y - sine * offset_x
        grid_dx = cosine * dx[k] + sine * dy[k]
        grid_dy = cosine * dy[k] - sine * dx[k]
        ranges[k] = resolution * march_ray(field, col, row, grid_dx, grid_dy, max_range / resolution + 1)
    return find_fan_minima(ranges, poses.shape[1], max_range)


@compile_kernel("void(i1[:, ::1], f8[::1], i8[::1], i8[::1], f8[:, ::1], f8[::1])")
def sample_free_cells(
    cells: Array, frame: Array, free_before_row: Array, order: Array, poses: Array, cell_draws: Array
) -> None:
    """Overwrite `poses`, (3, N) uniform draws in [0, 1), with map-frame poses that are uniform over the free cells.

    `cell_draws` are N more such draws, which select the cells. `order` sorts them, so one pass over the grid suffices.
    `free_before_row` is the cumulative count of free cells.
    """
    scaled_cosine = math.cos(frame[2]) * frame[3]
    scaled_sine = math.sin(frame[2]) * frame[3]
    row = 0
    col = -1
    rank = -1
    for k in order:
        target_rank = min(int(cell_draws[k] * free_before_row[-1]), free_before_row[-1] - 1)
        while free_before_row[row + 1] <= target_rank:
            row += 1
            col = -1
            rank = free_before_row[row] - 1
        while rank < target_rank:
            col += 1
            rank += cells[U64(row), U64(col)] == FREE
        x = col + poses[0, k]
        y = row + poses[1, k]
        map_x = frame[0] + scaled_cosine * x - scaled_sine * y
        map_y = frame[1] + scaled_sine * x + scaled_cosine * y
        poses[0, k] = map_x
        poses[1, k] = map_y
        poses[2, k] = (poses[2, k] - 0.5) * math.tau


@compile_kernel("i8[::1](i1[:, ::1], f8[::1], f8[:, ::1])")
def find_outside_poses(cells: Array, frame: Array, poses: Array) -> Array:
    """Return the indices of the (3, N) map-frame poses that lie outside the grid."""
    scaled_cosine = math.cos(frame[2]) / frame[3]
    scaled_sine = math.sin(frame[2]) / frame[3]
    height, width = cells.shape
    xs = poses[0]
    ys = poses[1]
    is_outside = np.empty(poses.shape[1], np.bool_)
    for i in range(len(is_outside)):
        x = xs[i] - frame[0]
        y = ys[i] - frame[1]
        col = scaled_cosine * x + scaled_sine * y
        row = scaled_cosine * y - scaled_sine * x
        is_outside[i] = (col < 0) | (col >= width) | (row < 0) | (row >= height)
    return np.nonzero(is_outside)[0]
