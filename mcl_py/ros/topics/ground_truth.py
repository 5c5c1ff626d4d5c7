"""Publishes the simulator's ground truth: the pose, the path, and markers for RViz."""

import math
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import Point, PoseStamped
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from mcl_py.events import Event, Range
from mcl_py.geometry import Pose
from mcl_py.maps.grid import Grid
from mcl_py.ros.topics.displays import PathDisplay, create_marker, create_marker_array
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints, message_factory
from mcl_py.ros.topics.landmark_display import create_landmark_markers
from mcl_py.sim.simulator import Simulator
from mcl_py.sources.messages.message_factory import MAP_FRAME

ORIGIN_FRAME = "simulator_origin"
BODY_DISPLAY_PERIOD_S = 0.1
BODY_HEIGHT_M = 0.02
MIN_CONE_ANGLE_RAD = 0.02  # so that a single ray is visible
ROBOT_RGBA = (0.2, 0.2, 0.2, 0.5)
OBSTACLE_RGBA = (0.6, 0.3, 0.7, 1.0)
CONE_RGBA = (0.9, 0.15, 0.15, 0.5)
TRUE_LANDMARK_RGB = (0.6, 0.6, 0.6)


class GroundTruthPublishers:
    def __init__(self, endpoints: Endpoints, grid: Grid, get_simulator: Callable[[], Simulator]) -> None:
        self._get_simulator = get_simulator
        self._range_readings: dict[str, Range] = {}  # the latest of each sensor
        self._pose_publisher = endpoints.create_publisher(PoseStamped, "true_pose", 100)
        self._bodies_publisher = endpoints.create_publisher(MarkerArray, "true_bodies")
        self._path = PathDisplay(endpoints, "true_path", MAP_FRAME)
        header = message_factory.create_header(0, MAP_FRAME)
        markers = create_landmark_markers(header, grid.landmarks, TRUE_LANDMARK_RGB, show_labels=False)
        endpoints.create_publisher(MarkerArray, "true_landmarks", LATCHED_QOS).publish(markers)
        # RViz reports an error until its fixed frame is in TF, and map→odom is withheld until a pose is confirmed.
        origin = message_factory.create_tf(0, [(MAP_FRAME, ORIGIN_FRAME, Pose())])
        endpoints.create_publisher(TFMessage, "/tf_static", LATCHED_QOS).publish(origin)
        endpoints.create_timer(BODY_DISPLAY_PERIOD_S, self._publish_bodies)

    def publish_step(self, events: list[Event]) -> None:
        """Publish the true pose after the simulator step that produced `events`."""
        simulator = self._get_simulator()
        self._range_readings.update((event.sensor, event) for event in events if isinstance(event, Range))
        if self._pose_publisher.get_subscription_count():
            self._pose_publisher.publish(message_factory.create_pose(simulator.truth, simulator.stamp, MAP_FRAME))
        self._path.add_pose(simulator.truth, simulator.stamp, simulator.map.scale)

    def _publish_bodies(self) -> None:
        """Publish a disc for the robot and for each unmapped person or object, and a cone for each range reading."""
        if not self._bodies_publisher.get_subscription_count():
            return
        simulator = self._get_simulator()
        header = message_factory.create_header(simulator.stamp, MAP_FRAME)
        bodies = [((simulator.truth.x, simulator.truth.y, simulator.radius), ROBOT_RGBA)]
        bodies += [(body, OBSTACLE_RGBA) for body in (*simulator.people, *simulator.objects)]
        markers = [
            create_marker(header, Marker.CYLINDER, Pose(x, y), (2 * radius, 2 * radius, BODY_HEIGHT_M), rgba)
            for (x, y, radius), rgba in bodies
        ]
        markers += [
            _create_cone_marker(header, simulator.truth, reading)
            for reading in self._range_readings.values()
            if reading.range_min <= reading.range < reading.range_max
        ]
        self._bodies_publisher.publish(create_marker_array(header, markers))


def _create_cone_marker(header: Any, map_from_base: Pose, reading: Range) -> Any:
    """Return a triangle from the sensor to its measured range. Unlike RViz's Range display, it needs no map→odom."""
    marker = create_marker(header, Marker.TRIANGLE_LIST, map_from_base @ reading.mount, (1, 1, 1), CONE_RGBA)
    half_angle = max(reading.field_of_view, MIN_CONE_ANGLE_RAD) / 2
    x = reading.range * math.cos(half_angle)
    y = reading.range * math.sin(half_angle)
    marker.points = [Point(), Point(x=x, y=-y), Point(x=x, y=y)]
    return marker
