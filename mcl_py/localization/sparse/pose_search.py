"""Monte Carlo localization while the pose is unknown, with periodic annealed searches that renew the particles."""

import math
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from mcl_py.events import Hypothesis, Reading
from mcl_py.filters.particle_filter import BIN_SIZE_M, ParticleFilter
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.geometry import Gaussian, Pose
from mcl_py.localization.sparse.measurement_window import MeasurementWindow, OdometrySnapshot
from mcl_py.localization.status import is_uncertain
from mcl_py.maps.region import Region
from mcl_py.matching.annealed_sampling import PosePrior, sample_posterior
from mcl_py.models.base import SensorModel

MIN_PERIOD_S = 0.3  # between searches; it doubles after each one that does not converge
MAX_PERIOD_S = 2.4
STATIONARY_PERIOD_FACTOR = 4
MAX_ROTATION_RAD = 0.4  # a turn shows new walls, so it shortens the period before their readings leave the window
TURNING_PERIOD_S = 0.6
WEIGHTING_PERIOD_S = 0.2  # between the particle filter's updates from an unchanged viewpoint
CONVERGED_WEIGHT = 0.99  # in narrow clusters, after two consecutive searches
CONVERGED_WEIGHT_WITHOUT_SEARCH = 0.9  # random particles take the rest
MAX_NEW_WEIGHT = 0.05  # of the clusters that the previous search did not find
MAX_CANDIDATE_COUNT = 8
MIN_CLUSTER_WEIGHT = 0.003
MAX_YAW_STD_RAD = 0.3
SAMPLE_COUNT = 3000
ARENA_SAMPLE_COUNT = 1000  # with a trusted heading, on a map whose scale is below 1
PROPOSAL_FRACTION = 0.25


class PoseSearch:
    """Runs the particle filter until its particles have converged to a few narrow clusters."""

    def __init__(
        self, particles: ParticleFilter, window: MeasurementWindow, rng: np.random.Generator, region: Region
    ) -> None:
        self._particles = particles
        self._window = window
        self._rng = rng
        self._region = region
        self._period = MIN_PERIOD_S
        self._last_search_time = -math.inf
        self._last_weighting_time = -math.inf
        self._rotation = 0.0  # since the last search
        self._has_new_view = False  # since the last search
        self._candidates: list[Hypothesis] = []  # the narrow clusters of the recent searches
        self._has_converged = False  # at the last search

    def predict(self, step: Pose) -> None:
        self._region = self._region.expand_by(step)
        self._rotation += step.yaw
        self._particles.predict(step)
        self._candidates = [candidate._replace(pose=candidate.pose @ step) for candidate in self._candidates]

    def weigh_particles(
        self, reading: Reading, model: SensorModel[Any], is_new_view: bool, novelty: float, now: OdometrySnapshot
    ) -> float | None:
        """Update the particle filter and return the reading's mean likelihood, or None if the reading is skipped."""
        self._has_new_view |= is_new_view
        if not is_new_view and now.time_s - self._last_weighting_time < WEIGHTING_PERIOD_S:
            return None
        self._last_weighting_time = now.time_s
        return self._particles.update(lambda poses: model.log_likelihood(poses, reading), 1, max(novelty, is_new_view))

    def is_due(self, time_s: float) -> bool:
        """Return whether to search now. Searches are frequent only while the particles seem to have converged."""
        elapsed_s = (time_s - self._last_search_time) / (1 if self._has_new_view else STATIONARY_PERIOD_FACTOR)
        if elapsed_s < MIN_PERIOD_S:
            return False
        period = TURNING_PERIOD_S if abs(self._rotation) > MAX_ROTATION_RAD else self._period
        if elapsed_s >= period or self._has_converged:
            return True
        return time_s == self._last_weighting_time and self._is_converged(self._find_narrow_clusters())

    def search_poses(
        self, now: OdometrySnapshot, previous: Gaussian | None, local_probability: float
    ) -> list[Hypothesis]:
        """Renew the particles. Return the clusters once they have converged, and until then none.

        `local_probability` is the prior probability that the robot is at or near the `previous` pose.
        """
        particles = self._particles
        self._last_search_time = now.time_s
        self._rotation = 0.0
        self._period = min(2 * self._period, MAX_PERIOD_S)
        if particles.params.global_search:
            prior = PosePrior(particles.grid, particles.constrain_region(self._region), previous, local_probability)
            log_likelihood = partial(self._window.compute_log_likelihood, now=now)
            is_small = particles.grid.scale < 1 and particles.params.heading_source != "filter"
            count = ARENA_SAMPLE_COUNT if is_small else SAMPLE_COUNT
            proposals = self._window.sample_proposals(round(PROPOSAL_FRACTION * count), self._rng)
            particles.replace_particles(
                ParticleSet(sample_posterior(prior, log_likelihood, count, proposals, self._rng))
            )
        clusters = self._find_narrow_clusters()
        new_weight = self._pool_clusters(clusters)
        had_converged = self._has_converged
        self._has_new_view = self._has_converged = self._is_converged(clusters)
        return self._candidates if had_converged and self._has_converged and new_weight < MAX_NEW_WEIGHT else []

    def _pool_clusters(self, clusters: list[Hypothesis]) -> float:
        """Merge `clusters` into the candidates, and return the weight of those that are new.

        One search may miss a pose by chance, so a candidate that is not found again is kept, at half its weight.
        """
        radius = BIN_SIZE_M * self._particles.grid.scale
        missed = list(self._candidates)
        new_weight = 0.0
        for cluster in clusters:
            offsets = [cluster.pose.to(candidate.pose) for candidate in missed]
            is_far = [offset.length > radius or abs(offset.yaw) > MAX_YAW_STD_RAD for offset in offsets]
            new_weight += cluster.weight * all(is_far)
            missed = list(compress(missed, is_far))
        pooled = clusters + [candidate._replace(weight=candidate.weight / 2) for candidate in missed]
        pooled = [candidate for candidate in pooled if candidate.weight >= MIN_CLUSTER_WEIGHT]
        self._candidates = sorted(pooled, key=lambda candidate: -candidate.weight)[:MAX_CANDIDATE_COUNT]
        return new_weight

    def _find_narrow_clusters(self) -> list[Hypothesis]:
        particles = self._particles
        return [
            cluster
            for cluster in particles.get_hypotheses()
            if cluster.weight >= MIN_CLUSTER_WEIGHT
            and not is_uncertain(cluster.covariance, particles.grid.scale, MAX_YAW_STD_RAD)
        ]

    def _is_converged(self, narrow_clusters: list[Hypothesis]) -> bool:
        min_weight = CONVERGED_WEIGHT if self._particles.params.global_search else CONVERGED_WEIGHT_WITHOUT_SEARCH
        return sum(cluster.weight for cluster in narrow_clusters) >= min_weight
