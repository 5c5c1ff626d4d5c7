"""Odometry from scans alone: the lidar odometry, with a constant-velocity prediction instead of the wheels."""

from dataclasses import replace

import numpy as np

from mcl_py.events import ORIGIN, SECOND, Scan
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.geometry import Pose
from mcl_py.matching.lidar_odometry import LidarOdometry, MotionStep
from mcl_py.matching.preprocessing import compute_surfel_spacing, preprocess_scan
from mcl_py.models.motion import create_floored_motion_model
from mcl_py.params import Params

MAX_EXTRAPOLATION_S = 1.0  # after a longer gap between scans, the velocity is unknown
MIN_VELOCITY_INTERVAL_S = 0.08  # the velocity is averaged over at least this time, as stamps jitter
FULL_SCALE_RANGE_M = 3.0  # a scan whose long ranges are shorter was taken in a small arena


class ScanOdometry:
    """Tracks the base from the scans of one lidar, of which `first_scan` sets the scale of the local map.

    The tracked pose is that at the middle of each sweep, where an error of the deskewing velocity cancels. At the start
    of the sweep, that error would feed back into the next velocity and oscillate.
    """

    def __init__(self, params: Params, first_scan: Scan) -> None:
        ranges = np.asarray(first_scan.ranges)
        ranges = ranges[(ranges > first_scan.range_min) & (ranges < first_scan.range_max)]
        scale = min(float(np.quantile(ranges, 0.9)) / FULL_SCALE_RANGE_M, 1.0) if len(ranges) else 1.0
        self.pose = ORIGIN  # of the base at the last scan's stamp
        self.stamp = first_scan.stamp
        self._params = params
        self._spacing = compute_surfel_spacing(scale)
        self._velocity = ORIGIN  # per second, in the base frame
        self._odometry = LidarOdometry(
            create_floored_motion_model(params, 1.0), self._spacing, GaussianState.create_prior(learn_odometry=False)
        )

    def initialize_velocity(self, first_scan: Scan, second_scan: Scan) -> None:
        """Estimate the velocity before the first `add_scan`, so that a moving robot's first scan is deskewed too."""
        probe = ScanOdometry(self._params, first_scan)
        probe.add_scan(first_scan)
        probe.add_scan(second_scan)
        self._velocity = probe._velocity

    def add_scan(self, scan: Scan) -> MotionStep:
        """Update `pose`, and return the motion from the middle of the previous sweep to the middle of this one."""
        elapsed_s = max(scan.stamp - self.stamp, 0) / SECOND
        if elapsed_s > MAX_EXTRAPOLATION_S:
            self._velocity = ORIGIN
        centered_mount = self._extrapolate_step(-scan.sweep_duration / 2) @ scan.mount
        centered_scan = replace(self.deskew_scan(scan), mount=centered_mount)
        preprocessed = preprocess_scan(centered_scan, self._params, self._spacing)
        self._odometry.predict(self._extrapolate_step(elapsed_s), elapsed_s)
        motion = self._odometry.correct(preprocessed)
        if preprocessed is None or motion.kidnap_probability >= 0.5:
            self._velocity = ORIGIN
        elif 0 < elapsed_s <= MAX_EXTRAPOLATION_S:
            gain = min(elapsed_s / MIN_VELOCITY_INTERVAL_S, 1.0)
            components = zip(self._velocity, motion.step, strict=True)
            self._velocity = Pose(*(old + gain * (step / elapsed_s - old) for old, step in components))
        self.pose = self._odometry.pose @ self._extrapolate_step(-scan.sweep_duration / 2)
        self.stamp = scan.stamp
        return motion

    def deskew_scan(self, scan: Scan) -> Scan:
        """Return `scan` with the motion during its sweep at the current velocity, and with `has_wheels` cleared."""
        return replace(scan, sweep=self._extrapolate_step(scan.sweep_duration), has_wheels=False)

    def _extrapolate_step(self, seconds: float) -> Pose:
        vx, vy, turn_rate = self._velocity
        return Pose(vx * seconds, vy * seconds, turn_rate * seconds)
