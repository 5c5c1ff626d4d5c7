"""Persists the localiser's pose across a `cleanup` (in memory) and across a restart (in a file)."""

import logging
import math
import os
import time
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from mcl_py.errors import MclError
from mcl_py.files import expand_user_path
from mcl_py.geometry import Pose
from mcl_py.params import Params
from mcl_py.ros.topics.background import run_in_background
from mcl_py.ros.topics.endpoints import guard_callback
from mcl_py.runtime.saved_pose import SavedPose, read_saved_pose, write_saved_pose

log = logging.getLogger(__name__)

MIN_POSE_CHANGE = 0.01  # metres and radians; a smaller change is not written, which spares a parked robot's disk


class PoseStore:
    """One instance serves the whole process. In each method, `node_name` is the fully qualified name."""

    def __init__(self) -> None:
        self._state_at_cleanup: tuple[SavedPose | None, Params] | None = None
        self._last_written: tuple[Path, SavedPose] | None = None
        self._pending_write: Future[None] | None = None
        self._last_save_time = -math.inf

    def load_pose(self, params: Params, node_name: str) -> SavedPose | None:
        """Return the pose at the last cleanup, unless the initial pose has changed since, or else the file's pose."""
        if self._state_at_cleanup and not params.always_reset_initial_pose:
            pose, previous_params = self._state_at_cleanup
            if pose and _get_initial_pose(params) == _get_initial_pose(previous_params):
                return pose
        if params.initialize_at_saved_pose and not params.set_initial_pose:
            try:
                return read_saved_pose(_get_path(params, node_name), node_name)
            except MclError as error:
                log.warning("starting without a saved pose: %s", error)
        return None

    def save_periodically(self, pose: SavedPose | None, params: Params, node_name: str) -> None:
        """Write `pose` in a background thread, at no more than `params.save_pose_rate`."""
        now = time.monotonic()
        if not pose or params.save_pose_rate <= 0 or params.save_pose_rate * (now - self._last_save_time) < 1:
            return
        if self._pending_write and not self._pending_write.done():
            return
        self._last_save_time = now
        path = _get_path(params, node_name)
        if not (self._last_written and self._last_written[0] == path and _is_close(self._last_written[1], pose)):
            self._pending_write = run_in_background(partial(guard_callback(self._write_pose), path, pose, node_name))

    def save_final_pose(self, pose: SavedPose | None, params: Params, node_name: str) -> None:
        """Store `pose` in memory and write it synchronously. Call this at `cleanup` and `shutdown`."""
        if self._pending_write:
            self._pending_write.result()
        self._state_at_cleanup = (pose, params)
        if pose and params.save_pose_rate > 0:
            guard_callback(self._write_pose)(_get_path(params, node_name), pose, node_name)

    def _write_pose(self, path: Path, pose: SavedPose, node_name: str) -> None:
        write_saved_pose(path, pose, node_name)
        self._last_written = (path, pose)


def get_ros_home() -> str:
    """Return ROS's directory for per-user files, which may start with `~`."""
    return os.environ.get("ROS_HOME") or "~/.ros"


def _get_path(params: Params, node_name: str) -> Path:
    default_path = f"{get_ros_home()}/mcl_py/{node_name.strip('/').replace('/', '.')}.pose.json"
    return expand_user_path(params.saved_pose_filepath or default_path)


def _get_initial_pose(params: Params) -> Pose | None:
    return params.start.pose if params.start else None


def _is_close(first: SavedPose, second: SavedPose) -> bool:
    differences = (*first.tracked.pose.to(second.tracked.pose), *first.odometry.to(second.odometry))
    return first.map_digest == second.map_digest and max(map(abs, differences)) < MIN_POSE_CHANGE
