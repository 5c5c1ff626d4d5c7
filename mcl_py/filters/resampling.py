"""The choice of parent particles, and of the particle count, for resampling."""

import math
from collections.abc import Callable

import numpy as np

from mcl_py.geometry import Array
from mcl_py.kernels.particles import select_systematic

type Resampler = Callable[[Array, int, np.random.Generator], Array]

_MAX_SINGLE_BIN_COUNT = 1.5  # the bin count is an expected value; up to this it rounds to one bin


def resample_systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` sorted parent indices, by the low variance sampler (Probabilistic Robotics, table 4.4)."""
    return select_systematic(weights, count, rng.random())


def resample_multinomial(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` independently drawn parent indices. Even at equal weights, 37 % of the parents are lost."""
    return rng.choice(len(weights), count, p=weights / weights.sum())


def sample_cloud(poses: Array, weights: Array, max_count: int) -> Array:
    """Return at most `max_count` of the (3, N) `poses`, drawn by weight, for a display that cannot show weights."""
    if not len(weights):
        return poses
    return poses[:, select_systematic(np.ascontiguousarray(weights, float), min(len(weights), max_count), 0.5)]


def compute_kld_count(bin_count: float, max_error: float, quantile: float) -> int:
    """Return the particle count of KLD-sampling (Fox, 2003; Probabilistic Robotics, table 8.4).

    n = (k - 1) / 2ε · (1 - 2 / 9(k - 1) + √(2 / 9(k - 1)) z)³, for k = `bin_count` occupied bins, a Kullback-Leibler
    divergence of at most ε = `max_error`, and the standard normal `quantile` z.
    """
    if bin_count <= _MAX_SINGLE_BIN_COUNT:
        return 1
    variance = 2 / (9 * (bin_count - 1))
    return math.ceil((bin_count - 1) / (2 * max_error) * (1 - variance + math.sqrt(variance) * quantile) ** 3)
