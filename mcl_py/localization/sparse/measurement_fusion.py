"""The correction of tracks by each type of reading."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mcl_py.events import MAX_SENSORS, NO_ID, Landmarks, PoseFix, Range, Reading
from mcl_py.filters.motion_gate import NoveltyTracker
from mcl_py.filters.statistical_linearization import linearize_likelihood
from mcl_py.geometry import Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.gaussian_sum_rows import linearize_observations
from mcl_py.kernels.landmark import ANY_LANDMARK
from mcl_py.localization.sparse.inlier_monitor import MIN_INLIER_FIT
from mcl_py.localization.sparse.measurement_window import OdometrySnapshot
from mcl_py.localization.sparse.track import Track
from mcl_py.models.base import SensorModel
from mcl_py.models.landmark import LandmarkModel
from mcl_py.models.range_sensor import RangeSensorModel
from mcl_py.params import Params

FIXES_PER_VIEW = 40  # that count as independent; a camera repeats its errors, and gets one
LANDMARK_OUTLIER_DENSITY = 0.001  # per standard deviation
MIN_TWIST_WINDOW_S = 0.02
FIRST_READING_AGE_S = 1e3  # so long ago that any obstacle may have entered the beam


class MeasurementFusion:
    """Holds what all tracks share: each sensor's previous reading, and the base's velocity."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._novelty = NoveltyTracker()
        self._novelty_snapshot = OdometrySnapshot()
        self._twist = (0.0, 0.0, 0.0)
        self._range_sensors: dict[str, tuple[int, Pose, float]] = {}  # index, and the last odometry pose and time
        self._last_outlier_landmarks: list[int] = []

    def update_twist(self, step: Pose, seconds: float, tracks: Sequence[Track]) -> None:
        """Average the velocity over the latency. An exponential window of half that length has the same centroid."""
        window = max(tracks[0].summary.latency if tracks else 0.0, MIN_TWIST_WINDOW_S) / 2
        decay = math.exp(-seconds / window)
        gain = (1 - decay) / seconds if seconds else 1 / window
        vx, vy, turn_rate = self._twist
        self._twist = decay * vx + gain * step.x, decay * vy + gain * step.y, decay * turn_rate + gain * step.yaw

    def reset_twist(self) -> None:
        self._twist = (0.0, 0.0, 0.0)

    def compute_novelty(self, reading: Reading, now: OdometrySnapshot, params: Params) -> float:
        """Return the fraction of an independent observation that `reading` is worth. Call it once per reading."""
        previous, self._novelty_snapshot = self._novelty_snapshot, now
        self._novelty.add_motion(previous.odometry.to(now.odometry), now.time_s - previous.time_s)
        if isinstance(reading, Landmarks):
            return float(self._novelty.compute_observation_novelties(reading, params).max(initial=1e-3))
        return self._novelty.compute_novelty(reading.sensor, NO_ID, params)

    def fuse_range(
        self, tracks: Sequence[Track], reading: Range, model: RangeSensorModel, now: OdometrySnapshot
    ) -> float | None:
        """Correct the tracks. Return the best fit to the map, from 0 to 1, or None if the reading is invalid."""
        measured = model.get_measured_range(reading)
        if math.isnan(measured):
            return None
        sensors = self._range_sensors
        sensor_pose = now.odometry @ reading.mount
        if reading.sensor not in sensors:
            if len(sensors) == MAX_SENSORS:
                sensors.clear()
            sensors[reading.sensor] = len(sensors), sensor_pose, now.time_s - FIRST_READING_AGE_S
        index, previous_pose, previous_time = sensors[reading.sensor]
        sensors[reading.sensor] = index, sensor_pose, now.time_s
        motion = previous_pose.to(sensor_pose)
        beam = (measured, model.get_range_limit(reading), *model.noise, *motion, now.time_s - previous_time)
        best_fit = 0.0
        for track in tracks:
            fit, probability = track.filter.correct_by_range(
                index, beam, self._twist, lambda poses: model.compute_expected_ranges(poses, reading)
            )
            track.record_fit(fit)
            best_fit = max(best_fit, fit * probability)
        return best_fit

    def fuse_landmarks(
        self, tracks: Sequence[Track], reading: Landmarks, model: LandmarkModel, novelty: float
    ) -> float | None:
        """As `fuse_range`."""
        observations, landmarks = model.select_observations(reading)
        if not len(observations):
            return None
        is_repeated = len(landmarks) == 1 and landmarks.tolist() == self._last_outlier_landmarks
        mount = to_float_tuple(reading.mount)
        best_fit = 0.0
        for track in tracks:
            pose, covariance = track.filter.compute_gaussian()
            rows = linearize_observations(np.array(pose), covariance, mount, model.positions, observations, landmarks)
            fits = sorted(track.filter.correct_by_rows(rows, pose, LANDMARK_OUTLIER_DENSITY, novelty).tolist())
            fit = fits[-2] if len(fits) > len(landmarks) else fits[-1]  # an inlier in both range and bearing suffices
            _record_fit(track, reading.sensor, fit, is_repeated, is_unique=bool((landmarks != ANY_LANDMARK).all()))
            best_fit = max(best_fit, fit)
        if best_fit <= MIN_INLIER_FIT:
            self._last_outlier_landmarks = landmarks.tolist()
        return best_fit

    def fuse_likelihood(
        self, tracks: Sequence[Track], reading: Reading, model: SensorModel[Any], novelty: float
    ) -> float:
        """As `fuse_range`, for any sensor model."""
        best_fit = 0.0
        for track in tracks:
            prior = track.filter.compute_gaussian()
            rows, log_likelihood = linearize_likelihood(
                prior, lambda poses: model.log_likelihood(poses, reading), self._rng
            )
            row_array = np.array(rows).reshape(-1, 5)
            track.filter.correct_by_rows(row_array, prior.pose, 1e-30, min(FIXES_PER_VIEW * novelty, 1.0))
            fit = math.exp(min(log_likelihood, 0.0) / 2)
            _record_fit(track, reading.sensor, fit, is_repeated=False, is_unique=isinstance(reading, PoseFix))
            best_fit = max(best_fit, fit)
        return best_fit


def _record_fit(track: Track, sensor: str, fit: float, is_repeated: bool, is_unique: bool) -> None:
    track.record_fit(max(fit, 1e-3))
    if fit > MIN_INLIER_FIT:
        track.record_inlier(sensor)
        track.filter.confirm_location(is_unique)
    else:
        track.record_outlier(sensor, is_repeated)
