"""SLAM as a lifecycle node."""

import logging
import tempfile
from array import array
from dataclasses import dataclass, replace

from mcl_py.errors import MapError, OutputError
from mcl_py.events import Event, Landmarks, PoseFix, Range, Scan
from mcl_py.files import escape_surrogates
from mcl_py.kernels.memory import release_compiler_memory
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map
from mcl_py.maps.save import save_in_new_directory
from mcl_py.params import Params, declare_param
from mcl_py.params.topics import NONE
from mcl_py.ros.nodes.lifecycle import INACTIVE_MESSAGE, ManagedNode
from mcl_py.ros.nodes.pose_store import get_ros_home
from mcl_py.ros.topics.background import run_in_background
from mcl_py.ros.topics.displays import BeliefDisplays
from mcl_py.ros.topics.endpoints import Endpoints
from mcl_py.ros.topics.inputs import Inputs
from mcl_py.ros.topics.outputs import PoseOutputs
from mcl_py.ros.topics.slam_displays import SlamDisplays
from mcl_py.ros.topics.status import StatusPublisher
from mcl_py.runtime.consistency_monitor import ConsistencyMonitor
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.slam import ekf, fastslam  # noqa: F401 - compiles the kernels at start-up instead of at the first reading
from mcl_py.slam.factory import select_method, slam_estimator
from mcl_py.slam.grid import estimator  # noqa: F401
from mcl_py.sources.messages.frame_tree import normalize_frame_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlamNodeParams(Params):
    """The SLAM node"""

    save_to: str = declare_param("results/map", "The output directory of a saved map. A number is added if it exists")


class SlamComponent:
    """The state and the endpoints of a configured SLAM node. A map with unsaved readings is saved when it closes."""

    method_parameter = "slam_method"

    def __init__(self, endpoints: Endpoints, params: SlamNodeParams) -> None:
        if params.landmarks:
            log.warning("the parameter landmarks is ignored: only a grid can be continued, by the parameter map")
        prior_map = load_map(params.map) if params.map else None
        map_frame = normalize_frame_name(params.global_frame_id)
        self._params = params
        self._method = params.slam_method or ("grid" if prior_map else None)  # None until the first reading selects it
        self._estimator = slam_estimator(params, prior_map, run_in_background)
        self._pipeline = Pipeline(self._estimator, params)
        self._stamps = array("q")  # of the readings that were used
        self._saved_reading_count = 0
        self._inputs = Inputs(endpoints, replace(params, range_topics=NONE, pose_fix_topic=""), self._process_events)
        self._update_ignored_types()
        self._outputs = PoseOutputs(endpoints, "pose", self._inputs.broadcaster)
        self._consistency_monitor = ConsistencyMonitor(params)
        self._belief_displays = BeliefDisplays(endpoints, map_frame)
        self._slam_displays = SlamDisplays(endpoints, map_frame, lambda: self._estimator, self._stamps)
        self._status = StatusPublisher(endpoints, self._diagnose_blocker, self._list_warnings)
        endpoints.create_trigger_service("save_map", lambda: self._save_map(self._params.save_to))
        endpoints.on_close(self._save_final_map)

    def set_active(self, active: bool) -> None:
        self._inputs.sensors_enabled = active
        self._outputs.stop_dead_reckoning()
        self._status.clear_estimate()

    def configure(self, params: SlamNodeParams) -> None:
        self._pipeline.configure(replace(params, slam_method=self._method))
        self._params = params
        self._inputs.broadcaster.params = params

    def _process_events(self, events: list[Event]) -> None:
        for event in events:
            if not self._method and isinstance(event, Scan | Landmarks):
                self._set_method(select_method(event))
            if isinstance(event, self._inputs.ignored_types):
                continue
            for estimate in self._pipeline.push(event):
                self._stamps.append(estimate.stamp)
                if self._inputs.sensors_enabled:
                    self._status.record_estimate(estimate)
                    self._outputs.publish_estimate(estimate)
                    self._consistency_monitor.add_estimate(estimate)
                    self._belief_displays.publish_estimate(estimate, self._estimator)
        self._outputs.publish_dead_reckoning(self._pipeline)

    def _set_method(self, method: str) -> None:
        """Replace the estimator before the first reading. No odometry is lost, because the pipeline buffers it."""
        log.info("mapping with slam_method %s, which suits the first reading", method)
        self._method = method
        self._estimator = slam_estimator(
            replace(self._estimator.params, slam_method=method), run_task=run_in_background
        )
        self._pipeline.estimator = self._estimator
        self._pipeline.configure(replace(self._params, slam_method=method))
        self._update_ignored_types()

    def _update_ignored_types(self) -> None:
        self._inputs.ignored_types = (Range, PoseFix)
        if self._method:
            self._inputs.ignored_types += (Landmarks if self._method == "grid" else Scan,)

    def _save_map(self, directory_name: str) -> str:
        """Save the map in a new directory named after `directory_name`, and return a message with its path."""
        slam_map = self._estimator.map() if self._stamps else None
        if slam_map is None or not (slam_map.free_area if isinstance(slam_map, Grid) else len(slam_map)):
            raise MapError("nothing has been mapped yet, so nothing was saved; /diagnostics says what is missing")
        path = save_in_new_directory(slam_map, directory_name)
        self._saved_reading_count = len(self._stamps)
        return escape_surrogates(f"the map is saved as {path}")

    def _save_final_map(self) -> None:
        """Save unsaved readings in `save_to`, falling back to ROS's directory and then to the temporary directory."""
        if self._saved_reading_count == len(self._stamps):
            return
        fallbacks = [f"{parent}/mcl_py_map" for parent in (get_ros_home(), tempfile.gettempdir())]
        for directory_name in (self._params.save_to, *fallbacks):
            try:
                log.info("%s", self._save_map(directory_name))
            except OutputError as error:
                log.error("%s", error)
            except MapError:
                return
            else:
                return

    def _list_warnings(self) -> list[str]:
        return self._inputs.list_warnings() + self._consistency_monitor.list_faults()

    def _diagnose_blocker(self) -> str:
        """Return why there are no estimates, and the remedy."""
        if not self._inputs.sensors_enabled:
            return INACTIVE_MESSAGE
        if blocker := self._inputs.diagnose_blocker():
            return blocker
        if self._pipeline.pending_count:
            return "odometry does not cover the readings' stamps; check that it is running, and that both use one clock"
        if not self._method:
            return "there is no reading to map with: slam_method auto needs scans or landmarks"
        required_input = "lidar scans" if self._method == "grid" else "landmarks in view"
        return f"there is no reading to map with: slam_method {self._method} needs {required_input}"


def create_node() -> ManagedNode:
    """Return an active node named `slam`."""
    release_compiler_memory()
    return ManagedNode("slam", SlamNodeParams, SlamComponent).start_unmanaged()
