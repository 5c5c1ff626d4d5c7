"""Approximation of any likelihood by linear Gaussian measurements, through moment matching near one pose."""

from collections.abc import Callable

import numpy as np

from mcl_py.filters.particle_set import ParticleSet
from mcl_py.geometry import Array, Gaussian

SAMPLE_PAIR_COUNT = 150
# Limits on the ratio of the posterior to the prior variance along an axis.
MIN_VARIANCE_RATIO = 0.1  # the samples cannot resolve a narrower posterior
MAX_VARIANCE_RATIO = 0.98  # above this, the reading has no information along the axis


def linearize_likelihood(
    prior: Gaussian, log_likelihood: Callable[[Array], Array], rng: np.random.Generator
) -> tuple[list[Array], float]:
    """Return up to three measurement rows, and the log marginal likelihood under `prior`.

    Each row holds the three entries of a pose Jacobian, the innovation at the mean of `prior`, and the variance. As
    scalar Kalman updates of `prior`, they give the posterior's mean and covariance, estimated by importance sampling.
    """
    whitened = _sample_whitened_poses(rng)
    cholesky_factor = np.linalg.cholesky(prior.covariance)
    samples = ParticleSet(np.array(prior.pose)[:, None] + cholesky_factor @ whitened)
    log_likelihoods = log_likelihood(samples.poses)
    samples.weigh_particles(log_likelihoods)

    posterior_mean = whitened @ samples.weights
    posterior_covariance = (whitened * samples.weights) @ whitened.T - np.outer(posterior_mean, posterior_mean)
    variance_ratios, axes = np.linalg.eigh(posterior_covariance)
    rows = []
    for ratio, axis in zip(variance_ratios.clip(MIN_VARIANCE_RATIO, None).tolist(), axes.T, strict=True):
        if ratio < MAX_VARIANCE_RATIO:
            gain = 1 - ratio
            jacobian = np.linalg.solve(cholesky_factor.T, axis)
            rows.append(np.array([*jacobian, axis @ posterior_mean / gain, ratio / gain]))
    return rows, float(np.logaddexp.reduce(log_likelihoods) - np.log(len(log_likelihoods)))


def _sample_whitened_poses(rng: np.random.Generator) -> Array:
    """Return (3, 2 SAMPLE_PAIR_COUNT) antithetic normal samples with exactly zero mean and identity covariance."""
    samples = rng.standard_normal((3, SAMPLE_PAIR_COUNT))
    second_moment = np.cov(samples, bias=True) + np.outer(samples.mean(1), samples.mean(1))
    whitened = np.linalg.solve(np.linalg.cholesky(second_moment), samples)
    return np.hstack([whitened, -whitened])
