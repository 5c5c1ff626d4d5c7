"""Elementary functions and small-matrix algebra that the kernels share."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import inline_kernel

F32 = np.float32
U64 = np.uint64  # an unsigned index needs no wraparound check, so its loop can be vectorized
_LN2 = math.log(2)
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_LOG_COEFFICIENTS = tuple(2 / power for power in range(11, 0, -2))
_MIN_EXP_ARGUMENT = -700.0  # exp underflows to a subnormal float64 near -708
_EXPONENT_BIAS = 1023  # of an IEEE 754 float64
_MANTISSA_BITS = 52
_EPSILON = 1e-12  # avoids division by zero


@inline_kernel
def wrap_angle(angle: float) -> float:
    """Return `angle` wrapped to [-pi, pi), without the remainder operator, which does not vectorize."""
    return angle - math.tau * float(np.floor(angle * (1 / math.tau) + 0.5))


@inline_kernel
def approximate_sincos(angle: float) -> tuple[np.float32, np.float32]:
    """Return the sine and cosine to within 1e-6. Unlike the library functions, this vectorizes.

    It evaluates the Taylor series at half the angle, then applies the double-angle formulas.
    """
    x = F32(0.5 * wrap_angle(angle))
    x2 = x * x
    sine = F32(1 / 362880) - x2 * F32(1 / 39916800)
    sine = x * (F32(1) + x2 * (F32(-1 / 6) + x2 * (F32(1 / 120) + x2 * (F32(-1 / 5040) + x2 * sine))))
    cosine = F32(1 / 40320) - x2 * F32(1 / 3628800)
    cosine = F32(1) + x2 * (F32(-1 / 2) + x2 * (F32(1 / 24) + x2 * (F32(-1 / 720) + x2 * cosine)))
    return F32(2) * sine * cosine, F32(1) - F32(2) * sine * sine


@inline_kernel
def approximate_exp(x: float) -> float:
    """Return exp(x) to a relative error of 1e-12, or 0 below -700. `x` must not exceed 700. This vectorizes.

    exp(x) = 2^exponent * exp(remainder), with a Taylor series for the second factor.
    """
    exponent = np.floor(max(x, _MIN_EXP_ARGUMENT) * (1 / _LN2) + 0.5)
    remainder = x - exponent * _LN2
    series = 0.0
    for coefficient in _EXP_COEFFICIENTS:
        series = series * remainder + coefficient
    if x > _MIN_EXP_ARGUMENT:
        return float(series * np.int64((np.int32(exponent) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64))
    return 0.0


@inline_kernel
def approximate_log(x: float) -> float:
    """Return log(x) to within 1e-10, for positive finite `x`. This vectorizes.

    log(x) = exponent * log(2) + 2 atanh((mantissa - 1) / (mantissa + 1)), with the mantissa between √½ and √2.
    """
    exponent = (np.float64(x * math.sqrt(2)).view(np.int64) >> _MANTISSA_BITS) - _EXPONENT_BIAS
    mantissa = np.int64(np.float64(x).view(np.int64) - (exponent << _MANTISSA_BITS)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _LOG_COEFFICIENTS:
        series = series * ratio * ratio + coefficient
    return float(np.int32(exponent) * _LN2 + ratio * series)


@inline_kernel
def compute_minor_axis(xx: float, xy: float, yy: float) -> tuple[float, float, float]:
    """Return the unit eigenvector (x, y) of a 2x2 covariance's smaller eigenvalue, and eigenvalue / trace."""
    eigenvalue_gap = math.sqrt((xx - yy) ** 2 + 4 * xy**2)
    x, y = (-2 * xy, xx - yy + eigenvalue_gap) if xx > yy else (yy - xx + eigenvalue_gap + _EPSILON, -2 * xy)
    inverse_length = 1.0 / math.sqrt(x * x + y * y)
    return x * inverse_length, y * inverse_length, 0.5 - 0.5 * eigenvalue_gap / (xx + yy + _EPSILON)


@inline_kernel
def invert_in_place(matrix: Array) -> None:
    """Invert a small positive definite matrix by Gauss-Jordan elimination, for which it needs no pivoting."""
    size = len(matrix)
    for k in range(size):
        inverse_pivot = 1.0 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] *= inverse_pivot
        for i in range(size):
            if i != k:
                factor = matrix[i, k]
                matrix[i, k] = 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
