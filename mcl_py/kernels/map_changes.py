"""Per-cell evidence of changes to a map, in which recent scans outweigh old ones.

The counts have the layout of `kernels.occupancy`, but PASSES only counts rays that stayed clear of every surface in
their scan. Range noise, pose error and oblique rays therefore do not erode a wall. A PASSES of 1 means "traversed".
"""

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import FREE, OCCUPIED, UNKNOWN, transform_to_grid
from mcl_py.kernels.lidar import RANGE, transform_ray_to_grid
from mcl_py.kernels.occupancy import HITS, LAST_SCAN, MAX_COUNT, PASSES, estimate_incidence

MIN_HITS = 3  # from which a cell may become occupied
MIN_PASSES = 3  # from which a cell is free, whatever it was
MAX_PASSES = 32  # bounds the number of scans that are needed to learn a new object
_MIN_RIDGE_FRACTION = 0.3  # of the most HITS in a cell's neighborhood; fewer are the tail of the range noise


@inline_kernel
def _get_window(array: Array, row: int, column: int, radius: int) -> Array:
    """Return the view of the cells within `radius` rows and columns of a cell, which may lie outside `array`."""
    return array[max(row - radius, 0) : max(row + radius + 1, 0), max(column - radius, 0) : max(column + radius + 1, 0)]


@inline_kernel
def _count_hit(counts: Array, row: int, column: int, scan_id: int) -> None:
    if counts[row, column, LAST_SCAN] == scan_id:
        return
    if counts[row, column, HITS] == MAX_COUNT:  # halving the neighbors too preserves the ratios between them
        window = _get_window(counts, row, column, 2)
        for i, j in np.ndindex(window.shape[:2]):
            window[i, j, HITS] >>= 1
    counts[row, column, HITS] += 1
    _protect_cell(counts, row, column, scan_id)


@inline_kernel
def _protect_cell(counts: Array, row: int, column: int, scan_id: int) -> None:
    """Reduce the PASSES of a cell near a return, and exclude the cell from the passes of this scan."""
    if counts[row, column, LAST_SCAN] != scan_id and counts[row, column, PASSES]:
        counts[row, column, PASSES] = max(counts[row, column, PASSES] - 1, 1)
    counts[row, column, LAST_SCAN] = scan_id


@compile_kernel("void(u1[:, :, ::1], f8[::1], UniTuple(f8, 3), f8[:, ::1], f8, f8, i8, i8)")
def count_returns(
    counts: Array,
    frame: Array,
    pose: tuple[float, ...],
    rays: Array,
    max_range: float,
    range_offset: float,
    margin: int,
    scan_id: int,
) -> None:
    """Count a hit `range_offset` cells past the end of each ray, and protect the cells within `margin` of the end."""
    base = transform_to_grid(frame, pose[0], pose[1], pose[2])
    for k in range(len(rays)):
        x, y, dx, dy, _ = transform_ray_to_grid(rays, k, base, frame[3])
        x += range_offset * dx
        y += range_offset * dy
        if rays[k, RANGE] <= max_range and 0 <= x < counts.shape[1] and 0 <= y < counts.shape[0]:
            _count_hit(counts, int(y), int(x), scan_id)
    for k in range(len(rays)):
        x, y, _, _, _ = transform_ray_to_grid(rays, k, base, frame[3])
        window = _get_window(counts, int(y), int(x), margin)
        for i, j in np.ndindex(window.shape[:2]):
            _protect_cell(window, i, j, scan_id)


@compile_kernel("void(u1[:, :, ::1], f8[::1], UniTuple(f8, 3), f8[:, ::1], f8, i8, i8)")
def count_passes(
    counts: Array, frame: Array, pose: tuple[float, ...], rays: Array, max_range: float, margin: int, scan_id: int
) -> None:
    """Count a pass in each cell that a ray crosses, unless `count_returns` has protected it for this `scan_id`.

    The count stops `margin` cells from the ray's surface, and at the range of its shorter neighbor.
    """
    base = transform_to_grid(frame, pose[0], pose[1], pose[2])
    for k in range(len(rays)):
        end_x, end_y, dx, dy, length = transform_ray_to_grid(rays, k, base, frame[3])
        before = rays[max(k - 1, 0), RANGE] / frame[3]
        after = rays[min(k + 1, len(rays) - 1), RANGE] / frame[3]
        clear_length = min(before, after, length - margin / estimate_incidence(rays, k))
        traversed_length = min(length, max(before, after), max_range / frame[3])  # a lone long ray is a reflection
        stride = 1 / max(abs(dx), abs(dy))
        for step in range(int(traversed_length / stride)):
            x = end_x + (step * stride - length) * dx
            y = end_y + (step * stride - length) * dy
            if not (0 <= x < counts.shape[1] and 0 <= y < counts.shape[0]):
                continue
            row = np.uint32(y)
            column = np.uint32(x)
            if step * stride < clear_length and counts[row, column, LAST_SCAN] != scan_id:
                counts[row, column, LAST_SCAN] = scan_id
                counts[row, column, HITS] = 3 * counts[row, column, HITS] // 4
                counts[row, column, PASSES] = min(counts[row, column, PASSES] + 1, MAX_PASSES)
            elif not counts[row, column, PASSES]:
                counts[row, column, PASSES] = 1


@inline_kernel
def _is_near_wall(cells: Array, counts: Array, row: int, column: int, radius: int, min_hits: int) -> bool:
    """Return whether a cell within `radius` is occupied, is not seen through, and has at least `min_hits`."""
    cell_window = _get_window(cells, row, column, radius)
    count_window = _get_window(counts, row, column, radius)
    for i, j in np.ndindex(cell_window.shape):
        is_wall = cell_window[i, j] == OCCUPIED and count_window[i, j, PASSES] < MIN_PASSES
        if is_wall and count_window[i, j, HITS] >= min_hits:
            return True
    return False


@inline_kernel
def _is_surface(counts: Array, row: int, column: int) -> bool:
    hits = counts[row, column, HITS]
    window = _get_window(counts, row, column, 1)
    for i, j in np.ndindex(window.shape[:2]):
        if hits < _MIN_RIDGE_FRACTION * window[i, j, HITS]:
            return False
    return bool(hits >= MIN_HITS)


@compile_kernel("i1[:, ::1](i1[:, ::1], u1[:, :, :], i8, i8)")
def apply_changes(cells: Array, counts: Array, tolerance: int, margin: int) -> Array:
    """Return a copy of `cells` with the changes that `counts` shows.

    A return within `tolerance` cells of a wall that remains belongs to that wall, and changes nothing. An occupied
    cell within `margin` cells of a wall's observed surface remains too: the wall may be drawn thicker than it is.
    """
    updated = cells.copy()
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            passes = counts[row, column, PASSES]
            if passes >= MIN_PASSES:
                if cells[row, column] != OCCUPIED or not _is_near_wall(cells, counts, row, column, margin, MIN_HITS):
                    updated[row, column] = FREE
            elif counts[row, column, HITS] and _is_surface(counts, row, column):
                if not _is_near_wall(cells, counts, row, column, tolerance, 0):
                    updated[row, column] = OCCUPIED
            elif passes and cells[row, column] == UNKNOWN and not _is_near_wall(cells, counts, row, column, 1, 0):
                updated[row, column] = FREE
    return updated
