"""Joins the messages of a lidar that sends each revolution in several segments."""

import math
from dataclasses import replace

import numpy as np

from mcl_py.events import MAX_RAYS, SECOND, Scan

MAX_REVOLUTION_NS = SECOND // 2
OVERLAP_RAY_COUNT = 2  # by which consecutive segments may overlap
MAX_SEGMENT_ANGLE_RAD = 1.1 * math.pi


class SegmentAssembler:
    """One lidar's assembler. Scans pass through at once, until one begins at the angle where the previous one ended."""

    def __init__(self) -> None:
        self._segments: list[tuple[int, Scan]] = []  # each with the index of its first ray in the revolution
        self._is_segmented = False

    def add_scan(self, scan: Scan) -> Scan | None:
        """Return a whole revolution, or None. One in segments is complete when the next one begins."""
        if (index := self._find_start_index(scan)) is not None:
            self._segments.append((index, scan))
            self._is_segmented = True
            return None
        revolution = _join_segments(self._segments) if self._is_segmented else scan
        self._segments = [(0, scan)]
        return revolution

    def _find_start_index(self, scan: Scan) -> int | None:
        """Return the index of the first ray of `scan` in the current revolution, or None if it starts a new one."""
        step = abs(scan.angle_increment)
        if not self._segments or len(scan.ranges) * step > MAX_SEGMENT_ANGLE_RAD or step * MAX_RAYS < 2 * math.tau:
            return None
        first = self._segments[0][1]
        last_index, last = self._segments[-1]
        has_same_step = math.isclose(scan.angle_increment, first.angle_increment, rel_tol=0.01)
        if not has_same_step or not 0 <= scan.stamp - first.stamp < MAX_REVOLUTION_NS:
            return None
        index = round((scan.angle_min - first.angle_min) * math.copysign(1, scan.angle_increment) % math.tau / step)
        min_index = last_index + max(len(last.ranges) - OVERLAP_RAY_COUNT, 1)
        return index if min_index <= index <= math.tau / step + OVERLAP_RAY_COUNT - len(scan.ranges) else None


def _join_segments(segments: list[tuple[int, Scan]]) -> Scan:
    """Return one scan with the stamp of the first segment, and NaN for the rays that no segment has."""
    first = segments[0][1]
    last_index, last = segments[-1]
    ranges = np.full(max(index + len(segment.ranges) for index, segment in segments), np.nan, np.float32)
    for index, segment in segments:
        ranges[index : index + len(segment.ranges)] = segment.ranges
    time_increment = (last.stamp - first.stamp) / SECOND / max(last_index, 1)
    return replace(first, ranges=ranges, time_increment=time_increment or first.time_increment)
