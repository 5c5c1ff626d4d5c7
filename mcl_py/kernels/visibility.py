"""Range images: the free space that a scan has observed, by bearing from the lidar."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.lidar import DIRECTION_X, DIRECTION_Y, END_X, END_Y, RANGE
from mcl_py.kernels.surfels import SURFEL_WEIGHT

# A range image holds the free range in each bin of bearing, and then the lidar's position in the base frame.
_BIN_COUNT = 192
_ORIGIN_X, _ORIGIN_Y = _BIN_COUNT, _BIN_COUNT + 1


@inline_kernel
def _get_bin(x: float, y: float) -> int:
    """Return the bin of a direction. The bins are equal along a diamond, which needs no arctangent."""
    fraction = y / (abs(x) + abs(y) + 1e-12)
    quadrants = 3 - fraction if x < 0 else 1 + fraction
    return min(int(quadrants * (_BIN_COUNT / 4)), _BIN_COUNT - 1)


@compile_kernel("f8[::1](f8[:, ::1])")
def create_range_image(rays: Array) -> Array:
    """Return the range image of a ray table. A bin is as short as its neighbors, and 0 where it has no return."""
    image = np.zeros(_BIN_COUNT + 2)
    middle = len(rays) // 2
    image[_ORIGIN_X] = rays[middle, END_X] - rays[middle, RANGE] * rays[middle, DIRECTION_X]
    image[_ORIGIN_Y] = rays[middle, END_Y] - rays[middle, RANGE] * rays[middle, DIRECTION_Y]
    shortest = np.zeros(_BIN_COUNT)
    for k in range(len(rays)):
        index = _get_bin(rays[k, DIRECTION_X], rays[k, DIRECTION_Y])
        shortest[index] = min(shortest[index], rays[k, RANGE]) if shortest[index] else rays[k, RANGE]
    for index in range(_BIN_COUNT):
        image[index] = min(shortest[index - 1], shortest[index], shortest[index + 1 - _BIN_COUNT])
    return image


@inline_kernel
def is_in_free_space(image: Array, x: float, y: float, margin: float) -> bool:
    """Return whether the scan's rays passed over `margin` metres beyond a point in its base frame."""
    x -= image[_ORIGIN_X]
    y -= image[_ORIGIN_Y]
    free_range = image[_get_bin(x, y)] - margin
    return bool(free_range > 0 and x * x + y * y < free_range * free_range)


@inline_kernel
def _compute_conflict_fraction(image: Array, surfels: Array, pose: tuple[float, ...], margin: float) -> float:
    """Return the weighted fraction of `surfels` in the free space of `image`.

    `pose` is the x, y, cosine and sine of their base frame in that of the image.
    """
    base_x, base_y, cosine, sine = pose
    conflicting = 0.0
    total = 1e-9
    for k in range(len(surfels)):
        x = base_x + cosine * surfels[k, END_X] - sine * surfels[k, END_Y]
        y = base_y + sine * surfels[k, END_X] + cosine * surfels[k, END_Y]
        total += surfels[k, SURFEL_WEIGHT]
        conflicting += surfels[k, SURFEL_WEIGHT] * is_in_free_space(image, x, y, margin)
    return conflicting / total


@compile_kernel("UniTuple(f8, 2)(f8[::1], f8[:, ::1], f8[::1], f8[:, ::1], UniTuple(f8, 3), f8)")
def compute_conflict_fractions(
    old_image: Array, old_surfels: Array, image: Array, surfels: Array, step: tuple[float, ...], margin: float
) -> tuple[float, float]:
    """Return the fractions of the surfels that have appeared and vanished between two scans that are `step` apart."""
    x, y, yaw = step
    cosine = math.cos(yaw)
    sine = math.sin(yaw)
    inverse = -cosine * x - sine * y, sine * x - cosine * y, cosine, -sine
    return (
        _compute_conflict_fraction(old_image, surfels, (x, y, cosine, sine), margin),
        _compute_conflict_fraction(image, old_surfels, inverse, margin),
    )
