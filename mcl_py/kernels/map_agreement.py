"""Samples the rays of scans, and compares them with a map at given poses. No estimator uses these kernels."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import (
    FREE,
    OCCUPIED,
    STEPS_PER_CELL,
    UNKNOWN,
    interpolate_distance,
    march_ray,
    transform_to_grid,
)
from mcl_py.kernels.numeric import approximate_sincos

RAYS_PER_SCAN = 64
# The columns of the sums over the rays of one scan.
AGREEMENT, PENETRATION, OBSTRUCTION, NEAR_WALL_COUNT, RAY_COUNT = range(5)
NEAR_WALL_M = 0.15
TOLERANCE_PER_METER = 0.005  # of range; allows for a bearing error of 0.3°
MAX_PENETRATION = 3.0  # tolerances by which a ray may end behind a mapped surface and still be a return from it


@compile_kernel("f4[:, ::1](f4[::1], UniTuple(f8, 4), UniTuple(f8, 3), UniTuple(f8, 3), f8)")
def sample_endpoints(
    ranges: Array, fan: tuple[float, ...], mount: tuple[float, ...], sweep: tuple[float, ...], phase: float
) -> Array:
    """Return (1 + RAYS_PER_SCAN, 2) points in the base frame: the sensor, then evenly spaced returns, padded with NaN.

    `ranges` may contain NaN and infinities. `fan` is angle_min, angle_increment, range_min and range_max. `sweep` is
    the base's motion during the scan, and `phase`, in [0, 1), shifts the selection of rays.
    """
    angle_min, angle_increment, range_min, range_max = fan
    valid_indices = np.empty(len(ranges), np.int64)
    valid_count = 0
    for index in range(len(ranges)):
        valid_indices[valid_count] = index
        valid_count += (ranges[index] > range_min) & (ranges[index] < range_max)
    sample_count = min(valid_count, RAYS_PER_SCAN)
    points = np.full((1 + RAYS_PER_SCAN, 2), np.nan, np.float32)
    points[0, 0] = mount[0] + sweep[0] / 2
    points[0, 1] = mount[1] + sweep[1] / 2
    for k in range(sample_count):
        index = valid_indices[min(int((k + phase) * valid_count / sample_count), valid_count - 1)]
        fraction = index / max(len(ranges) - 1, 1)
        sin_turn, cos_turn = approximate_sincos(fraction * sweep[2])
        dy, dx = approximate_sincos(fraction * sweep[2] + mount[2] + angle_min + index * angle_increment)
        points[1 + k, 0] = fraction * sweep[0] + cos_turn * mount[0] - sin_turn * mount[1] + ranges[index] * dx
        points[1 + k, 1] = fraction * sweep[1] + sin_turn * mount[0] + cos_turn * mount[1] + ranges[index] * dy
    return points


@inline_kernel
def _crosses_wall(field: Array, x: float, y: float, dx: float, dy: float, length: float, offset: float) -> bool:
    """Return whether both parallels of a ray, at ±`offset`, meet a wall. A ray that clips a corner does not count."""
    return (
        march_ray(field, x - offset * dy, y + offset * dx, dx, dy, length) < length
        and march_ray(field, x + offset * dy, y - offset * dx, dx, dy, length) < length
    )


@compile_kernel("Tuple((f8[:, ::1], f4[:, ::1]))(i1[:, ::1], u1[:, ::1], f8[::1], f4[:, :, ::1], f8[:, ::1], f8)")
def compare_scans(
    cells: Array, field: Array, frame: Array, scans: Array, poses: Array, tolerance_m: float
) -> tuple[Array, Array]:
    """Compare S results of `sample_endpoints` with the map, each at one of the (S, 3) `poses`, which may be NaN.

    A ray that crosses a wall adds 1 to PENETRATION. Any other ray adds g = exp(-d² / 2σ²) to AGREEMENT, where d is
    the distance from its end to a wall. It adds 1 - g to PENETRATION if it ends behind a wall, to OBSTRUCTION if it
    ends in front of or inside one, and to neither if it ends in unknown space.

    Returns the (S, 5) sums, and (S, RAYS_PER_SCAN) fractions of each ray's length at which it contradicts the map:
    below 1 where it crosses a wall, 1 if it ends in free space, and otherwise NaN.
    """
    height, width = cells.shape
    resolution = frame[3]
    near_wall_steps = min(NEAR_WALL_M / resolution * STEPS_PER_CELL + 1e-6, 254.0)
    sums = np.zeros((len(scans), 5))
    conflicts = np.full((len(scans), RAYS_PER_SCAN), np.nan, np.float32)
    for i in range(len(scans)):
        if math.isnan(poses[i, 0]):
            continue
        points = scans[i]
        base_x, base_y, c, s = transform_to_grid(frame, poses[i, 0], poses[i, 1], poses[i, 2])
        x = base_x + c * points[0, 0] - s * points[0, 1]
        y = base_y + s * points[0, 0] + c * points[0, 1]
        for k in range(1, len(points)):
            if math.isnan(points[k, 0]):
                break
            end_x = base_x + c * points[k, 0] - s * points[k, 1]
            end_y = base_y + s * points[k, 0] + c * points[k, 1]
            length = max(math.sqrt((end_x - x) ** 2 + (end_y - y) ** 2), 1e-9)
            dx = (end_x - x) / length
            dy = (end_y - y) / length
            tolerance = tolerance_m / resolution + TOLERANCE_PER_METER * length
            end_cell = UNKNOWN
            if 0 <= end_x < width and 0 <= end_y < height:
                end_cell = cells[int(end_y), int(end_x)]
                sums[i, NEAR_WALL_COUNT] += field[int(end_y), int(end_x)] <= near_wall_steps
            sums[i, RAY_COUNT] += 1

            wall_range = march_ray(field, x, y, dx, dy, length)
            free_length = length - MAX_PENETRATION * tolerance
            if wall_range < free_length and _crosses_wall(field, x, y, dx, dy, free_length, tolerance):
                sums[i, PENETRATION] += 1
                conflicts[i, k - 1] = wall_range / length
                continue
            deviation = interpolate_distance(field, end_x, end_y)[0] / tolerance
            agreement = math.exp(-0.5 * deviation**2)
            sums[i, AGREEMENT] += agreement
            if wall_range < length and end_cell != OCCUPIED:
                sums[i, PENETRATION] += 1 - agreement
            elif end_cell != UNKNOWN:
                sums[i, OBSTRUCTION] += 1 - agreement
            if end_cell == FREE and deviation > MAX_PENETRATION:
                conflicts[i, k - 1] = 1.0
    return sums, conflicts
