"""Coarse alignment of a scan with a map, by descending its distance field."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.gauss_newton import EXTRA_ROWS, RESIDUAL, WEIGHT, apply_gauss_newton_step
from mcl_py.kernels.grid import MAX_DISTANCE_CELLS, interpolate_distance, transform_to_grid
from mcl_py.kernels.lidar import transform_ray_to_grid

_MIN_KERNEL_WIDTH = 2.0  # cells
_KERNEL_SHRINK_FACTOR = 0.7  # per iteration


@compile_kernel("void(u1[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8)")
def align_with_field(
    field: Array, frame: Array, rays: Array, poses: Array, prior_information: Array, max_error: float
) -> None:
    """Align each of the (K, 3) `poses` in place, from up to about `max_error` metres off, to within a cell or two.

    The (3, 3) `prior_information` holds each pose to its start. The robust kernel narrows with each iteration.
    """
    resolution = frame[3]
    origin_cosine = math.cos(frame[2])
    origin_sine = math.sin(frame[2])
    min_width = _MIN_KERNEL_WIDTH * resolution
    terms = np.empty((3 + EXTRA_ROWS, len(rays)))
    covariance = np.empty((3, 3))
    for n in range(len(poses)):
        pose = poses[n]
        start = pose.copy()
        width = max(max_error, min_width)
        final_iteration_count = 2
        while final_iteration_count:
            base = transform_to_grid(frame, pose[0], pose[1], pose[2])
            for k in range(len(rays)):
                column, row, _, _, _ = transform_ray_to_grid(rays, k, base, resolution)
                distance, nx, ny = interpolate_distance(field, column, row)
                terms[0, k] = origin_cosine * nx - origin_sine * ny
                terms[1, k] = origin_sine * nx + origin_cosine * ny
                terms[2, k] = (ny * (column - base[0]) - nx * (row - base[1])) * resolution
                terms[RESIDUAL, k] = distance * resolution
                terms[WEIGHT, k] = (distance < MAX_DISTANCE_CELLS - 1) / width**2
            apply_gauss_newton_step(terms, len(rays), width, prior_information, start, pose, covariance)
            final_iteration_count -= width == min_width
            width = max(_KERNEL_SHRINK_FACTOR * width, min_width)
