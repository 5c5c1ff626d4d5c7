"""Converts `sensor_msgs/Imu` to the heading of the robot's base."""

import math
from typing import Any

from mcl_py.errors import MessageError
from mcl_py.events import SECOND, Heading
from mcl_py.geometry import Array, wrap_angle
from mcl_py.sources.messages.frame_tree import Transform, diagnose_transform, project_matrix, to_matrix
from mcl_py.sources.messages.parsing import get_stamp

MAX_INTEGRATION_STEP_NS = SECOND
NOT_MEASURED = -1  # as the first element of a covariance (REP 145)
IDENTITY: Transform = 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0


def get_orientation(msg: Any) -> Transform | None:
    """Return `world_from_imu`, or None if the driver marks it as not measured. Raises MessageError if it is invalid."""
    quaternion = msg.orientation.w, msg.orientation.x, msg.orientation.y, msg.orientation.z
    if msg.orientation_covariance[0] == NOT_MEASURED or not any(quaternion):
        return None
    world_from_imu = 0.0, 0.0, 0.0, *quaternion
    if fault := diagnose_transform(world_from_imu):
        raise MessageError(f"the IMU's orientation {fault}")
    return world_from_imu


class ImuHeadingEstimator:
    """Uses the orientation if the driver provides one, and otherwise integrates the yaw rate (trapezoidal rule).

    An orientation that has never been other than the identity is ROS 2's default value, not a measurement.
    """

    def __init__(self) -> None:
        self._stamp: int | None = None
        self._yaw = 0.0
        self._yaw_rate = 0.0
        self._has_orientation = False

    def estimate_heading(self, msg: Any, base_from_imu: Array) -> Heading:
        """Return the base's yaw at the message's stamp. Only the rotation of `base_from_imu`, (4, 4), is used."""
        stamp = get_stamp(msg)
        if world_from_imu := get_orientation(msg):
            yaw = project_matrix(to_matrix(world_from_imu) @ base_from_imu.T).yaw
            self._has_orientation = self._has_orientation or world_from_imu != IDENTITY
            if self._has_orientation or msg.angular_velocity_covariance[0] == NOT_MEASURED:
                return Heading(stamp, yaw)
            if self._stamp is None:
                self._yaw = yaw
        velocity = msg.angular_velocity
        yaw_rate = float(base_from_imu[2, :3] @ (velocity.x, velocity.y, velocity.z))
        if msg.angular_velocity_covariance[0] == NOT_MEASURED or not math.isfinite(yaw_rate):
            raise MessageError("the IMU has neither an orientation nor an angular_velocity; check its driver")
        if self._stamp is not None and 0 < stamp - self._stamp <= MAX_INTEGRATION_STEP_NS:
            self._yaw = wrap_angle(self._yaw + (yaw_rate + self._yaw_rate) / 2 * (stamp - self._stamp) / SECOND)
        self._stamp = stamp
        self._yaw_rate = yaw_rate
        return Heading(stamp, self._yaw)
