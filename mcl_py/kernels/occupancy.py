"""Counting, for each cell of a grid, the scans that ended in it and those that passed through it."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import FREE, OCCUPIED, UNKNOWN, transform_to_grid
from mcl_py.kernels.lidar import DIRECTION_X, DIRECTION_Y, END_X, END_Y, RANGE, transform_ray_to_grid

# Channels of a (height, width, 3) array of counts. LAST_SCAN identifies the scan that last counted in the cell.
HITS, PASSES, LAST_SCAN = range(3)
MAX_COUNT = 255
PASSES_PER_HIT = 3  # a cell with more is free

_MIN_INCIDENCE = 0.1  # cosine between a ray and the surface's normal


@inline_kernel
def _count_once(counts: Array, x: float, y: float, channel: int, scan_id: int) -> None:
    """Increment a channel of the cell at column `x` and row `y`, unless this scan has already counted there."""
    if not (0 <= x < counts.shape[1] and 0 <= y < counts.shape[0]):
        return
    row = np.uint32(y)
    column = np.uint32(x)
    if counts[row, column, LAST_SCAN] == scan_id:
        return
    if counts[row, column, channel] == MAX_COUNT:
        counts[row, column, HITS] >>= 1
        counts[row, column, PASSES] >>= 1
    counts[row, column, channel] += 1
    counts[row, column, LAST_SCAN] = scan_id


@inline_kernel
def estimate_incidence(rays: Array, k: int) -> float:
    """Return the cosine between ray k and the normal of the line through the ends of its neighbors."""
    before = max(k - 1, 0)
    after = min(k + 1, len(rays) - 1)
    x = rays[after, END_X] - rays[before, END_X]
    y = rays[after, END_Y] - rays[before, END_Y]
    cosine = abs(x * rays[k, DIRECTION_Y] - y * rays[k, DIRECTION_X]) / math.sqrt(x * x + y * y + 1e-12)
    return float(max(cosine, _MIN_INCIDENCE))


@compile_kernel("void(u1[:, :, ::1], f8[::1], UniTuple(f8, 3), f8[:, ::1], f8, i8)")
def draw_rays(
    counts: Array, frame: Array, pose: tuple[float, ...], rays: Array, max_range: float, scan_id: int
) -> None:
    """Count one scan, taken at `pose`. It counts once in a cell, and a hit takes precedence over a pass.

    A ray over `max_range` metres counts only passes, up to that range. `scan_id`, from 1 to 255, must differ from that
    of the previous scan.
    """
    base = transform_to_grid(frame, pose[0], pose[1], pose[2])
    for k in range(len(rays)):
        if rays[k, RANGE] <= max_range:
            x, y, _, _, _ = transform_ray_to_grid(rays, k, base, frame[3])
            _count_once(counts, x, y, HITS, scan_id)
    for k in range(len(rays)):
        x, y, dx, dy, length = transform_ray_to_grid(rays, k, base, frame[3])
        start_x = x - length * dx
        start_y = y - length * dy
        # An oblique ray runs through the cells of the wall that it is about to hit, and must not erode them.
        free_length = min(length - 1 / estimate_incidence(rays, k), max_range / frame[3])
        stride = 1 / max(abs(dx), abs(dy))
        for step in range(int(free_length / stride + 1)):
            _count_once(counts, start_x + step * stride * dx, start_y + step * stride * dy, PASSES, scan_id)


@compile_kernel("UniTuple(f8, 4)(f8[::1], UniTuple(f8, 3), f8[:, ::1], f8)")
def compute_ray_bounds(frame: Array, pose: tuple[float, ...], rays: Array, max_range: float) -> tuple[float, ...]:
    """Return the least column and row, and then the greatest, of the base and of what `draw_rays` would reach."""
    base = transform_to_grid(frame, pose[0], pose[1], pose[2])
    left = right = base[0]
    bottom = top = base[1]
    for k in range(len(rays)):
        x, y, dx, dy, length = transform_ray_to_grid(rays, k, base, frame[3])
        excess = max(length - max_range / frame[3], 0.0)
        left = min(left, x - excess * dx)
        right = max(right, x - excess * dx)
        bottom = min(bottom, y - excess * dy)
        top = max(top, y - excess * dy)
    return left, bottom, right, top


@compile_kernel("void(u1[:, :, ::1], f8[::1], f8[:, ::1], f8)")
def clear_path(counts: Array, frame: Array, poses: Array, radius: float) -> None:
    """Make the cells free whose centers are within `radius` metres of one of the (N, 3) `poses`, or that hold one."""
    reach = max(radius / frame[3], math.sqrt(0.5))
    for k in range(len(poses)):
        x, y, _, _ = transform_to_grid(frame, poses[k, 0], poses[k, 1], 0.0)
        for row in range(max(int(y - reach), 0), min(int(y + reach) + 1, counts.shape[0])):
            for column in range(max(int(x - reach), 0), min(int(x + reach) + 1, counts.shape[1])):
                if (column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2 <= reach * reach:
                    counts[row, column, HITS] = 0
                    counts[row, column, PASSES] = max(counts[row, column, PASSES], 1)


@compile_kernel("i1[:, ::1](u1[:, :, :])")
def classify_cells(counts: Array) -> Array:
    """Return each cell as FREE, OCCUPIED or UNKNOWN."""
    cells = np.empty(counts.shape[:2], np.int8)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            passes = counts[row, column, PASSES]
            is_occupied = counts[row, column, HITS] * PASSES_PER_HIT >= max(passes, 1)
            cells[row, column] = OCCUPIED if is_occupied else FREE if passes else UNKNOWN
    return cells
