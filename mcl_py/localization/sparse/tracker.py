"""Localization with range sensors, landmarks and pose fixes.

While the pose is unknown, the particle filter of a `PoseSearch` is the belief. Each cluster that it converges to
becomes a `Track`, which a Gaussian sum filter follows. A high kidnap probability starts a new search.
"""

import math
from typing import Any

import numpy as np

from mcl_py.events import MAX_SENSORS, ORIGIN, Belief, HeadingStep, Hypothesis, Landmarks, Range, Reading, Status
from mcl_py.filters.gaussian_state import ROBOT, GaussianState
from mcl_py.filters.gaussian_sum_filter import GaussianSumFilter, MixtureSummary, extend_state
from mcl_py.filters.motion_gate import MotionGate
from mcl_py.filters.particle_filter import ParticleFilter
from mcl_py.filters.particle_set import compute_mixture_covariance
from mcl_py.geometry import Array, Gaussian, Pose, sample_gaussian, wrap_angle
from mcl_py.kernels import to_float_tuple
from mcl_py.localization.sparse.confirmed_pose import ConfirmedPose, TrustedHeading
from mcl_py.localization.sparse.inlier_monitor import MIN_INLIER_FIT, InlierMonitor
from mcl_py.localization.sparse.lift_monitor import LiftMonitor
from mcl_py.localization.sparse.measurement_fusion import MeasurementFusion
from mcl_py.localization.sparse.measurement_window import MeasurementWindow, OdometrySnapshot
from mcl_py.localization.sparse.pose_search import PoseSearch
from mcl_py.localization.sparse.push_monitor import PushMonitor
from mcl_py.localization.sparse.track import Track, reduce_tracks
from mcl_py.localization.sparse.tracking_profile import (
    REDUNDANT_SENSOR_COUNT,
    create_start_priors,
    create_tracking_profile,
)
from mcl_py.localization.sparse.wall_monitor import WallMonitor
from mcl_py.localization.status import compute_status
from mcl_py.maps.region import UNBOUNDED_REGION, Region
from mcl_py.matching.annealed_sampling import PUSH_STD_M, PUSH_YAW_STD_RAD
from mcl_py.models.base import SensorModel
from mcl_py.models.landmark import LandmarkModel
from mcl_py.models.motion import CALIBRATED_VARIANCE_FRACTION
from mcl_py.models.range_sensor import RangeSensorModel

BRANCH_PERIOD_S = 0.03
BRANCH_DISTANCE_M = 0.1
STATIONARY_SPEED = 0.02  # m/s
MAJORITY = 0.5
WEIGHT_EXPONENT = 0.5  # on a search's cluster weights, whose sampling error can be a factor of 30

# Kidnap probabilities.
RECORDING_PROBABILITY = 0.05  # above it, readings are kept for a search; below it, a search is cancelled
SEARCH_PROBABILITY = 0.9  # starts a search when it has lasted for SEARCH_DELAY_S
DISCARD_PROBABILITY = 0.999  # ends the tracks during a search
SEARCH_DELAY_S = 0.3

# The prior probability, in a search, that the robot is near the confirmed pose.
LOCAL_PROBABILITY_AFTER_KIDNAP = 0.01  # low, so that the poses that a symmetric map allows remain candidates
LOCAL_PROBABILITY_AT_START = 0.75

# The odds that the robot is not on a track.
NEW_TRACK_ODDS = 0.02
GYRO_RESET_ODDS = 1.0
GYRO_STEP_ODDS = 1e5

_ZERO_NOISE = np.zeros((3, 3))
_SEARCH_COVARIANCE = Gaussian.from_std(ORIGIN, 0.01, 0.02).covariance  # odometry's drift during a search
# A thin obstacle can be misclassified as the wall.
_CLUTTER_COVARIANCE = Gaussian.from_std(ORIGIN, 0.05, 0.002).covariance


class SparseTracker:
    """The tracker of `Mcl` when there is no lidar."""

    def __init__(
        self,
        particles: ParticleFilter,
        rng: np.random.Generator,
        start: Gaussian | None,
        region: Region,
        calibrated_state: GaussianState,
    ) -> None:
        """Start at `start`, whose covariance is zero if it is unknown, or else search `region`."""
        self._particles = particles
        self._rng = rng
        self._display_rng = rng.spawn(1)[0]  # so that drawing the particles does not change the estimates
        self._state = extend_state(calibrated_state)  # gives new tracks their calibration and latency
        self._calibration = calibrated_state.calibration
        self._now = OdometrySnapshot()
        self._fusion = MeasurementFusion(rng)
        self._window = MeasurementWindow()
        self._gate = MotionGate()  # for the window and the search; the tracks use every reading
        self._tracks: list[Track] = []  # heaviest first
        self._search = None if start else PoseSearch(particles, self._window, rng, region)
        self._status: Status = "ambiguous"
        self._belief: Belief | None = None
        self._monitor = InlierMonitor(needs_verification=start is not None)
        self._last_consistent_time = 0.0  # when the kidnap probability was last below SEARCH_PROBABILITY
        self._local_probability = LOCAL_PROBABILITY_AT_START
        self._confirmed = ConfirmedPose()
        self._heading: TrustedHeading | None = None
        if particles.params.heading_source != "filter":
            self._heading = TrustedHeading((start.pose if start else region.center).yaw)
        self._push_monitor: PushMonitor | None = None  # from the first `tracking` of the current tracks
        self._wall_monitor = WallMonitor()
        self._lift_monitor = LiftMonitor(self._confirmed, self._heading is not None)
        self._range_sensors: set[str] = set()
        self._profile = create_tracking_profile(0, self._heading is not None, particles.grid.scale)
        self._last_branching = self._now
        if start:
            priors = create_start_priors(start, particles.grid.scale)
            self._tracks = [self._create_track(priors, 1.0)]
            self._confirmed.set_estimate(Gaussian(start.pose, self._tracks[0].summary.covariance), self._now)

    @property
    def calibrated_state(self) -> GaussianState:
        self._save_calibration()
        return GaussianState(*self._state.copy_block(ROBOT))

    def predict(self, step: Pose, seconds: float) -> None:
        self._belief = None
        calibrated_step = self._calibration.correct_step(step)
        self._now = self._now.advance_by(calibrated_step, seconds)
        self._fusion.update_twist(step, seconds, self._tracks)
        if self._heading:
            self._heading.yaw = wrap_angle(self._heading.yaw + step.yaw)
        if self._search:
            self._search.predict(calibrated_step)
        noise = self._branch_events()
        for track in self._tracks:
            track.filter.predict(to_float_tuple(step), noise, seconds)

    def correct(self, reading: Reading, model: SensorModel[Any]) -> None:
        if isinstance(reading, Range) and reading.sensor not in self._range_sensors:
            self._register_range_sensor(reading.sensor)
        fit = self._correct_tracks(reading, model) if self._tracks else None
        kidnap_probability = self._resolve_lift(self._rank_tracks())
        if kidnap_probability < SEARCH_PROBABILITY:
            self._last_consistent_time = self._now.time_s
        if kidnap_probability < RECORDING_PROBABILITY:
            self._search = None
            self._window.clear_readings()
        else:
            fit = self._update_search(reading, model, kidnap_probability, fit)
        self._update_monitors(reading, model, fit)
        if self._status != "tracking":
            self._reject_jump()
        self._belief = self._compute_belief()

    def request_update(self) -> None:
        """Treat the next reading of each sensor as a new view."""
        self._gate = MotionGate()

    def report_heading_step(self, step: HeadingStep) -> None:
        """Model both causes of `step`: the tracks assume a gyro reset, and a search assumes a kidnap with a turn."""
        if step.is_onto_zero:
            self._confirmed.kidnap_rotation = step.angle
        else:
            if not step.is_applied:
                self.predict(Pose(yaw=step.angle), 0.0)
            for track in self._tracks:
                track.filter.rotate_in_place(-step.angle)
        for track in self._tracks:
            track.filter.add_unlocalized(GYRO_RESET_ODDS if step.is_onto_zero else GYRO_STEP_ODDS)
        self._window.clear_readings()
        self._fusion.reset_twist()
        self._save_calibration()
        self._status = "ambiguous"
        self._push_monitor = None  # the tracks no longer follow the odometry's heading

    def get_belief(self) -> Belief:
        if not self._belief:
            self._rank_tracks()
            self._belief = self._compute_belief()
        return self._belief

    def get_particles(self) -> tuple[Array, Array]:
        """Return (3, N) poses and (N,) weights: the search's particles, or else samples of the tracks."""
        if self._search:
            return self._particles.get_current_particles()
        hypotheses = self.get_belief().hypotheses
        count = min(self._particles.params.min_particles, self._particles.params.max_particles)
        weights = np.array([hypothesis.weight for hypothesis in hypotheses]) + 1e-9
        counts = self._display_rng.multinomial(count, weights / weights.sum()).tolist()
        samples = [
            sample_gaussian(Gaussian(pose, covariance), sample_count, self._display_rng)
            for (pose, covariance, _), sample_count in zip(hypotheses, counts, strict=True)
        ]
        return np.hstack(samples), np.full(count, 1 / count)

    def _branch_events(self) -> Array:
        """Branch the tracks if it is due, and return the odometry's (3, 3) noise since the last time, or else zero.

        The noise and the events' probabilities grow linearly, so several steps can share this work.
        """
        previous = self._last_branching
        elapsed_s = self._now.time_s - previous.time_s
        path_length = self._now.path_length - previous.path_length
        if elapsed_s < BRANCH_PERIOD_S and path_length < BRANCH_DISTANCE_M:
            return _ZERO_NOISE
        self._last_branching = self._now
        is_stationary = path_length < STATIONARY_SPEED * elapsed_s
        disturbances = self._profile.stationary_disturbances if is_stationary else self._profile.disturbances
        for track in self._tracks:
            track.filter.branch_events(disturbances, elapsed_s)
        motion = previous.odometry.to(self._now.odometry)
        return CALIBRATED_VARIANCE_FRACTION * self._particles.motion.compute_covariance(motion)

    def _register_range_sensor(self, sensor: str) -> None:
        sensors = self._range_sensors
        if len(sensors) < MAX_SENSORS:
            sensors.add(sensor)
            self._wall_monitor = WallMonitor()
            self._profile = create_tracking_profile(len(sensors), self._heading is not None, self._particles.grid.scale)

    def _accept_view(self, reading: Reading) -> bool:
        params = self._particles.params
        min_distance = params.update_min_d or 0.0
        return self._gate.accept_reading(reading.sensor, self._now.odometry, min_distance, params.update_min_a)

    def _correct_tracks(self, reading: Reading, model: SensorModel[Any]) -> float | None:
        if isinstance(reading, Range) and type(model) is RangeSensorModel:
            return self._fusion.fuse_range(self._tracks, reading, model, self._now)
        novelty = self._fusion.compute_novelty(reading, self._now, self._particles.params)
        if isinstance(reading, Landmarks) and type(model) is LandmarkModel:
            return self._fusion.fuse_landmarks(self._tracks, reading, model, novelty)
        return self._fusion.fuse_likelihood(self._tracks, reading, model, novelty)

    def _rank_tracks(self) -> float:
        """Update the tracks' summaries and weights, and return the probability that the robot is on none of them."""
        tracks = self._tracks
        for track in tracks:
            track.update_summary(self._profile.mode_radius)
        if len(tracks) == 1:
            tracks[0].log_weight = 0.0
            return tracks[0].kidnap_probability
        if not tracks:
            return 1.0
        self._tracks = reduce_tracks(tracks, self._profile.mode_radius)
        return sum(math.exp(track.log_weight) * track.kidnap_probability for track in self._tracks)

    def _resolve_lift(self, kidnap_probability: float) -> float:
        """Continue with one track if a lift explains it, and return the updated `kidnap_probability`."""
        tracks = self._tracks
        monitor = self._lift_monitor
        is_search_imminent = kidnap_probability >= SEARCH_PROBABILITY
        if len(tracks) == 1 and is_search_imminent and monitor.is_lift_negligible(tracks[0], self._now, self._profile):
            tracks[0].filter.accept_lift()
            return self._rank_tracks()
        if len(tracks) > 1 and (
            track := monitor.select_lifted_track(tracks, self._now, self._profile, self._particles.grid.free_area)
        ):
            self._tracks = [track]
            return self._rank_tracks()
        return kidnap_probability

    def _reject_jump(self) -> None:
        """Treat the track that is about to be confirmed as kidnapped if it has jumped away from dead reckoning.

        After a kidnap, pushes and wheel slip can lead a track to a symmetric pose.
        """
        if not self._push_monitor or self._compute_support() < self._profile.thresholds.enter_tracking:
            return
        if self._lift_monitor.has_track_jumped(self._tracks[0], self._now):
            self._tracks[0].filter.declare_lift()
            self._rank_tracks()

    def _update_monitors(self, reading: Reading, model: SensorModel[Any], fit: float | None) -> None:
        if fit is not None:
            self._monitor.record_fit(reading, fit, self._now.time_s)
        is_inlier = fit is not None and fit > MIN_INLIER_FIT
        if len(self._range_sensors) < REDUNDANT_SENSOR_COUNT:
            self._check_walls(reading, model, is_inlier)
        self._check_push(reading, is_inlier)

    def _check_walls(self, reading: Reading, model: SensorModel[Any], is_inlier: bool) -> None:
        if isinstance(reading, Range) and isinstance(model, RangeSensorModel):
            if self._tracks:
                self._wall_monitor.record_reading(self._tracks[0].summary.pose, reading, model, is_inlier)
        elif is_inlier:
            self._wall_monitor.record_position_inlier()

    def _check_push(self, reading: Reading, is_inlier: bool) -> None:
        if not self._tracks:
            return
        pose = self._tracks[0].summary.pose
        if not isinstance(reading, Range):
            if is_inlier:  # an obstacle cannot cause a landmark or fix inlier
                self._push_monitor = None
        elif self._push_monitor:
            inlier = reading if is_inlier and reading.range < reading.range_max else None
            self._push_monitor.record_estimate(pose, self._now, inlier)
        elif self._status == "tracking":
            self._push_monitor = PushMonitor(pose, self._now)

    def _has_fitting_track(self) -> bool:
        """Return whether a track, if only after a lift, explains the readings and so has the best estimate."""
        return bool(self._tracks) and self._tracks[0].support > MAJORITY

    def _update_search(
        self, reading: Reading, model: SensorModel[Any], kidnap_probability: float, track_fit: float | None
    ) -> float | None:
        """Record `reading`, and start or correct the search. Return its fit, or `track_fit` if there is no search."""
        is_new_view = self._accept_view(reading)
        self._window.add_reading(reading, model, is_new_view, self._now)
        if not self._search and self._now.time_s - self._last_consistent_time >= SEARCH_DELAY_S:
            self._start_search()
            is_new_view = True
        if not self._search:
            return track_fit
        if kidnap_probability > DISCARD_PROBABILITY and not self._has_fitting_track():
            self._tracks = []
        return self._correct_search(self._search, reading, model, is_new_view)

    def _start_search(self) -> None:
        """Spread the particles around the confirmed pose. Without `global_search`, they start from there."""
        previous = self._confirmed.predict_kidnap_origin(self._now)
        pose = previous.pose if previous else self._tracks[0].summary.pose
        spread = Gaussian.from_std(pose, PUSH_STD_M * self._particles.grid.scale, PUSH_YAW_STD_RAD)
        self._particles.inject_particles([Hypothesis(*spread, 1.0)], 1.0)
        self._search = PoseSearch(self._particles, self._window, self._rng, UNBOUNDED_REGION)

    def _correct_search(
        self, search: PoseSearch, reading: Reading, model: SensorModel[Any], is_new_view: bool
    ) -> float | None:
        novelty = self._fusion.compute_novelty(reading, self._now, self._particles.params)
        fit = search.weigh_particles(reading, model, is_new_view, novelty, self._now)
        is_needed = not self._tracks or self._last_consistent_time < self._now.time_s
        if not (is_needed and search.is_due(self._now.time_s)):
            return fit
        previous = self._confirmed.predict_kidnap_origin(self._now)
        if clusters := search.search_poses(self._now, previous, self._local_probability):
            self._tracks = [
                self._create_track(
                    [(Gaussian(pose, 2 * covariance + _SEARCH_COVARIANCE), 1.0)], weight**WEIGHT_EXPONENT
                )
                for pose, covariance, weight in clusters
            ]
            self._search = None
            self._push_monitor = None
            self._wall_monitor = WallMonitor()
            self._monitor = InlierMonitor(needs_verification=False, mean_fit=self._monitor.mean_fit)
            self._last_consistent_time = self._now.time_s
            self._window.clear_readings()
            self._rank_tracks()
        return fit

    def _create_track(self, priors: list[tuple[Gaussian, float]], weight: float) -> Track:
        states = [(self._state.reset_pose(prior), probability) for prior, probability in priors]
        gaussian_sum = GaussianSumFilter(states, NEW_TRACK_ODDS, self._heading is not None)
        return Track(gaussian_sum, weight, self._profile.mode_radius)

    def _save_calibration(self) -> None:
        if self._status == "tracking" and self._tracks:
            self._state = self._tracks[0].filter.get_heaviest_state()

    def _compute_belief(self) -> Belief:
        """Return the belief, and update the status and the confirmed pose."""
        grid = self._particles.grid
        thresholds = self._profile.thresholds
        support = self._compute_support()
        if support:
            summary = self._tracks[0].summary
            status = compute_status(
                support, 1.0, summary.covariance, thresholds, previous=self._status, scale=grid.scale
            )
            if summary.clipped_std > self._profile.max_clipped_std:
                status = "ambiguous"
        else:
            status = "lost" if self._search and self._monitor.has_timed_out(self._now.time_s) else "ambiguous"
        if status != "tracking":
            self._save_calibration()
        self._status = status
        fit = self._monitor.mean_fit

        if status == "tracking":
            pose, covariance = estimate = self._confirm_pose(summary)
            hypothesis = Hypothesis(pose, covariance, 1.0)
            return Belief(pose, covariance, status, fit, (hypothesis,), estimate, self._calibration)
        if self._confirmed.estimate and support >= thresholds.enter_tracking:  # only its covariance is too large
            self._confirm_pose(summary)
        confirmed = self._confirmed.predict_pose(self._now)
        confirmed = confirmed and self._apply_trusted_heading(confirmed)
        hypotheses = self._list_hypotheses()
        pose = hypotheses[0].pose
        estimate = self._apply_trusted_heading(
            Gaussian(pose, compute_mixture_covariance(pose, hypotheses, grid.free_area))
        )
        return Belief(*estimate, status, fit, tuple(hypotheses), confirmed, self._calibration)

    def _confirm_pose(self, summary: MixtureSummary) -> Gaussian:
        """Make the summary's pose the confirmed one, and return it as it is to be reported."""
        estimate = Gaussian(summary.pose, summary.covariance)
        self._confirmed.set_estimate(estimate, self._now)
        self._calibration = summary.calibration
        self._local_probability = LOCAL_PROBABILITY_AFTER_KIDNAP
        if not self._heading:
            return estimate
        self._heading.verify_heading(estimate)
        return self._heading.apply_heading(estimate)

    def _list_hypotheses(self) -> list[Hypothesis]:
        if self._search and not self._has_fitting_track():
            clusters = self._particles.get_hypotheses()
        else:
            clusters = [track.create_hypothesis() for track in self._tracks]
        return [Hypothesis(pose, covariance + _CLUTTER_COVARIANCE, weight) for pose, covariance, weight in clusters]

    def _compute_support(self) -> float:
        """Return the probability that the best estimate is right, or 0 if the readings have not verified it."""
        if self._search or self._wall_monitor.needs_second_wall or not self._monitor.is_verified(self._now.time_s):
            return 0.0
        if self._push_monitor and self._push_monitor.has_unproven_push:
            return 0.0
        best = self._tracks[0]
        return math.exp(best.log_weight) * best.support if best.kidnap_probability < MAJORITY else 0.0

    def _apply_trusted_heading(self, estimate: Gaussian) -> Gaussian:
        return self._heading.apply_heading(estimate) if self._heading else estimate
