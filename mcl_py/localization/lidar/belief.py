"""The mixture particle filter's summary for a caller: the best estimate, the hypotheses and the particle cloud."""

import math

import numpy as np

from mcl_py.events import Belief, Calibration, Hypothesis, Status
from mcl_py.filters.mixture import MixtureParticleFilter
from mcl_py.filters.particle_set import compute_mixture_covariance
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.localization.lidar.evidence import MAP_NOISE_COST
from mcl_py.maps.grid import Grid
from mcl_py.maps.region import Region
from mcl_py.models.lidar import NEUTRAL_COST

MIN_LISTED_PROBABILITY = 1e-3  # of a hypothesis
# The probability from which another mode replaces the confirmed one as the best estimate.
SWITCH_PROBABILITY = 0.9
REFUTED_SWITCH_PROBABILITY = 0.5  # if the map contradicts the confirmed mode


def create_belief(
    mixture: MixtureParticleFilter,
    hypotheses: tuple[Hypothesis, ...],
    status: Status,
    grid: Grid,
    calibration: Calibration,
) -> Belief:
    """`hypotheses` are the mixture's modes at the current time."""
    if not hypotheses:
        center = Pose(*grid.center)
        covariance = compute_mixture_covariance(center, (), grid.free_area)
        return Belief(center, covariance, "lost", 0.0, (), None, calibration)
    best = 0
    confirmed = None
    if mixture.confirmed:
        index = mixture.modes.index(mixture.confirmed)
        confirmed = Gaussian(*hypotheses[index][:2])
        is_refuted = index and mixture.confirmed.fit.cost > NEUTRAL_COST + MAP_NOISE_COST
        if hypotheses[0].weight < (REFUTED_SWITCH_PROBABILITY if is_refuted else SWITCH_PROBABILITY):
            best = index
    pose, covariance, _ = hypotheses[best]
    if status != "tracking":
        covariance = compute_mixture_covariance(pose, hypotheses, grid.free_area)
    listed = (hypotheses[0], *[each for each in hypotheses[1:] if each.weight >= MIN_LISTED_PROBABILITY])
    return Belief(pose, covariance, status, mixture.modes[best].fit.hit, listed, confirmed, calibration)


def add_background_particles(
    poses: Array, weights: Array, grid: Grid, region: Region, max_count: int
) -> tuple[Array, Array]:
    """Return the (3, N) `poses` and their `weights`, with random particles for the weight that they lack from 1."""
    background = 1 - weights.sum()
    if (count := math.ceil(background * max_count)) <= 0:
        return poses, weights
    rng = np.random.default_rng(0)  # not the filter's, so that reading the cloud does not change the run
    random_poses = region.sample_poses(grid, count, rng)
    return np.hstack([poses, random_poses]), np.concatenate([weights, np.full(count, background / count)])
