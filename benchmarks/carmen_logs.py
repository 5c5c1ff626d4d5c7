"""Reads CARMEN logs with reference poses, for the other benchmarks.

The Radish data sets come as a raw log with odometry, and a corrected log with SLAM poses for some of its scans.
"""

from pathlib import Path

import numpy as np

from mcl_py.events import SECOND, Event, Scan
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.sources.load import open_recording
from mcl_py.sources.logs.carmen import CarmenRecording

MIN_MATCHED_FRACTION = 0.9
MAX_RANGE_DIFFERENCE_M = 0.02  # mean, between two logs' copies of one scan, which may be rounded differently

PosedScan = tuple[Scan, Pose]  # with the reference pose of the robot's base


def read_events(path: Path) -> list[Event]:
    with open_recording(path, Params()) as recording:
        return list(recording.events())


def read_corrected_scans(path: Path) -> list[PosedScan]:
    """Return the scans of a corrected log, with the laser as the base. The stamps are the scans' indices in seconds."""
    with open_recording(path, Params()) as recording:
        if not isinstance(recording, CarmenRecording):
            raise SystemExit(f"error: {path} is a bag; give a CARMEN log")
        lines = [line for _, line in recording._read_laser_lines()]
    if len(lines) < 2:
        raise SystemExit(f"error: {path} has {len(lines)} FLASER or ROBOTLASER1 lines; expected at least 2")
    scans = [
        Scan(
            index * SECOND,
            np.array(line.range_fields, np.float32),
            line.angle_min,
            line.angle_increment,
            line.range_max,
        )
        for index, line in enumerate(lines, 1)
    ]
    return [(scan, line.laser_pose) for scan, line in zip(scans, lines, strict=True)]


def match_scans(raw_events: list[Event], corrected_scans: list[PosedScan]) -> list[PosedScan]:
    """Return the raw scans that have a reference pose. The stamps differ, so they are matched by their ranges."""
    raw_scans = [event for event in raw_events if isinstance(event, Scan)]
    ray_count = len(corrected_scans[0][0].ranges)
    raw_scans = [scan for scan in raw_scans if len(scan.ranges) == ray_count]
    raw_ranges = np.array([scan.ranges for scan in raw_scans])
    matches = []
    next_index = 0
    for scan, laser_pose in corrected_scans:
        if next_index == len(raw_scans):
            break
        differences = abs(raw_ranges[next_index:] - scan.ranges).mean(axis=1)
        if differences.min() < MAX_RANGE_DIFFERENCE_M:
            next_index += int(differences.argmin()) + 1
            raw_scan = raw_scans[next_index - 1]
            matches.append((raw_scan, laser_pose @ raw_scan.mount.inverse()))
    if len(matches) < MIN_MATCHED_FRACTION * len(corrected_scans):
        raise SystemExit(
            f"error: the raw log has {len(matches)} of {len(corrected_scans)} corrected scans; give logs of one drive"
        )
    return matches
