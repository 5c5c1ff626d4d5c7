"""Updates the localizer's map in background threads, publishes the result, and saves it on request."""

import logging
import threading
import time
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from nav_msgs.msg import OccupancyGrid

from mcl_py.errors import MapError
from mcl_py.events import Estimate, Scan
from mcl_py.files import escape_surrogates
from mcl_py.params import Params
from mcl_py.ros.topics.background import run_in_background
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints, message_factory
from mcl_py.runtime.saved_pose import compute_map_digest

if TYPE_CHECKING:  # importing them compiles kernels, which a node defers until it has started
    from mcl_py.maps.grid import Grid
    from mcl_py.slam.map_update import MapUpdater

log = logging.getLogger(__name__)

POLL_PERIOD_S = 0.5
MIN_PUBLISH_PERIOD_S = 2.0
MAX_DUTY_CYCLE = 0.05  # the fraction of wall time that updating may use; a large map is published less often
MAX_QUEUED_ESTIMATES = 2000  # beyond which the oldest are dropped


class _QueuedUpdater:
    """The updater of one map. The executor only appends to `estimates`; the methods run in other threads."""

    def __init__(self, grid: "Grid") -> None:
        self.estimates: deque[Estimate] = deque(maxlen=MAX_QUEUED_ESTIMATES)
        self._grid = grid
        self._updater: MapUpdater | None = None
        self._lock = threading.Lock()
        self._stamp = 0  # of the last estimate
        self._rendered_keyframe_count = 0
        self._rendered_digest = ""
        self._next_render_time = 0.0

    def create_message(self, params: Params, frame: str) -> Any:
        """Process the queue. Return an `OccupancyGrid` if one is due and differs from the last, or else None."""
        with self._lock:
            updater = self._process_queue(params)
            start_time = time.monotonic()
            if updater.keyframe_count == self._rendered_keyframe_count or start_time < self._next_render_time:
                return None
            grid = updater.create_grid()
            digest = compute_map_digest(grid)
            message = None if digest == self._rendered_digest else message_factory.create_grid(grid, self._stamp, frame)
            self._rendered_keyframe_count = updater.keyframe_count
            self._rendered_digest = digest
            duration = time.monotonic() - start_time
            self._next_render_time = start_time + max(MIN_PUBLISH_PERIOD_S, duration / MAX_DUTY_CYCLE)
            return message

    def save_map(self, params: Params) -> str:
        """Process the queue, save the map in a new directory, and return a message with its path."""
        from mcl_py.maps.save import save_in_new_directory

        with self._lock:
            grid = self._process_queue(params).create_grid()
        return escape_surrogates(f"the map is saved as {save_in_new_directory(grid, params.updated_map_directory)}")

    def _process_queue(self, params: Params) -> "MapUpdater":
        from mcl_py.slam.map_update import MapUpdater

        self._updater = self._updater or MapUpdater(self._grid, params)
        self._updater.params = params
        for _ in range(len(self.estimates)):
            estimate = self.estimates.popleft()
            self._updater.add_estimate(estimate)
            self._stamp = estimate.stamp
        return self._updater


class UpdatedMap:
    """The topic `updated_map` and the service `save_updated_map`. `params` may be reassigned."""

    def __init__(self, endpoints: Endpoints, params: Params, frame: str) -> None:
        self.params = params
        self._frame = frame
        self._updater: _QueuedUpdater | None = None  # None until there is a map
        self._has_estimates = False  # whether `_updater` has received any
        self._task: Future[Any] | None = None
        self._publisher = endpoints.create_publisher(OccupancyGrid, "updated_map", LATCHED_QOS)
        endpoints.create_deferred_trigger_service("save_updated_map", self._start_saving)
        endpoints.create_timer(POLL_PERIOD_S, self._poll_task)

    def set_map(self, grid: "Grid") -> None:
        if self._has_estimates:
            log.info("the map update restarts from the new map; unsaved changes to the previous one are discarded")
        self._updater = _QueuedUpdater(grid)
        self._has_estimates = False
        self._task = None

    def add_estimate(self, estimate: Estimate) -> None:
        is_usable = estimate.status == "tracking" and isinstance(estimate.reading, Scan)
        if self.params.update_map and is_usable and self._updater:
            self._updater.estimates.append(estimate)
            self._has_estimates = True

    def _poll_task(self) -> None:
        """Publish the result of a finished task, and start the next."""
        if self._task and self._task.done():
            finished_task = self._task
            self._task = None
            if message := finished_task.result():
                self._publisher.publish(message)
        if self._updater and self._has_estimates and not self._task:
            self._task = run_in_background(partial(self._updater.create_message, self.params, self._frame))

    def _start_saving(self) -> "Future[str]":
        if not (self._updater and self._has_estimates):
            raise MapError("nothing was saved: an update needs update_map=true, and scans with the status tracking")
        return run_in_background(partial(self._updater.save_map, self.params))
