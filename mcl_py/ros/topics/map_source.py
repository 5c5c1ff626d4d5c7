"""Loads the localiser's maps, from files or from a topic, in a background thread."""

import logging
import pkgutil
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from nav_msgs.msg import OccupancyGrid

from mcl_py.errors import MclError
from mcl_py.maps.landmark_file import load_landmarks
from mcl_py.maps.landmarks import NO_LANDMARKS
from mcl_py.params import Params
from mcl_py.process import defer_kernel_loading
from mcl_py.ros.topics.background import run_in_background
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints
from mcl_py.runtime.session import PreparedMap, Session
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.messages.parsing import grid_from_message

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

log = logging.getLogger(__name__)

POLL_PERIOD_S = 0.1
NON_LIDAR_KERNELS = "gaussian_sum", "kalman.", "landmark.", "range_sensor.", "shapes."  # prefixes of their names
LOADING_MESSAGE = (
    "the map or the kernels are being loaded; a first start compiles them, unless `mcl_py warmup` has done so"
)


class MapSource:
    """Passes each map to `session`, and calls `on_new_map` if it differs from the last. `params` may be reassigned."""

    def __init__(
        self, endpoints: Endpoints, params: Params, session: Session, on_new_map: Callable[["Grid"], None]
    ) -> None:
        self.params = params
        self._session = session
        self._on_new_map = on_new_map
        self._landmarks = load_landmarks(params.landmarks) if params.landmarks else NO_LANDMARKS
        self._has_map_from_topic = False
        self._pending_message: Any = None  # received during a load
        self._no_map_reason = ""
        self._kernel_load: Future[None] | None = None  # of NON_LIDAR_KERNELS, at a first start
        if not params.map:
            topic = endpoints.create_subscription(OccupancyGrid, params.map_topic, self._on_map, LATCHED_QOS).topic_name
            self._no_map_reason = (
                f"no map has come on {topic}; start and activate a map server, or set map_topic or map"
            )
        self._load: Future[PreparedMap | None] | None = run_in_background(self._load_files)
        self._is_load_from_topic = False
        endpoints.create_timer(POLL_PERIOD_S, self._poll_load)

    @property
    def blocker(self) -> str:
        """The reason to report while the session has no map."""
        return LOADING_MESSAGE if self._load else self._no_map_reason

    @property
    def is_compiling(self) -> bool:
        """Whether a reading other than a scan would block the executor, because its kernels are being compiled."""
        return self._kernel_load is not None and not self._kernel_load.done()

    def wait_for_load(self, timeout_s: float | None) -> None:
        """Wait for the current load. Raise its MclError if it fails within `timeout_s`."""
        if self._load:
            wait([self._load], timeout_s)
            self._poll_load()

    def _on_map(self, message: Any) -> None:
        frame = normalize_frame_name(self.params.global_frame_id)
        if normalize_frame_name(message.header.frame_id) not in ("", frame):
            log.warning("the map's frame_id is '%s'; using global_frame_id '%s'", message.header.frame_id, frame)
        if self._pending_message is None or not self.params.first_map_only:
            self._pending_message = message
        self._poll_load()

    def _poll_load(self) -> None:
        """Apply the result of a finished load, and start loading the pending message."""
        if self._load and self._load.done():
            finished_load = self._load
            self._load = None
            try:
                self._apply_map(finished_load.result())
            except MclError as error:
                self._no_map_reason = str(error)
                raise
        if self._pending_message is not None and not self._load:
            if not (self._has_map_from_topic and self.params.first_map_only):
                self._load = run_in_background(partial(self._load_message, self._pending_message))
                self._is_load_from_topic = True
            self._pending_message = None

    def _apply_map(self, prepared: PreparedMap | None) -> None:
        if prepared and self._session.set_map(prepared):
            self._has_map_from_topic = self._is_load_from_topic
            self._on_new_map(prepared.grid)
            log.info("the map has %d by %d cells of %g m", *prepared.grid.cells.shape[::-1], prepared.grid.resolution)

    def _load_files(self) -> PreparedMap | None:
        # Kernels are first imported here, so that the node answers its lifecycle manager while they compile.
        params = self.params
        self._load_kernels()
        if params.map or params.landmarks:
            from mcl_py.maps.load import load_map

            return self._prepare_map(load_map(params.map, params.landmarks))
        return None

    def _load_kernels(self) -> None:
        """Load the kernels. If they must be compiled, leave those that a lidar does not need to another thread."""
        method_module = "textbook" if self.params.method == "plain" else self.params.method
        with defer_kernel_loading():
            for module in (f"localization.{method_module}", "runtime.pose_corrections", "ros.topics.landmark_display"):
                pkgutil.resolve_name(f"mcl_py.{module}")
            from mcl_py import kernels

            kernels.load_kernels(NON_LIDAR_KERNELS if method_module == "mcl" else ())
            if kernels.has_compiled():
                self._kernel_load = run_in_background(_load_remaining_kernels)
            else:
                kernels.load_kernels()

    def _load_message(self, message: Any) -> PreparedMap:
        return self._prepare_map(replace(grid_from_message(message), landmarks=self._landmarks))

    def _prepare_map(self, grid: "Grid") -> PreparedMap:
        from mcl_py.kernels.memory import release_compiler_memory

        prepared = self._session.prepare_map(grid)  # which may load more kernels
        if not self.is_compiling:  # or the release would wait for the compiler's lock
            release_compiler_memory()
        return prepared


def _load_remaining_kernels() -> None:
    from mcl_py.kernels import load_kernels_after_workers
    from mcl_py.kernels.memory import release_compiler_memory

    load_kernels_after_workers()
    release_compiler_memory()
