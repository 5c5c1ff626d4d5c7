"""Exact ray casting at many shapes, through a uniform grid of buckets (Amanatides and Woo, 1987).

Shape i is segment i, or circle i - S after the S segments. An index consists of `frame` (x and y of the grid's corner,
and a bucket's side, in meters), `starts` and `shape_ids`: the bucket in (row, col) of an N by N grid lists
`shape_ids[starts[b] : starts[b + 1]]`, where b = row * N + col.
"""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import create_fan_rays, find_fan_minima
from mcl_py.kernels.shapes import intersect_circle, intersect_segment

MIN_DIRECTION = 1e-12  # replaces a zero component of a direction, so that no division gives NaN


@inline_kernel
def _cast_ray(
    segments: Array,
    circles: Array,
    frame: Array,
    starts: Array,
    shape_ids: Array,
    ray: tuple[float, float, float, float],
    range_max: float,
) -> float:
    """Return the distance along `ray` (x, y, dx, dy) to the first shape, or `range_max` if that is less."""
    x, y, dx, dy = ray
    side_count = int(math.sqrt(len(starts)))
    col_origin = (x - frame[0]) / frame[2]
    row_origin = (y - frame[1]) / frame[2]
    # Signed distances along the ray per bucket column and row.
    col_length = frame[2] / math.copysign(max(abs(dx), MIN_DIRECTION), dx)
    row_length = frame[2] / math.copysign(max(abs(dy), MIN_DIRECTION), dy)
    entry = max(
        0.0,
        min(-col_origin * col_length, (side_count - col_origin) * col_length),
        min(-row_origin * row_length, (side_count - row_origin) * row_length),
    )
    if not (entry < range_max and math.isfinite(x + y + dx + dy)):
        return range_max
    col = int(min(max(col_origin + entry / col_length, 0.0), side_count - 1.0))
    row = int(min(max(row_origin + entry / row_length, 0.0), side_count - 1.0))
    nearest = range_max
    while 0 <= col < side_count and 0 <= row < side_count:
        bucket = row * side_count + col
        for slot in range(starts[bucket], starts[bucket + 1]):
            i = shape_ids[slot]
            if i < len(segments):
                x0 = segments[i, 0]
                y0 = segments[i, 1]
                distance = intersect_segment(x0 - x, y0 - y, segments[i, 2] - x0, segments[i, 3] - y0, dx, dy)
            else:
                c = i - len(segments)
                distance = intersect_circle(circles[c, 0] - x, circles[c, 1] - y, circles[c, 2] ** 2, dx, dy)
            nearest = min(nearest, distance)
        col_exit = (col + (col_length > 0) - col_origin) * col_length
        row_exit = (row + (row_length > 0) - row_origin) * row_length
        if nearest <= min(col_exit, row_exit):
            break
        if col_exit < row_exit:
            col += 1 if col_length > 0 else -1
        else:
            row += 1 if row_length > 0 else -1
    return nearest


@compile_kernel("f8[::1](f8[:, ::1], f8[:, ::1], f8[::1], i8[::1], i4[::1], f8[:, ::1], UniTuple(f8, 3), f8[::1], f8)")
def cast_fans_through_index(
    segments: Array,
    circles: Array,
    frame: Array,
    starts: Array,
    shape_ids: Array,
    poses: Array,
    mount: tuple[float, float, float],
    offsets: Array,
    range_max: float,
) -> Array:
    """Return the result of `shapes.cast_fans_at_shapes`, testing only the shapes in the buckets that a ray crosses."""
    x, y, dx, dy = create_fan_rays(poses, *mount, offsets)
    ranges = np.empty(len(x))
    for k in range(len(x)):
        ranges[k] = _cast_ray(segments, circles, frame, starts, shape_ids, (x[k], y[k], dx[k], dy[k]), range_max)
    return find_fan_minima(ranges, poses.shape[1], range_max)
