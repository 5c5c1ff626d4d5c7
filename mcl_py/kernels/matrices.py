"""Small dense matrices. Numba's own linear algebra calls BLAS, which is slow to compile and to call at this size."""

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel, inline_kernel
from mcl_py.kernels.numeric import invert_in_place, wrap_angle

_MATRIX = "f8[:, ::1]"


@compile_kernel(f"{_MATRIX}({_MATRIX})")
def invert_matrix(matrix: Array) -> Array:
    """Return the inverse of a positive definite matrix."""
    inverse = matrix.copy()
    invert_in_place(inverse)
    return inverse


@compile_kernel(f"{_MATRIX}({_MATRIX}, {_MATRIX})")
def multiply_matrices(left: Array, right: Array) -> Array:
    product = np.zeros((left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            for j in range(right.shape[1]):
                product[i, j] += left[i, k] * right[k, j]
    return product


@compile_kernel(f"{_MATRIX}({_MATRIX}, {_MATRIX})")
def transform_covariance(jacobian: Array, covariance: Array) -> Array:
    """Return J · covariance · Jᵀ."""
    half = multiply_matrices(jacobian, covariance)
    result = np.zeros((len(jacobian), len(jacobian)))
    for i in range(len(jacobian)):
        for j in range(i + 1):
            for k in range(jacobian.shape[1]):
                result[i, j] += half[i, k] * jacobian[j, k]
            result[j, i] = result[i, j]
    return result


@inline_kernel
def compute_determinant(m: Array) -> float:
    """Return the determinant of a (3, 3) matrix."""
    return float(
        m[0, 0] * (m[1, 1] * m[2, 2] - m[1, 2] * m[2, 1])
        - m[0, 1] * (m[1, 0] * m[2, 2] - m[1, 2] * m[2, 0])
        + m[0, 2] * (m[1, 0] * m[2, 1] - m[1, 1] * m[2, 0])
    )


@compile_kernel(f"Tuple((f8[::1], {_MATRIX}))(f8[::1], {_MATRIX}, f8[::1], {_MATRIX})")
def replace_marginal(mean: Array, covariance: Array, head_mean: Array, head_covariance: Array) -> tuple[Array, Array]:
    """Return a Gaussian after a measurement has given its first variables, from x, y and yaw on, a new marginal.

    The other variables follow by their correlation: with G = P[:, head] · P[head, head]⁻¹, the mean gains G · Δmean and
    the covariance G · ΔP · Gᵀ.
    """
    size = len(head_mean)
    gain = multiply_matrices(covariance[:, :size].copy(), invert_matrix(covariance[:size, :size].copy()))
    change = head_covariance.copy()
    new_mean = mean.copy()
    for j in range(size):
        shift = wrap_angle(head_mean[j] - mean[j]) if j == 2 else head_mean[j] - mean[j]
        for i in range(len(mean)):
            new_mean[i] += gain[i, j] * shift
        for i in range(size):
            change[i, j] -= covariance[i, j]
    new_mean[2] = wrap_angle(new_mean[2])
    new_covariance = transform_covariance(gain, change)
    for i in range(len(mean)):
        for j in range(len(mean)):
            new_covariance[i, j] += covariance[i, j]
    return new_mean, new_covariance
