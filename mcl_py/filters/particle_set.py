"""A set of weighted poses, with the weighing and resampling that all particle filters in the package share."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from mcl_py.errors import MessageError
from mcl_py.events import Hypothesis
from mcl_py.filters.resampling import Resampler, resample_systematic
from mcl_py.geometry import Array, Gaussian, Pose, compute_pose_difference
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.motion import move_particles
from mcl_py.kernels.particles import (
    compute_effective_size,
    compute_mean_likelihood,
    compute_moments,
    find_heaviest_clusters,
    gather_poses,
    update_weights,
)

_ZERO_STD = (0.0, 0.0, 0.0, 0.0)
_ZERO_OFFSETS = np.zeros(4)


class ParticleSet:
    """(3, N) poses in the map frame, with their log weights and normalized weights. The weights start equal."""

    def __init__(self, poses: Array) -> None:
        self.poses = np.ascontiguousarray(poses, float)
        self.log_weights = np.zeros(len(self))
        self.weights = np.full(len(self), 1 / len(self))

    def __len__(self) -> int:
        return int(self.poses.shape[1])

    def weigh_particles(self, log_likelihoods: Array, exponent: float = 1.0) -> None:
        """Apply the importance weights, wᵢ ← wᵢ p(z | xᵢ)^`exponent`, and normalize."""
        self.weights = update_weights(self.log_weights, self._validate_likelihoods(log_likelihoods), exponent)

    def compute_mean_likelihood(self, log_likelihoods: Array, exponent: float) -> float:
        """Return Σ wᵢ p(z | xᵢ)^`exponent`."""
        return compute_mean_likelihood(self.weights, self._validate_likelihoods(log_likelihoods), exponent)

    def compute_log_evidence(self, log_likelihoods: Array) -> float:
        """Return log Σ wᵢ p(z | xᵢ), which is finite for any input."""
        return math.log(max(self.compute_mean_likelihood(log_likelihoods, 1.0), sys.float_info.min))

    def compute_effective_size(self) -> float:
        """Return the effective sample size, 1 / Σ wᵢ²."""
        return compute_effective_size(self.weights)

    def needs_resampling(self, min_effective_fraction: float) -> bool:
        """Return whether the effective sample size is below this fraction of the particle count."""
        return self.compute_effective_size() < min_effective_fraction * len(self)

    def resample_particles(
        self, rng: np.random.Generator, count: int | None = None, resampler: Resampler = resample_systematic
    ) -> tuple["ParticleSet", Array]:
        """Return `count` equally weighted particles (by default, as many as now), and each one's parent index."""
        parents = resampler(self.weights, len(self) if count is None else count, rng)
        return self.select_particles(parents), parents

    def select_particles(self, parents: Array) -> "ParticleSet":
        """Return equally weighted copies of the particles with the indices `parents`."""
        return ParticleSet(gather_poses(self.poses, parents))

    def compute_mean(self) -> Gaussian:
        """Return the weighted mean, circular in yaw, and the covariance of all particles."""
        mean, covariance = compute_moments(self.poses, self.weights)
        return Gaussian(Pose(*mean), covariance)

    def find_clusters(self, bin_size: float, max_count: int) -> tuple[list[Hypothesis], float]:
        """Return up to `max_count` clusters, heaviest first, and the number of bins occupied after resampling.

        A cluster is a connected set of histogram bins, each `bin_size` meters and 10° wide.
        """
        rows, covariances, bin_count = find_heaviest_clusters(self.poses, self.weights, bin_size, max_count)
        clusters = [Hypothesis(Pose(*row[:3]), covariances[index], row[3]) for index, row in enumerate(rows.tolist())]
        return clusters, bin_count

    def _validate_likelihoods(self, log_likelihoods: Array) -> Array:
        """Return a contiguous (N,) array. The kernels check no bounds, and the values may come from a user's model."""
        values = np.ascontiguousarray(log_likelihoods, float)
        if values.shape != self.weights.shape:
            raise MessageError(
                f"a sensor model returned log-likelihoods of shape {values.shape}; "
                f"expected {self.weights.shape}. Return one for each pose"
            )
        return values


def compute_mixture_covariance(reference: Pose, hypotheses: Sequence[Hypothesis], area: float) -> Array:
    """Return the (3, 3) second moment of the mixture of `hypotheses` about `reference`.

    The weight that the hypotheses lack from 1 is uniform over all yaws and over a square of `area` square meters.
    """
    uniform_weight = max(1 - sum(hypothesis.weight for hypothesis in hypotheses), 0.0)
    variance = uniform_weight * area / 6
    total = np.array([[variance, 0.0, 0.0], [0.0, variance, 0.0], [0.0, 0.0, uniform_weight * math.pi**2 / 3]])
    for pose, covariance, weight in hypotheses:
        if pose is reference:
            total += weight * covariance
        else:
            offset = compute_pose_difference(pose, reference)
            total += weight * (covariance + offset[:, None] * offset)
    return total


def compose_poses(poses: Array, step: Pose) -> Array:
    """Return `pose @ step` for each of the (3, N) `poses`."""
    composed = poses.copy()
    zero_noise = np.zeros(poses.shape[1], np.float32)
    move_particles(composed, to_float_tuple(step), _ZERO_STD, 0.0, zero_noise, _ZERO_OFFSETS)
    return composed
