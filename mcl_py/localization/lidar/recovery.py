"""Recovery: when to look for the robot elsewhere on the map, and which poses to try."""

import math
from collections.abc import Iterator

import numpy as np

from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.mixture import MAX_MODE_COUNT, create_mode_state
from mcl_py.filters.recovery import RandomParticleRecovery
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels.grid import MAX_DISTANCE_CELLS
from mcl_py.localization.lidar.history import Observation
from mcl_py.maps.region import Region
from mcl_py.matching.global_search import GlobalSearch
from mcl_py.matching.scan_matcher import COARSE_YAW_STD_RAD, ScanMatcher
from mcl_py.models.lidar import INDEPENDENT_RAY_COUNT, ScanFit
from mcl_py.params import Params

MIN_BACKGROUND_PROBABILITY = 1e-4  # from which a search may change the status
MAX_SEARCH_INTERVAL = 32.0  # independent scans between the searches that leave the pose `tracking`
CANDIDATE_COUNT = MAX_MODE_COUNT + 4
RANDOM_CANDIDATE_COUNT = 32  # of the random particles, that are aligned with the map


class PoseRecovery:
    """Proposes poses from the global search or, if that is switched off, from random particles."""

    def __init__(self, matcher: ScanMatcher, params: Params, rng: np.random.Generator) -> None:
        self._matcher = matcher
        self._params = params
        self._rng = rng
        self._search = GlobalSearch(matcher.grid, params.robot_radius) if params.global_search else None
        self._likelihood_averages = RandomParticleRecovery()
        self._has_outlier = False
        self._partition = 0
        self._interval = 1.0
        self._novelty = math.inf  # since the last search

    @property
    def is_searching(self) -> bool:
        """Whether a search has partitions of the map left."""
        return self._partition > 0

    def record_likelihood(self, log_likelihood: float) -> None:
        """Follow the tracked mode's likelihood, as augmented MCL does. A drop is a reason to search."""
        likelihood = math.exp(min(log_likelihood / INDEPENDENT_RAY_COUNT, 0.0))
        params = self._params
        self._likelihood_averages.update_averages(likelihood, params.recovery_alpha_fast, params.recovery_alpha_slow)

    def record_outlier(self) -> None:
        """Note that another sensor's reading has contradicted every mode, which is a reason to search."""
        self._has_outlier = True

    def should_search(self, novelty: float, background_probability: float, is_tracking: bool, is_urgent: bool) -> bool:
        """Call this for each update. Searches that leave the pose `tracking` back off exponentially."""
        self._novelty += novelty
        if self.is_searching:
            return True
        is_suspect = (
            background_probability > MIN_BACKGROUND_PROBABILITY or self._likelihood_averages.random_fraction > 0
        )
        is_suspect |= self._has_outlier
        if not (is_tracking and is_suspect):
            self._interval = 1.0
        # Unlike the lattice search, random particles may succeed on a scan on which they have failed before.
        is_due = self._novelty >= self._interval or not (is_tracking or self._search)
        if not (is_urgent or (is_due and (is_suspect or not is_tracking))):
            return False
        self._interval = min(2 * self._interval, MAX_SEARCH_INTERVAL)
        self._novelty = 0.0
        self._has_outlier = False
        return True

    def propose_states(
        self, observation: Observation, region: Region, has_pose: bool
    ) -> Iterator[tuple[GaussianState, ScanFit]]:
        """Yield refined poses in `region` that fit the scan and leave room for the robot, with their fits."""
        assert observation.scan
        grid = self._matcher.grid
        min_clearance = min(self._params.robot_radius, MAX_DISTANCE_CELLS * grid.resolution) - 2 * grid.resolution
        for pose in self._find_poses(observation, region, has_pose).tolist():
            prior = create_mode_state(Gaussian(Pose(*pose), self._matcher.coarse_covariance))
            state, fit = self._matcher.refine_state(observation.scan, prior, 1.0)
            if min_clearance <= 0 or grid.get_clearance(*state.mean[:2]) >= min_clearance:
                yield state, fit

    def _find_poses(self, observation: Observation, region: Region, has_pose: bool) -> Array:
        """Return (K, 3) coarse poses, best first."""
        scan = observation.scan
        assert scan
        if self._search:
            poses = self._search.find_candidates(scan, self._partition, CANDIDATE_COUNT, region)
            self._partition = (self._partition + 1) % self._search.partition_count
            return poses
        if has_pose and not (self._params.recovery_alpha_slow and self._params.recovery_alpha_fast):
            return np.empty((0, 3))
        particles = region.sample_poses(self._matcher.grid, self._params.max_particles, self._rng)
        best = np.argsort(-observation.model.log_likelihood(particles, observation.reading))[:RANDOM_CANDIDATE_COUNT]
        return self._matcher.align_coarsely(scan, particles.T[best], CANDIDATE_COUNT, COARSE_YAW_STD_RAD)
