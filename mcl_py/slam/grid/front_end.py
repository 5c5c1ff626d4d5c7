"""Lidar odometry, accumulated from one keyframe to the next."""

from typing import NamedTuple

import numpy as np

from mcl_py.events import ORIGIN, Scan
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.filters.motion_gate import MotionGate
from mcl_py.geometry import Gaussian, Pose
from mcl_py.matching.kidnap_detector import BREAK_PROBABILITY
from mcl_py.matching.lidar_odometry import LidarOdometry, MotionStep
from mcl_py.matching.preprocessing import PreprocessedScan, preprocess_scan
from mcl_py.models.motion import create_motion_model
from mcl_py.params import Params
from mcl_py.slam.grid.pose_graph import compose_gaussians
from mcl_py.slam.grid.submap import Keyframe

KEYFRAME_DISTANCE = 3.0  # surfel spacings, unless `update_min_d` is given
KEYFRAME_ANGLE_FACTOR = 2.0  # times `update_min_a`
MIN_OUTAGE_S = 2.0  # an outage is a gap between usable scans of at least this time and this distance
MIN_OUTAGE_M = 2.0
OUTAGE_SPEED = 0.5  # m/s; the wheels report only the net motion over an outage, and the path may be longer
OUTAGE_POSITION_ERROR = 0.05  # metres per metre
OUTAGE_YAW_ERROR = 0.02  # radians per metre
MAX_NORMAL_OVERLAP_DROP = 0.25  # from one scan to the next
OVERLAP_SMOOTHING_GAIN = 0.1  # per scan
MIN_JUMP = 1.5  # surfel spacings between a mismatched step and the wheels, that indicate a kidnap to a similar spot
MISMATCH_COVARIANCE = Gaussian.from_std(ORIGIN, 0.1, 0.04).covariance  # per squared drop in overlap

NO_MOTION = Gaussian(ORIGIN, np.zeros((3, 3)))


class KeyframeEvent(NamedTuple):
    """A pose that is due to become a node of the graph."""

    keyframe: Keyframe | None  # None if the robot is moving without usable scans
    scan: PreprocessedScan | None
    is_continuous: bool  # whether scans link it rigidly with the previous keyframe
    is_kidnapped: bool
    mean_overlap: float = 1.0  # of the preceding scans with the local map


class FrontEnd:
    def __init__(self, params: Params, spacing: float) -> None:
        self.params = params
        self.odometry = LidarOdometry(
            create_motion_model(params), spacing, GaussianState.create_prior(params.learn_odometry)
        )
        self.motion = NO_MOTION  # since the pose that `restart_motion` named
        self.overlap = 0.0
        self.seconds_since_scan = 0.0
        self._has_unconstrained_step = False  # in `motion`
        self._matched_variance = 0.0  # of the position of `motion`, from scan matches
        self._spacing = spacing
        self._mean_overlap = 1.0
        self._last_scan_pose = ORIGIN
        self._is_continuous = False
        self._gate = MotionGate()

    @property
    def is_dead_reckoned(self) -> bool:
        """Whether most of the variance of `motion` arose where the scans left a direction to the wheels."""
        return self._has_unconstrained_step and 2 * self._matched_variance <= _get_position_variance(self.motion)

    def configure(self, params: Params) -> None:
        self.params = params
        self.odometry.motion_model = create_motion_model(params)

    def restart_motion(self, start: Gaussian = NO_MOTION) -> None:
        """Measure `motion` from a new reference, in whose frame the robot is at `start`."""
        self.motion = start
        self._has_unconstrained_step = False
        self._matched_variance = 0.0

    def request_keyframe(self) -> None:
        """Make the next scan a keyframe, even if the robot has not moved."""
        self._gate = MotionGate()

    def predict(self, step: Pose, seconds: float) -> None:
        self.odometry.predict(step, seconds)
        self.seconds_since_scan += seconds

    def correct(self, reading: Scan) -> KeyframeEvent | None:
        """Extend `motion` up to `reading`, and return a keyframe if one is due."""
        scan = preprocess_scan(reading, self.params, self._spacing)
        if scan is None:
            self._add_step(self.odometry.correct(None))
            return KeyframeEvent(None, None, False, False) if self._is_keyframe_due("") else None

        self._bridge_outage()
        wheel_step = self.odometry.pending_step
        step = self.odometry.correct(scan)
        self._add_step(step)
        is_mismatched = self._detect_mismatch(step.overlap)
        self.seconds_since_scan = 0.0
        self._last_scan_pose = self.odometry.pose
        has_jumped = wheel_step.to(step.step).length > MIN_JUMP * self._spacing + wheel_step.length / 2
        is_kidnapped = step.kidnap_probability >= BREAK_PROBABILITY or (is_mismatched and has_jumped)
        if is_kidnapped:
            self._break_continuity()
        elif step.overlap:
            self._mean_overlap += OVERLAP_SMOOTHING_GAIN * (step.overlap - self._mean_overlap)
        if not self._is_keyframe_due(reading.sensor):
            return None
        keyframe = Keyframe(reading, self.odometry.pose)
        event = KeyframeEvent(keyframe, scan, self._is_continuous, is_kidnapped, self._mean_overlap)
        self._is_continuous = True
        return event

    def _add_step(self, step: MotionStep) -> None:
        gaussian = Gaussian(step.step, step.covariance)
        self.motion = compose_gaussians(self.motion, gaussian)
        if step.is_constrained:
            self._matched_variance += _get_position_variance(gaussian)
        else:
            self._has_unconstrained_step = True

    def _detect_mismatch(self, overlap: float) -> bool:
        """A sudden drop in overlap may be a wrong match, so a loop closure should put its correction there."""
        drop = self.overlap - overlap
        self.overlap = overlap
        if drop > MAX_NORMAL_OVERLAP_DROP:
            self._add_step(MotionStep(ORIGIN, drop**2 * MISMATCH_COVARIANCE, is_constrained=True))
        return drop > MAX_NORMAL_OVERLAP_DROP

    def _bridge_outage(self) -> None:
        """After an outage, follow the wheels and start a new local map, since the old one would match wrongly."""
        odometry = self.odometry
        if self.seconds_since_scan < MIN_OUTAGE_S:
            return
        distance = self._last_scan_pose.to(odometry.pose @ odometry.pending_step).length
        if distance < MIN_OUTAGE_M:
            return
        if odometry.pending_step.length > MIN_OUTAGE_M:
            length = max(distance, OUTAGE_SPEED * self.seconds_since_scan)
            error = Gaussian.from_std(ORIGIN, OUTAGE_POSITION_ERROR * length, OUTAGE_YAW_ERROR * length)
            self.motion = compose_gaussians(self.motion, error)
        self._add_step(odometry.correct(None))
        self.odometry = LidarOdometry(odometry.motion_model, self._spacing, odometry.state)
        self._break_continuity()

    def _break_continuity(self) -> None:
        self._is_continuous = False
        self.request_keyframe()

    def _is_keyframe_due(self, sensor: str) -> bool:
        params = self.params
        distance = KEYFRAME_DISTANCE * self._spacing if params.update_min_d is None else params.update_min_d
        angle = KEYFRAME_ANGLE_FACTOR * params.update_min_a
        return self._gate.accept_reading(sensor, self.odometry.pose, distance, angle)


def _get_position_variance(gaussian: Gaussian) -> float:
    return float(gaussian.covariance[0, 0] + gaussian.covariance[1, 1])
