"""Localization with a lidar: lidar odometry moves a mixture particle filter, and the map weighs its modes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mcl_py.events import NO_ID, ORIGIN, Belief, Hypothesis, Reading, Scan, Status
from mcl_py.filters.gaussian_state import POSE, GaussianState
from mcl_py.filters.mixture import MAX_LOG_ODDS, MixtureParticleFilter, Mode, create_mode_state
from mcl_py.filters.motion_gate import NoveltyTracker
from mcl_py.filters.particle_set import compose_poses
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.localization.lidar.belief import add_background_particles, create_belief
from mcl_py.localization.lidar.drift import DriftEstimator
from mcl_py.localization.lidar.evidence import MAP_NOISE_COST, OtherEvidence, ScanEvidence, is_inside_inverted_wall
from mcl_py.localization.lidar.history import Keyframe, Observation, ObservationHistory
from mcl_py.localization.lidar.recovery import PoseRecovery
from mcl_py.localization.lidar.scheduler import UpdateScheduler
from mcl_py.localization.lidar.static_view import StaticView
from mcl_py.localization.status import StatusThresholds, compute_status
from mcl_py.maps.grid import Grid
from mcl_py.maps.region import UNBOUNDED_REGION, Region
from mcl_py.matching.front_end import LidarFrontEnd
from mcl_py.matching.kidnap_detector import BREAK_PROBABILITY
from mcl_py.matching.lidar_odometry import LidarOdometry, MotionStep
from mcl_py.matching.preprocessing import PreprocessedScan, preprocess_scan
from mcl_py.matching.scan_matcher import BETTER_ALIGNMENT_COST, ScanMatcher
from mcl_py.models.base import SensorModel
from mcl_py.models.lidar import NEUTRAL_COST, UNSEEN_FIT, BeamModel, LikelihoodField
from mcl_py.models.motion import MotionModel
from mcl_py.params import Params

START_LOG_ODDS = 6.0  # that a given start is right
VERIFIED_LOG_ODDS = 9.0  # against the background, from which the scans have verified a start
MIN_HIT_FRACTION = 0.05  # of a scan; with fewer rays on mapped walls, no pose becomes `tracking`
CANDIDATE_LOG_ODDS = -2.5  # against the background, of a pose that a search has selected from many
MIN_TRACKED_LOG_ODDS = 1.0  # by which a mode must lead every other one, and the background, to stay tracked
MIN_REFINEMENT_NOVELTY = 0.25
PARKED_REFINEMENT_NOVELTY = 0.02  # keeps the covariance of a parked robot bounded
LOST_VARIANCE_FRACTION = 0.05  # of the coarse covariance, added per update to a published pose that does not fit
REALIGNMENT_RANGE = 2.5  # in merge distances; a good fit this near to a poor one corrects it, and is no kidnap
MAX_STEP_STD_M = 0.2  # at map scale 1; after a less certain step, refinement from one start may fail
NEW_MAP_KIDNAP_PROBABILITY = 0.5  # if the pose does not fit the new map
SENSOR_TIMEOUT_S = 1.0
STATUS_THRESHOLDS = StatusThresholds()


class LidarTracker:
    def __init__(
        self,
        grid: Grid,
        params: Params,
        rng: np.random.Generator,
        start: Gaussian | None,
        region: Region,
        calibrated_state: GaussianState,
    ) -> None:
        """Without a `start`, the robot is searched for in `region`."""
        self._rng = rng
        self._region = region
        self._front_end = LidarFrontEnd(params, grid.scale, calibrated_state)
        self._filter = MixtureParticleFilter(params, grid.scale, rng)
        self._scheduler = UpdateScheduler()
        self._other_novelty = NoveltyTracker()
        self._drift = DriftEstimator()
        self._static_view = StaticView()
        self._history = ObservationHistory()
        if start:
            self._filter.confirmed = self._filter.add_mode(create_mode_state(start), START_LOG_ODDS)
        self._is_tracked = start is not None  # see `ScanEvidence`
        self._has_been_tracking = False  # since the path was last broken
        self._status: Status = "lost"
        self._kidnap_probability = 0.0  # since the last update
        self._last_scan: PreprocessedScan | None = None  # None if it had too few returns
        self._time_s = 0.0
        self._supported_at_s = 0.0  # when a reading last constrained the pose
        self._supported_variance = math.inf  # of the confirmed position, then
        self.configure(grid, params)

    @property
    def calibrated_state(self) -> GaussianState:
        return self._front_end.odometry.state

    @property
    def lidar_odometry(self) -> LidarOdometry:
        return self._front_end.odometry

    @property
    def _is_unbroken(self) -> bool:
        """Whether the tracked mode's path has continued without a sign of a kidnap since the last update."""
        return self._is_tracked and self._kidnap_probability < BREAK_PROBABILITY

    def configure(self, grid: Grid, params: Params) -> None:
        self._grid = grid
        self._params = params
        self._front_end.configure(params, grid.scale)
        self._filter.configure(params, grid.scale)
        self._matcher = ScanMatcher(grid)
        self._recovery = PoseRecovery(self._matcher, params, self._rng)
        self._history.clear()

    def set_motion_model(self, model: MotionModel) -> None:
        self._front_end.odometry.motion_model = model

    def request_update(self) -> None:
        self._scheduler.clear()
        self._other_novelty = NoveltyTracker()

    def verify_pose_on_new_map(self) -> None:
        """Suspect a kidnap, unless the last scan fits the new map well, and no worse than it fitted the old one."""
        mode = self._filter.confirmed
        if mode and self._last_scan and self._status == "tracking":
            fit = self._matcher.visibility.compute_fit(self._last_scan.rays, mode.state.mean[POSE])
            if fit.cost < min(mode.fit.cost + MAP_NOISE_COST, NEUTRAL_COST / 2):
                return
        self._question_pose(NEW_MAP_KIDNAP_PROBABILITY)

    def _question_pose(self, kidnap_probability: float) -> None:
        """Treat the next update as the first after a possible kidnap."""
        self._predict_modes(MotionStep(ORIGIN, np.zeros((3, 3)), kidnap_probability))

    def predict(self, step: Pose, seconds: float) -> None:
        self._front_end.odometry.predict(step, seconds)
        self._other_novelty.add_motion(step, seconds)
        self._region = self._region.expand_by(step)
        self._time_s += seconds

    def correct(self, reading: Reading, model: SensorModel[Any]) -> Reading:
        """Process one reading, and return it as it was used."""
        odometry = self._front_end.odometry
        if not isinstance(reading, Scan):
            novelty = self._other_novelty.compute_novelty(reading.sensor, NO_ID, self._params)
            self._update(Observation(reading, model, None, odometry.pose @ odometry.pending_step, novelty))
            return reading
        if self._is_redundant(reading):
            odometry.skip_scan(reading.sensor)
            return reading
        scan, motion = self._front_end.process_scan(reading)
        self._last_scan = scan
        self._predict_modes(motion)
        if scan:
            if self._exceeds_alignment_range():
                self._question_pose(BREAK_PROBABILITY)
            self._record_support()
            view = reading, odometry.pose, self._time_s
            if self._recovery.is_searching or self._scheduler.is_due(*view, self._params, self._status == "tracking"):
                novelty = self._scheduler.record_update(*view, self._grid.scale)
                self._update(self._remove_moving_objects(Observation(reading, model, scan, odometry.pose, novelty)))
        return reading

    def _is_redundant(self, scan: Scan) -> bool:
        """Return whether `scan` only repeats the view of a parked robot whose pose is confirmed."""
        return (
            self._front_end.odometry.is_parked
            and self._status == "tracking"
            and not (self._recovery.is_searching or self._front_end.is_blind)
            and self._scheduler.is_repetition(scan, self._time_s, self._grid.scale)
        )

    def _update(self, observation: Observation) -> None:
        """Refine, weigh, recover and resample: one step of augmented MCL (Probabilistic Robotics, table 8.3)."""
        self._refine_modes(observation)
        evidence = self._weigh_modes(observation)
        has_searched = self._recover_modes(observation, evidence)
        self._filter.merge_and_prune()
        self._filter.resample_modes()
        self._update_status(has_searched)
        self._kidnap_probability = 0.0

    def _remove_moving_objects(self, observation: Observation) -> Observation:
        """Combine a parked robot's scans while its pose is unconfirmed, so that it need not drive out of a crowd."""
        if observation.novelty or self._status == "tracking":
            self._static_view.clear()
            return observation
        assert isinstance(observation.reading, Scan)
        reading = self._static_view.filter_scan(observation.reading)
        scan = preprocess_scan(reading, self._params, self._front_end.odometry.local_map.spacing)
        return observation._replace(reading=reading, scan=scan) if scan else observation

    def _record_support(self) -> None:
        self._supported_at_s = self._time_s
        self._supported_variance = self._get_confirmed_variance()

    def _get_confirmed_variance(self) -> float:
        mode = self._filter.confirmed
        return float(mode.state.covariance[0, 0] + mode.state.covariance[1, 1]) if mode else math.inf

    def _exceeds_alignment_range(self) -> bool:
        """Return whether a sensor outage has added so much uncertainty that refinement may find the wrong walls."""
        if self._time_s - self._supported_at_s <= SENSOR_TIMEOUT_S:
            return False
        return bool(self._get_confirmed_variance() - self._supported_variance > self._matcher.coarse_covariance[0, 0])

    def _predict_modes(self, motion: MotionStep) -> None:
        covariance = motion.covariance
        if motion.kidnap_probability >= BREAK_PROBABILITY:
            covariance = covariance + motion.kidnap_probability * self._matcher.coarse_covariance
            self._scheduler.clear()
        elif covariance[0, 0] + covariance[1, 1] > (MAX_STEP_STD_M * self._grid.scale) ** 2:
            for mode in self._filter.modes:
                mode.fit = UNSEEN_FIT  # so that it is aligned from several starts
        self._filter.predict(motion.step, covariance)
        self._kidnap_probability = max(self._kidnap_probability, motion.kidnap_probability)

    def _refine_modes(self, observation: Observation) -> None:
        """Align each mode with the map. This improves the proposal, and changes no weight."""
        if not observation.scan:
            return
        novelty = max(observation.novelty, MIN_REFINEMENT_NOVELTY) if observation.novelty else PARKED_REFINEMENT_NOVELTY
        drift = self._drift.compute_covariance(observation.novelty * self._grid.scale)
        for mode in self._filter.modes:
            mode.state = mode.state.inflate_covariance(drift)
            start = self._matcher.find_best_start(observation.scan, mode.state) if mode.fit is UNSEEN_FIT else None
            state, mode.fit = self._matcher.refine_state(observation.scan, mode.state, novelty, start)
            if mode is self._filter.confirmed and self._is_unbroken and observation.novelty:
                self._drift.add_correction(mode.state, state)
            if mode is self._filter.confirmed and not self._is_unbroken and mode.fit.cost > NEUTRAL_COST:
                # This pose is still published. It must not snap to walls that are not the robot's.
                state = mode.state.inflate_covariance(LOST_VARIANCE_FRACTION * self._matcher.coarse_covariance)
            mode.state = state

    def _weigh_modes(self, observation: Observation) -> ScanEvidence | OtherEvidence:
        mixture = self._filter
        log_likelihoods = [self._weigh_particles(mode, observation) for mode in mixture.modes]
        evidence: ScanEvidence | OtherEvidence
        if observation.scan:
            evidence = self._create_scan_evidence()
            if self._is_tracked and observation.novelty:
                self._recovery.record_likelihood(log_likelihoods[0])
        else:
            evidence = OtherEvidence(max(log_likelihoods, default=-math.inf))
            if evidence.is_inlier:
                self._record_support()
            else:
                self._recovery.record_outlier()
        # After a certain kidnap, the old pose is as likely as any pose that the search finds.
        odds = self._kidnap_probability / max(1 - self._kidnap_probability, math.exp(CANDIDATE_LOG_ODDS))
        kidnap_log_weight = mixture.max_log_weight + math.log(max(odds, math.exp(-MAX_LOG_ODDS)))
        self._history.add_keyframe(Keyframe(observation, evidence, mixture.background.log_weight, kidnap_log_weight))
        mixture.background.apply_floor(min(kidnap_log_weight, mixture.max_log_weight))
        if self._status == "tracking" and not observation.novelty:
            return evidence  # the view that confirmed a parked robot stands
        sensor = observation.reading.sensor
        for mode, log_likelihood in zip(mixture.modes, log_likelihoods, strict=True):
            mode.apply_floor(kidnap_log_weight + CANDIDATE_LOG_ODDS)
            mode.add_evidence(sensor, evidence.compute_log_ratio(log_likelihood), observation.novelty)
        mixture.background.add_evidence(sensor, evidence.compute_background_ratio(mixture), observation.novelty)
        return evidence

    def _create_scan_evidence(self) -> ScanEvidence:
        mixture = self._filter
        if not mixture.modes:
            return ScanEvidence(None, self._front_end.overlap, False, 0.0, False)
        heaviest = mixture.modes[0]
        # A start that was given in unmapped space has yet to be verified, so a pose that fits the map may replace it.
        is_verified = heaviest.log_weight - mixture.background.log_weight > VERIFIED_LOG_ODDS
        unknown_cost = NEUTRAL_COST * heaviest.fit.unknown if is_verified else 0.0
        is_tracking = self._status == "tracking"
        return ScanEvidence(
            heaviest.log_likelihood, self._front_end.overlap, self._is_unbroken, unknown_cost, is_tracking
        )

    def _weigh_particles(self, mode: Mode, observation: Observation) -> float:
        """Weigh one mode's particles with the sensor model, and return the mode's log-likelihood."""
        odometry = self._front_end.odometry
        mode.predict_particles(odometry.motion_model, self._rng)
        if observation.scan:
            values = observation.model.log_likelihood(mode.particles.poses, observation.reading)
            # Refinement has already moved the state by the geometry that the built-in models score.
            moves_state = not isinstance(observation.model, LikelihoodField | BeamModel)
            values = values + mode.fit.visibility_log_likelihood
            return mode.weigh_particles(values, observation.novelty, moves_state=moves_state)
        poses = compose_poses(mode.particles.poses, odometry.pending_step)
        return mode.weigh_particles(observation.model.log_likelihood(poses, observation.reading), observation.novelty)

    def _recover_modes(self, observation: Observation, evidence: ScanEvidence | OtherEvidence) -> bool:
        """Add a mode for each new pose that recovery proposes. Return whether that completed a search of the map."""
        mixture = self._filter
        if not observation.scan or not self._should_search(observation.novelty):
            return False
        sensor = observation.reading.sensor
        best_path = None
        for state, fit in self._recovery.propose_states(observation, self._region, mixture.confirmed is not None):
            neighbor = mixture.find_mode(state.pose, REALIGNMENT_RANGE if fit.cost < NEUTRAL_COST / 2 else 1.0)
            if neighbor and fit.cost < neighbor.fit.cost - BETTER_ALIGNMENT_COST:
                neighbor.state = state
                neighbor.fit = fit
            # A worse alignment with the same walls is a local minimum, which the evidence would never exclude.
            if mixture.find_mode(state.pose) or (neighbor and fit.cost > neighbor.fit.cost + MAP_NOISE_COST / 2):
                continue
            mode = mixture.add_mode(state, 0.0)
            mode.fit = fit
            log_likelihood = self._weigh_particles(mode, observation)
            mode.add_evidence(
                sensor, evidence.compute_log_ratio(log_likelihood), mixture.background.get_last_novelty(sensor)
            )
            path = self._history.weigh_path(mode, self._matcher)
            mode.log_weight = CANDIDATE_LOG_ODDS + path.log_weight
            mode.has_entered_wall = path.has_entered_wall
            if mode is max(mixture.modes, key=lambda each: each.log_weight):
                best_path = path
        # The background's likelihood depends on the best fit, which may now be a new mode's.
        background = evidence.compute_background_ratio(mixture)
        mixture.background.add_evidence(sensor, background, 0.0)
        if best_path:
            min_background = best_path.log_weight - best_path.max_gain
            mixture.background.apply_floor(min_background, is_replaceable=best_path.is_one_view)
        return not self._recovery.is_searching

    def _should_search(self, novelty: float) -> bool:
        probabilities = self._filter.compute_probabilities()
        best = max(probabilities, default=0.0)
        is_tracking = self._is_tracked and best >= STATUS_THRESHOLDS.keep_tracking
        # A pose is confirmed only in an update that has searched the map for others.
        is_urgent = not self._is_tracked and best >= STATUS_THRESHOLDS.enter_tracking
        is_urgent |= self._kidnap_probability >= BREAK_PROBABILITY
        return self._recovery.should_search(novelty, 1 - sum(probabilities), is_tracking, is_urgent)

    def _update_status(self, has_searched: bool) -> None:
        mixture = self._filter
        if not mixture.modes:
            self._status = "lost"
            return
        probabilities = mixture.probabilities
        best = mixture.modes[0]
        self._is_tracked &= best is mixture.confirmed and mixture.lead > MIN_TRACKED_LOG_ODDS
        self._has_been_tracking &= self._is_unbroken
        is_eligible = self._has_been_tracking or (
            (has_searched or self._is_unbroken) and best.fit.hit > MIN_HIT_FRACTION
        )
        for mode in mixture.modes:
            mode.has_entered_wall |= is_inside_inverted_wall(self._grid, mode.state.pose)
        is_eligible &= not (best.has_entered_wall and self._grid.is_inverted)
        self._status = compute_status(
            probabilities[0] if is_eligible else 0.0,
            sum(probabilities),
            best.state.covariance[POSE, POSE],
            STATUS_THRESHOLDS,
            previous="tracking" if self._has_been_tracking else "ambiguous",
            scale=self._grid.scale,
        )
        self._has_been_tracking |= self._status == "tracking"
        self._is_tracked = self._is_unbroken or (self._is_tracked and self._status == "tracking")
        if self._status == "tracking" and not self._is_tracked:
            mixture.confirmed = best
            self._is_tracked = True
            self._region = UNBOUNDED_REGION
            self._history.clear()

    def get_belief(self) -> Belief:
        calibration = self._front_end.odometry.calibration
        belief = create_belief(self._filter, self._get_hypotheses(), self._status, self._grid, calibration)
        if not self._front_end.is_blind:
            return belief
        has_timed_out = self._time_s - self._supported_at_s > SENSOR_TIMEOUT_S
        return replace(belief, status="lost" if has_timed_out else belief.status, fit=0.0)

    def get_particles(self) -> tuple[Array, Array]:
        """Return the (3, N) poses and (N,) weights of the belief."""
        poses, weights = self._filter.get_particles(self._get_hypotheses())
        if self._status != "tracking":
            max_count = self._params.max_particles
            poses, weights = add_background_particles(poses, weights, self._grid, self._region, max_count)
        return poses, weights / weights.sum()

    def _get_hypotheses(self) -> tuple[Hypothesis, ...]:
        return self._filter.get_hypotheses(self._front_end.odometry.pending_step, self._matcher.map_covariance)
