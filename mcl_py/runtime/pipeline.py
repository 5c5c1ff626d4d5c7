"""Turns a stream of events into estimates. Nodes, replays and tests all use this one implementation."""

import bisect
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from mcl_py.events import (
    CLOCK_JUMP_NS,
    CLOCK_STEP_NS,
    MAX_COORDINATE_M,
    MAX_SENSORS,
    ORIGIN,
    SECOND,
    Belief,
    Estimate,
    Event,
    Heading,
    InitialPose,
    Odometry,
    Range,
    Reading,
    Scan,
)
from mcl_py.filters.estimator import Estimator, Localizer
from mcl_py.geometry import Gaussian, Pose
from mcl_py.params import Params
from mcl_py.runtime.lidar_odometry_fallback import LidarOdometryFallback
from mcl_py.runtime.odometry_buffer import OdometryBuffer
from mcl_py.runtime.self_filter import SelfFilter

if TYPE_CHECKING:  # importing them compiles kernels, which a node defers until it has started
    from mcl_py.matching.lidar_calibrator import LidarCalibrators
    from mcl_py.matching.lidar_odometry import LidarOdometry

log = logging.getLogger(__name__)

MAX_PENDING_READINGS = 1000  # a longer queue means that odometry is missing, not delayed
START_RADIUS_STD_COUNT = 3  # standard deviations of the initial position that `start_radius` spans

_get_stamp = attrgetter("stamp")


class _OdometrySnapshot(NamedTuple):
    stamp: int
    continuous_pose: Pose


@runtime_checkable
class LidarCalibratingEstimator(Estimator, Protocol):
    """An estimator whose lidar odometry the pipeline uses to calibrate the lidars."""

    lidar_calibrators: "LidarCalibrators"

    @property
    def lidar_odometry(self) -> "LidarOdometry | None":
        """The odometry that will match the next scan, if there is one."""


class Pipeline:
    """Queues each reading until odometry brackets it, then runs the estimator's predict and correct. Never blocks.

    If scans arrive for STARTUP_TIMEOUT_NS before any odometry does, it is estimated from the scans until it arrives.
    """

    def __init__(self, estimator: Estimator, params: Params) -> None:
        self.estimator = estimator
        self.should_skip: Callable[[Reading], bool] = lambda _: False  # a node replaces this to shed load
        self.dropped_count = 0  # readings that odometry never covered, or that were skipped
        self._odometry = OdometryBuffer(params)
        self._calibrated = estimator if isinstance(estimator, LidarCalibratingEstimator) else None
        # SLAM is excluded because a reset would discard its map.
        starts_globally = isinstance(estimator, Localizer) and params.start is None
        self._needs_initial_heading = starts_globally and params.heading_source != "filter"
        self._pending: deque[Reading] = deque()
        self._predicted_to: _OdometrySnapshot | None = None  # the odometry up to which the estimator has predicted
        self._stale_odometry_stamp: int | None = None  # of the last odometry, if that was over CLOCK_STEP_NS old
        self._old_clock_stamp: int | None = None  # the newest odometry stamp before the clock went back
        self._processed_stamps: dict[str, int] = {}  # of the last reading of each lidar and range sensor
        needs_wheels = params.odometry_source == "wheels"
        self._fallback = None if needs_wheels else LidarOdometryFallback(params, self._remove_body_returns)
        self._get_self_filter = lru_cache(MAX_SENSORS)(lambda sensor: SelfFilter())

    @property
    def lidar_odometry(self) -> Odometry | None:
        """The newest odometry that was estimated from scans, or None if there is none or the wheels supply it."""
        return self._fallback.odometry if self._fallback else None

    @property
    def pending_count(self) -> int:
        """The number of readings that are waiting for odometry."""
        return len(self._pending) + (len(self._fallback.waiting_scans) if self._fallback else 0)

    @property
    def odometry_jumps(self) -> list[tuple[int, float]]:
        """The stamp and the distance of each recent reset or jump of the odometry."""
        return list(self._odometry.jumps)

    def configure(self, params: Params) -> None:
        """Change parameters, keeping the pose."""
        self.estimator.configure(params)
        self._odometry.params = params

    def push(self, event: Event) -> list[Estimate]:
        """Process one event, and return an estimate for each reading that odometry now covers."""
        if isinstance(event, Odometry):
            self._add_wheel_odometry(event)
        elif isinstance(event, Heading):
            self._odometry.add_heading(event)
        elif isinstance(event, InitialPose):
            self._set_initial_pose(event)
        elif isinstance(event, Scan) and self._fallback:
            self._add_scan_without_wheels(self._fallback, event)
        else:
            self._enqueue_reading(event)
        estimates = []
        while self._pending and self._odometry.has_reached(self._compute_end_stamp(self._pending[0])):
            reading = self._pending.popleft()
            if self._has_odometry_started(reading) and self._accept_stamp(reading) and not self.should_skip(reading):
                estimates.append(self._process_reading(reading))
            else:
                self.dropped_count += 1
        return estimates

    def get_motion_since_estimate(self) -> tuple[int, Pose, Pose]:
        """Return the newest odometry stamp, the continuous step since the last estimate, and the reported pose."""
        assert self._predicted_to
        stamp = self._odometry.newest_stamp
        step = self._predicted_to.continuous_pose.to(self._odometry.get_continuous_pose(stamp))
        return stamp, step, self._odometry.get_reported_pose(stamp)

    def _add_wheel_odometry(self, odometry: Odometry) -> None:
        if self._odometry.params.odometry_source == "lidar":
            return
        if self._fallback:
            if self._fallback.odometry:
                log.info("odometry has arrived, and replaces the lidar odometry")
                self._odometry = OdometryBuffer(self._odometry.params)
                self._predicted_to = None
                self._old_clock_stamp = None
            for scan in self._fallback.waiting_scans:
                self._enqueue_reading(scan)
            self._fallback = None
        self._add_odometry(odometry)

    def _add_scan_without_wheels(self, fallback: LidarOdometryFallback, scan: Scan) -> None:
        for event in fallback.add_scan(scan):
            if isinstance(event, Odometry):
                self._add_odometry(event)
            else:
                self._enqueue_reading(event)

    def _remove_body_returns(self, scan: Scan) -> Scan:
        return self._get_self_filter(scan.sensor).remove_body_returns(scan)

    def _add_odometry(self, odometry: Odometry) -> None:
        if self._odometry.has_reached(odometry.stamp + CLOCK_STEP_NS):
            self._handle_stale_odometry(odometry.stamp)
        else:
            self._stale_odometry_stamp = None
        self._odometry.add_odometry(odometry)
        if self._needs_initial_heading:
            self._set_initial_heading(odometry.stamp)
        self._predicted_to = self._predicted_to or self._get_snapshot(odometry.stamp)

    def _handle_stale_odometry(self, stamp: int) -> None:
        """Rewind the clock if `stamp` is very old, or if it follows on from another old one."""
        follows_stale = stamp > (self._stale_odometry_stamp or stamp)
        self._stale_odometry_stamp = stamp
        if follows_stale or self._odometry.has_reached(stamp + CLOCK_JUMP_NS):
            self._rewind_clock(stamp)

    def _rewind_clock(self, stamp: int) -> None:
        log.warning("the clock went back; the pose is kept, and checked against the next readings")
        self._old_clock_stamp = self._odometry.newest_stamp
        self._odometry.rewind_clock(stamp)
        self._pending = deque(reading for reading in self._pending if reading.stamp < stamp + CLOCK_STEP_NS)
        self._processed_stamps.clear()
        self._stale_odometry_stamp = None
        if self._predicted_to:
            self._predicted_to = self._predicted_to._replace(stamp=stamp)

    def _set_initial_heading(self, stamp: int) -> None:
        """Initialize the estimator with a known yaw and an uncertain position, once `heading_source` gives a yaw."""
        params = self._odometry.params
        bias = self._odometry.heading_bias if params.heading_source == "imu" else 0.0
        if bias is not None:
            yaw = self._odometry.get_continuous_pose(stamp).yaw + bias + params.heading_offset
            position_std = params.start_radius / START_RADIUS_STD_COUNT or MAX_COORDINATE_M
            prior = Gaussian.from_std(Pose(params.start_x, params.start_y, yaw), position_std, 0.0)
            self._set_initial_pose(InitialPose(stamp, prior))

    def _set_initial_pose(self, initial_pose: InitialPose) -> None:
        self.estimator.reset(initial_pose.start)
        self._needs_initial_heading = False
        if self._predicted_to:
            stamp = initial_pose.stamp or self._odometry.newest_stamp
            self._predicted_to = self._get_snapshot(self._odometry.clamp_stamp(stamp))

    def _enqueue_reading(self, reading: Reading) -> None:
        if self._old_clock_stamp is not None:
            # A reading that was stamped before the clock went back would be paired with the wrong odometry.
            if reading.stamp > max(self._old_clock_stamp - CLOCK_STEP_NS, self._odometry.newest_stamp + CLOCK_STEP_NS):
                self.dropped_count += 1
                return
            if self._odometry.has_reached(self._old_clock_stamp - SECOND):
                self._old_clock_stamp = None
        bisect.insort(self._pending, reading, key=_get_stamp)
        if len(self._pending) > MAX_PENDING_READINGS:
            self._pending.popleft()
            self.dropped_count += 1

    def _has_odometry_started(self, reading: Reading) -> bool:
        if isinstance(reading, Scan) and (duration_ns := _compute_sweep_duration_ns(reading)) < 0:
            earliest_stamp = reading.stamp + duration_ns  # without odometry from there, the scan cannot be deskewed
            return self._odometry.clamp_stamp(earliest_stamp) == earliest_stamp
        return self._odometry.has_started_by(reading.stamp)

    def _accept_stamp(self, reading: Reading) -> bool:
        """Return False in a gap of the odometry, and for a scan or a range older than its sensor's last one."""
        if self._odometry.is_in_gap(reading.stamp):
            return False
        if not isinstance(reading, (Scan, Range)):
            return True
        if reading.stamp < self._processed_stamps.get(reading.sensor, reading.stamp):
            return False
        if len(self._processed_stamps) > MAX_SENSORS:
            self._processed_stamps.clear()
        self._processed_stamps[reading.sensor] = reading.stamp
        return True

    def _process_reading(self, reading: Reading) -> Estimate:
        """Run one step of the Bayes filter (Probabilistic Robotics, table 2.1)."""
        reported_pose, pose = self._odometry.get_poses(reading.stamp)
        if isinstance(reading, Scan):
            self_filter = self._get_self_filter(reading.sensor)
            self_filter.add_scan(reading, pose)
            reading, belief = self._process_scan(self_filter.remove_body_returns(reading), pose)
        else:
            reading = self._update_estimator(reading, pose)
            belief = self.estimator.get_belief()
        return Estimate(
            **vars(belief),
            stamp=reading.stamp,
            odom_from_base=reported_pose,
            reading=reading,
            lidar_calibrations=self._calibrated.lidar_calibrators.list_calibrations() if self._calibrated else (),
        )

    def _process_scan(self, scan: Scan, pose: Pose) -> tuple[Reading, Belief]:
        """Return the corrected scan and the belief after it. `pose` is the continuous odometry at its stamp."""
        estimator = self._calibrated
        lidar_odometry = estimator.lidar_odometry if estimator and estimator.params.calibrate_lidar else None
        if not estimator or not lidar_odometry:
            return self._update_estimator(self._add_sweep_motion(scan, pose), pose), self.estimator.get_belief()
        calibrator = estimator.lidar_calibrators[scan.sensor]
        scan, base_change = calibrator.correct_scan(scan, pose, self._odometry, lidar_odometry, estimator.params)
        if base_change is not ORIGIN:
            assert self._predicted_to
            previous_stamp, previous_pose = self._predicted_to
            step = previous_pose.to(pose) @ base_change
            self._predicted_to = _OdometrySnapshot(previous_stamp, pose @ step.inverse())
        self._update_estimator(scan, pose)
        return scan, calibrator.correct_belief(estimator.get_belief(), scan, pose, self._odometry, lidar_odometry)

    def _update_estimator(self, reading: Reading, pose: Pose) -> Reading:
        """Predict up to the continuous odometry `pose`, apply `reading`, and return it as it was used."""
        assert self._predicted_to
        previous_stamp, previous_pose = self._predicted_to
        stamp = max(reading.stamp, previous_stamp)  # readings of different sensors may arrive out of order
        self.estimator.predict(previous_pose.to(pose), (stamp - previous_stamp) / SECOND)
        self._predicted_to = _OdometrySnapshot(stamp, pose)
        if self._odometry.heading_steps:
            self._report_heading_steps(reading.stamp)
        return self.estimator.correct(reading) or reading

    def _report_heading_steps(self, stamp: int) -> None:
        """Pass the gyro's steps before `stamp` to an estimator that can weigh a kidnap against a gyro reset."""
        steps = self._odometry.heading_steps
        while steps and steps[0].previous_stamp < stamp:
            step = steps.popleft()
            if report_step := getattr(self.estimator, "report_heading_step", None):
                report_step(step)

    def _add_sweep_motion(self, scan: Scan, start_pose: Pose) -> Scan:
        """Return `scan` with the base's motion during its sweep."""
        duration_ns = _compute_sweep_duration_ns(scan)
        if not duration_ns:
            return scan
        return replace(scan, sweep=start_pose.to(self._odometry.get_continuous_pose(scan.stamp + duration_ns)))

    def _compute_end_stamp(self, reading: Reading) -> int:
        """Return the stamp that odometry must reach before `reading` can be processed."""
        if not isinstance(reading, Scan):
            return reading.stamp
        calibrator = self._calibrated.lidar_calibrators.get(reading.sensor) if self._calibrated else None
        offset_ns = calibrator.clock_offset_ns if calibrator and reading.has_wheels else 0
        return reading.stamp + max(_compute_sweep_duration_ns(reading) - offset_ns, -offset_ns, 0)

    def _get_snapshot(self, stamp: int) -> _OdometrySnapshot:
        return _OdometrySnapshot(stamp, self._odometry.get_continuous_pose(stamp))


def _compute_sweep_duration_ns(scan: Scan) -> int:
    """Return the signed duration of the sweep, or 0 if the lidar odometry has already deskewed the scan."""
    return round(scan.sweep_duration * SECOND) if scan.has_wheels else 0
