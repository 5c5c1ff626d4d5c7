"""Removes the returns from the robot's own body, which it detects while the robot moves."""

import logging
import math
from dataclasses import replace

import numpy as np

from mcl_py.events import Scan
from mcl_py.geometry import Array, Pose

log = logging.getLogger(__name__)

MAX_BODY_RANGE_M = 0.8
RANGE_TOLERANCE_M = 0.04  # between two returns from one surface
KEYFRAME_DISTANCE_M = 0.15
KEYFRAME_ANGLE_RAD = 0.3
MIN_EVIDENCE = 2  # keyframes at which a ray moved with the lidar, less those at which it passed the body
MAX_EVIDENCE = 5
MAX_FAR_FRACTION = 0.1  # of the far returns; if more seem to move with the lidar, the wheels slip


class SelfFilter:
    """One lidar's filter. A return is from the body if its range is constant although a static surface's would not be.

    A wall that the robot follows has constant ranges too, but its points stay on the previous keyframe's outline.
    """

    def __init__(self) -> None:
        self._keyframe: tuple[Scan, Pose] | None = None  # with the lidar's pose in the odometry frame
        self._evidence = np.zeros(0, int)  # by ray
        self._body_ranges = np.zeros(0)
        self._min_ranges: Array | None = None  # by ray; None while no ray hits the body
        self._has_logged = False

    def remove_body_returns(self, scan: Scan) -> Scan:
        """Return `scan` with NaN for each return from the body."""
        if self._min_ranges is None or len(scan.ranges) != len(self._min_ranges):
            return scan
        return replace(scan, ranges=np.where(scan.ranges < self._min_ranges, np.nan, scan.ranges).astype(np.float32))

    def add_scan(self, scan: Scan, odom_from_base: Pose) -> None:
        """Update the evidence from an unfiltered scan, if the lidar has moved far enough."""
        pose = odom_from_base @ scan.mount
        if self._keyframe is None or len(scan.ranges) != len(self._evidence):
            self._evidence = np.zeros(len(scan.ranges), int)
            self._body_ranges = np.zeros(len(scan.ranges))
            self._min_ranges = None
        else:
            keyframe, keyframe_pose = self._keyframe
            step = keyframe_pose.to(pose)
            if step.length < KEYFRAME_DISTANCE_M and abs(step.yaw) < KEYFRAME_ANGLE_RAD:
                return
            if np.count_nonzero(self._evidence) or _count_constant_near_ranges(scan, keyframe):
                self._update_evidence(scan, keyframe, step)
        self._keyframe = scan, pose

    def _update_evidence(self, scan: Scan, keyframe: Scan, step: Pose) -> None:
        ranges = np.asarray(scan.ranges)
        is_valid = (ranges > scan.range_min) & (ranges < scan.range_max)
        comoving = _find_comoving_rays(scan, is_valid, keyframe, step)
        body = comoving[ranges[comoving] < MAX_BODY_RANGE_M]
        if len(comoving) - len(body) > MAX_FAR_FRACTION * np.count_nonzero(is_valid & (ranges >= MAX_BODY_RANGE_M)):
            return
        self._evidence -= (self._evidence > 0) & (ranges > self._body_ranges + 2 * RANGE_TOLERANCE_M)
        self._evidence[body] = np.minimum(self._evidence[body] + 1, MAX_EVIDENCE)
        self._body_ranges[body] = ranges[body]
        is_body = self._evidence >= MIN_EVIDENCE
        self._min_ranges = None
        if is_body.any():
            limits = np.where(is_body, self._body_ranges + 2 * RANGE_TOLERANCE_M, 0.0)
            self._min_ranges = np.maximum.reduce([limits, np.roll(limits, 1), np.roll(limits, -1)])
            if not self._has_logged and self._evidence.max() == MAX_EVIDENCE:  # a person rarely stays this long
                log.info("%d rays of '%s' end on the robot's own body, and are ignored", is_body.sum(), scan.sensor)
                self._has_logged = True


def _count_constant_near_ranges(scan: Scan, keyframe: Scan) -> int:
    ranges = np.asarray(scan.ranges)
    (near,) = ((ranges < MAX_BODY_RANGE_M) & (ranges > scan.range_min)).nonzero()
    if not len(near):
        return 0
    return int(np.count_nonzero(abs(ranges[near] - np.asarray(keyframe.ranges)[near]) < RANGE_TOLERANCE_M))


def _find_comoving_rays(scan: Scan, is_valid: Array, keyframe: Scan, step: Pose) -> Array:
    """Return the indices of the rays with the keyframe's range whose endpoints are not on the keyframe's outline.

    `step` is the lidar's pose in the keyframe's lidar frame.
    """
    old_ranges = np.asarray(keyframe.ranges)
    indices = np.flatnonzero(is_valid)
    indices = indices[abs(np.asarray(scan.ranges)[indices] - old_ranges[indices]) < RANGE_TOLERANCE_M]
    angles = scan.angle_min + scan.angle_increment * indices
    x, y = step.transform_points(old_ranges[indices] * np.cos(angles), old_ranges[indices] * np.sin(angles))
    rays_per_turn = math.tau / abs(scan.angle_increment)
    old_indices = (((np.arctan2(y, x) - scan.angle_min) / scan.angle_increment + 0.5) % rays_per_turn).astype(int)
    distances = np.hypot(x, y)
    errors = abs(old_ranges[np.minimum(old_indices, len(old_ranges) - 1)] - distances)
    is_off_outline = errors > RANGE_TOLERANCE_M + 0.05 * distances  # false where the keyframe has NaN
    return np.asarray(indices[(old_indices < len(old_ranges)) & is_off_outline])
