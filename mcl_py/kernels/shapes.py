"""Exact ray casting at wall segments and circles, in metres."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.grid import create_fan_rays, find_fan_minima

SEGMENT_OVERLAP = 1e-9  # fraction by which segments extend at each end, so that no ray passes through a corner


@inline_kernel
def intersect_segment(offset_x: float, offset_y: float, span_x: float, span_y: float, dx: float, dy: float) -> float:
    """Return the distance along (dx, dy) to a segment that starts at `offset` from the ray's origin, or infinity."""
    # Solve distance * direction = offset + fraction * span, by Cramer's rule.
    inverse_determinant = 1.0 / (dx * span_y - dy * span_x)
    distance = (offset_x * span_y - offset_y * span_x) * inverse_determinant
    fraction = (offset_x * dy - offset_y * dx) * inverse_determinant
    hit = (distance >= 0) & (abs(fraction - 0.5) <= 0.5 + SEGMENT_OVERLAP)
    return distance if hit else np.inf


@inline_kernel
def intersect_circle(offset_x: float, offset_y: float, radius_squared: float, dx: float, dy: float) -> float:
    """Return the distance along (dx, dy) to a circle whose center is at `offset` from the ray's origin, or infinity."""
    axial = offset_x * dx + offset_y * dy
    lateral = offset_x * dy - offset_y * dx
    half_chord = math.sqrt(max(radius_squared - lateral * lateral, 0.0))
    hit = (half_chord > 0) & (axial + half_chord > 0)
    return max(axial - half_chord, 0.0) if hit else np.inf


@inline_kernel
def _intersect_shapes(
    segments: Array, circles: Array, x: Array, y: Array, dx: Array, dy: Array, range_max: float
) -> Array:
    """Return the distance along each unit direction (dx, dy) to the first shape, or `range_max` if that is less.

    The inner loops run over rays, so that they vectorise. Without `range_max` in each `min` they would store only
    the rays that hit, which takes twice as long.
    """
    ranges = np.full(len(x), range_max)
    for s in range(len(segments)):
        x0 = segments[s, 0]
        y0 = segments[s, 1]
        span_x = segments[s, 2] - x0
        span_y = segments[s, 3] - y0
        for k in range(len(x)):
            distance = intersect_segment(x0 - x[k], y0 - y[k], span_x, span_y, dx[k], dy[k])
            ranges[k] = min(ranges[k], distance, range_max)
    for c in range(len(circles)):
        x0 = circles[c, 0]
        y0 = circles[c, 1]
        radius_squared = circles[c, 2] ** 2
        for k in range(len(x)):
            distance = intersect_circle(x0 - x[k], y0 - y[k], radius_squared, dx[k], dy[k])
            ranges[k] = min(ranges[k], distance, range_max)
    return ranges


@compile_kernel("f8[::1](f8[:, ::1], f8[:, ::1], f8[::1], f8[::1], f8[::1], f8)")
def cast_at_shapes(segments: Array, circles: Array, x: Array, y: Array, direction: Array, range_max: float) -> Array:
    """Return each ray's range: infinity if nothing lies within `range_max`, and 0 if it starts inside a circle."""
    ranges = _intersect_shapes(segments, circles, x, y, np.cos(direction), np.sin(direction), range_max)
    return find_fan_minima(ranges, len(x), range_max)


@compile_kernel("f8[::1](f8[:, ::1], f8[:, ::1], f8[:, ::1], UniTuple(f8, 3), f8[::1], f8)")
def cast_fans_at_shapes(
    segments: Array, circles: Array, poses: Array, mount: tuple[float, float, float], offsets: Array, range_max: float
) -> Array:
    """Return, for each of the (3, N) base poses, the shortest range at the bearings `offsets` of a mounted sensor."""
    x, y, dx, dy = create_fan_rays(poses, *mount, offsets)
    return find_fan_minima(_intersect_shapes(segments, circles, x, y, dx, dy, range_max), poses.shape[1], range_max)
