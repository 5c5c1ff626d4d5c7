"""Whether a stationary robot was pushed, or an obstacle has approached it."""

import math

from mcl_py.events import Range
from mcl_py.geometry import Pose
from mcl_py.localization.sparse.measurement_window import OdometrySnapshot

MAX_STATIONARY_PATH_M = 0.03
PROVING_PATH_M = 0.3  # after this, the beams have swept off an obstacle, and the tracks are reliable
MAX_UNPROVEN_PUSH_M = 0.1
MIN_RECESSION_M = 0.06


class PushMonitor:
    """An approaching obstacle shortens a reading just as a push does. Only a wall that recedes proves the push."""

    def __init__(self, pose: Pose, now: OdometrySnapshot) -> None:
        self.has_unproven_push = False
        self._proven_pose = pose
        self._proven_snapshot = now

    def record_estimate(self, pose: Pose, now: OdometrySnapshot, inlier: Range | None) -> None:
        """Update `has_unproven_push`: a displacement that odometry did not measure.

        `inlier` is the current reading, if it has a return that fits `pose`.
        """
        max_path = PROVING_PATH_M if self.has_unproven_push else MAX_STATIONARY_PATH_M
        path_length = now.path_length - self._proven_snapshot.path_length
        is_proven = path_length > max_path
        max_displacement = path_length + math.hypot(pose.x - self._proven_pose.x, pose.y - self._proven_pose.y)
        if not is_proven and (self.has_unproven_push or max_displacement > MIN_RECESSION_M):
            displacement = (self._proven_pose @ self._proven_snapshot.odometry.to(now.odometry)).to(pose)
            self.has_unproven_push = displacement.length > MAX_UNPROVEN_PUSH_M
            if inlier:
                advance = displacement.x * math.cos(inlier.mount.yaw) + displacement.y * math.sin(inlier.mount.yaw)
                is_proven = -advance > MIN_RECESSION_M
        if is_proven:
            self.has_unproven_push = False
            self._proven_pose = pose
            self._proven_snapshot = now
