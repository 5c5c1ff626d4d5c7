"""Removes the returns from the floor and the ceiling when a planar lidar is tilted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcl_py.events import SECOND, Scan
from mcl_py.geometry import Array

UP = np.array([0.0, 0.0, 1.0])
LEVEL_TIME_CONSTANT_S = 30.0
MIN_TILT_SINE = 0.005
MIN_LIDAR_HEIGHT_M = 0.15  # many transforms leave the height at zero
FLOOR_HEIGHT_FRACTION = 0.3  # of the lidar's height; a lower return may be from the floor
MIN_CEILING_CLEARANCE_M = 1.5  # above the lidar


class FloorNormalEstimator:
    """High-pass filters the vertical direction: a lasting tilt is a sensor's bias, or a slope that the floor shares."""

    def __init__(self) -> None:
        self._mean: Array | None = None
        self._stamp = 0

    def estimate_normal(self, stamp: int, get_vertical: Callable[[int], Array]) -> Array:
        """Return the floor's unit normal in the base frame. `get_vertical` gives the vertical there at any stamp."""
        if self._mean is None:
            self._mean = _flip_upward(get_vertical(0))  # the oldest that is known
            self._stamp = stamp
        vertical = _flip_upward(get_vertical(stamp))
        gain = min(abs(stamp - self._stamp) / SECOND / LEVEL_TIME_CONSTANT_S, 1.0)
        self._mean = self._mean + gain * (vertical - self._mean)
        self._stamp = stamp
        normal = vertical - self._mean + UP
        return np.asarray(normal / np.linalg.norm(normal))


def _flip_upward(vertical: Array) -> Array:
    return vertical if vertical[2] > 0 else -vertical  # some IMUs use north-east-down


def remove_floor_returns(scan: Scan, base_from_sensor: Array, floor_normal: Array) -> Scan:
    """Return `scan` with horizontal ranges, and with NaN for each ray that may end on the floor or the ceiling."""
    rise_x, rise_y, _, height = (floor_normal @ base_from_sensor[:3]).tolist()
    if abs(rise_x) + abs(rise_y) < MIN_TILT_SINE:
        return scan
    angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
    rises = rise_x * np.cos(angles) + rise_y * np.sin(angles)  # per metre of range
    offsets = rises * scan.ranges.clip(0, min(scan.range_max, 1e6))
    min_offset = (FLOOR_HEIGHT_FRACTION - 1) * max(height, MIN_LIDAR_HEIGHT_M)
    is_return = scan.ranges < 0.98 * scan.range_max  # the drivers' encodings of no return must not be shortened
    ranges = np.where(is_return, scan.ranges * np.sqrt(np.maximum(1 - rises**2, 1e-6)), scan.ranges)
    is_kept = (offsets > min_offset) & (offsets < MIN_CEILING_CLEARANCE_M)
    return replace(scan, ranges=np.where(is_kept, ranges, np.nan).astype(np.float32))
