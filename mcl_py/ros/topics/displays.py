"""Visualisation topics for RViz. A topic without subscribers is not published."""

import math
import struct
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseArray
from nav2_msgs.msg import ParticleCloud
from nav_msgs.msg import Path
from visualization_msgs.msg import Marker, MarkerArray

from mcl_py.events import SECOND, Estimate
from mcl_py.filters.estimator import Estimator
from mcl_py.geometry import Array, Pose
from mcl_py.localization.status import is_uncertain
from mcl_py.ros.topics.endpoints import Endpoints, message_factory
from mcl_py.sources.messages.message_factory import set_pose

MAX_DISPLAYED_PARTICLES = 10_000
MAX_DISPLAYED_HYPOTHESES = 10
MIN_DISPLAY_PERIOD_NS = SECOND // 25  # four range sensors give over 100 estimates per second
MAX_PATH_POSES = 1000
PATH_SPACING_M = 0.05
PATH_PERIOD_S = 0.5
MAX_PATH_JUMP_M = 0.5  # at map scale 1, in addition to the distance that MAX_PATH_SPEED_MPS allows
MAX_PATH_SPEED_MPS = 3.0
STATUS_COLORS = {"tracking": (0.1, 0.7, 0.3), "ambiguous": (1.0, 0.6, 0.0), "lost": (0.9, 0.1, 0.1)}
CDR_LITTLE_ENDIAN = b"\0\1\0\0"  # the encapsulation header; alignment is counted from its end

# Hypothesis markers, at `BeliefDisplays.scale` = 1.
ARROW_SIZE_M = (0.6, 0.08, 0.08)
MIN_ARROW_ALPHA = 0.3
LABEL_HEIGHT_M = 0.3
LABEL_OFFSET_M = 0.45


def serialize_pose_array(poses: Array, stamp: int, frame: str, weights: Array | None = None) -> bytes:
    """Return (3, N) `poses` as a CDR `PoseArray`, or with (N,) `weights` as a `ParticleCloud`.

    This is 20 times faster than building message objects.
    """
    x, y, yaw = poses
    frame_bytes = frame.encode() + b"\0"
    prefix = struct.pack("<iII", *divmod(stamp, SECOND), len(frame_bytes)) + frame_bytes
    prefix += bytes(-len(prefix) % 4) + struct.pack("<I", len(x))
    rows = np.zeros((len(x), 7 if weights is None else 8), "<f8")  # position, quaternion (x, y, z, w), weight
    rows[:, 0] = x
    rows[:, 1] = y
    rows[:, 5] = np.sin(yaw / 2)
    rows[:, 6] = np.cos(yaw / 2)
    if weights is not None:
        rows[:, 7] = weights
    return CDR_LITTLE_ENDIAN + prefix + bytes(-len(prefix) % 8) + rows.tobytes()


def create_marker(header: Any, marker_type: int, pose: Pose, size: Sequence[float], rgba: Sequence[float]) -> Any:
    """Return a `Marker` whose `size` is (x, y, z) in metres."""
    marker = Marker(header=header, type=marker_type)
    set_pose(marker.pose, pose)
    marker.scale.x, marker.scale.y, marker.scale.z = map(float, size)
    marker.color.r, marker.color.g, marker.color.b, marker.color.a = map(float, rgba)
    return marker


def create_marker_array(header: Any, markers: list[Any]) -> Any:
    """Number `markers`, and return a `MarkerArray` that replaces all earlier markers with them."""
    for marker_id, marker in enumerate(markers, start=1):
        marker.id = marker_id
    return MarkerArray(markers=[Marker(header=header, action=Marker.DELETEALL), *markers])


class PathDisplay:
    """Publishes the last MAX_PATH_POSES poses of a path. A `Path` cannot have gaps, so it restarts at a jump."""

    def __init__(self, endpoints: Endpoints, topic: str, frame: str) -> None:
        self._publisher = endpoints.create_publisher(Path, topic)
        self._frame = frame
        self._poses: deque[Any] = deque(maxlen=MAX_PATH_POSES)
        self._last_position = (math.inf, math.inf)
        self._last_stamp = 0
        endpoints.create_timer(PATH_PERIOD_S, self._publish_path)

    def add_pose(self, pose: Pose, stamp: int, scale: float) -> None:
        """Extend the path to `pose`. `scale` is the map's `Grid.scale`."""
        distance = math.dist(pose[:2], self._last_position)
        elapsed_s = abs(stamp - self._last_stamp) / SECOND
        self._last_stamp = stamp
        if distance > PATH_SPACING_M + MAX_PATH_JUMP_M * scale + MAX_PATH_SPEED_MPS * elapsed_s:
            self._poses.clear()
        if distance >= PATH_SPACING_M:
            self._last_position = (pose.x, pose.y)
            self._poses.append(message_factory.create_pose(pose, stamp, self._frame))

    def skip_pose(self, stamp: int) -> None:
        """Record that the pose at `stamp` is unknown, so that motion until then counts as a jump."""
        self._last_stamp = stamp

    def _publish_path(self) -> None:
        if self._poses and self._publisher.get_subscription_count():
            self._publisher.publish(Path(header=self._poses[-1].header, poses=list(self._poses)))


class BeliefDisplays:
    """Publishes the particles and the hypotheses at every status, and the path of the tracked pose."""

    def __init__(self, endpoints: Endpoints, frame: str) -> None:
        self.scale = 1.0  # of the markers; see `Grid.scale`
        self._frame = frame
        self._last_stamp = -MIN_DISPLAY_PERIOD_NS
        self._pose_array_publisher = endpoints.create_publisher(PoseArray, "particlecloud")
        self._particle_cloud_publisher = endpoints.create_publisher(ParticleCloud, "particle_cloud")
        self._hypothesis_publisher = endpoints.create_publisher(MarkerArray, "hypotheses")
        self._path = PathDisplay(endpoints, "estimated_path", frame)

    def publish_estimate(self, estimate: Estimate, estimator: Estimator) -> None:
        if estimate.confirmed and estimate.status == "tracking":
            self._path.add_pose(estimate.confirmed.pose, estimate.stamp, self.scale)
        else:
            self._path.skip_pose(estimate.stamp)
        if abs(estimate.stamp - self._last_stamp) < MIN_DISPLAY_PERIOD_NS:
            return
        self._last_stamp = estimate.stamp
        if self._pose_array_publisher.get_subscription_count():
            from mcl_py.filters.resampling import sample_cloud  # imports numba, which a node defers

            poses = sample_cloud(*estimator.cloud(), MAX_DISPLAYED_PARTICLES)
            self._pose_array_publisher.publish(serialize_pose_array(poses, estimate.stamp, self._frame, None))
        if self._particle_cloud_publisher.get_subscription_count():
            poses, weights = estimator.cloud()
            stride = math.ceil(len(weights) / MAX_DISPLAYED_PARTICLES)
            message = serialize_pose_array(poses[:, ::stride], estimate.stamp, self._frame, weights[::stride] * stride)
            self._particle_cloud_publisher.publish(message)
        if self._hypothesis_publisher.get_subscription_count():
            self._hypothesis_publisher.publish(self._create_hypothesis_markers(estimate))

    def _create_hypothesis_markers(self, estimate: Estimate) -> Any:
        """Return a `MarkerArray` with an arrow and a probability label per hypothesis, in the status's colour."""
        header = message_factory.create_header(estimate.stamp, self._frame)
        rgb = STATUS_COLORS[estimate.status]
        arrow_size = [self.scale * length for length in ARROW_SIZE_M]
        label_size = (0.0, 0.0, self.scale * LABEL_HEIGHT_M)
        markers: list[Any] = []
        for pose, covariance, weight in estimate.hypotheses[:MAX_DISPLAYED_HYPOTHESES]:
            if estimate.status != "tracking" and is_uncertain(covariance, self.scale):
                continue  # the mean of a diffuse mode is not a likely pose; the particles show its extent
            alpha = MIN_ARROW_ALPHA + (1 - MIN_ARROW_ALPHA) * weight
            arrow = create_marker(header, Marker.ARROW, pose, arrow_size, (*rgb, alpha))
            label_pose = pose @ Pose(-LABEL_OFFSET_M * self.scale)
            label = create_marker(header, Marker.TEXT_VIEW_FACING, label_pose, label_size, (*rgb, 1.0))
            label.text = f"{weight:.0%}"
            markers += (arrow, label)
        return create_marker_array(header, markers)
