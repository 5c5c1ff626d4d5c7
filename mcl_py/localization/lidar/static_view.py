"""What a parked robot's lidar would see if nothing moved in front of it."""

from collections import deque
from dataclasses import replace

import numpy as np

from mcl_py.events import MAX_SENSORS, Scan
from mcl_py.geometry import Array

MAX_SCAN_COUNT = 16
MIN_SCAN_COUNT = 3


class StaticView:
    """People only shorten rays, so the static surface is at a ray's longest range. The second longest is robust."""

    def __init__(self) -> None:
        self._ranges: dict[str, deque[Array]] = {}  # by sensor, since the robot last moved

    def clear(self) -> None:
        self._ranges.clear()

    def filter_scan(self, scan: Scan) -> Scan:
        """Return `scan` with each return at the second longest range that its ray has had since `clear`."""
        if len(self._ranges) > MAX_SENSORS:
            self.clear()
        history = self._ranges.setdefault(scan.sensor, deque(maxlen=MAX_SCAN_COUNT))
        if history and len(history[0]) != len(scan.ranges):
            history.clear()
        ranges = np.asarray(scan.ranges, np.float32)
        has_return = (ranges > scan.range_min) & (ranges < scan.range_max)
        history.append(np.where(has_return, ranges, 0.0))
        if len(history) < MIN_SCAN_COUNT:
            return scan
        second_longest = np.sort(history, axis=0)[-2]
        return replace(scan, ranges=np.where(second_longest > 0, second_longest, ranges))
