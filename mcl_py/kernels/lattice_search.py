"""The coarse stage of the global search: a scan's score at every node and heading of a lattice."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import FREE
from mcl_py.kernels.lidar import END_X, END_Y, RANGE
from mcl_py.kernels.numeric import U64, wrap_angle

# The sum of a scan's scores fits in a byte, so that one instruction scores 32 nodes.
POINT_COUNT = 51
MAX_POINT_SCORE = 5
STRIP_LENGTH = 128  # consecutive nodes that are included or skipped together
_STRIPS_PER_BATCH = 16
_POINT_STRIDE = 20  # in this order, any first few points cover the whole outline
_MAX_GAP_FRACTION = 0.01  # of the maximum range; a longer gap between two endpoints is not part of the outline


@compile_kernel("UniTuple(u1[:, ::1], 2)(i1[:, ::1], u1[:, ::1], i8)")
def downsample_field(cells: Array, field: Array, block_size: int) -> tuple[Array, Array]:
    """Return the minimum wall distance of each square block of cells, and the maximum among its free cells."""
    height, width = cells.shape
    shape = (-(-height // block_size), -(-width // block_size))
    min_distances = np.full(shape, 255, np.uint8)
    max_clearances = np.zeros(shape, np.uint8)
    column_minima = np.empty(width, np.uint8)
    column_maxima = np.empty(width, np.uint8)
    for block_row in range(shape[0]):
        column_minima[:] = 255
        column_maxima[:] = 0
        for row in range(block_row * block_size, min((block_row + 1) * block_size, height)):
            distances = field[row]
            occupancies = cells[row]
            for column in range(width):
                clearance = distances[column] if occupancies[column] == FREE else np.uint8(0)
                column_minima[column] = min(column_minima[column], distances[column])
                column_maxima[column] = max(column_maxima[column], clearance)
        for block_column in range(shape[1]):
            block = block_row, block_column
            for column in range(block_column * block_size, min((block_column + 1) * block_size, width)):
                min_distances[block] = min(min_distances[block], column_minima[column])
                max_clearances[block] = max(max_clearances[block], column_maxima[column])
    return min_distances, max_clearances


@compile_kernel("f8[:, ::1](f8[:, ::1], f8)")
def select_uniform_points(rays: Array, max_range: float) -> Array:
    """Return (POINT_COUNT, 2) endpoints within `max_range`, evenly spaced along the outline: near clutter gets few."""
    arc_lengths = np.zeros(len(rays))
    for k in range(1, len(rays)):
        gap = math.hypot(rays[k, END_X] - rays[k - 1, END_X], rays[k, END_Y] - rays[k - 1, END_Y])
        gap = min(gap, _MAX_GAP_FRACTION * max_range) + 1e-9
        arc_lengths[k] = arc_lengths[k - 1] + gap * (rays[k, RANGE] < max_range)
    points = np.empty((POINT_COUNT, 2))
    for index in range(POINT_COUNT):
        arc_length = (index * _POINT_STRIDE % POINT_COUNT + 0.5) / POINT_COUNT * arc_lengths[-1]
        k = 0
        while k < len(rays) - 1 and arc_lengths[k] < arc_length:
            k += 1
        points[index, 0] = rays[k, END_X]
        points[index, 1] = rays[k, END_Y]
    return points


@inline_kernel
def _raise_min_score(best: Array, count: int, min_score: int, max_count: int) -> tuple[int, int]:
    """Drop the lowest rows until under `max_count` are left, keeping some of a large tie. Return both new values."""
    while count >= max_count:
        min_score += 1
        kept_count = 0
        for index in range(count):
            if best[index, 0] >= min_score or count - index + kept_count <= max_count // 2:
                for column in range(3):
                    best[kept_count, column] = best[index, column]
                kept_count += 1
        count = kept_count
    return count, min_score


@compile_kernel("i8[:, ::1](u1[::1], u1[::1], i8[::1], i8[:, ::1], i8)")
def find_best_lattice_poses(scores: Array, allowed: Array, strips: Array, offsets: Array, max_count: int) -> Array:
    """Return rows of score, node and heading index for up to `max_count` of the best lattice poses, unordered.

    The lattice is flattened, so that a point's score at all nodes is `scores` shifted by `offsets[heading, point]`; the
    point count is a multiple of 3. `allowed` is 255 where the robot may be. `strips` are the strips' first nodes.
    """
    best = np.empty((max_count + STRIP_LENGTH, 3), np.int64)
    count = 0
    min_score = 1
    totals = np.empty(_STRIPS_PER_BATCH * STRIP_LENGTH, np.uint8)
    next_strip = 0
    while next_strip < len(strips):
        first = strips[next_strip]
        length = 0
        while next_strip < len(strips) and strips[next_strip] == first + length and length < len(totals):
            next_strip += 1
            length += STRIP_LENGTH
        for heading in range(len(offsets)):
            for i in range(length):
                totals[i] = 0
            for k in range(0, offsets.shape[1], 3):
                a = U64(first + offsets[heading, k])
                b = U64(first + offsets[heading, k + 1])
                c = U64(first + offsets[heading, k + 2])
                for i in range(U64(length)):
                    totals[i] += scores[a + i] + scores[b + i] + scores[c + i]
            for begin in range(0, length, STRIP_LENGTH):
                end = begin + STRIP_LENGTH
                max_score = np.uint8(0)
                for i in range(STRIP_LENGTH):
                    max_score = max(max_score, np.uint8(totals[U64(begin + i)] & allowed[U64(first + begin + i)]))
                if max_score < min_score:
                    continue
                for i in range(begin, end):
                    totals[i] &= allowed[first + i]
                for i in range(begin, end):
                    if totals[i] >= max(min_score, totals[max(i - 1, begin)], totals[min(i + 1, end - 1)]):
                        best[count, 0], best[count, 1], best[count, 2] = totals[i], first + i, heading
                        count += 1
                if count >= max_count:
                    count, min_score = _raise_min_score(best, count, min_score, max_count)
    return best[:count]


@compile_kernel("i8[::1](f8[:, ::1], f8, f8, i8)")
def select_distinct_poses(poses: Array, min_distance: float, min_angle: float, max_count: int) -> Array:
    """Return the indices of up to `max_count` of the (K, 3) `poses`, by greedy non-maximum suppression."""
    kept = np.empty(max_count, np.int64)
    count = 0
    for index in range(len(poses)):
        for other in kept[:count]:
            squared = (poses[index, 0] - poses[other, 0]) ** 2 + (poses[index, 1] - poses[other, 1]) ** 2
            if squared < min_distance**2 and abs(wrap_angle(poses[index, 2] - poses[other, 2])) < min_angle:
                break
        else:
            kept[count] = index
            count += 1
            if count == max_count:
                break
    return kept[:count]
