"""Surfels: the surface elements of a scan, evenly spaced along its outline, each with a normal."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.lidar import DIRECTION_X, DIRECTION_Y, END_X, END_Y, RANGE, RAY_COLUMN_COUNT

# A surfel table has the columns of a ray table (`kernels.lidar`), averaged over each surfel, and then these.
# The normal is a unit vector that faces the lidar, or zero at a corner or on a small object. The weight is 0 to 1.
NORMAL_X, NORMAL_Y, SURFEL_WEIGHT = range(RAY_COLUMN_COUNT, RAY_COLUMN_COUNT + 3)
SURFEL_COLUMN_COUNT = SURFEL_WEIGHT + 1

_MAX_LINE_ERROR = 0.2  # spacings; distance of the middle one of three collinear surfels from the line
_MAX_GAP_RATIO = 4.0  # of the two gaps between three surfels on one surface
_MIN_INCIDENCE = 0.05  # cosine between ray and normal; a line that is more oblique joins two separate objects
_FULL_WEIGHT_RANGE = 10.0  # spacings; nearer returns are often people or the robot's own body


@inline_kernel
def _fit_normal(surfels: Array, middle: int, spacing: float) -> tuple[float, float]:
    """Return the unit normal of the line through three consecutive surfels, or zero if they are not collinear."""
    ax = surfels[middle, END_X] - surfels[middle - 1, END_X]
    ay = surfels[middle, END_Y] - surfels[middle - 1, END_Y]
    bx = surfels[middle + 1, END_X] - surfels[middle, END_X]
    by = surfels[middle + 1, END_Y] - surfels[middle, END_Y]
    first_gap = ax * ax + ay * ay
    second_gap = bx * bx + by * by
    length = math.sqrt((ax + bx) ** 2 + (ay + by) ** 2) + 1e-9
    is_collinear = abs(ax * by - ay * bx) < _MAX_LINE_ERROR * spacing * length and ax * bx + ay * by > 0
    if not is_collinear or max(first_gap, second_gap) > _MAX_GAP_RATIO**2 * min(first_gap, second_gap):
        return 0.0, 0.0
    return -(ay + by) / length, (ax + bx) / length


@compile_kernel("f8[:, ::1](f8[:, ::1], f8)")
def extract_surfels(rays: Array, spacing: float) -> Array:
    """Return the surfel table of a ray table in sweep order. A surfel averages the rays within `spacing` metres."""
    surfels = np.empty((len(rays), SURFEL_COLUMN_COUNT))
    count = 0
    first = 0
    for end in range(1, len(rays) + 1):
        if end < len(rays):
            gap = (rays[end, END_X] - rays[first, END_X]) ** 2 + (rays[end, END_Y] - rays[first, END_Y]) ** 2
            if gap < spacing * spacing:
                continue
        for column in range(RAY_COLUMN_COUNT):
            total = rays[np.uint64(first), column]
            for k in range(first + 1, end):
                total += rays[np.uint64(k), column]
            surfels[count, column] = total / (end - first)
        surfels[count, NORMAL_X] = surfels[count, NORMAL_Y] = 0.0
        surfels[count, SURFEL_WEIGHT] = min(surfels[count, RANGE] / (_FULL_WEIGHT_RANGE * spacing), 1.0)
        count += 1
        first = end

    for k in range(count):
        for middle in (k, k - 1, k + 1):  # the last two serve the ends of a wall
            if 0 < middle < count - 1:
                nx, ny = _fit_normal(surfels, middle, spacing)
                incidence = nx * surfels[k, DIRECTION_X] + ny * surfels[k, DIRECTION_Y]
                if abs(incidence) > _MIN_INCIDENCE:
                    sign = -1.0 if incidence > 0 else 1.0
                    surfels[k, NORMAL_X] = sign * nx
                    surfels[k, NORMAL_Y] = sign * ny
                    break
    return surfels[:count]
