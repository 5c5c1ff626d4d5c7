"""Robust Gauss-Newton steps, for unknowns that begin with x, y and yaw."""

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.numeric import compute_minor_axis, invert_in_place, wrap_angle

# A table of terms has one column per measurement. Its rows are the Jacobian's, one per unknown, and then these.
RESIDUAL, WEIGHT, _ROBUST_WEIGHT = -3, -2, -1
EXTRA_ROWS = 3

_MIN_INFORMATION_FRACTION = 0.012  # a direction with less than this is constrained only by the noise of the normals


@compile_kernel("void(f8[:, ::1], i8, f8, f8[:, ::1], f8[::1], f8[::1], f8[:, ::1])")
def apply_gauss_newton_step(
    terms: Array, count: int, width: float, prior_information: Array, prior_mean: Array, state: Array, covariance: Array
) -> None:
    """Update `state`, its `covariance` and the residuals of the first `count` terms, in place.

    A term with residual r has its weight divided by (1 + (r / width)²)², which is the Geman-McClure kernel.
    """
    size = len(prior_information)
    residuals = terms[RESIDUAL]
    weights = terms[WEIGHT]
    robust_weights = terms[_ROBUST_WEIGHT]
    for k in range(count):
        robust_weights[k] = weights[k] / (1 + (residuals[k] / width) ** 2) ** 2
    gradient = np.zeros(size)
    for i in range(size):
        for j in range(i + 2):  # the last pass takes the residuals, for the gradient
            other = j if j <= i else len(terms) + RESIDUAL
            total = 0.0
            for k in range(count):
                total += robust_weights[k] * terms[i, k] * terms[other, k]
            if j <= i:
                covariance[i, j] = covariance[j, i] = total + prior_information[i, j]
            else:
                gradient[i] = total
        for j in range(size):
            offset = state[j] - prior_mean[j]
            gradient[i] += prior_information[i, j] * (wrap_angle(offset) if j == 2 else offset)
    invert_in_place(covariance)
    for i in range(size):
        change = 0.0
        jacobian = terms[i]
        for j in range(size):
            change -= covariance[i, j] * gradient[j]
        state[i] += change
        for k in range(count):
            residuals[k] += jacobian[k] * change


@compile_kernel("void(f8[:, ::1], i8)")
def remove_degenerate_direction(terms: Array, count: int) -> None:
    """Zero the Jacobian along a direction of translation that the terms do not constrain, as in a bare corridor.

    After Zhang, Kaess and Singh (2016), "On degeneracy of optimization-based state estimation problems".
    """
    xx = xy = yy = 0.0
    for k in range(count):
        xx += terms[WEIGHT, k] * terms[0, k] * terms[0, k]
        xy += terms[WEIGHT, k] * terms[0, k] * terms[1, k]
        yy += terms[WEIGHT, k] * terms[1, k] * terms[1, k]
    axis_x, axis_y, fraction = compute_minor_axis(xx, xy, yy)
    if fraction < _MIN_INFORMATION_FRACTION:
        for k in range(count):
            component = terms[0, k] * axis_x + terms[1, k] * axis_y
            terms[0, k] -= component * axis_x
            terms[1, k] -= component * axis_y
