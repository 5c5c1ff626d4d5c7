"""Basic Monte Carlo localization (Probabilistic Robotics, table 8.2), on which the presets are built."""

import math
from dataclasses import replace

import numpy as np

from mcl_py.events import ORIGIN, Belief, Calibration, Hypothesis, Landmarks, PoseFix, Range, Reading, Scan
from mcl_py.filters.particle_filter import BIN_SIZE_M, MAX_CLUSTER_COUNT
from mcl_py.filters.particle_set import ParticleSet, compose_poses
from mcl_py.filters.resampling import resample_multinomial, resample_systematic
from mcl_py.geometry import Array, Gaussian, Pose, apply_covariance_floor, sample_gaussian, wrap_angle
from mcl_py.localization.status import StatusThresholds, compute_status
from mcl_py.maps.grid import Grid
from mcl_py.models.custom import ModelOwner
from mcl_py.models.landmark import LandmarkModel
from mcl_py.models.lidar import create_lidar_model
from mcl_py.models.pose_fix import PoseFixModel
from mcl_py.models.textbook import TextbookRangeModel, create_textbook_motion_model
from mcl_py.params import Params
from mcl_py.params.derived import resolve_defaults

READING_TIMEOUT_S = 0.25  # an older reading is no longer weighed
_ROUNDING_TOLERANCE = 1e-6  # for comparing sums of floats


class TextbookFilter(ModelOwner):
    """A `Localizer` for any sensor. Its status depends only on the covariance, so it can track a wrong pose."""

    def __init__(self, grid: Grid, params: Params) -> None:
        super().__init__()
        self._grid = grid
        self._seed = resolve_defaults(params).random_seed
        self._rng = np.random.default_rng(self._seed)
        self._heading = 0.0  # from odometry; unused if `heading_source` is "filter"
        self.configure(params)
        self.reset(params.start)

    def configure(self, params: Params) -> None:
        self.params = replace(params, random_seed=self._seed)
        self._update_motion_model()
        self._built_in_models |= {
            Scan: create_lidar_model(self._grid, params),
            Range: TextbookRangeModel(self._grid, params),
            Landmarks: LandmarkModel(self._grid.landmarks, params),
            PoseFix: PoseFixModel(),
        }
        self._status_thresholds = StatusThresholds(max_position_std_m=params.plain_sure_spread)

    def set_map(self, grid: Grid) -> None:
        grid.require_free_cell()
        self._grid = grid
        self.configure(self.params)

    def reset(self, start: Gaussian | None) -> None:
        params = self.params
        if start:
            self._heading = start.pose.yaw
        self._is_confirmed = start is not None and start.covariance[:2, :2].trace() < self._grid.free_area
        if start and self._is_confirmed:
            floor = Gaussian.from_std(ORIGIN, params.plain_start_std, params.plain_start_yaw_std).covariance
            prior = Gaussian(start.pose, apply_covariance_floor(start.covariance, floor))
            self._set_particles(ParticleSet(sample_gaussian(prior, params.max_particles, self._rng)))
        else:
            self._scatter_particles()
        self._latest_readings: dict[str, tuple[float, Reading]] = {}  # by sensor, with the time of each
        self._pending_motion = ORIGIN  # since the last update
        self._fit = 0.0
        self._time_s = 0.0
        self._next_update_s = 0.0
        self._last_update_s = 0.0
        self._update_estimate()

    def request_update(self) -> None:
        self._next_update_s = self._time_s

    def predict(self, step: Pose, seconds: float) -> None:
        step = self._motion_model.compute_mean(step)
        self._pending_motion = self._pending_motion @ step
        self._time_s += seconds
        self._heading = wrap_angle(self._heading + step.yaw)

    def correct(self, reading: Reading) -> None:
        """Store the reading, and update the filter at `plain_rate` with the latest reading of each sensor."""
        self._get_sensor_model(reading)  # raises an error for an unknown type of reading, before it is stored
        self._latest_readings[reading.sensor] = self._time_s, reading
        if self._time_s + _ROUNDING_TOLERANCE >= self._next_update_s:
            period = 1 / self.params.plain_rate
            is_on_schedule = self._time_s - self._next_update_s < period / 2
            self._next_update_s = (self._next_update_s if is_on_schedule else self._time_s) + period
            self._update_filter()

    def get_belief(self) -> Belief:
        hypotheses = tuple(each._replace(pose=each.pose @ self._pending_motion) for each in self._hypotheses)
        pose, covariance, _ = hypotheses[0]
        confirmed = Gaussian(pose, covariance) if self._is_confirmed else None
        return Belief(pose, covariance, self._status, self._fit, hypotheses, confirmed, Calibration())

    def cloud(self) -> tuple[Array, Array]:
        return compose_poses(self._particles.poses, self._pending_motion), self._particles.weights

    def _update_motion_model(self) -> None:
        self._motion_model = self.motion_model or create_textbook_motion_model(self.params, self._grid.scale)

    def _update_filter(self) -> None:
        """Predict, weigh, resample and estimate."""
        is_turning_fast = self._is_turning_fast()
        self._discard_expired_readings()
        self._predict_particles()
        if self._latest_readings and not is_turning_fast:
            max_likelihood = self._weigh_particles()
            if max_likelihood < self.params.plain_rescatter_below:
                self._scatter_particles()
            elif max_likelihood >= self.params.plain_resample_min_weight and self._needs_resampling():
                self._resample_particles()
        self._update_estimate()

    def _is_turning_fast(self) -> bool:
        max_rotation = self.params.plain_skip_turn_rate * (self._time_s - self._last_update_s)
        return 0 < max_rotation < abs(self._pending_motion.yaw)

    def _discard_expired_readings(self) -> None:
        oldest_s = self._time_s - READING_TIMEOUT_S
        self._latest_readings = {name: entry for name, entry in self._latest_readings.items() if entry[0] >= oldest_s}

    def _predict_particles(self) -> None:
        poses = self._particles.poses
        self._motion_model.sample_motion(poses, self._pending_motion, self._rng)
        self._distance_since_resampling += self._pending_motion.length
        self._time_since_resampling += self._time_s - self._last_update_s
        self._pending_motion = ORIGIN
        self._last_update_s = self._time_s
        if self.params.plain_redraw_outside and (outside := self._grid.get_clearance(poses[0], poses[1]) == 0).any():
            poses[:, outside] = self._grid.sample_free(int(outside.sum()), self._rng)
        self._apply_known_coordinates(poses)

    def _weigh_particles(self) -> float:
        """Weigh by the product of the latest readings' likelihoods. Return the highest such product."""
        particles = self._particles
        readings = [reading for _, reading in self._latest_readings.values()]
        log_likelihoods = np.sum(
            [self.models[type(each)].log_likelihood(particles.poses, each) for each in readings], 0
        )
        self._fit = min(particles.compute_mean_likelihood(log_likelihoods, 1 / len(readings)), 1.0)
        if self.params.plain_weight_floor:
            log_likelihoods = np.logaddexp(log_likelihoods, math.log(self.params.plain_weight_floor))
        particles.weigh_particles(log_likelihoods)
        return math.exp(log_likelihoods.max())

    def _needs_resampling(self) -> bool:
        params = self.params
        return (
            self._particles.needs_resampling(params.resample_threshold * (1 + _ROUNDING_TOLERANCE))
            or 0 < params.plain_resample_distance <= self._distance_since_resampling
            or 0 < params.plain_resample_period <= self._time_since_resampling + _ROUNDING_TOLERANCE
        )

    def _resample_particles(self) -> None:
        params = self.params
        resampler = resample_multinomial if params.plain_resampler == "multinomial" else resample_systematic
        particles, _ = self._particles.resample_particles(self._rng, params.max_particles, resampler)
        if params.plain_jitter:
            particles.poses[:2] += self._rng.normal(0, params.plain_jitter, (2, len(particles)))
        self._set_particles(particles)

    def _scatter_particles(self) -> None:
        """Replace all particles with uniform samples of the free space."""
        self._set_particles(ParticleSet(self._grid.sample_free(self.params.max_particles, self._rng)))

    def _set_particles(self, particles: ParticleSet) -> None:
        self._apply_known_coordinates(particles.poses)
        self._particles = particles
        self._distance_since_resampling = 0.0
        self._time_since_resampling = 0.0

    def _apply_known_coordinates(self, poses: Array) -> None:
        """Overwrite the rows of (3, N) `poses` that are given rather than estimated."""
        if self.params.heading_source != "filter":
            poses[2] = self._heading
        if self.params.plain_known_x is not None:
            poses[0] = self.params.plain_known_x

    def _update_estimate(self) -> None:
        if self.params.plain_estimate == "cloud":
            self._hypotheses = [Hypothesis(*self._particles.compute_mean(), 1.0)]
        else:
            self._hypotheses, _ = self._particles.find_clusters(BIN_SIZE_M * self._grid.scale, MAX_CLUSTER_COUNT)
        # This filter never tests whether the readings fit, so any recent reading is full support, and it is never lost.
        support = float(bool(self._latest_readings))
        self._status = compute_status(support, 1.0, self._hypotheses[0].covariance, self._status_thresholds)
        self._is_confirmed |= self._status == "tracking"
