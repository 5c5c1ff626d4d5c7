"""Which scans are compared with the map, and how much new evidence each one is."""

from typing import NamedTuple

import numpy as np

from mcl_py.events import MAX_SENSORS, Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params

# After this much motion, a scan shows the map's errors independently of the previous one.
DECORRELATION_DISTANCE_M = 1.0  # at map scale 1
DECORRELATION_ANGLE_RAD = 2.0
MIN_NOVELTY = 0.02  # less is the jitter of a parked robot
PARKED_UPDATE_PERIOD_S = 0.5
UNCONFIRMED_UPDATE_PERIOD_S = 0.25
RANGE_TOLERANCE_M = 0.05  # at map scale 1, between two scans from one pose
MAX_CHANGED_FRACTION = 0.05  # of the returns of such scans


class _Update(NamedTuple):
    odometry: Pose
    time_s: float
    scan: Scan


class UpdateScheduler:
    """Between updates, the lidar odometry alone carries the pose. Each lidar is scheduled separately."""

    def __init__(self) -> None:
        self._last_updates: dict[str, _Update] = {}

    def clear(self) -> None:
        """Make the next scan of each lidar an independent one."""
        self._last_updates.clear()

    def is_repetition(self, scan: Scan, time_s: float, scale: float) -> bool:
        """Return whether `scan` has the same ranges as that of a recent update."""
        last = self._last_updates.get(scan.sensor)
        if last is None or time_s - last.time_s >= PARKED_UPDATE_PERIOD_S or len(last.scan.ranges) != len(scan.ranges):
            return False
        old = np.asarray(last.scan.ranges)
        new = np.asarray(scan.ranges)
        tolerance = RANGE_TOLERANCE_M * scale
        changed_count = np.count_nonzero((new > old + tolerance) | (new < old - tolerance))
        return_count = np.count_nonzero((new > scan.range_min) & (new < scan.range_max))
        return bool(changed_count < MAX_CHANGED_FRACTION * return_count)

    def is_due(self, scan: Scan, odometry: Pose, time_s: float, params: Params, is_tracking: bool) -> bool:
        last = self._last_updates.get(scan.sensor)
        period_s = PARKED_UPDATE_PERIOD_S if is_tracking else UNCONFIRMED_UPDATE_PERIOD_S
        if last is None or time_s - last.time_s >= period_s:
            return True
        step = last.odometry.to(odometry)
        return step.length >= (params.update_min_d or 0.0) or abs(step.yaw) >= params.update_min_a

    def record_update(self, scan: Scan, odometry: Pose, time_s: float, scale: float) -> float:
        """Return the scan's novelty: the fraction of an independent scan that it is worth, or 0 while parked."""
        novelty = 1.0
        if last := self._last_updates.get(scan.sensor):
            step = last.odometry.to(odometry)
            novelty = step.length / (DECORRELATION_DISTANCE_M * scale) + abs(step.yaw) / DECORRELATION_ANGLE_RAD
            if novelty < MIN_NOVELTY:
                self._last_updates[scan.sensor] = _Update(last.odometry, time_s, scan)
                return 0.0
        elif len(self._last_updates) == MAX_SENSORS:
            self.clear()
        self._last_updates[scan.sensor] = _Update(odometry, time_s, scan)
        return min(novelty, 1.0)
