"""Annealed sampling of the pose posterior given several readings (Neal, 2001; Del Moral, Doucet and Jasra, 2006)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcl_py.filters.particle_set import ParticleSet
from mcl_py.filters.resampling import resample_systematic
from mcl_py.geometry import Array, Gaussian, sample_gaussian, wrap_angle
from mcl_py.maps.grid import Grid
from mcl_py.maps.region import UNBOUNDED_REGION, Region
from mcl_py.models.pose_fix import compute_squared_mahalanobis

ROUND_COUNT = 12
PUSH_STD_M = 0.3  # at map scale 1
PUSH_YAW_STD_RAD = 0.1


@dataclass(frozen=True)
class PosePrior:
    """A mixture: uniform over `region`, and, if there is a `previous` pose, that pose with and without a push."""

    grid: Grid
    region: Region
    previous: Gaussian | None = None
    local_probability: float = 0.0  # of those two components together

    def sample_particles(self, count: int, rng: np.random.Generator) -> ParticleSet:
        """Return a stratified sample: improbable components get as many poses as probable ones, at lower weight."""
        components = [
            (sample_gaussian(component, count // 4, rng), probability)
            for component, probability in self._get_local_components()
        ]
        components.append(
            (
                self.region.sample_poses(self.grid, count - len(components) * (count // 4), rng),
                1 - self.local_probability,
            )
        )
        particles = ParticleSet(np.hstack([poses for poses, _ in components]))
        particles.weigh_particles(
            np.concatenate(
                [np.full(poses.shape[1], math.log(probability / poses.shape[1])) for poses, probability in components]
            )
        )
        return particles

    def log_density(self, poses: Array) -> Array:
        is_allowed = self.grid.get_clearance(poses[0], poses[1]) > 0
        if self.region is not UNBOUNDED_REGION:
            is_allowed &= self.region.contains_poses(poses)
        density = is_allowed * (
            (1 - self.local_probability) / (self.grid.free_area * 2 * min(self.region.tolerance, math.pi))
        )
        for component, probability in self._get_local_components():
            peak = probability / math.sqrt(np.linalg.det(math.tau * component.covariance))
            density = density + peak * np.exp(-0.5 * compute_squared_mahalanobis(poses, component))
        return np.asarray(np.log(density + 1e-300))

    def _get_local_components(self) -> list[tuple[Gaussian, float]]:
        if self.previous is None:
            return []
        stds = PUSH_STD_M * self.grid.scale, PUSH_YAW_STD_RAD * min(self.region.tolerance, 1.0)
        push_covariance = Gaussian.from_std(self.previous.pose, *stds).covariance
        return [
            (self.previous, self.local_probability / 2),
            (Gaussian(self.previous.pose, self.previous.covariance + push_covariance), self.local_probability / 2),
        ]


def sample_posterior(
    prior: PosePrior,
    log_likelihood: Callable[[Array], Array],
    count: int,
    proposals: Array | None,
    rng: np.random.Generator,
) -> Array:
    """Return (3, `count`) equally weighted poses. The likelihood's exponent rises from 0 to 1 over the rounds.

    `proposals` are poses drawn from a likelihood too narrow for uniform samples. They replace uniform samples.
    """
    particles = prior.sample_particles(count, rng)
    if proposals is not None:
        particles.poses[:, -proposals.shape[1] :] = np.where(
            prior.log_density(proposals) > -600, proposals, particles.poses[:, -1:]
        )
    chains = _MarkovChains(particles.poses, prior, log_likelihood)
    step_offsets = _sample_step_offsets(prior, count, rng)
    exponent = 0.0
    for rounds_left in range(ROUND_COUNT, 0, -1):
        exponent_increment = (
            (1 - exponent) if rounds_left == 3 else min(1 - exponent, 1.5 / (chains.scores.std() + 1e-9))
        )
        particles.weigh_particles(chains.scores, exponent_increment)
        exponent += exponent_increment
        if rounds_left == 1 or particles.compute_effective_size() < 0.7 * count or prior.previous is None:
            # Resampling by the square root of the weights preserves improbable components until the exponent is 1.
            probabilities = particles.weights if exponent >= 1 or prior.previous is None else np.sqrt(particles.weights)
            parents = resample_systematic(probabilities, count, rng)
            residual_log_weights = np.log(particles.weights[parents] / probabilities[parents])
            chains.select_chains(parents)
            particles = ParticleSet(chains.poses)
            particles.weigh_particles(residual_log_weights)
        chains.apply_metropolis_step(
            chains.poses + np.roll(step_offsets, rng.integers(count), axis=1) * rng.choice([-1, 1]),
            exponent,
            rng,
        )
    if prior.region.tolerance > math.pi / 4:
        chains.apply_metropolis_step(_rotate_by_quadrants(chains.poses, prior.grid, rng), exponent, rng)
    return np.array([*chains.poses[:2], wrap_angle(chains.poses[2])])


class _MarkovChains:
    """Poses that take Metropolis steps, with their log-likelihoods and prior log densities."""

    def __init__(self, poses: Array, prior: PosePrior, log_likelihood: Callable[[Array], Array]) -> None:
        self._prior, self._log_likelihood = prior, log_likelihood
        self.poses, self.scores, self._densities = poses, log_likelihood(poses), prior.log_density(poses)

    def select_chains(self, parents: Array) -> None:
        self.poses = self.poses.take(parents, axis=1)
        self.scores, self._densities = self.scores[parents], self._densities[parents]

    def apply_metropolis_step(self, candidates: Array, exponent: float, rng: np.random.Generator) -> None:
        scores, densities = self._log_likelihood(candidates), self._prior.log_density(candidates)
        is_accepted = exponent * (scores - self.scores) + densities - self._densities > -rng.standard_exponential(
            len(scores)
        )
        self.poses = np.where(is_accepted, candidates, self.poses)
        self.scores, self._densities = (
            np.where(is_accepted, scores, self.scores),
            np.where(is_accepted, densities, self._densities),
        )


def _sample_step_offsets(prior: PosePrior, count: int, rng: np.random.Generator) -> Array:
    """Return (3, `count`) offsets. Each axis has its own log-uniform scale, to follow narrow ridges."""
    max_step = np.array([[prior.grid.scale], [prior.grid.scale], [0.5 * min(prior.region.tolerance, 1.0)]])
    return np.asarray(max_step * np.exp(rng.uniform(-4.5, 0, (3, count))) * rng.standard_normal((3, count)))


def _rotate_by_quadrants(poses: Array, grid: Grid, rng: np.random.Generator) -> Array:
    """Return the poses rotated about the map's center by random multiples of 90°, the symmetry of an arena."""
    center, quadrants = complex(*grid.center), rng.integers(4, size=poses.shape[1])
    positions = center + (poses[0] + 1j * poses[1] - center) * 1j**quadrants
    return np.array([positions.real, positions.imag, poses[2] + quadrants * math.pi / 2])
