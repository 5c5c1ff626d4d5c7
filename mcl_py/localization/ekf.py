"""EKF localization from landmarks and pose fixes (Probabilistic Robotics, tables 7.2 and 7.3)."""

import logging
import math
from dataclasses import replace

import numpy as np

from mcl_py.events import ORIGIN, Belief, Hypothesis, Landmarks, PoseFix, Reading, Status
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.kalman import update_landmark, update_pose
from mcl_py.filters.particle_set import ParticleSet
from mcl_py.geometry import Array, Gaussian, Pose, apply_covariance_floor, compute_pose_difference
from mcl_py.kernels.landmark import ANY_LANDMARK
from mcl_py.localization.kalman_estimator import KalmanEstimator
from mcl_py.localization.landmark_initializer import LandmarkInitializer
from mcl_py.localization.status import (
    INLIER_RATIO_THRESHOLDS,
    MAX_TRACKING_STD_M,
    InlierRatioFilter,
    compute_status,
    is_uncertain,
)
from mcl_py.maps.grid import Grid
from mcl_py.matching.data_association import associate_observations
from mcl_py.models.landmark import LandmarkModel
from mcl_py.params import Params

log = logging.getLogger(__name__)

OUTLIER_GATE_FACTOR = 2.0  # an observation with an id is still applied this far out, as the odometry may have slipped
UNVERIFIED_INLIER_RATIO = 0.25  # the support of a pose that no reading has verified; it gives `ambiguous`
MIN_ANONYMOUS_INLIER_RATIO = 0.8  # for a reading without ids to verify a pose
MAX_TRACKING_YAW_STD_RAD = 0.25
MIN_START_POSITION_STD_M = 0.25  # at map scale 1
MIN_START_YAW_STD_RAD = 0.15
FREE_SPACE_SAMPLE_COUNT = 1000
MIN_FIX_COVARIANCE = Gaussian.from_std(ORIGIN, 0.01, 0.01).covariance
STATUS_THRESHOLDS = replace(
    INLIER_RATIO_THRESHOLDS, max_position_std_m=MAX_TRACKING_STD_M, max_yaw_std_rad=MAX_TRACKING_YAW_STD_RAD
)


class Ekf(KalmanEstimator):
    """A `Localizer` with one Gaussian. Without a start pose, or when lost, it initializes from landmarks or a fix."""

    def __init__(self, grid: Grid, params: Params) -> None:
        self._grid = grid
        self._has_warned = False
        super().__init__(params, grid.scale)
        self._state = GaussianState.create_prior(params.learn_odometry)
        self.reset(params.start)

    def configure(self, params: Params) -> None:
        super().configure(params)
        self._landmark_model = LandmarkModel(self._grid.landmarks, self.params)

    def set_map(self, grid: Grid) -> None:
        grid.require_free_cell()
        self._grid = grid
        self._scale = grid.scale
        self._initializer = LandmarkInitializer(self._rng)
        self.configure(self._unresolved_params)
        self.request_update()

    def reset(self, start: Gaussian | None) -> None:
        self._is_initialized = start is not None
        self._is_lost_without_ids = False  # the pose was lost, and no landmark id has been observed since
        if start is None:
            start = ParticleSet(self._grid.sample_free(FREE_SPACE_SAMPLE_COUNT, self._rng)).compute_mean()
        floor = Gaussian.from_std(ORIGIN, MIN_START_POSITION_STD_M * self._scale, MIN_START_YAW_STD_RAD).covariance
        self._state = self._state.reset_pose(Gaussian(start.pose, apply_covariance_floor(start.covariance, floor)))
        self._inlier_filter = InlierRatioFilter(UNVERIFIED_INLIER_RATIO)
        self._initializer = LandmarkInitializer(self._rng)
        self.request_update()

    def predict(self, step: Pose, seconds: float) -> None:
        super().predict(step, seconds)
        self._initializer.predict(step, self._motion_model)

    def get_belief(self) -> Belief:
        belief = super().get_belief()
        if self._initializer.particles and belief.status != "tracking":
            pose, covariance = self._initializer.particles.compute_mean()
            if self._is_initialized:  # report the old pose until it is replaced, with a covariance that spans both
                offset = compute_pose_difference(pose, belief.pose)
                pose = belief.pose
                covariance = belief.covariance + covariance + np.outer(offset, offset)
            belief = replace(belief, pose=pose, covariance=covariance, hypotheses=(Hypothesis(pose, covariance, 1.0),))
        return belief if self._is_initialized else replace(belief, confirmed=None, fit=0.0)

    def cloud(self) -> tuple[Array, Array]:
        particles = self._initializer.particles
        return (particles.poses.copy(), particles.weights) if particles else super().cloud()

    def _compute_status(self, covariance: Array) -> Status:
        if self._is_initialized:
            best_support = any_support = self._inlier_filter.mean_ratio
        else:
            best_support = 0.0
            any_support = float(self._initializer.particles is not None)
        return compute_status(best_support, any_support, covariance, STATUS_THRESHOLDS, scale=self._scale)

    def _is_lost(self) -> bool:
        return self._inlier_filter.mean_ratio < STATUS_THRESHOLDS.lost_below

    def _apply_reading(self, reading: Reading) -> float | None:
        if isinstance(reading, Landmarks):
            return self._apply_landmarks(reading)
        if isinstance(reading, PoseFix):
            return self._apply_fix(reading)
        if not self._has_warned:
            log.warning("the EKF cannot use lidars or range sensors; for those, set method to mcl")
        self._has_warned = True
        return None

    def _apply_landmarks(self, reading: Landmarks) -> float | None:
        observations, rows = self._landmark_model.select_observations(reading)
        if not len(observations):
            return None
        novelties = self._novelty.compute_novelties(reading.sensor, rows.tolist(), self.params)
        if start := self._search_for_start(reading, novelties.max()):
            self.reset(start)
            return None
        if not self._is_initialized:
            return None
        inlier_ratio = self._update_from_observations(observations, rows, reading.mount, novelties)
        return self._limit_inlier_ratio(inlier_ratio, has_ids=bool((rows != ANY_LANDMARK).any()))

    def _search_for_start(self, reading: Landmarks, novelty: float) -> Gaussian | None:
        """Run the initializer unless the status is `tracking`. Return its pose once that is precise enough to track."""
        if self._compute_status(self._state.gaussian.covariance) == "tracking":
            self._initializer.particles = None
            return None
        start = self._initializer.correct(reading, self._landmark_model, novelty)
        return start if start and not is_uncertain(start.covariance, self._scale, MAX_TRACKING_YAW_STD_RAD) else None

    def _update_from_observations(self, observations: Array, rows: Array, mount: Pose, novelties: Array) -> float:
        """Apply the observations with known correspondence, then associate the others. Return the inlier ratio."""
        state = self._state
        gate = self.params.association_gate
        landmarks = self._landmark_model.positions

        def apply_observation(index: int, row: int, max_distance: float) -> float:
            return update_landmark(state, observations, index, row, mount, novelties[index], max_distance**2, landmarks)

        identified = [(index, row) for index, row in enumerate(rows.tolist()) if row != ANY_LANDMARK]
        inliers = [apply_observation(index, row, OUTLIER_GATE_FACTOR * gate) <= gate**2 for index, row in identified]
        if len(anonymous := np.flatnonzero(rows == ANY_LANDMARK)):
            used_rows = {row for _, row in identified}
            for index, row in associate_observations(state, observations, anonymous, mount, gate, used_rows, landmarks):
                if row >= 0:
                    apply_observation(index, row, math.inf)
                inliers.append(row >= 0)
        return sum(inliers) / len(inliers)

    def _limit_inlier_ratio(self, inlier_ratio: float, has_ids: bool) -> float:
        """Return `inlier_ratio`, capped if the reading cannot verify an unconfirmed pose.

        From almost any pose, some observations without an id can be associated with a landmark.
        """
        self._is_lost_without_ids = not has_ids and (self._is_lost_without_ids or self._is_lost())
        is_supported = self._inlier_filter.mean_ratio >= STATUS_THRESHOLDS.enter_tracking
        can_verify = has_ids or (not self._is_lost_without_ids and inlier_ratio >= MIN_ANONYMOUS_INLIER_RATIO)
        return inlier_ratio if is_supported or can_verify else min(inlier_ratio, UNVERIFIED_INLIER_RATIO)

    def _apply_fix(self, reading: PoseFix) -> float | None:
        fix = Gaussian(reading.fix.pose, apply_covariance_floor(reading.fix.covariance, MIN_FIX_COVARIANCE))
        if not self._is_initialized or self._is_lost():
            self.reset(fix)
            return None
        return float(update_pose(self._state, fix, self.params.association_gate))
