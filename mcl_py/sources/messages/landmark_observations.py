"""Landmark observations, from a `MarkerArray` or from the TF frames that apriltag_ros publishes."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mcl_py.errors import MessageError
from mcl_py.events import MAX_COORDINATE_M, MAX_OBSERVATIONS, NO_ID, Landmarks
from mcl_py.geometry import Array, Pose, wrap_angle
from mcl_py.sources.messages.frame_tree import normalize_frame_name, project_matrix
from mcl_py.sources.messages.parsing import MIN_TILT_COSINE, get_stamp

MARKER_ACTION_ADD = 0
SOLID_MARKER_TYPES = (0, 1, 2, 3, 10)  # arrow, cube, sphere, cylinder, mesh; texts, lines and lists are annotations
# A family and an id, as in tag36h11:3, 36h11:3 and tagStandard41h12:3; or tag_3, as in ROS 1.
_TAG_FRAME_PATTERN = re.compile(r"(?:.*/)?(?:[A-Za-z]*[0-9]+h[0-9]+:|tag_)([0-9]{1,9})")


class ObservedPoints(NamedTuple):
    """Landmark positions in one sensor's frame at one stamp."""

    frame: str
    stamp: int
    rows: list[tuple[int, float, float, float]]  # id, x, y, z

    def to_landmarks(self, measures: str, base_from_sensor: Array) -> Landmarks:
        """Return planar ranges and bearings. The forward axis is z in an optical frame (REP 103), and otherwise x."""
        mount = project_matrix(base_from_sensor)
        is_optical = abs(base_from_sensor[2, 2]) < MIN_TILT_COSINE < abs(base_from_sensor[2, 1])
        if is_optical:
            mount = Pose(mount.x, mount.y, math.atan2(base_from_sensor[1, 2], base_from_sensor[0, 2]))
        table = np.array(self.rows, float)
        x, y = base_from_sensor[:2, :3] @ table[:, 1:].T
        unmeasured = np.full(len(table), np.nan)
        return Landmarks(
            self.stamp,
            np.maximum(table[:, 0], NO_ID).astype(np.int64),
            np.hypot(x, y) if "range" in measures else unmeasured,
            wrap_angle(np.arctan2(y, x) - mount.yaw) if "bearing" in measures else unmeasured,
            mount,
            self.frame,
        )


class ObservationBatch:
    """The points of one message, grouped by frame and stamp."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, int], ObservedPoints] = {}
        self._point_count = 0

    def __iter__(self) -> Iterator[ObservedPoints]:
        return iter(self._groups.values())

    def add_point(self, frame: str, stamp: int, landmark_id: int, position: tuple[float, float, float]) -> None:
        """Add a landmark's `position` in `frame`."""
        if not 0 < math.hypot(*position) < MAX_COORDINATE_M:
            return  # detectors report a failed pose estimate as zeros or NaN
        self._point_count += 1
        if self._point_count > MAX_OBSERVATIONS:
            raise MessageError(f"a message has over {MAX_OBSERVATIONS:,} observations; send only the landmarks in view")
        key = frame, stamp
        rows = self._groups.setdefault(key, ObservedPoints(*key, [])).rows
        if landmark_id < 0 or all(row[0] != landmark_id for row in rows):  # one tag may have several markers
            rows.append((landmark_id, *position))


def observations_from_markers(msg: Any) -> ObservationBatch:
    """Convert a `visualization_msgs/MarkerArray`. A marker's id is the landmark's id, or negative if unknown."""
    observations = ObservationBatch()
    for marker in msg.markers:
        if marker.action == MARKER_ACTION_ADD and marker.type in SOLID_MARKER_TYPES:
            frame = normalize_frame_name(marker.header.frame_id)
            position = marker.pose.position
            observations.add_point(frame, get_stamp(marker), marker.id, (position.x, position.y, position.z))
    return observations


@lru_cache(maxsize=4096)
def parse_tag_id(frame: str) -> int | None:
    """Return the tag id in one of apriltag_ros's default frame names, or None for any other name."""
    match = _TAG_FRAME_PATTERN.fullmatch(frame)
    return int(match[1]) if match else None
