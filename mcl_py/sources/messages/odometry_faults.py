"""Repairs and detects faults in the content of odometry messages."""

import math
from typing import Any

from mcl_py.events import ORIGIN, SECOND, Odometry
from mcl_py.geometry import Pose

MIN_SPEED = 0.05  # m/s plus rad/s; a smaller twist may be a gyro's bias
MIN_INTEGRATED_MOTION = 0.1  # metres plus radians, from which a constant pose contradicts the twist
MAX_INTEGRATION_STEP_S = 1.0
MIN_SPIKE_M = 0.05
SPIKE_DECAY = 0.98  # per sample
MIN_SPIKE_COUNT = 4.0


class TwistIntegrator:
    """Supplies the pose of a driver that fills in only the twist."""

    def __init__(self) -> None:
        self.is_active = False
        self._previous: Odometry | None = None
        self._has_pose_changed = False
        self._motion = ORIGIN

    def repair_odometry(self, odometry: Odometry, twist: Any) -> Odometry:
        """Return `odometry`, moved by the integral of the twists if its pose has never changed although they have."""
        previous = self._previous or odometry
        self._previous = odometry
        self._has_pose_changed = self._has_pose_changed or odometry.pose != previous.pose
        if self._has_pose_changed:
            self.is_active = False
            return odometry
        elapsed_s = (odometry.stamp - previous.stamp) / SECOND
        speed = abs(twist.linear.x) + abs(twist.linear.y) + abs(twist.angular.z)
        if 0 < elapsed_s <= MAX_INTEGRATION_STEP_S and math.isfinite(speed) and (self.is_active or speed > MIN_SPEED):
            half_turn = Pose(yaw=twist.angular.z * elapsed_s / 2)
            self._motion @= half_turn @ Pose(twist.linear.x * elapsed_s, twist.linear.y * elapsed_s) @ half_turn
        self.is_active = self.is_active or self._motion.length + abs(self._motion.yaw) > MIN_INTEGRATED_MOTION
        return Odometry(odometry.stamp, odometry.pose @ self._motion) if self.is_active else odometry


class AlternationDetector:
    """Detects two interleaved publishers, whose positions differ: the stream keeps jumping away and back."""

    def __init__(self) -> None:
        self._positions: list[complex] = []  # the last two
        self._spike_count = 0.0  # decays with each sample

    def add_pose(self, pose: Pose) -> bool:
        """Return whether the recent poses alternate between two paths."""
        position = complex(pose.x, pose.y)
        self._spike_count *= SPIKE_DECAY
        if len(self._positions) == 2:
            first, second = self._positions
            height = min(abs(second - first), abs(position - second))
            self._spike_count += height > max(MIN_SPIKE_M, 2 * abs(position - first))
        self._positions = [*self._positions[-1:], position]
        return self._spike_count > MIN_SPIKE_COUNT
