"""The beam model of a range sensor (Probabilistic Robotics, section 6.3)."""

import math

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels import compile_kernel
from mcl_py.kernels.numeric import approximate_exp, approximate_log

# Mixture weights: a mapped surface, an unmapped obstacle, no return from a mapped surface, and uniform noise.
HIT_PROBABILITY = 0.85
SHORT_PROBABILITY = 0.12
DROPOUT_PROBABILITY = 0.02
RANDOM_PROBABILITY = 0.01
PROBIT_SLOPE = 1.7  # the logistic function of 1.7 z approximates the normal distribution function of z


@compile_kernel("f8[::1](f8[::1], f8, f8, f8)")
def score_ranges(expected: Array, measured: float, std: float, range_max: float) -> Array:
    """Return (N,) log-likelihoods of `measured`, about 0 for a perfect fit. Infinite ranges mean no return."""
    likelihoods = np.empty(len(expected))
    inverse_peak_density = std * math.sqrt(math.tau) / HIT_PROBABILITY
    if measured > range_max:
        for i in range(len(likelihoods)):
            range_margin = (min(expected[i], 2 * range_max) - range_max) / std
            likelihoods[i] = DROPOUT_PROBABILITY + (1 - DROPOUT_PROBABILITY) / (
                1 + approximate_exp(min(-PROBIT_SLOPE * range_margin, 50.0))
            )
    else:
        for i in range(len(likelihoods)):
            residual = (min(expected[i], 2 * range_max) - measured) / std
            hit_likelihood = 1 / (1 + residual * residual / 16) ** 8  # Student's t, for heavy tails
            short_density = (
                SHORT_PROBABILITY
                / max(min(expected[i], range_max), 4 * std)
                * (1 - hit_likelihood if residual > 0 else 0.0)
            )
            likelihoods[i] = hit_likelihood + (short_density + RANDOM_PROBABILITY / range_max) * inverse_peak_density
    for i in range(len(likelihoods)):
        likelihoods[i] = approximate_log(likelihoods[i])
    return likelihoods
