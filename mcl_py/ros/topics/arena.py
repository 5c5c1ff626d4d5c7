"""The interface for small robots: the wall reset service, the blended pose, and the loaded map for RViz."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid
from visualization_msgs.msg import MarkerArray

from mcl_py.errors import MclError
from mcl_py.events import Estimate, Event
from mcl_py.params import Params
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints, message_factory
from mcl_py.ros.topics.timeout_monitor import TimeoutMonitor
from mcl_py.sources.messages.frame_tree import normalize_frame_name

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid


class ArenaInterface:
    """`process_events` is called with the initial pose that a wall reset computes."""

    def __init__(self, endpoints: Endpoints, params: Params, process_events: Callable[[list[Event]], None]) -> None:
        self._params = params
        self._process_events = process_events
        self._map_frame = normalize_frame_name(params.global_frame_id)
        self._grid: Grid | None = None
        self._estimate_monitor = TimeoutMonitor()
        self._map_publisher = endpoints.create_publisher(OccupancyGrid, "localization_map", LATCHED_QOS)
        self._landmark_publisher = endpoints.create_publisher(MarkerArray, "map_landmarks", LATCHED_QOS)
        self._blended_pose_publisher = endpoints.create_publisher(PoseStamped, "blended_pose", 10)
        endpoints.create_trigger_service("wall_reset", self._reset_from_walls)

    def set_map(self, grid: "Grid") -> None:
        """Start using `grid`. Call this before `record_estimate`."""
        # These modules import kernels, which `MapSource` has loaded in the background by now.
        from mcl_py.ros.topics.landmark_display import create_landmark_markers
        from mcl_py.runtime.pose_corrections import OdometryBlender, WallResetter

        self._grid = grid
        self._resetter = WallResetter()
        self._blender = OdometryBlender()
        if self._params.map or self._params.landmarks:  # otherwise the map is already on a topic
            header = message_factory.create_header(0, self._map_frame)
            self._map_publisher.publish(message_factory.create_grid(grid, 0, self._map_frame))
            self._landmark_publisher.publish(create_landmark_markers(header, grid.landmarks))

    def record_estimate(self, estimate: Estimate, params: Params) -> None:
        self._params = params
        self._estimate_monitor.record_arrival()
        self._resetter.record_estimate(estimate)
        if params.odometry_blend and (pose := self._blender.blend_estimate(estimate, params.odometry_blend)):
            self._blended_pose_publisher.publish(message_factory.create_pose(pose, estimate.stamp, self._map_frame))

    def _reset_from_walls(self) -> str:
        if not self._grid or not self._estimate_monitor.is_alive:
            raise MclError("there is no reading to reset with; /diagnostics says why")
        result, initial_pose = self._resetter.compute_reset(self._grid, self._params)
        if not result.used:
            raise MclError(f"the pose is unchanged: {result}")
        if not initial_pose:
            return f"the tracked pose agrees, and is kept: {result}"
        self._process_events([initial_pose])
        return str(result)
