"""Lidar odometry: scan matching against a rolling local map, fused with wheel odometry."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mcl_py.events import MAX_SENSORS, ORIGIN, Calibration
from mcl_py.filters.gaussian_state import CALIBRATION, POSE, GaussianState
from mcl_py.filters.motion_gate import MotionGate
from mcl_py.geometry import Array, Gaussian, Pose, compute_pose_difference
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.odometry_fusion import (
    MATCH_VARIANCES,
    anchor_state,
    compute_step_covariance,
    exchange_prior,
    predict_priors,
)
from mcl_py.matching.kidnap_detector import KidnapDetector
from mcl_py.matching.local_map import LocalMap, ScanMatch
from mcl_py.matching.preprocessing import PreprocessedScan
from mcl_py.matching.stall_detector import StallDetector
from mcl_py.models.motion import CALIBRATED_VARIANCE_FRACTION, MotionModel

KEYFRAME_DISTANCE = 2.0  # surfel spacings
KEYFRAME_ANGLE_RAD = 0.3
KEYFRAME_MIN_OVERLAP = 0.7  # a scan that shows this little of the local map is inserted at once
SLIP_LOG_ODDS = -4.0  # that the wheels start to slip; a slip then goes on with even odds
SUSPECT_LOG_ODDS = 3.0  # for the wheels, below which a match is repeated with possible people discounted
STATIC_OBSERVATION_COUNT = 8  # from which a near surface is not a person
SLIP_STD = 0.06  # metres and radians by which a slip may change a step, in addition to SLIP_FRACTION
SLIP_FRACTION = 0.15  # of the step
MAX_SLIP_STD_COUNT = 4.0
MAX_SIDESLIP_FRACTION = 0.2  # of a step's forward component; a larger lateral one is real motion
STATIC_SCENE_OVERLAP = 0.9
JUMP_KIDNAP_PROBABILITY = 0.45  # of a match beyond that: it may be perceptual aliasing, or a violent push
MAX_VELOCITY_AGE_S = 0.5  # for which the last velocity predicts the motion of a robot whose wheels slip
VELOCITY_SMOOTHING_S = 0.25  # time constant; jitter in the stamps makes one step's velocity too noisy to bridge a gap
CORRELATION_DISTANCE_M = 1.0  # of unconstrained travel, at which the calibration's error equals the wheels' noise
MAX_UNOBSERVED_FRACTION = 0.9  # of the prior's variance along one axis, for a step to count as constrained
UNMEASURED_SPEED_STD = 0.5  # m/s and rad/s; the error of the predicted velocity of a robot without wheels
MAX_UNMEASURED_STD = 2.0  # metres and radians, of one step
MIN_STOP_OVERLAP_GAIN = 0.02  # by which a stop or the wheels must explain a scan better than the last velocity
RETRY_COST = 0.07  # in overlap less conflict, by which a match from another start must be better, and more if far off
RETRY_SURFEL_COUNT = 48
MAX_SEARCH_RADIUS = 5.0  # surfel spacings
MAX_PARKED_STEP = 0.001  # metres plus radians
MAX_PARKED_SPEED = 0.1  # metres plus radians per second, which covers the noise of a match

_STALL_INFORMATION = np.eye(3) / SLIP_STD**2
_RETRY_OFFSETS = [Pose(0.0, 0.0, yaw) for yaw in (0.12, -0.12, 0.25, -0.25, 0.4, -0.4)]
_RETRY_OFFSETS += [Pose(x, 0.0, 0.0) for x in (0.3, -0.3)]


class MotionStep(NamedTuple):
    """The motion of the base since the previous step, in the frame in which it began."""

    step: Pose
    covariance: Array  # (3, 3); the errors of consecutive steps may be added as if they were independent
    kidnap_probability: float = 0.0  # that the robot was also carried away, which `step` does not include
    overlap: float = 0.0  # the fraction of the scan that lies on the local map
    is_constrained: bool = False  # whether the scan determined both axes of the translation


def _split_sideslip(step: Pose) -> tuple[Pose, float]:
    """Return `step` as a circular arc and its lateral deviation from that, or unchanged with 0 if it is no arc.

    A small deviation is noise. Linearizing about it would correlate the Jacobians and the noise with the innovation
    (errors in variables), which biases the distance scale and every unconstrained step low.
    """
    x, y, yaw = step
    sideslip = y - x * yaw / 2
    return (Pose(x, y - sideslip, yaw), sideslip) if abs(sideslip) < MAX_SIDESLIP_FRACTION * abs(x) else (step, 0.0)


class LidarOdometry:
    """Call `predict` with each step of the wheels, and `correct` with each scan.

    The scans determine the motion wherever they constrain it, and the wheels elsewhere. While the two agree, the
    wheels' calibration is estimated in the same Kalman state as the pose. After a scan whose `has_wheels` is false,
    the steps count only as a prediction, and the covariance of an unconstrained direction grows with time.
    """

    def __init__(self, motion_model: MotionModel, spacing: float, state: GaussianState) -> None:
        """`state` supplies the calibration. The pose starts at the origin of the local map's frame."""
        self.motion_model = motion_model
        self.local_map = LocalMap(spacing)
        self._state = state.reset_pose(Gaussian(ORIGIN, np.diag(MATCH_VARIANCES)))  # a copy, modified in place
        self.calibration = state.calibration
        self.pose = ORIGIN
        self.odometer = 0.0  # metres
        self.is_slipping = False
        self.last_motion = MotionStep(ORIGIN, np.zeros((3, 3)))  # the last result of `correct`
        # The pose's two priors at the current scan, and its posterior if the wheels have not slipped.
        self._wheel_covariance, self._slip_covariance, self._slip_information, self._posterior = np.empty((4, 3, 3))
        self._posterior_mean = np.empty(3)
        self._predicted = self._state.mean[POSE]  # a view; between `_predict_priors` and `_finish_step`
        self._wheel_step = ORIGIN  # since the last scan
        self._elapsed = 0.0
        self._velocity = ORIGIN
        self._smoothed_velocity = ORIGIN
        self._unconstrained_distance = 0.0
        self._unconstrained_count = 0  # of consecutive steps
        self._has_wheels = True
        self._stall = StallDetector()
        self._keyframe_gate = MotionGate()
        self._get_detector = lru_cache(MAX_SENSORS)(lambda sensor: KidnapDetector(spacing))

    @property
    def state(self) -> GaussianState:
        """A copy of the pose and the calibration at the last scan."""
        return GaussianState(self._state.mean.copy(), self._state.covariance.copy())

    @property
    def velocity(self) -> Pose:
        """The last step per second."""
        return self._velocity

    @property
    def pending_step(self) -> Pose:
        """The motion since the last scan, by the calibrated wheels."""
        return ORIGIN if self._wheel_step is ORIGIN else self.calibration.correct_step(self._wheel_step)

    @property
    def is_parked(self) -> bool:
        """Whether the last match and the wheels since then both show no motion."""
        if sum(map(abs, self._wheel_step)) > MAX_PARKED_STEP:
            return False
        return self._has_wheels and not self.is_slipping and sum(map(abs, self._velocity)) < MAX_PARKED_SPEED

    def skip_scan(self, sensor: str) -> None:
        """Call this instead of `correct` for a scan that shows that the robot still `is_parked`."""
        self._get_detector(sensor).add_conflict(0.0)
        self._elapsed = 0.0

    def predict(self, wheel_step: Pose, seconds: float) -> None:
        self._wheel_step = wheel_step if self._wheel_step is ORIGIN else self._wheel_step @ wheel_step
        self._elapsed += seconds

    def correct(self, scan: PreprocessedScan | None) -> MotionStep:
        """Return the motion since the last call. Without a scan, it is that of the wheels."""
        elapsed = self._elapsed
        is_stalled = scan is not None and scan.has_wheels and self._bridge_stall(scan)
        self._has_wheels = scan.has_wheels and not is_stalled if scan else self._has_wheels
        slip_mean = self._predict_priors()
        prior = self._wheel_covariance if self._has_wheels else self._slip_covariance
        if scan is None:
            self.last_motion = self._finish_step(self._predicted, prior, prior)
            return self.last_motion

        detector = self._get_detector(scan.sensor)
        match, conflict, slip_mean = self._match_scan(scan, slip_mean, detector)
        kidnap_probability = detector.compute_probability(conflict)
        posterior = self._posterior_mean, self._posterior
        priors = slip_mean, self._slip_information, self._predicted, prior
        log_odds = exchange_prior(*match[:2], *priors, *posterior)
        if log_odds < SUSPECT_LOG_ODDS and self._can_discount_people():
            # People who walk along with the robot may be all that constrains a corridor's axis, and look like a slip.
            match = self.local_map.match_scan(scan.surfels, match.pose, *priors[:2], 0.0, STATIC_OBSERVATION_COUNT)
            log_odds = exchange_prior(*match[:2], *priors, *posterior)
        was_slipping = self.is_slipping
        self.is_slipping = kidnap_probability < 0.5 and log_odds < (0.0 if was_slipping else SLIP_LOG_ODDS)
        if self.is_slipping and self._suspects_aliasing(match):
            kidnap_probability = max(kidnap_probability, JUMP_KIDNAP_PROBABILITY)
        if kidnap_probability >= 0.5:
            self.local_map.clear()
            motion = self._finish_step(self._predicted, prior, prior)
        elif self.is_slipping or not self._has_wheels:
            wheel_step = self.pose.to(self._state.pose)
            motion = self._finish_step(match.pose, match.covariance, self._slip_covariance)
            if self._has_wheels and not was_slipping:  # the match may be the wrong one, which only the map can show
                disagreement = compute_pose_difference(wheel_step, motion.step)
                motion.covariance[:] += np.outer(disagreement, disagreement)
        else:
            motion = self._finish_step(*posterior, prior, updates_calibration=True)

        if is_stalled:
            self._stall.record_stalled_step(motion.step, elapsed, motion.is_constrained)
        detector.add_scan(scan, self.pose, conflict)
        self._update_local_map(scan, match.overlap)
        self.last_motion = MotionStep(*motion[:2], kidnap_probability, match.overlap, motion.is_constrained)
        return self.last_motion

    def reset_calibration(self, calibration: Calibration, std: Array) -> None:
        """Restart the wheels' calibration from these values, unless it is fixed."""
        self._state.mean[:], self._state.covariance[:] = self._state.reset_calibration(calibration, std)
        self.calibration = self._state.calibration

    def _suspects_aliasing(self, match: ScanMatch) -> bool:
        """Return whether an apparent slip is too large for one, or has changed a scene in which nothing moved."""
        has_changed = self.last_motion.overlap > STATIC_SCENE_OVERLAP and match.overlap < KEYFRAME_MIN_OVERLAP
        return has_changed or self._compute_deviation(match.pose) > MAX_SLIP_STD_COUNT

    def _can_discount_people(self) -> bool:
        """Return whether the wheels are trusted, and scans are dense enough to observe a static surface repeatedly."""
        extent = self._wheel_step.length + abs(self._wheel_step.yaw)
        is_dense = self._elapsed < MAX_VELOCITY_AGE_S and extent < KEYFRAME_DISTANCE * self.local_map.spacing
        return is_dense and self._has_wheels and not self.is_slipping

    def _bridge_stall(self, scan: PreprocessedScan) -> bool:
        """Replace the step of stalled wheels with the last velocity, and return whether the stall continues."""
        stall = self._stall
        is_repeating = stall.suspects_stall(self._wheel_step, self._velocity) and self._elapsed < MAX_VELOCITY_AGE_S
        if not (is_repeating or stall.is_stalled):
            return False
        moved = self._extrapolate_pose()
        if stall.is_stalled and (not is_repeating or stall.has_timed_out):
            self._wheel_step = stall.end_stall(self._wheel_step) or self.pose.to(moved)
            return False
        if not stall.is_stalled and (
            self._measure_overlap(scan, self.pose) > self._measure_overlap(scan, moved) + MIN_STOP_OVERLAP_GAIN
        ):
            return False
        self._wheel_step = self.pose.to(moved)
        return True

    def _measure_overlap(self, scan: PreprocessedScan, pose: Pose) -> float:
        start = np.array(pose)
        return self.local_map.match_scan(scan.surfels, start, start, _STALL_INFORMATION, 0.0).overlap

    def _predict_priors(self) -> Array:
        """Advance the state by the wheels' step, and return the mean of the pose if they have slipped."""
        step, sideslip = _split_sideslip(self._wheel_step)
        if self._has_wheels:
            slip_std = SLIP_STD + SLIP_FRACTION * (step.length + abs(step.yaw))
        else:
            slip_std = min(max(UNMEASURED_SPEED_STD * self._elapsed, SLIP_STD), MAX_UNMEASURED_STD)
        predict_priors(
            *self._state,
            to_float_tuple(step),
            sideslip,
            to_float_tuple(self.motion_model.compute_std(step)),
            CALIBRATED_VARIANCE_FRACTION,
            slip_std**2,
            self._wheel_covariance,
            self._slip_covariance,
            self._slip_information,
        )
        if self._has_wheels and self.is_slipping and self._elapsed < MAX_VELOCITY_AGE_S:
            return np.array(self._extrapolate_pose())
        return self._predicted

    def _extrapolate_pose(self, velocity: Pose | None = None) -> Pose:
        vx, vy, turn_rate = velocity or self._velocity
        return self.pose @ Pose(vx * self._elapsed, vy * self._elapsed, turn_rate * self._elapsed)

    def _match_scan(
        self, scan: PreprocessedScan, mean: Array, detector: KidnapDetector
    ) -> tuple[ScanMatch, float, Array]:
        """Return the match with the local map, its conflict, and its prior mean, which differs after a retry."""
        local_map = self.local_map
        information = self._slip_information
        max_radius = MAX_SEARCH_RADIUS * local_map.spacing
        radius = min(0.7 * (self._wheel_step.length + abs(self._wheel_step.yaw)), max_radius)
        match = local_map.match_scan(scan.surfels, mean, mean, information, radius)
        if mean is not self._predicted:  # a slip must not continue only because it was predicted
            gripping = local_map.match_scan(scan.surfels, self._predicted, self._predicted, information, radius)
            if gripping.overlap > match.overlap + MIN_STOP_OVERLAP_GAIN:
                match, mean = gripping, self._predicted
        conflict = detector.compute_conflict(scan, Pose(*match.pose.tolist()), match.overlap)
        if not len(local_map) or not detector.is_unusual(conflict, match.overlap):
            return match, conflict, mean

        sample = scan.surfels[:: math.ceil(len(scan.surfels) / RETRY_SURFEL_COUNT)].copy()
        starts = [*self._list_predictions(), *(self._state.pose @ offset for offset in _RETRY_OFFSETS)]
        trials = [local_map.match_scan(sample, start, start, information, max_radius) for start in np.array(starts)]
        start = max(trials, key=lambda trial: trial.overlap).pose
        retry = local_map.match_scan(scan.surfels, start, start, information, 0.0)
        retry_conflict = detector.compute_conflict(scan, Pose(*retry.pose.tolist()), retry.overlap)
        deviation = self._compute_deviation(retry.pose)
        if retry.overlap - retry_conflict < match.overlap - conflict + RETRY_COST * (1 + math.log1p(deviation**2)):
            return match, conflict, mean
        return retry, retry_conflict, start

    def _list_predictions(self) -> list[Pose]:
        """Return the poses that the wheels give and, if the last scan is recent, a stop and the recent velocities."""
        if self._elapsed > MAX_VELOCITY_AGE_S:
            return [self._state.pose]
        extrapolated = self._extrapolate_pose(), self._extrapolate_pose(self._smoothed_velocity)
        return [self._state.pose, self.pose, *extrapolated]

    def _compute_deviation(self, pose: Array) -> float:
        """Return the distance of a match from the nearest prediction, in standard deviations of a slip."""
        position = pose[:2].tolist()
        distance = min(math.dist(position, prediction[:2]) for prediction in self._list_predictions())
        return distance * math.sqrt(self._slip_information[0, 0])

    def _finish_step(
        self, mean: Array, posterior: Array, prior: Array, *, updates_calibration: bool = False
    ) -> MotionStep:
        """Move to the pose `mean`, which had the covariance `prior` before the scan and has `posterior` after it."""
        anchor_state(*self._state, mean, posterior, updates_calibration)
        values = self._state.mean.tolist()
        pose = Pose(*values[POSE])
        step = self.pose.to(pose)
        distance = step.length
        # An error of the calibration or of the predicted velocity repeats in each step, so its variance grows
        # with the square of the distance or of the step count.
        if self._has_wheels:
            factor = 1 + self._unconstrained_distance / CORRELATION_DISTANCE_M
        else:
            factor = 1.0 + 2 * self._unconstrained_count
        keyframe_extent = KEYFRAME_DISTANCE * self.local_map.spacing
        covariance, unobserved = compute_step_covariance(
            posterior, prior, factor, distance + abs(step.yaw), keyframe_extent, self.pose.yaw
        )
        is_constrained = unobserved < MAX_UNOBSERVED_FRACTION
        self._unconstrained_distance = 0.0 if is_constrained else self._unconstrained_distance + distance
        self._unconstrained_count = 0 if is_constrained else self._unconstrained_count + 1
        if self._elapsed > 0:
            self._velocity = Pose(step.x / self._elapsed, step.y / self._elapsed, step.yaw / self._elapsed)
            gain = self._elapsed / (self._elapsed + VELOCITY_SMOOTHING_S)
            vx, vy, turn_rate = self._smoothed_velocity
            x, y, yaw = self._velocity
            self._smoothed_velocity = Pose(
                vx + gain * (x - vx), vy + gain * (y - vy), turn_rate + gain * (yaw - turn_rate)
            )
        self.calibration = Calibration(*values[CALIBRATION])
        self.pose = pose
        self.odometer += distance
        self._wheel_step = ORIGIN
        self._elapsed = 0.0
        return MotionStep(step, covariance, is_constrained=is_constrained)

    def _update_local_map(self, scan: PreprocessedScan, overlap: float) -> None:
        distance = 0.0 if overlap < KEYFRAME_MIN_OVERLAP else KEYFRAME_DISTANCE * self.local_map.spacing
        if self._keyframe_gate.accept_reading(scan.sensor, self.pose, distance, KEYFRAME_ANGLE_RAD):
            self.local_map.insert_scan(scan, self.pose, self.odometer)
