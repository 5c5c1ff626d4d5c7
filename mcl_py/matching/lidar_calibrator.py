"""Self-calibration: corrects each scan for its lidar's clock offset, mount and ray order, and estimates all three."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcl_py.events import (
    MAX_SENSORS,
    ORIGIN,
    SECOND,
    Belief,
    Calibration,
    CorrectionState,
    Hypothesis,
    LidarCalibration,
    Scan,
)
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.kernels import to_float_tuple
from mcl_py.kernels.hand_eye import CLOCK_OFFSET, compute_pose_covariance
from mcl_py.matching.hand_eye import Correction, HandEyeEstimator, LidarSample, WheelOdometry
from mcl_py.matching.kidnap_detector import BREAK_PROBABILITY
from mcl_py.matching.lidar_odometry import LidarOdometry
from mcl_py.matching.ray_order import RayOrderEstimator, apply_ray_order
from mcl_py.params import Params

MIN_OVERLAP = 0.3  # of a scan with the local map, below which its pose is not used
LARGE_CLOCK_CHANGE_NS = SECOND // 30  # after which earlier trials of the ray order are invalid
MAX_PATH_LENGTH = 32  # scans
PAIRING_SCAN_COUNT = 20  # over which `_PairingDetector` decides

_NO_CORRECTION = Correction()


class _PathPoint(NamedTuple):
    measured_stamp: int  # of the middle of a sweep, on the odometry's clock
    pose: Pose  # of the base at that scan's stamp, by the lidar odometry
    wheel_pose: Pose  # the same by the wheels


class _PairingDetector:
    """Detects odometry that has one sample per scan, with the scan's stamp, as in a CARMEN log.

    Such odometry is an annotation of the scans and has no clock of its own. The poses of such a log, and its ground
    truth, are by convention those at which the scans were taken. An offset is then reported, but not corrected.
    """

    def __init__(self) -> None:
        self.is_paired = False
        self._stamps: list[int] = []
        self._paired_count = 0

    def add_stamp(self, stamp: int, wheels: WheelOdometry) -> None:
        if len(self._stamps) > PAIRING_SCAN_COUNT:
            return
        self._stamps.append(stamp)
        interval = self._stamps[-2:]
        self._paired_count += wheels.get_continuous_track(interval[0], stamp)[0] == interval
        self.is_paired = 2 * self._paired_count > len(self._stamps)


class LidarCalibrator:
    """One lidar's calibration. For each scan, call `correct_scan`, then the estimator, then `correct_belief`.

    An estimator sees only the base at the scan's stamp. All corrections are expressed in the scan's `mount`, which
    becomes the lidar's pose at its first ray relative to that base, and in its `sweep`.
    """

    def __init__(self) -> None:
        self.calibration: LidarCalibration | None = None  # None until the first scan with wheel odometry
        self._hand_eye = HandEyeEstimator()
        self._ray_order = RayOrderEstimator()
        self._pairing = _PairingDetector()
        self._correction = _NO_CORRECTION  # of the last scan
        self._trial_clock_offset_ns = 0  # with which the trials of the ray order began
        self._path = deque[_PathPoint](maxlen=MAX_PATH_LENGTH)
        self._odometry: LidarOdometry | None = None  # that measured `_path`
        self._declared_mount = ORIGIN
        self._middle_stamp = 0  # of the last sweep, on the lidar's clock
        self._sample_offset = ORIGIN  # from the base at the last scan's stamp to the pose of its `LidarSample`

    @property
    def clock_offset_ns(self) -> int:
        """The offset that `correct_scan` will subtract from the next scan's stamp."""
        return self._next_correction.clock_offset_ns

    @property
    def _next_correction(self) -> Correction:
        return _NO_CORRECTION if self._pairing.is_paired else self._hand_eye.correction

    def correct_scan(
        self, scan: Scan, pose: Pose, wheels: WheelOdometry, odometry: LidarOdometry, params: Params
    ) -> tuple[Scan, Pose]:
        """Return the corrected scan, and the step by which a change of the correction moves the estimated base.

        `pose` is that of the `wheels` at the scan's stamp.
        """
        base_change = ORIGIN
        if scan.has_wheels:
            self._declared_mount = scan.mount
            self._pairing.add_stamp(scan.stamp, wheels)
            previous = self._correction
            self._correction = self._next_correction
            if self._correction != previous:
                old_offset = _compute_mount_offset(previous, scan.stamp, pose, wheels, odometry)
                new_offset = _compute_mount_offset(self._correction, scan.stamp, pose, wheels, odometry)
                base_change = old_offset @ new_offset.inverse()
                self._path.clear()
            scan = self._apply_correction(scan, pose, wheels, odometry)
        if scan.sweep is ORIGIN:
            return scan, base_change
        previous_order = self._ray_order.order
        self._ray_order.add_scan(scan, pose, params, odometry.local_map.spacing)
        if self._ray_order.order != previous_order:
            self._hand_eye.discard_translations()
            self.calibration = None
        return apply_ray_order(scan, self._ray_order.order), base_change

    def correct_belief(
        self, belief: Belief, scan: Scan, pose: Pose, wheels: WheelOdometry, odometry: LidarOdometry
    ) -> Belief:
        """Learn from the scan that `odometry` has just matched, and add the calibration's uncertainty to `belief`."""
        if not scan.has_wheels:
            return belief
        motion = odometry.last_motion
        is_continuous = (
            odometry is self._odometry
            and motion.kidnap_probability < BREAK_PROBABILITY
            and motion.overlap > MIN_OVERLAP
        )
        self._odometry = odometry
        sample_pose = odometry.pose if self._sample_offset is ORIGIN else odometry.pose @ self._sample_offset
        sample = LidarSample(self._middle_stamp, sample_pose, motion.is_constrained)
        if self._hand_eye.add_sample(sample, is_continuous, wheels) or self.calibration is None:
            self._handle_update(odometry)
            self.calibration = self._create_calibration(scan)
        if self._pairing.is_paired:
            return belief

        measured_stamp = self._middle_stamp - self._correction.clock_offset_ns
        step = ORIGIN
        if not is_continuous or measured_stamp <= scan.stamp:
            self._path.clear()
        if measured_stamp > scan.stamp:
            self._path.append(_PathPoint(measured_stamp, odometry.pose, pose))
            step = odometry.pose.to(self._interpolate_path(scan.stamp, odometry.calibration))
        extrapolated_s = max(scan.stamp - measured_stamp, 0) / SECOND
        if self._hand_eye.is_error_negligible and step is ORIGIN and not extrapolated_s:
            return belief
        extra = compute_pose_covariance(
            self._hand_eye.error_moments,
            self._hand_eye.noise,
            to_float_tuple(odometry.velocity),
            extrapolated_s,
            belief.pose.yaw,
        )
        return _adjust_belief(belief, step, extra)

    def _apply_correction(self, scan: Scan, pose: Pose, wheels: WheelOdometry, odometry: LidarOdometry) -> Scan:
        correction = self._correction
        duration_ns = round(scan.sweep_duration * SECOND)
        self._middle_stamp = scan.stamp + duration_ns // 2
        first_stamp = scan.stamp - correction.clock_offset_ns
        self._sample_offset = _compute_mount_offset(correction, scan.stamp, pose, wheels, odometry)
        mount = scan.mount if self._sample_offset is ORIGIN else self._sample_offset @ scan.mount
        if not duration_ns:
            return scan if mount is scan.mount else replace(scan, mount=mount)
        first_pose = wheels.get_continuous_pose(first_stamp) if correction.clock_offset_ns else pose
        sweep = odometry.calibration.correct_step(first_pose.to(wheels.get_continuous_pose(first_stamp + duration_ns)))
        if correction.clock_offset_ns:
            lead = self._sample_offset @ correction.mount.inverse()
            sweep = lead @ sweep @ lead.inverse()
        half_sweep = Pose(sweep.x / 2, sweep.y / 2, sweep.yaw / 2)
        self._sample_offset = half_sweep if self._sample_offset is ORIGIN else half_sweep @ self._sample_offset
        return replace(scan, mount=mount, sweep=sweep)

    def _interpolate_path(self, stamp: int, calibration: Calibration) -> Pose:
        """Return the base's pose at the newest scan's `stamp`, from the scans that were measured before and after it.

        The wheels' noise then enters only over the time between those two scans, and partly cancels.
        """
        newest = after = self._path[-1]

        def predict_pose(point: _PathPoint) -> Pose:
            if point is newest:
                return point.pose
            return point.pose @ calibration.correct_step(point.wheel_pose.to(newest.wheel_pose))

        for before in reversed(self._path):
            if before.measured_stamp <= stamp:
                fraction = (stamp - before.measured_stamp) / (after.measured_stamp - before.measured_stamp)
                return predict_pose(before).interpolate_to(predict_pose(after), fraction)
            after = before
        return predict_pose(after)

    def _handle_update(self, odometry: LidarOdometry) -> None:
        """Replace the estimates that were made from uncorrected scans."""
        correction = self._next_correction
        if abs(correction.clock_offset_ns - self._trial_clock_offset_ns) > LARGE_CLOCK_CHANGE_NS:
            self._trial_clock_offset_ns = correction.clock_offset_ns
            self._ray_order.restart_trials()
        if correction != _NO_CORRECTION or self._ray_order.order != "declared":
            odometry.reset_calibration(self._hand_eye.wheel_calibration, self._hand_eye.wheel_calibration_std)

    def _create_calibration(self, scan: Scan) -> LidarCalibration:
        hand_eye = self._hand_eye
        significant_state: CorrectionState = "uncorrected" if self._pairing.is_paired else "corrected"
        stds = np.sqrt(hand_eye.covariance.diagonal()).tolist()
        x, y, yaw, clock_offset = hand_eye.mean[: CLOCK_OFFSET + 1].tolist()
        return LidarCalibration(
            sensor=scan.sensor,
            clock_offset=clock_offset,
            clock_offset_std=stds[CLOCK_OFFSET],
            clock_state=significant_state if hand_eye.correction.clock_offset_ns else "insignificant",
            declared_mount=self._declared_mount,
            mount=Pose(x, y, yaw) @ self._declared_mount,
            mount_std=Pose(*stds[:CLOCK_OFFSET]),
            mount_state="insignificant" if hand_eye.correction.mount is ORIGIN else significant_state,
            ray_order=self._ray_order.order,
            base_from_sensor=scan.base_from_sensor,
        )


class LidarCalibrators(dict[str, LidarCalibrator]):
    """The calibrator of each lidar, by name. It is emptied on overflow, so that new names cannot exhaust the memory."""

    def __missing__(self, sensor: str) -> LidarCalibrator:
        if len(self) >= MAX_SENSORS:
            self.clear()
        self[sensor] = LidarCalibrator()
        return self[sensor]

    def list_calibrations(self) -> tuple[LidarCalibration, ...]:
        return tuple([calibrator.calibration for calibrator in self.values() if calibrator.calibration])


def _compute_mount_offset(
    correction: Correction, stamp: int, pose: Pose, wheels: WheelOdometry, odometry: LidarOdometry
) -> Pose:
    """Return the transform that maps the declared mount to the lidar at its first ray, in the base frame at `stamp`."""
    if not correction.clock_offset_ns:
        return correction.mount
    first_pose = wheels.get_continuous_pose(stamp - correction.clock_offset_ns)
    return odometry.calibration.correct_step(pose.to(first_pose)) @ correction.mount


def _adjust_belief(belief: Belief, step: Pose, extra: Array) -> Belief:
    """Return `belief` moved by `step`, with the (3, 3) covariance `extra` added to its pose and its confirmed pose."""
    pose = belief.pose
    hypotheses = belief.hypotheses
    confirmed = belief.confirmed
    if step is not ORIGIN:
        pose @= step
        hypotheses = tuple([Hypothesis(at @ step, covariance, weight) for at, covariance, weight in hypotheses])
    if confirmed:
        confirmed = Gaussian(confirmed.pose if step is ORIGIN else confirmed.pose @ step, confirmed.covariance + extra)
    return Belief(pose, belief.covariance + extra, belief.status, belief.fit, hypotheses, confirmed, belief.calibration)
