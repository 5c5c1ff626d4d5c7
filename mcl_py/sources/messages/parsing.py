"""Converts ROS messages to the package's types. Fields are read by name, from rclpy's or rosbags' objects."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mcl_py.errors import MapError, MessageError
from mcl_py.events import SECOND, InitialPose, PoseFix, Range, Scan, round_to_float32
from mcl_py.geometry import Array, Gaussian, Pose
from mcl_py.sources.messages.frame_tree import (
    Transform,
    diagnose_transform,
    normalize_frame_name,
    project_matrix,
    project_transform,
)

if TYPE_CHECKING:  # importing it compiles kernels, which a node defers until it has started
    from mcl_py.maps.grid import Grid

log = logging.getLogger(__name__)

PLANAR_INDICES = np.ix_((0, 1, 5), (0, 1, 5))  # x, y and yaw in a (6, 6) covariance
MIN_TILT_COSINE = 0.7  # 45°: a lidar that is tilted further does not see the walls
MAX_PITCH_SINE = 0.26  # 15°: the same limit for a range sensor

StampedTransform = tuple[str, str, int, Transform]  # parent, child, stamp, parent_from_child


def get_stamp(msg: Any) -> int:
    """Return the header's stamp in nanoseconds."""
    stamp = msg.header.stamp
    return int(stamp.sec * SECOND + stamp.nanosec)


def to_transform(position: Any, rotation: Any) -> Transform:
    """Return the values of a `Point` or `Vector3` and of a `Quaternion` as one tuple."""
    return position.x, position.y, position.z, rotation.w, rotation.x, rotation.y, rotation.z


def transforms_from_message(msg: Any) -> list[StampedTransform]:
    """Convert a `tf2_msgs/TFMessage`. The transforms are not validated."""
    return [
        (
            normalize_frame_name(stamped.header.frame_id),
            normalize_frame_name(stamped.child_frame_id),
            get_stamp(stamped),
            to_transform(stamped.transform.translation, stamped.transform.rotation),
        )
        for stamped in msg.transforms
    ]


def pose_from_message(pose: Any, description: str) -> Pose:
    """Convert a `geometry_msgs/Pose`. Raises MessageError, naming `description`, if it is invalid."""
    transform = to_transform(pose.position, pose.orientation)
    if fault := diagnose_transform(transform):
        raise MessageError(f"{description} {fault}")
    return project_transform(transform)


def grid_from_message(msg: Any) -> "Grid":
    """Convert a `nav_msgs/OccupancyGrid`. Raises MapError."""
    from mcl_py.maps.grid import Grid, check_size

    info = msg.info
    check_size(info.width, info.height)
    if len(msg.data) != info.width * info.height:
        raise MapError(f"the map has {len(msg.data)} cells, not {info.width} by {info.height}; check its publisher")
    transform = to_transform(info.origin.position, info.origin.orientation)
    if not any(transform[3:]):  # many publishers leave the orientation unset
        transform = (*transform[:3], 1.0, 0.0, 0.0, 0.0)
    if fault := diagnose_transform(transform):
        raise MapError(f"the map's origin {fault}")
    resolution = float(str(np.float32(info.resolution)))  # 0.05, as in the map's file, instead of 0.05000000075
    values = np.asarray(msg.data, np.int8).reshape(info.height, info.width)
    grid = Grid.from_occupancy(values, resolution, project_transform(transform))
    if grid.is_inverted:
        log.warning("the map is mostly walls, with thin lines of free space; check 'negate' in the map server's file")
    return grid


def initial_pose_from_message(msg: Any, global_frame: str) -> InitialPose:
    """Convert a `geometry_msgs/PoseWithCovarianceStamped`. An empty frame_id means `global_frame`."""
    start = _gaussian_from_message(msg, global_frame, "the initial pose", " (in RViz, set the Fixed Frame)")
    return InitialPose(get_stamp(msg), start)


def fix_from_message(msg: Any, global_frame: str) -> PoseFix:
    """Convert a `geometry_msgs/PoseWithCovarianceStamped` that gives the base's pose."""
    return PoseFix(get_stamp(msg), _gaussian_from_message(msg, global_frame, "the pose fix"))


def _gaussian_from_message(msg: Any, global_frame: str, description: str, hint: str = "") -> Gaussian:
    frame = normalize_frame_name(msg.header.frame_id)
    if frame not in ("", normalize_frame_name(global_frame)):
        raise MessageError(f"{description} is in frame '{frame}'; send it in '{global_frame}'{hint}")
    covariance = np.array(msg.pose.covariance, float).reshape(6, 6)[PLANAR_INDICES]
    return Gaussian(pose_from_message(msg.pose.pose, description), covariance)


def scan_from_message(msg: Any) -> Scan:
    """Convert a `sensor_msgs/LaserScan` or `MultiEchoLaserScan`, without its mount."""
    ranges = msg.ranges
    if len(ranges) and hasattr(ranges[0], "echoes"):
        ranges = [_select_echo(ray.echoes, msg.range_max) for ray in ranges]
    return Scan(
        stamp=get_stamp(msg),
        ranges=np.array(ranges, np.float32),
        angle_min=round_to_float32(msg.angle_min),
        angle_increment=round_to_float32(msg.angle_increment),
        range_max=round_to_float32(msg.range_max),
        range_min=round_to_float32(msg.range_min),
        time_increment=round_to_float32(msg.time_increment),
        sensor=normalize_frame_name(msg.header.frame_id),
    )


def _select_echo(echoes: Any, range_max: float) -> float:
    """Return the farthest valid echo, as the nearer ones are from glass, dust or the edge of an object."""
    if len(echoes) == 1:
        return float(echoes[0])
    return float(max((echo for echo in echoes if echo < range_max), default=np.inf))


def apply_scan_mount(scan: Scan, base_from_sensor: Array) -> Scan:
    """Return `scan` with its planar mount. The angles of a lidar that is mounted upside down are negated."""
    tilt_cosine = base_from_sensor[2, 2]
    if abs(tilt_cosine) < MIN_TILT_COSINE:
        raise MessageError(f"'{scan.sensor}' is tilted by over 45°, so its scans are skipped; check its transform")
    sign = 1.0 if tilt_cosine > 0 else -1.0
    mount = project_matrix(base_from_sensor)
    return replace(
        scan,
        mount=mount,
        angle_min=sign * scan.angle_min,
        angle_increment=sign * scan.angle_increment,
        base_from_sensor=base_from_sensor,
    )


def range_from_message(msg: Any) -> Range:
    """Convert a `sensor_msgs/Range`, without its mount."""
    return Range(
        stamp=get_stamp(msg),
        range=round_to_float32(msg.range),
        range_max=round_to_float32(msg.max_range),
        range_min=round_to_float32(msg.min_range),
        field_of_view=round_to_float32(msg.field_of_view),
        sensor=normalize_frame_name(msg.header.frame_id),
    )


def apply_range_mount(reading: Range, base_from_sensor: Array) -> Range:
    """Return `reading` with its planar mount. Raises MessageError if the sensor faces the floor or the ceiling."""
    if abs(base_from_sensor[2, 0]) > MAX_PITCH_SINE:
        raise MessageError(
            f"'{reading.sensor}' points over 15° up or down, so its ranges are skipped; check its transform,"
            " or leave it out of range_topics"
        )
    return replace(reading, mount=project_matrix(base_from_sensor))
