"""Publishes the current map and path of a SLAM run. A loop closure changes both."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from nav_msgs.msg import OccupancyGrid, Path
from visualization_msgs.msg import MarkerArray

from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.ros.topics.background import run_in_background
from mcl_py.ros.topics.displays import MAX_PATH_POSES
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints, message_factory
from mcl_py.ros.topics.landmark_display import create_landmark_markers
from mcl_py.slam.base import SlamEstimator, SlamResult

PUBLISH_PERIOD_S = 1.0
POLL_PERIOD_S = 0.2
MAX_DUTY_CYCLE = 0.1  # the fraction of wall time that publishing may use; a large map is published less often

type Publications = list[tuple[Any, Any]]  # publishers and their messages


class SlamDisplays:
    """The owner appends to `stamps` the stamp of each reading that the estimator uses."""

    def __init__(
        self, endpoints: Endpoints, frame: str, get_estimator: Callable[[], SlamEstimator], stamps: Sequence[int]
    ) -> None:
        self._frame = frame
        self._get_estimator = get_estimator
        self._stamps = stamps
        self._grid_publisher = endpoints.create_publisher(OccupancyGrid, "map", LATCHED_QOS)
        self._landmark_publisher = endpoints.create_publisher(MarkerArray, "map_landmarks", LATCHED_QOS)
        self._path_publisher = endpoints.create_publisher(Path, "slam_path", LATCHED_QOS)
        self._map_reading_count = 0  # in the last published map
        self._path_reading_count = 0
        self._next_start_time = 0.0
        self._rendering: Future[Publications] | None = None
        endpoints.create_timer(POLL_PERIOD_S, self._publish_changes)

    def _publish_changes(self) -> None:
        if self._rendering and self._rendering.done():
            rendering = self._rendering
            self._rendering = None
            for publisher, message in rendering.result():
                publisher.publish(message)
        if not self._rendering and time.monotonic() >= self._next_start_time:
            self._start_rendering()

    def _start_rendering(self) -> None:
        """Copy the estimator's state, and leave optimizing, drawing and converting it to another thread."""
        reading_count = len(self._stamps)
        # The map is published even without subscribers, because a map saver takes the first message it receives.
        needs_map = self._map_reading_count < reading_count
        needs_path = self._path_reading_count < reading_count and self._path_publisher.get_subscription_count() > 0
        if not (needs_map or needs_path):
            return
        self._map_reading_count = reading_count
        if needs_path:
            self._path_reading_count = reading_count
        start_time = time.monotonic()
        snapshot = self._get_estimator().create_snapshot()

        def render_messages() -> Publications:
            publications = [self._create_map_message(snapshot, reading_count)] if needs_map else []
            if needs_path:
                publications.append((self._path_publisher, self._create_path_message(snapshot)))
            duration = time.monotonic() - start_time
            self._next_start_time = start_time + max(PUBLISH_PERIOD_S, duration / MAX_DUTY_CYCLE)
            return publications

        self._rendering = run_in_background(render_messages)

    def _create_map_message(self, snapshot: SlamResult, reading_count: int) -> tuple[Any, Any]:
        slam_map = snapshot.map()
        stamp = self._stamps[reading_count - 1]
        if isinstance(slam_map, Grid):
            return self._grid_publisher, message_factory.create_grid(slam_map, stamp, self._frame)
        header = message_factory.create_header(stamp, self._frame)
        return self._landmark_publisher, create_landmark_markers(header, slam_map)

    def _create_path_message(self, snapshot: SlamResult) -> Path:
        path = snapshot.path()
        stride = math.ceil(len(path) / MAX_PATH_POSES)
        rows = range(len(path))[::-stride][::-1]  # always includes the current pose
        poses = [message_factory.create_pose(Pose(*path[row]), self._stamps[row], self._frame) for row in rows]
        return Path(header=poses[-1].header, poses=poses)
