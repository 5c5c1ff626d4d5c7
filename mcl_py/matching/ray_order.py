"""Estimates the order in which a lidar measures its rays. Some drivers list the last ray first, and some deskew."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcl_py.events import ORIGIN, RAY_ORDERS, RayOrder, Scan
from mcl_py.geometry import Pose
from mcl_py.matching.local_map import LocalMap
from mcl_py.matching.preprocessing import preprocess_scan
from mcl_py.params import Params

MIN_SWEEP_ROTATION_RAD = 0.04  # from which the order affects a match measurably
MAX_PAIR_DISTANCE = 4.0  # surfel spacings between the two scans of a trial
MAX_PAIR_ANGLE_RAD = 0.8
SEARCH_RADIUS = 3.0  # surfel spacings
PRIOR_SCORES = np.array([0.15, 0.0, 0.05])  # in overlap, for each of RAY_ORDERS
SCORE_DECAY = 0.97  # per trial
DECISIVE_SCORE = 0.6  # the lead after which trials become rare
MAX_INITIAL_TRIAL_COUNT = 25  # after which they become rare even without such a lead
RARE_TRIAL_INTERVAL = 200  # scans

_PRIOR_INFORMATION = np.diag([0.1**-2, 0.1**-2, 0.1**-2])


class _PosedScan(NamedTuple):
    scan: Scan
    pose: Pose  # of the base by the wheels


def apply_ray_order(scan: Scan, order: RayOrder) -> Scan:
    """Return `scan` with the `mount` and the `sweep` of this `order`. The middle of the sweep stays the same."""
    if order == "declared" or scan.sweep is ORIGIN:
        return scan
    if order == "reversed":
        return replace(scan, mount=scan.sweep @ scan.mount, sweep=scan.sweep.inverse())
    return replace(scan, mount=ORIGIN.interpolate_to(scan.sweep, 0.5) @ scan.mount, sweep=ORIGIN)


class RayOrderEstimator:
    """Matches pairs of one lidar's scans under each order, and selects the order with the largest sum of overlaps.

    The local map is not used, because it would favor the order with which it was built.
    """

    def __init__(self) -> None:
        self.order: RayOrder = "declared"
        self._scores = np.zeros(len(RAY_ORDERS))
        self._trial_count = 0
        self._skip_count = 1  # the first sweep may have begun before the odometry
        self._reference: _PosedScan | None = None

    def restart_trials(self) -> None:
        """Discard the evidence, except for a small preference for the current order."""
        self._scores = PRIOR_SCORES.max() * (np.array(RAY_ORDERS) == self.order)
        self._trial_count = 0
        self._skip_count = 0
        self._reference = None

    def add_scan(self, scan: Scan, odom_from_base: Pose, params: Params, spacing: float) -> None:
        """Update `order` from a scan in the declared order."""
        if self._skip_count:
            self._skip_count -= 1
            return
        if self._reference:
            reference, reference_pose = self._reference
            step = reference_pose.to(odom_from_base)
            is_far = step.length > MAX_PAIR_DISTANCE * spacing or abs(step.yaw) > MAX_PAIR_ANGLE_RAD
            # At one turn rate both scans are distorted alike, which shows only after the viewpoint has changed.
            has_rate_changed = abs(scan.sweep.yaw - reference.sweep.yaw) > MIN_SWEEP_ROTATION_RAD
            if has_rate_changed or (is_far and abs(scan.sweep.yaw) > MIN_SWEEP_ROTATION_RAD):
                self._add_trial(
                    [_compute_overlap(reference, scan, step, order, params, spacing) for order in RAY_ORDERS]
                )
            elif not is_far:
                return
        self._reference = None if self._skip_count else _PosedScan(scan, odom_from_base)

    def _add_trial(self, overlaps: list[float]) -> None:
        self._trial_count += 1
        self._scores = SCORE_DECAY * self._scores + overlaps
        scores = self._scores + PRIOR_SCORES
        _, second_index, best_index = scores.argsort()
        self.order = RAY_ORDERS[best_index]
        if scores[best_index] - scores[second_index] > DECISIVE_SCORE or self._trial_count >= MAX_INITIAL_TRIAL_COUNT:
            self._skip_count = RARE_TRIAL_INTERVAL


def _compute_overlap(reference: Scan, scan: Scan, step: Pose, order: RayOrder, params: Params, spacing: float) -> float:
    """Return the overlap of `scan` with `reference` after matching them from `step`, if both have this `order`."""
    target = preprocess_scan(apply_ray_order(reference, order), params, spacing)
    source = preprocess_scan(apply_ray_order(scan, order), params, spacing)
    if target is None or source is None:
        return 0.0
    local_map = LocalMap(spacing)
    local_map.insert_scan(target, ORIGIN, 0.0)
    start = np.array(step, float)
    return local_map.match_scan(source.surfels, start, start, _PRIOR_INFORMATION, SEARCH_RADIUS * spacing).overlap
