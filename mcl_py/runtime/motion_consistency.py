"""Compares the odometry with the motion that the scans alone show. It needs no map."""

import cmath
import math
from collections import deque

import numpy as np

from mcl_py.events import ORIGIN, SECOND, Scan
from mcl_py.geometry import Pose
from mcl_py.matching.scan_odometry import ScanOdometry
from mcl_py.params import Params

MAX_SCAN_COUNT = 3000  # after which the check ends, unless it has found a fault
MAX_STEP = 0.4  # metres plus radians between scans; beyond it, a match without the wheels is not reliable
MIN_OVERLAP = 0.6
SEGMENT_LENGTH = 0.15  # metres or radians
MAX_SEGMENT_DURATION_NS = 3 * SECOND
SEGMENT_COUNT = 10  # over which a ratio is evaluated
MIN_INLIER_FRACTION = 0.8
INLIER_TOLERANCE = 0.25  # relative to the median ratio, or to 1 if that is smaller
MAX_BEARING_ERROR_RAD = math.radians(20)
MAX_DISTANCE_ERROR = 0.2
MAX_TURN_ERROR = 0.35
MIN_MOVING_RATIO = 0.1


class _RatioEstimator:
    """The ratio of the reported to the measured motion, over segments of the path.

    A translation is the complex number x + iy, so the ratio's modulus is a scale and its argument a bearing error.
    """

    def __init__(self) -> None:
        self.ratio: complex | None = None  # of the last SEGMENT_COUNT segments that agreed with each other
        self._ratios = deque[complex](maxlen=SEGMENT_COUNT)
        self._reported = 0j
        self._measured = 0j
        self._start_stamp = 0

    def add_step(self, stamp: int, reported: complex, measured: complex) -> None:
        self._reported += reported
        self._measured += measured
        if abs(self._measured) >= SEGMENT_LENGTH:
            self._ratios.append(self._reported / self._measured)
            self._update_ratio()
        elif abs(stamp - self._start_stamp) < MAX_SEGMENT_DURATION_NS:
            return
        self._reported = self._measured = 0j
        self._start_stamp = stamp

    def _update_ratio(self) -> None:
        ratios = np.array(self._ratios)
        median = complex(np.median(ratios.real), np.median(ratios.imag))
        inlier_count = np.count_nonzero(abs(ratios - median) < INLIER_TOLERANCE * max(abs(median), 1.0))
        if inlier_count >= MIN_INLIER_FRACTION * SEGMENT_COUNT:
            self.ratio = median


class MotionConsistencyCheck:
    """One lidar's check. It costs a scan match per scan, so it ends once both turns and translations have agreed."""

    def __init__(self, params: Params, scan: Scan, odom_from_base: Pose) -> None:
        self.fault: str | None = None  # the cause and the remedy
        self._scan_odometry = ScanOdometry(params, scan)
        self._reported_pose = odom_from_base
        self._measured_pose = ORIGIN
        self._turns = _RatioEstimator()
        self._translations = _RatioEstimator()
        self._scan_count = 0

    def add_scan(self, scan: Scan, odom_from_base: Pose) -> None:
        has_both_ratios = self._turns.ratio is not None and self._translations.ratio is not None
        if not self.fault and (has_both_ratios or self._scan_count >= MAX_SCAN_COUNT):
            return
        if self._scan_count and scan.stamp == self._scan_odometry.stamp:
            return  # the stamps do not advance, so the odometry is not that of the scan
        self._scan_count += 1
        motion = self._scan_odometry.add_scan(scan)
        reported = self._reported_pose.to(odom_from_base)
        measured = self._measured_pose.to(self._scan_odometry.pose)
        self._reported_pose = odom_from_base
        self._measured_pose = self._scan_odometry.pose
        if motion.overlap < MIN_OVERLAP or reported.length + abs(reported.yaw) > MAX_STEP:
            return
        self._turns.add_step(scan.stamp, reported.yaw, measured.yaw)
        if motion.is_constrained:
            self._translations.add_step(scan.stamp, complex(reported.x, reported.y), complex(measured.x, measured.y))
        self.fault = _diagnose_ratios(scan.sensor, self._turns.ratio, self._translations.ratio)


def _diagnose_ratios(sensor: str, turn_ratio: complex | None, translation_ratio: complex | None) -> str | None:
    turn = 1.0 if turn_ratio is None else turn_ratio.real
    scale, bearing = cmath.polar(1.0 if translation_ratio is None else translation_ratio)
    if min(abs(turn), scale) < MIN_MOVING_RATIO:
        return (
            f"by '{sensor}', the robot {'moves' if scale < MIN_MOVING_RATIO else 'turns'} while its odometry stays"
            " fixed; check the base's driver, or set odometry_source to lidar"
        )
    if turn < 0:
        return (
            f"by '{sensor}', the robot turns the other way than odometry says: the rays are mirrored, or odometry's"
            " yaw has the wrong sign; give an upside-down lidar's transform a roll of 3.14, or swap the encoders"
        )
    if abs(bearing) > MAX_BEARING_ERROR_RAD:
        alternative = ", unless odometry counts backwards" if abs(bearing) > math.pi - MAX_BEARING_ERROR_RAD else ""
        return (
            f"by '{sensor}', the robot drives at {-math.degrees(bearing):.0f}° to the direction that odometry says;"
            f" add {bearing:.2f} rad to the yaw of the lidar's transform{alternative}"
        )
    if abs(scale - 1) > MAX_DISTANCE_ERROR:
        return (
            f"by '{sensor}', the robot drives {1 / scale:.2f} times as far as odometry says; check the wheels' radius"
        )
    if abs(turn - 1) > MAX_TURN_ERROR:
        return (
            f"by '{sensor}', the robot turns {1 / turn:.2f} times as far as odometry says; check the wheels' separation"
        )
    return None
