"""Builds ROS messages from events. Fields are filled by name, in rclpy's or rosbags' objects."""

import array
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mcl_py.events import SECOND, Event, Heading, InitialPose, Landmarks, Odometry, PoseFix, Range, Scan
from mcl_py.geometry import Array, Gaussian, Pose, quaternion_from_yaw
from mcl_py.params.topics import FIX_TOPIC
from mcl_py.sources.messages.parsing import PLANAR_INDICES

if TYPE_CHECKING:  # importing it compiles kernels, which a node defers until it has started
    from mcl_py.maps.grid import Grid

# The frames of a simulated robot.
MAP_FRAME = "map"
ODOM_FRAME = "odom"
BASE_FRAME = "base_link"

RANGE_INFRARED = 1
MARKER_SPHERE = 2
MARKER_DIAMETER_M = 0.05
MARKER_DIAMETER_PER_RANGE = 0.02  # keeps distant markers visible
MARKER_RGBA = 0.9, 0.25, 0.0, 1.0
MARKER_LIFETIME_NS = SECOND // 2


class MessageFactory:
    """`create_empty` returns a zero-initialized message of the named type, such as `nav_msgs/msg/Odometry`."""

    def __init__(self, create_empty: Callable[[str], Any]) -> None:
        self._create_empty = create_empty

    def create_stamped(self, message_type: str, stamp: int, frame: str) -> Any:
        """Return a message of `message_type` in which only the header is set."""
        message = self._create_empty(message_type)
        set_time(message.header.stamp, stamp)
        message.header.frame_id = frame
        return message

    def create_header(self, stamp: int, frame: str) -> Any:
        return self.create_stamped("geometry_msgs/msg/PointStamped", stamp, frame).header

    def create_odometry(self, odometry: Odometry, frame: str, child: str, previous: Odometry | None = None) -> Any:
        """Return an `Odometry`. Its twist is the mean velocity since `previous`, or zero without one."""
        message = self.create_stamped("nav_msgs/msg/Odometry", odometry.stamp, frame)
        message.child_frame_id = child
        set_pose(message.pose.pose, odometry.pose)
        if previous and previous.stamp < odometry.stamp:
            seconds = (odometry.stamp - previous.stamp) / SECOND
            twist = message.twist.twist
            step = previous.pose.to(odometry.pose)
            twist.linear.x, twist.linear.y, twist.angular.z = (float(value / seconds) for value in step)
        return message

    def create_scan(self, scan: Scan, frame: str | None = None) -> Any:
        """Return a `LaserScan` in `frame`, which defaults to `scan.sensor`."""
        message = self.create_stamped("sensor_msgs/msg/LaserScan", scan.stamp, frame or scan.sensor)
        for name in ("angle_min", "angle_increment", "time_increment", "range_min", "range_max"):
            setattr(message, name, float(getattr(scan, name)))
        message.angle_max = float(scan.angle_min + scan.angle_increment * (len(scan.ranges) - 1))
        message.scan_time = float(scan.time_increment * len(scan.ranges))
        message.ranges = _convert_array(message.ranges, scan.ranges)
        return message

    def create_range(self, reading: Range) -> Any:
        message = self.create_stamped("sensor_msgs/msg/Range", reading.stamp, reading.sensor)
        message.radiation_type = RANGE_INFRARED
        message.field_of_view = float(reading.field_of_view)
        message.min_range = float(reading.range_min)
        message.max_range = float(reading.range_max)
        message.range = float(reading.range)
        return message

    def create_imu(self, heading: Heading, frame: str) -> Any:
        """Return an `Imu` that has only an orientation."""
        message = self.create_stamped("sensor_msgs/msg/Imu", heading.stamp, frame)
        _set_yaw(message.orientation, heading.yaw)
        message.angular_velocity_covariance[0] = message.linear_acceleration_covariance[0] = -1.0
        return message

    def create_landmark_markers(self, landmarks: Landmarks) -> Any:
        """Return a `MarkerArray` in the sensor's frame. An unmeasured bearing becomes 0, an unmeasured range 1 m."""
        message = self._create_empty("visualization_msgs/msg/MarkerArray")
        ranges = np.nan_to_num(landmarks.ranges, nan=1.0)
        bearings = np.nan_to_num(landmarks.bearings)
        ids = landmarks.ids.tolist()
        for index, (landmark_id, distance, bearing) in enumerate(zip(ids, ranges, bearings, strict=True)):
            marker = self.create_stamped("visualization_msgs/msg/Marker", landmarks.stamp, landmarks.sensor)
            marker.id = landmark_id if landmark_id >= 0 else -1 - index  # RViz requires unique ids
            marker.type = MARKER_SPHERE
            set_pose(marker.pose, Pose(distance * math.cos(bearing), distance * math.sin(bearing)))
            diameter = MARKER_DIAMETER_M + MARKER_DIAMETER_PER_RANGE * float(distance)
            marker.scale.x = marker.scale.y = marker.scale.z = diameter
            marker.color.r, marker.color.g, marker.color.b, marker.color.a = MARKER_RGBA
            set_time(marker.lifetime, MARKER_LIFETIME_NS)
            message.markers.append(marker)
        return message

    def create_transform(self, stamp: int, parent: str, child: str, parent_from_child: Pose) -> Any:
        message = self.create_stamped("geometry_msgs/msg/TransformStamped", stamp, parent)
        message.child_frame_id = child
        _set_planar_transform(message.transform.translation, message.transform.rotation, parent_from_child)
        return message

    def create_tf(self, stamp: int, edges: Iterable[tuple[str, str, Pose]]) -> Any:
        """Return a `TFMessage` from (parent, child, parent_from_child) triples."""
        message = self._create_empty("tf2_msgs/msg/TFMessage")
        message.transforms = [self.create_transform(stamp, *edge) for edge in edges]
        return message

    def create_grid(self, grid: "Grid", stamp: int, frame: str) -> Any:
        message = self.create_stamped("nav_msgs/msg/OccupancyGrid", stamp, frame)
        set_time(message.info.map_load_time, stamp)
        message.info.resolution = float(grid.resolution)
        message.info.height, message.info.width = grid.cells.shape
        set_pose(message.info.origin, grid.origin)
        message.data = _convert_array(message.data, grid.cells)
        return message

    def create_pose(self, pose: Pose, stamp: int, frame: str) -> Any:
        """Return a `PoseStamped`."""
        message = self.create_stamped("geometry_msgs/msg/PoseStamped", stamp, frame)
        set_pose(message.pose, pose)
        return message

    def create_pose_with_covariance(self, gaussian: Gaussian, stamp: int, frame: str) -> Any:
        """Return a `PoseWithCovarianceStamped`."""
        message = self.create_stamped("geometry_msgs/msg/PoseWithCovarianceStamped", stamp, frame)
        set_pose(message.pose.pose, gaussian.pose)
        covariance = np.zeros((6, 6))
        covariance[PLANAR_INDICES] = gaussian.covariance
        message.pose.covariance = covariance.ravel()
        return message


class RobotTopics:
    """Creates the messages that a robot's drivers would publish for its events, in a bag or live."""

    def __init__(self, factory: MessageFactory) -> None:
        self._factory = factory
        self._mounts: dict[str, Pose] = {}
        self._previous_odometry: Odometry | None = None

    def create_messages(self, event: Event) -> Iterator[tuple[str, Any]]:
        """Yield (topic, message) pairs. Only TF's topics are absolute, and only /tf_static is latched."""
        factory = self._factory
        if isinstance(event, Scan | Range | Landmarks) and event.sensor not in self._mounts:
            self._mounts[event.sensor] = event.mount
            edges = [(BASE_FRAME, *mount) for mount in self._mounts.items()]
            yield "/tf_static", factory.create_tf(event.stamp, edges)
        match event:
            case Odometry():
                previous = self._previous_odometry
                self._previous_odometry = event
                yield "/tf", factory.create_tf(event.stamp, [(ODOM_FRAME, BASE_FRAME, event.pose)])
                yield "odom", factory.create_odometry(event, ODOM_FRAME, BASE_FRAME, previous)
            case Scan():
                yield "scan", factory.create_scan(event)
            case Range():
                yield f"range/{event.sensor}", factory.create_range(event)
            case Landmarks():
                yield "landmarks", factory.create_landmark_markers(event)
            case Heading():
                yield "imu", factory.create_imu(event, BASE_FRAME)
            case PoseFix():
                yield FIX_TOPIC, factory.create_pose_with_covariance(event.fix, event.stamp, MAP_FRAME)
            case InitialPose():
                yield "initialpose", factory.create_pose_with_covariance(event.start, event.stamp, MAP_FRAME)


def set_time(time: Any, stamp: int) -> None:
    """Fill a `builtin_interfaces/Time`."""
    time.sec, time.nanosec = divmod(int(stamp), SECOND)


def set_pose(target: Any, pose: Pose) -> None:
    """Fill a `geometry_msgs/Pose`."""
    _set_planar_transform(target.position, target.orientation, pose)


def _set_planar_transform(position: Any, rotation: Any, pose: Pose) -> None:
    position.x = float(pose.x)
    position.y = float(pose.y)
    _set_yaw(rotation, pose.yaw)


def _set_yaw(rotation: Any, yaw: float) -> None:
    rotation.x, rotation.y, rotation.z, rotation.w = quaternion_from_yaw(yaw)


def _convert_array(field: Any, values: Array) -> Any:
    """Return `values` in the container type of `field`. rclpy validates any other than `array.array` per element."""
    if isinstance(field, array.array):
        return array.array(field.typecode, np.asarray(values, field.typecode).tobytes())
    return np.asarray(values, field.dtype).ravel()
