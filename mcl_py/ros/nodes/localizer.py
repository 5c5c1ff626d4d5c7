"""The localiser as a lifecycle node."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav2_msgs.srv import SetInitialPose
from rclpy.qos import ReliabilityPolicy

from mcl_py.errors import MapError
from mcl_py.events import Estimate, Event, InitialPose, Landmarks, Reading, Scan
from mcl_py.filters.estimator import Localizer
from mcl_py.params import Params
from mcl_py.ros.nodes.lifecycle import INACTIVE_MESSAGE, ManagedNode
from mcl_py.ros.nodes.load_shedding import LoadShedder
from mcl_py.ros.nodes.pose_store import PoseStore
from mcl_py.ros.topics.arena import ArenaInterface
from mcl_py.ros.topics.displays import BeliefDisplays
from mcl_py.ros.topics.endpoints import Endpoints, create_sensor_qos
from mcl_py.ros.topics.input_diagnostics import InputMonitor, find_graph_faults
from mcl_py.ros.topics.inputs import Inputs
from mcl_py.ros.topics.map_source import LOADING_MESSAGE, MapSource
from mcl_py.ros.topics.outputs import PoseOutputs
from mcl_py.ros.topics.status import StatusPublisher
from mcl_py.ros.topics.updated_map import UpdatedMap
from mcl_py.runtime.consistency_monitor import ConsistencyMonitor
from mcl_py.runtime.session import Session
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.messages.parsing import initial_pose_from_message

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

log = logging.getLogger(__name__)

INITIAL_POSE_TOPIC = "initialpose"
NO_READING_USED_MESSAGE = "no reading has been used recently; the log lists any that were rejected"


class LocalizerComponent:
    """The state and the endpoints of a configured localiser.

    The constructor waits up to `map_timeout_s` (None: indefinitely) for a map file, so as to reject an invalid one.
    """

    method_parameter = "method"

    def __init__(self, store: PoseStore, map_timeout_s: float | None, endpoints: Endpoints, params: Params) -> None:
        self._node = endpoints.node
        self._node_name = self._node.get_fully_qualified_name()
        self._params = params
        self._map_frame = normalize_frame_name(params.global_frame_id)
        self._store = store
        self._load_shedder = LoadShedder()
        self._session = Session(params, store.load_pose(params, self._node_name), self._load_shedder.should_skip)
        self._consistency_monitor = ConsistencyMonitor(params)
        self._inputs = Inputs(endpoints, params, self._process_events)
        self._arena = ArenaInterface(endpoints, params, self._process_events)
        self._displays = BeliefDisplays(endpoints, self._map_frame)
        self._updated_map = UpdatedMap(endpoints, params, self._map_frame)
        self._map_source = MapSource(endpoints, params, self._session, self._on_new_map)
        self._map_source.wait_for_load(map_timeout_s if params.map or map_timeout_s is None else 0)
        self._outputs = PoseOutputs(endpoints, "amcl_pose", self._inputs.broadcaster)
        self._input_monitor = InputMonitor(self._node)
        self._status = StatusPublisher(endpoints, self._diagnose_blocker, self._list_warnings)
        self._create_commands(endpoints)
        endpoints.on_close(lambda: store.save_final_pose(self._session.resume_pose, self._params, self._node_name))

    def set_active(self, active: bool) -> None:
        self._inputs.sensors_enabled = active
        self._clear_estimate()

    def configure(self, params: Params) -> None:
        self._session.configure(params)
        self._params = params
        self._map_source.params = params
        self._consistency_monitor.params = params
        self._updated_map.params = params
        self._inputs.broadcaster.params = params

    def _create_commands(self, endpoints: Endpoints) -> None:
        """Create the subscriptions and services that set the pose or request an update."""
        pose_type = PoseWithCovarianceStamped
        endpoints.create_subscription(pose_type, INITIAL_POSE_TOPIC, self._on_initial_pose, 10)
        endpoints.create_subscription(pose_type, INITIAL_POSE_TOPIC, self._on_best_effort_pose, create_sensor_qos(1))
        endpoints.create_service(
            SetInitialPose, "set_initial_pose", lambda request: self._on_initial_pose(request.pose)
        )
        endpoints.create_empty_service("reinitialize_global_localization", self._start_global_localization)
        endpoints.create_empty_service("request_nomotion_update", self._request_update)

    def _process_events(self, events: list[Event]) -> None:
        estimates: list[Estimate] = []
        with self._load_shedder.track_batch(events):
            for event in events:
                self._input_monitor.record_event(event)
                if self._map_source.is_compiling and isinstance(event, Reading) and not isinstance(event, Scan):
                    continue
                estimates += self._session.push(event)
                if isinstance(event, InitialPose):
                    self._outputs.stop_dead_reckoning()
        if estimates and self._inputs.sensors_enabled and self._session.estimator:
            for estimate in estimates:
                self._status.record_estimate(estimate)
                self._outputs.publish_estimate(estimate)
                self._consistency_monitor.add_estimate(estimate)
                self._arena.record_estimate(estimate, self._params)
                self._updated_map.add_estimate(estimate)
            self._displays.publish_estimate(estimates[-1], self._session.estimator)
            self._store.save_periodically(self._session.last_tracked_pose, self._params, self._node_name)
        elif self._session.pipeline:
            self._outputs.publish_dead_reckoning(self._session.pipeline)

    def _on_new_map(self, grid: "Grid") -> None:
        self._inputs.ignored_types = () if len(grid.landmarks) else (Landmarks,)
        self._consistency_monitor = ConsistencyMonitor(self._params, grid)
        self._arena.set_map(grid)
        self._updated_map.set_map(grid)
        self._displays.scale = grid.scale

    def _on_initial_pose(self, message: Any) -> None:
        event = initial_pose_from_message(message, self._map_frame)
        self._process_events([event])
        log.info("starting from x %.2f, y %.2f, yaw %.2f", *event.start.pose)

    def _on_best_effort_pose(self, message: Any) -> None:
        """Accept a pose from a best-effort publisher, which the reliable subscription cannot receive."""
        publishers = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(INITIAL_POSE_TOPIC))
        if any(publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for publisher in publishers):
            self._on_initial_pose(message)

    def _start_global_localization(self) -> None:
        self._require_estimator("the map was not searched")
        self._session.start_global_localization()
        self._clear_estimate()

    def _request_update(self) -> None:
        self._require_estimator("no update was made").request_update()

    def _clear_estimate(self) -> None:
        self._outputs.stop_dead_reckoning()
        self._status.clear_estimate()

    def _require_estimator(self, error_prefix: str) -> Localizer:
        """Return the estimator. Raise a MapError if there is none, because there is no map."""
        if not self._session.estimator:
            raise MapError(f"{error_prefix}: {self._map_source.blocker}")
        return self._session.estimator

    def _diagnose_blocker(self) -> str:
        """Return why there are no estimates, and the remedy."""
        if not self._inputs.sensors_enabled:
            return INACTIVE_MESSAGE
        blocker = self._map_source.blocker
        if self._session.estimator:
            default = LOADING_MESSAGE if self._map_source.is_compiling else NO_READING_USED_MESSAGE
            blocker = self._inputs.diagnose_blocker() or self._input_monitor.diagnose_blocker() or default
        return ". ".join([blocker, *find_graph_faults(self._node, blocker), *self._input_monitor.find_clock_faults()])

    def _list_warnings(self) -> Iterator[str]:
        yield from self._inputs.list_warnings()
        yield from self._consistency_monitor.list_faults()
        yield from self._input_monitor.find_silent_sensors()
        yield from self._input_monitor.find_clock_faults()


def create_node() -> ManagedNode:
    """Return an active node named `localizer`."""
    return ManagedNode("localizer", Params, partial(LocalizerComponent, PoseStore(), None)).start_unmanaged()
