"""Moving a set of particles so that it has a given mean and covariance."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import wrap_angle
from mcl_py.kernels.particles import compute_moments

_MIN_VARIANCE = 1e-12  # of a pivot, so that a degenerate set stays finite


@inline_kernel
def _factorize(matrix: Array) -> tuple[float, float, float, float, float, float]:
    """Return the lower Cholesky factor of the first three rows and columns, row by row."""
    xx = math.sqrt(max(matrix[0, 0], _MIN_VARIANCE))
    yx = matrix[1, 0] / xx
    yy = math.sqrt(max(matrix[1, 1] - yx * yx, _MIN_VARIANCE))
    ax = matrix[2, 0] / xx
    ay = (matrix[2, 1] - ax * yx) / yy
    return xx, yx, yy, ax, ay, math.sqrt(max(matrix[2, 2] - ax * ax - ay * ay, _MIN_VARIANCE))


@compile_kernel("f8[:, ::1](f8[:, ::1], f8[::1], f8[::1], f8[:, ::1])")
def match_moments(poses: Array, weights: Array, mean: Array, covariance: Array) -> Array:
    """Return the (3, N) poses under x ↦ mean + L' L⁻¹ (x - x̄), where L and L' are Cholesky factors, old and new."""
    old_mean, old_covariance = compute_moments(poses, weights)
    old = _factorize(old_covariance)
    new = _factorize(covariance)
    moved = np.empty_like(poses)
    for i in range(poses.shape[1]):
        u = (poses[0, i] - old_mean[0]) / old[0]
        v = (poses[1, i] - old_mean[1] - old[1] * u) / old[2]
        w = (wrap_angle(poses[2, i] - old_mean[2]) - old[3] * u - old[4] * v) / old[5]
        moved[0, i] = mean[0] + new[0] * u
        moved[1, i] = mean[1] + new[1] * u + new[2] * v
        moved[2, i] = wrap_angle(mean[2] + new[3] * u + new[4] * v + new[5] * w)
    return moved
