"""The wall reset and the odometry blend, applied to the estimates of a running localizer."""

from dataclasses import replace

import numpy as np

from mcl_py.errors import MclError
from mcl_py.events import SECOND, Estimate, InitialPose, Range
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import Grid
from mcl_py.matching.wall_reset import WallReset, Walls, blend, wall_reset
from mcl_py.params import Params

MAX_READING_AGE_NS = SECOND // 2
# A larger correction between two estimates is a relocalization, not drift.
MAX_CORRECTION_M = 0.3
MAX_CORRECTION_RAD = 0.1


class WallResetter:
    """Stores each range sensor's latest reading, and computes a wall reset from them on request."""

    def __init__(self) -> None:
        self._latest_estimate: Estimate | None = None
        self._readings: dict[str, tuple[Range, Pose]] = {}  # by sensor name, with odom_from_base at the reading

    def record_estimate(self, estimate: Estimate) -> None:
        self._latest_estimate = estimate
        if isinstance(estimate.reading, Range):
            self._readings[estimate.reading.sensor] = estimate.reading, estimate.odom_from_base

    def compute_reset(self, grid: Grid, params: Params) -> tuple[WallReset, InitialPose | None]:
        """Return the wall reset, and the initial pose to restart the filter from.

        The initial pose is None if no reading is usable, or if the readings agree with a tracked pose.
        """
        walls = Walls.of(grid)
        estimate = self._latest_estimate
        if not estimate or not estimate.confirmed:
            raise MclError("a wall reset needs a heading and an approximate position; give a start pose")
        pose, covariance = estimate.confirmed
        stale_sensors = [
            sensor
            for sensor, (reading, _) in self._readings.items()
            if abs(estimate.stamp - reading.stamp) > MAX_READING_AGE_NS
        ]
        # Each mount is expressed in the current base frame, which compensates for the motion since its reading.
        readings = [
            replace(reading, mount=estimate.odom_from_base.to(odom_from_base) @ reading.mount)
            for sensor, (reading, odom_from_base) in self._readings.items()
            if sensor not in stale_sensors
        ]
        reset = wall_reset(walls, pose, readings, scales=params.scale_by_sensor)
        stale_reason = f"its last reading is older than {MAX_READING_AGE_NS / SECOND} s"
        reset = replace(reset, dropped=reset.dropped | dict.fromkeys(stale_sensors, stale_reason))
        is_consistent = all(abs(value - getattr(pose, axis)) < limit for axis, value, limit in reset.used.values())
        if not reset.used or (estimate.status == "tracking" and is_consistent):
            return reset, None  # a restart would replace the information of many readings with that of a few
        variances = covariance.diagonal().copy()
        for axis, _, tolerance in reset.used.values():
            variances["xy".index(axis)] = (tolerance / 2) ** 2  # the tolerance is two standard deviations
        return reset, InitialPose(estimate.stamp, Gaussian(reset.pose, np.diag(variances)))


class OdometryBlender:
    """Odometry in the map frame, whose x and y converge to the estimate while the status is `tracking`."""

    def __init__(self) -> None:
        self._map_from_odom: tuple[Pose, Pose] | None = None  # of the previous estimate, and of the blended pose

    def blend_estimate(self, estimate: Estimate, fraction: float) -> Pose | None:
        """Return the blended pose, moved `fraction` of the way to `estimate`; or None if no pose is confirmed."""
        if not estimate.confirmed or not estimate.map_from_odom:
            return None
        pose = estimate.confirmed.pose
        odom_from_base = estimate.odom_from_base
        if self._map_from_odom:
            predicted_pose, blended_pose = (transform @ odom_from_base for transform in self._map_from_odom)
            correction = predicted_pose.to(pose)
            if correction.length < MAX_CORRECTION_M and abs(correction.yaw) < MAX_CORRECTION_RAD:
                pose = blend(blended_pose, pose, fraction if estimate.status == "tracking" else 0.0)
        self._map_from_odom = estimate.map_from_odom, pose @ odom_from_base.inverse()
        return pose
